//! Finds out where the ranks are.

use bytemuck::{Pod, Zeroable};

use super::Session;
use crate::job;
use crate::placement::{CpuMask, Hosts, Placement, allowed_cpus};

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

pub fn discover(session: &Session) -> Placement {
    let residents = session.allgather_on_host(Resident { rank: session.rank as u64, cpus: allowed_cpus() });
    let mut own = Host { lowest_rank: residents[0].rank, name: [0; 64] };
    own.name.iter_mut().zip(job::host_name().bytes()).for_each(|(place, byte)| *place = byte);
    let identify =
        |host: Host| (host.lowest_rank as usize, String::from_utf8_lossy(&host.name).replace('\0', ""));
    let hosts = Hosts::new(session.allgather(own).into_iter().map(identify));
    Placement::new(session.rank, hosts, residents.iter().map(|resident| resident.cpus).collect())
}
