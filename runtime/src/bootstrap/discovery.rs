//! Where the ranks are.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

use super::Session;
use crate::placement::Hosts;
use crate::{RdmaPort, job};

/// Room for 4,096 CPUs.
type CpuMask = [u64; 64];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Resident {
    rank: u64,
    cpus: CpuMask,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Host {
    /// Names need not be unique, so this is what tells hosts apart.
    lowest_rank: u64,
    name: [u8; 64],
}

/// What stays the same for the whole job.
pub struct Placement {
    pub rank: usize,
    pub size: usize,
    pub hosts: Rc<Hosts>,
    /// This host has more ranks than CPUs for them.
    pub oversubscribed: bool,
    pub mpi_library: String,
    pub rdma_port: Option<RdmaPort>,
}

impl Placement {
    pub fn host_ranks(&self) -> &[usize] {
        self.hosts.ranks(self.hosts.index_of(self.rank))
    }

    pub fn discover(session: &Session) -> Self {
        let residents =
            session.allgather_on_host(Resident { rank: session.rank as u64, cpus: allowed_cpus() });
        let in_use = |word: usize| residents.iter().fold(0, |all, resident| all | resident.cpus[word]);
        let cpus: u32 = (0..residents[0].cpus.len()).map(|word| in_use(word).count_ones()).sum();

        let mut own = Host { lowest_rank: residents[0].rank, name: [0; 64] };
        own.name.iter_mut().zip(job::host_name().bytes()).for_each(|(place, byte)| *place = byte);
        let identify =
            |host: Host| (host.lowest_rank as usize, String::from_utf8_lossy(&host.name).replace('\0', ""));
        let oversubscribed = residents.len() > cpus as usize;
        let mut hosts = Hosts::new(session.allgather(own).into_iter().map(identify));
        hosts.one_oversubscribed = oversubscribed && hosts.count() == 1;
        Self {
            rank: session.rank,
            size: session.size,
            hosts: hosts.into(),
            oversubscribed,
            mpi_library: session.library(),
            rdma_port: None,
        }
    }
}

/// Empty if it can't be told, which makes the rank yield its CPU: the safe way to be wrong.
fn allowed_cpus() -> CpuMask {
    let mut mask = CpuMask::zeroed();
    // SAFETY: the kernel writes at most the size given.
    unsafe { libc::sched_getaffinity(0, size_of::<CpuMask>(), mask.as_mut_ptr().cast()) };
    mask
}
