//! Which transport joins each pair of ranks.

use bytemuck::{Pod, Zeroable};

use crate::transport::{NicInfo, Route};

/// How a rank can be reached.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Reach {
    /// Ranks of one group share memory.
    pub group: u32,
    pub nic: NicInfo,
}

/// Shared memory, else RDMA, else MPI. Both ends of a pair come to the same answer.
pub fn from(me: usize, reaches: &[Reach]) -> Box<[Route]> {
    let (mine, mut neighbours) = (reaches[me], 0..);
    let route = |theirs: &Reach| {
        if theirs.group == mine.group {
            Route::Shm(neighbours.next().unwrap_or_default())
        } else if mine.nic.fabric != 0 && theirs.nic.fabric == mine.nic.fabric {
            Route::Rdma
        } else {
            Route::Mpi
        }
    };
    reaches.iter().map(route).collect()
}

/// Whether every rank's atomics go through the target's NIC: if all can, and some must.
pub fn nic_atomics(reaches: &[Reach]) -> bool {
    let first = reaches[0];
    reaches.iter().all(|reach| reach.nic.atomics != 0 && reach.nic.fabric == first.nic.fabric)
        && reaches.iter().any(|reach| reach.group != first.group)
}

/// The longest message that every NIC of the job takes.
pub fn largest_message(reaches: &[Reach]) -> usize {
    let nics = reaches.iter().map(|reach| reach.nic).filter(|nic| nic.fabric != 0);
    nics.map(|nic| nic.largest_message as usize).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_takes_the_best_that_both_ends_have() {
        let reach = |(group, fabric)| Reach { group, nic: NicInfo { fabric, ..NicInfo::default() } };
        let reaches = [(0, 1), (1, 1), (0, 1), (3, 0), (4, 2), (5, 0)].map(reach);
        use Route::{Mpi, Rdma, Shm};
        assert!(*from(2, &reaches) == [Shm(0), Rdma, Shm(1), Mpi, Mpi, Mpi]);
        assert!(*from(3, &reaches) == [Mpi, Mpi, Mpi, Shm(0), Mpi, Mpi]);
    }
}
