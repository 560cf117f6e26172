//! Which ranks run on which host.

use std::collections::HashMap;
use std::rc::Rc;

/// Room for 4,096 CPUs. rustix's set ends at 1,024.
pub type CpuMask = [u64; 64];

/// Empty if it can't be told, which makes the rank yield its CPU: the safe way to be wrong.
pub fn allowed_cpus() -> CpuMask {
    let mut mask: CpuMask = [0; _];
    // SAFETY: the kernel writes at most the size given.
    unsafe { libc::sched_getaffinity(0, size_of::<CpuMask>(), mask.as_mut_ptr().cast()) };
    mask
}

/// This rank's place in the job.
pub struct Placement {
    rank: usize,
    hosts: Rc<Hosts>,
    oversubscribed: bool,
    /// Of each rank of this host.
    pub host_cpus: Vec<CpuMask>,
}

impl Placement {
    pub fn new(rank: usize, mut hosts: Hosts, host_cpus: Vec<CpuMask>) -> Self {
        let in_use = |word: usize| host_cpus.iter().fold(0, |all, cpus| all | cpus[word]).count_ones();
        let oversubscribed = host_cpus.len() > (0..host_cpus[0].len()).map(in_use).sum::<u32>() as usize;
        hosts.one_oversubscribed = oversubscribed && hosts.count() == 1;
        Self { rank, hosts: hosts.into(), oversubscribed, host_cpus }
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn size(&self) -> usize {
        self.hosts.size()
    }

    pub fn hosts(&self) -> &Rc<Hosts> {
        &self.hosts
    }

    pub fn host_ranks(&self) -> &[usize] {
        self.hosts.ranks(self.hosts.index_of(self.rank))
    }

    /// Whether this host has more ranks than CPUs for them.
    pub fn is_oversubscribed(&self) -> bool {
        self.oversubscribed
    }
}

/// Hosts are numbered in the order of their lowest ranks.
#[derive(Default)]
pub struct Hosts {
    index_of: Vec<usize>,
    hosts: Vec<(String, Vec<usize>)>,
    /// All ranks share one host, which has too few CPUs for them.
    pub one_oversubscribed: bool,
}

impl Hosts {
    /// From each rank's host in turn: a number that tells it from the others, and its name.
    pub fn new(of_each_rank: impl Iterator<Item = (usize, String)>) -> Self {
        let (mut index_of, mut hosts, mut indices) = (Vec::new(), Vec::new(), HashMap::new());
        for (rank, (identity, name)) in of_each_rank.enumerate() {
            let index = *indices.entry(identity).or_insert_with(|| {
                hosts.push((name, Vec::new()));
                hosts.len() - 1
            });
            hosts[index].1.push(rank);
            index_of.push(index);
        }
        Self { index_of, hosts, one_oversubscribed: false }
    }

    /// The hosts of some of these ranks, which are numbered anew.
    pub fn of(&self, members: &[usize]) -> Self {
        let hosts = members.iter().map(|&rank| self.index_of(rank));
        Self::new(hosts.map(|host| (host, String::new())))
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.index_of.len()
    }

    pub fn count(&self) -> usize {
        self.hosts.len()
    }

    pub fn index_of(&self, rank: usize) -> usize {
        self.index_of[rank]
    }

    pub fn ranks(&self, host: usize) -> &[usize] {
        &self.hosts[host].1
    }

    pub fn name_of(&self, rank: usize) -> Option<&str> {
        Some(&self.hosts[*self.index_of.get(rank)?].0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Placement {
        pub fn on_hosts_of_their_own(rank: usize, size: usize) -> Self {
            Self::new(rank, Hosts::new((0..size).map(|rank| (rank, format!("node{rank}")))), vec![[1; _]])
        }
    }
}
