//! Which algorithm a collective takes.

/// How the ranks of a group lie on hosts. The same on all of them.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub ranks: usize,
    pub hosts: usize,
    /// The ranks of each host are consecutive.
    pub in_blocks: bool,
    /// The blocks are equal and the ranks a power of two, so that each host is a part of the hypercube.
    pub in_subcubes: bool,
    /// Data is combined straight out of rings. Elsewhere each step is a transfer and then a pass.
    pub shares_memory: bool,
}

impl Shape {
    /// For a step within a host or between leaders, which has no such steps of its own.
    pub fn flat(ranks: usize) -> Self {
        Self { ranks, hosts: ranks, in_blocks: true, in_subcubes: false, shares_memory: false }
    }

    /// Whether short collectives go within each host, between leaders, and within each host again.
    #[inline]
    pub fn goes_by_host(self) -> bool {
        self.ranks > self.hosts.max(2) && (self.hosts > 1 || self.shares_memory)
    }
}

/// How far the operands of a reduction may be regrouped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grouping {
    /// Integers give the same bits in any order.
    Free,
    /// A user's operation is associative, but need not commute.
    InRankOrder,
    /// Floats must always meet the same partners.
    Fixed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Allreduce(Grouping),
    Reduce(Grouping),
    ReduceScatter,
    Scan,
    Allgather,
    /// And scatter.
    Gather,
    Alltoall,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    /// Everything goes straight to its rank, many at once.
    Direct,
    /// Each step doubles the ranks reached: recursive doubling, a binomial tree, or Bruck's.
    Doubling,
    /// Recursive halving, then doubling, after Rabenseifner.
    Halving,
    /// One partner at a time: round a ring, along a chain, or pairwise.
    Linear,
    /// Short data goes up each host's tree, between the leaders, and down again.
    ByHost,
    /// An allgather of that kind, after which each rank combines.
    Gathered,
    /// Long data is reduced within each host, and then between leaders.
    Hierarchical,
}

/// Up to here a reduction feels the number of its steps more than their length.
pub const SHORT_REDUCTION: usize = 8 << 10;
/// Up to here a block is worth passing on through other ranks.
pub const SHORT_BLOCK: usize = 1 << 10;
/// Up to here a rank can send to many before it receives, without filling a link.
pub const POSTED_BLOCK: usize = 16 << 10;
/// Up to so many ranks, each can afford a link to every other.
const FEW_RANKS: usize = 15;
/// What a long reduction keeps in the cache of each rank.
pub const SEGMENT: usize = 128 << 10;
/// Off shared memory each piece of a reduction costs a round trip, so longer ones pay.
pub const NETWORK_SEGMENT: usize = 4 * SEGMENT;

/// `bytes` is what one rank brings, or for an all-to-all and a reduce-scatter what goes to one.
#[inline]
pub fn select(kind: Kind, bytes: usize, shape: Shape) -> Algorithm {
    use Algorithm::*;
    let Shape { ranks, hosts, in_blocks, in_subcubes, shares_memory } = shape;
    let (is_few, has_hosts) = (ranks <= FEW_RANKS, 1 < hosts && hosts < ranks);
    match kind {
        Kind::Allreduce(grouping) | Kind::Reduce(grouping) => {
            let (is_short, to_all) = (bytes <= SHORT_REDUCTION, matches!(kind, Kind::Allreduce(_)));
            let may_regroup = grouping == Grouping::Free || (grouping == Grouping::InRankOrder && in_blocks);
            // On one host the leader's combining soon costs more than further steps do.
            let by_host =
                shape.goes_by_host() && bytes <= if has_hosts { SHORT_REDUCTION } else { SHORT_BLOCK };
            if by_host && (may_regroup || in_blocks) {
                ByHost
            } else if by_host && bytes * ranks <= SHORT_REDUCTION {
                Gathered
            } else if has_hosts && may_regroup && !in_subcubes {
                // Within subcubes, halving already sends a host's data out only once.
                Hierarchical
            } else if is_short || (ranks == 2 && shares_memory && bytes <= SEGMENT) || (!to_all && ranks <= 4)
            {
                Doubling
            } else {
                Halving
            }
        }
        Kind::ReduceScatter if ranks > 2 && bytes * ranks <= SHORT_REDUCTION.max(ranks * 8) => Doubling,
        Kind::Scan if bytes < ranks * SEGMENT => Doubling,
        Kind::Allgather if has_hosts && bytes <= POSTED_BLOCK => ByHost,
        Kind::Allgather if shape.goes_by_host() && bytes * ranks <= SHORT_REDUCTION => ByHost,
        Kind::Allgather if ranks == 2 && bytes <= POSTED_BLOCK => Direct,
        Kind::Allgather if bytes <= POSTED_BLOCK => Doubling,
        Kind::Gather | Kind::Alltoall if !is_few && bytes <= SHORT_BLOCK => Doubling,
        Kind::Gather => Direct,
        Kind::ReduceScatter | Kind::Scan | Kind::Allgather | Kind::Alltoall => Linear,
    }
}
