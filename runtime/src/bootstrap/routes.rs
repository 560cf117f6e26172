//! Which transport joins each pair of ranks.

use bytemuck::{Pod, Zeroable};

use crate::transport::{Card, Route};

/// How a rank can be reached.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Reach {
    /// Ranks of one group share memory.
    pub group: u32,
    pub card: Card,
}

/// Shared memory, else verbs, else MPI. Both ends of a pair come to the same answer.
pub fn from(me: usize, reaches: &[Reach]) -> Box<[Route]> {
    let (mine, mut neighbours) = (reaches[me], 0..);
    let route = |theirs: &Reach| {
        if theirs.group == mine.group {
            Route::Shm(neighbours.next().unwrap_or_default())
        } else if mine.card.fabric != 0 && theirs.card.fabric == mine.card.fabric {
            Route::Verbs
        } else {
            Route::Mpi
        }
    };
    reaches.iter().map(route).collect()
}

/// Whether every rank's atomics go through the target's card: if all can, and some must.
pub fn card_atomics(reaches: &[Reach]) -> bool {
    let first = reaches[0];
    reaches.iter().all(|reach| reach.card.atomics != 0 && reach.card.fabric == first.card.fabric)
        && reaches.iter().any(|reach| reach.group != first.group)
}

/// The longest message that every card of the job takes.
pub fn largest_message(reaches: &[Reach]) -> usize {
    let cards = reaches.iter().map(|reach| reach.card).filter(|card| card.fabric != 0);
    cards.map(|card| card.largest_message as usize).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_takes_the_best_that_both_ends_have() {
        let reach = |(group, fabric)| Reach { group, card: Card { fabric, ..Card::default() } };
        let reaches = [(0, 1), (1, 1), (0, 1), (3, 0), (4, 2), (5, 0)].map(reach);
        use Route::{Mpi, Shm, Verbs};
        assert!(*from(2, &reaches) == [Shm(0), Verbs, Shm(1), Mpi, Mpi, Mpi]);
        assert!(*from(3, &reaches) == [Mpi, Mpi, Mpi, Shm(0), Mpi, Mpi]);
    }
}
