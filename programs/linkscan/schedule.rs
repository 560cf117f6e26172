//! A round-robin tournament: every rank sends once to every other, and is in at most one pair a
//! round. A rank finds its own pair in constant time.

use spmd_verdict::links::Pair;

/// How many rounds `ranks` ranks need.
pub fn rounds(ranks: usize) -> usize {
    if ranks < 2 { 0 } else { 2 * seats(ranks) }
}

/// The pair that `rank` is part of in `round`. Of an odd number of ranks, one rests.
pub fn pair_of(rank: usize, round: usize, ranks: usize) -> Option<Pair> {
    let (seats, turn) = (seats(ranks), round / 2);
    let partner = match rank {
        _ if rank == seats => turn,
        _ if rank == turn => seats,
        _ => (2 * turn + seats - rank) % seats,
    };
    let (low, high) = (rank.min(partner), rank.max(partner));
    let pair =
        if round.is_multiple_of(2) { Pair { from: low, to: high } } else { Pair { from: high, to: low } };
    (high < ranks).then_some(pair)
}

/// An odd number of ranks sit in a circle and pair up across it. The one that faces itself gets
/// the rank left over, if there is one.
fn seats(ranks: usize) -> usize {
    (ranks - 1) | 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ordered_pair_meets_once_in_rounds_of_disjoint_pairs() {
        for ranks in (1..=130).chain([255, 256, 257, 999, 1000, 1023, 1024]) {
            let mut met = vec![0_u8; ranks * ranks];
            for round in 0..rounds(ranks) {
                let pairs = Vec::from_iter((0..ranks).map(|rank| pair_of(rank, round, ranks)));
                assert_eq!(pairs.iter().filter(|pair| pair.is_none()).count(), ranks % 2);
                for (rank, &pair) in pairs.iter().enumerate() {
                    let Some(Pair { from, to }) = pair else { continue };
                    // A rank has one pair, so pairs that both ends agree on are disjoint.
                    assert!((rank == from || rank == to) && pairs[from] == pair && pairs[to] == pair);
                    met[from * ranks + to] += u8::from(rank == from);
                }
            }
            let once = |(at, &times): (usize, &u8)| times == u8::from(at / ranks != at % ranks);
            assert!(met.iter().enumerate().all(once), "{ranks} ranks");
        }
    }
}
