//! Who passes a broadcast to whom, and in what pieces.

use std::fmt;

use smallvec::SmallVec;

use super::{SHALLOW, k_nomial};
use crate::placement::Hosts;

/// The most that a parent writes to shared memory at a time, for its children to fetch.
pub const STAGED_CHUNK: usize = 128 << 10;

/// The shape of a broadcast.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Topology {
    /// The runtime's choice for the size and the hosts. It crosses the network once per host.
    #[default]
    Auto,
    /// A tree over the bits of the ranks, highest first.
    Hypercube,
    /// Each rank passes to the next.
    Linear,
}

impl Topology {
    pub(crate) const ALL: [Self; 3] = [Self::Auto, Self::Hypercube, Self::Linear];
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Hypercube => "hypercube",
            Self::Linear => "linear",
        })
    }
}

/// How to broadcast. The default leaves everything to the runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub(crate) topology: Topology,
    pub(crate) chunk: Option<usize>,
}

impl Plan {
    /// This topology, in chunks of the runtime's choice.
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let chain = spmd::Plan::new(spmd::Topology::Linear);
    /// # Ok(()) }
    /// ```
    pub fn new(topology: Topology) -> Self {
        Self { topology, chunk: None }
    }

    /// Sets the bytes that a rank receives before it passes them on. Zero is an error on use.
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let plan = spmd::Plan::default().chunk(64 << 10);
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn chunk(self, bytes: usize) -> Self {
        Self { chunk: Some(bytes), ..self }
    }
}

/// The route that one broadcast takes. See [`Team::broadcast_tree`](crate::Team::broadcast_tree).
#[derive(Clone, Copy)]
pub struct Tree<'w> {
    hosts: &'w Hosts,
    pub(crate) root: usize,
    pub(crate) topology: Topology,
    bytes: usize,
    chunk: usize,
    /// Within each host it takes the shallow tree of the other collectives.
    pub(crate) is_staged: bool,
}

/// A rank's neighbours in a tree.
#[derive(Debug, Default, PartialEq)]
pub struct Edges {
    pub parent: Option<usize>,
    pub children: SmallVec<[usize; 16]>,
}

impl Edges {
    pub fn renumber(&mut self, number: impl Fn(usize) -> usize) {
        self.parent.iter_mut().chain(&mut self.children).for_each(|rank| *rank = number(*rank));
    }
}

impl<'w> Tree<'w> {
    pub(crate) fn new(hosts: &'w Hosts, root: usize, bytes: usize, plan: Plan) -> Self {
        let may_stage = plan.topology == Topology::Auto && hosts.size() > hosts.count().max(2);
        let chunk = plan.chunk.unwrap_or(match hosts.size() {
            // Chunks only pay where a rank can pass one on while the next arrives.
            ..=2 => bytes.max(1),
            _ if may_stage => STAGED_CHUNK,
            _ => (bytes / 16).next_multiple_of(4096).clamp(64 << 10, 1 << 20),
        });
        Self {
            hosts,
            root,
            topology: plan.topology,
            bytes,
            chunk,
            is_staged: may_stage && chunk <= STAGED_CHUNK,
        }
    }

    /// For messages that are under way together, and so can't share a rank's one stage.
    pub(crate) fn unstaged(hosts: &'w Hosts, root: usize, bytes: usize, plan: Plan) -> Self {
        Self { is_staged: false, ..Self::new(hosts, root, bytes, plan) }
    }

    /// The bytes in each chunk.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let bytes = team.broadcast_tree(0, 1 << 20, spmd::Plan::default())?.chunk();
    /// # Ok(()) }
    /// ```
    pub fn chunk(&self) -> usize {
        self.chunk
    }

    /// The ranks that `rank` sends to, in that order.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let first = team.broadcast_tree(0, 8, spmd::Plan::default())?.children(0);
    /// # Ok(()) }
    /// ```
    pub fn children(&self, rank: usize) -> Vec<usize> {
        if rank < self.hosts.size() { self.edges(rank).children.into_vec() } else { Vec::new() }
    }

    pub(crate) fn edges(&self, rank: usize) -> Edges {
        match self.topology {
            Topology::Hypercube => hypercube(self.hosts.size(), self.root, rank),
            Topology::Linear => linear(self.hosts.size(), self.root, rank),
            Topology::Auto if self.hosts.size() == 2 => linear(2, self.root, rank),
            Topology::Auto => self.by_host(rank),
        }
    }

    /// A tree of one leader per host, and below each leader a tree of its host.
    fn by_host(&self, rank: usize) -> Edges {
        let (hosts, chunks) = (self.hosts, self.bytes.div_ceil(self.chunk));
        // A chain sends each byte once per link, but takes a step per member to fill.
        let shape = |size: usize| if chunks >= 2 * size { linear } else { hypercube };
        let (host, root_host) = (hosts.index_of(rank), hosts.index_of(self.root));
        // Fixed leaders need few connections and few stages, whatever the root.
        let leader =
            |host: usize| if host == root_host && !self.is_staged { self.root } else { hosts.ranks(host)[0] };
        let members = hosts.ranks(host);
        let place = |rank: usize| members.partition_point(|&member| member < rank);
        let within = match self.is_staged {
            true => k_nomial::edges(members.len(), place(rank), SHALLOW),
            false => shape(members.len())(members.len(), place(leader(host)), place(rank)),
        };
        let across = match rank == leader(host) {
            true => shape(hosts.count())(hosts.count(), root_host, host),
            false => Edges::default(),
        };
        let neighbours = within.children.into_iter().map(|place| members[place]);
        let parent = across.parent.map(leader).or(within.parent.map(|place| members[place]));
        let children = across.children.into_iter().map(leader).chain(neighbours);
        // The root hands the data to its leader, and needs none itself.
        let handed = (rank == self.root).then(|| leader(root_host));
        Edges {
            parent: (rank != self.root).then(|| parent.unwrap_or(self.root)),
            children: handed.into_iter().chain(children).filter(|&child| child != self.root).collect(),
        }
    }
}

fn linear(size: usize, root: usize, rank: usize) -> Edges {
    let parent = (rank != root).then(|| (rank + size - 1) % size);
    Edges { parent, children: SmallVec::from_iter(Some((rank + 1) % size).filter(|&next| next != root)) }
}

fn hypercube(size: usize, root: usize, rank: usize) -> Edges {
    // A missing partner's place is taken by a rank of its half of the cube, if that has any.
    let partner = |rank: usize, dimension: u32| {
        let half = (rank >> dimension ^ 1) << dimension;
        (half < size).then(|| half + rank % (1 << dimension) % (size - half))
    };
    let (mut holder, mut parent, mut dimensions) = (root, None, size.next_power_of_two().ilog2());
    while holder != rank {
        dimensions = (holder ^ rank).ilog2();
        parent = Some(holder);
        holder = partner(holder, dimensions).expect("the half that holds `rank` is not empty");
    }
    Edges {
        parent,
        children: (0..dimensions).rev().filter_map(|dimension| partner(rank, dimension)).collect(),
    }
}

impl std::fmt::Debug for Tree<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tree")
            .field("root", &self.root)
            .field("topology", &self.topology)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(size: usize, host_of: impl Fn(usize) -> usize) -> Hosts {
        Hosts::new((0..size).map(|rank| (host_of(rank), String::new())))
    }

    /// Checks that each rank is reached once, by the parent that it expects. Returns the edges.
    fn walk(tree: Tree) -> Vec<(usize, usize)> {
        let (mut edges, mut reached) = (Vec::new(), vec![false; tree.hosts.size()]);
        let mut frontier = vec![(None, tree.root)];
        while let Some((sender, rank)) = frontier.pop() {
            let own = tree.edges(rank);
            assert_eq!(own.parent, sender);
            assert!(!std::mem::replace(&mut reached[rank], true), "rank {rank} is reached twice");
            edges.extend(sender.map(|sender| (sender, rank)));
            frontier.extend(own.children.into_iter().map(|child| (Some(rank), child)));
        }
        assert!(reached.iter().all(|&reached| reached));
        edges
    }

    #[test]
    fn the_hypercube_is_the_originals() {
        type Senders = &'static [(usize, &'static [usize])];
        let table: [(usize, usize, Senders); 4] = [
            (8, 0, &[(0, &[4, 2, 1]), (2, &[3]), (4, &[6, 5]), (6, &[7])]),
            (6, 3, &[(1, &[0]), (3, &[5, 1, 2]), (5, &[4])]),
            (6, 5, &[(1, &[3, 0]), (3, &[2]), (5, &[1, 4])]),
            (7, 3, &[(1, &[0]), (3, &[4, 1, 2]), (4, &[6, 5])]),
        ];
        for (size, root, senders) in table {
            for rank in 0..size {
                let expected =
                    senders.iter().find(|sender| sender.0 == rank).map_or(&[][..], |sender| sender.1);
                assert_eq!(&hypercube(size, root, rank).children[..], expected, "{size} ranks, root {root}");
            }
        }
    }

    #[test]
    fn the_hypercube_reaches_every_rank_once() {
        for size in (1..=300).chain([10_000]) {
            let hosts = hosts(size, |_| 0);
            for root in (0..size).rev().step_by(if size > 300 { 271 } else { 1 }) {
                walk(Tree::new(&hosts, root, 1, Plan::new(Topology::Hypercube)));
            }
        }
    }

    #[test]
    fn the_chain_goes_round_from_the_root() {
        let edges = walk(Tree::new(&hosts(4, |_| 0), 2, 1, Plan::new(Topology::Linear)));
        assert_eq!(edges, [(2, 3), (3, 0), (0, 1)]);
    }

    #[test]
    fn a_host_has_one_shallow_tree_whatever_the_root() {
        let hosts = hosts(20, |_| 0);
        let children = |root, rank| Tree::new(&hosts, root, 1 << 20, Plan::default()).children(rank);
        assert_eq!(children(0, 0), [16, 8, 7, 6, 5, 4, 3, 2, 1]);
        assert_eq!(children(16, 0), [8, 7, 6, 5, 4, 3, 2, 1]);
        assert_eq!([children(0, 16), children(16, 16)], [vec![19, 18, 17], vec![0, 19, 18, 17]]);
    }

    #[test]
    fn auto_crosses_the_network_once_per_host() {
        let placements: [fn(usize) -> usize; 4] =
            [|_| 0, |rank| rank / 4, |rank| rank % 5, |rank| rank * rank % 7];
        for (size, host_of) in (1..40).flat_map(|size| placements.map(|host_of| (size, host_of))) {
            let hosts = hosts(size, host_of);
            for (root, bytes) in (0..size).flat_map(|root| [(root, 8), (root, 64 << 20)]) {
                for tree in [Tree::new, Tree::unstaged].map(|new| new(&hosts, root, bytes, Plan::default())) {
                    let crossings = walk(tree).into_iter().filter(|&(from, to)| host_of(from) != host_of(to));
                    assert_eq!(crossings.count(), hosts.count() - 1);
                }
            }
        }
    }
}
