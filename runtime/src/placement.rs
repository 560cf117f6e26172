//! Which ranks run on which host.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::rc::Rc;
use std::sync::LazyLock;

/// Room for 4,096 CPUs. rustix's set ends at 1,024.
pub type CpuMask = [u64; 64];

/// Empty if it can't be told, which makes the rank yield its CPU: the safe way to be wrong.
pub fn allowed_cpus() -> CpuMask {
    let mut mask: CpuMask = [0; _];
    // SAFETY: the kernel writes at most the size given.
    unsafe { libc::sched_getaffinity(0, size_of::<CpuMask>(), mask.as_mut_ptr().cast()) };
    mask
}

/// The makers of CPUs whose hosts want settings of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Maker {
    Amd,
    Fujitsu,
    Other,
}

pub static MAKER: LazyLock<Maker> = LazyLock::new(|| {
    // The kernel is slow to describe each further CPU.
    let lines = File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
    maker_in(lines.map_while(Result::ok).take_while(|line| !line.is_empty()))
});

fn maker_in(mut lines: impl Iterator<Item = impl AsRef<str>>) -> Maker {
    let maker = lines.find_map(|line| {
        match line.as_ref().split_once(':').map(|(key, value)| (key.trim(), value.trim()))? {
            ("vendor_id", "AuthenticAMD") => Some(Maker::Amd),
            ("CPU implementer", "0x46") => Some(Maker::Fujitsu),
            _ => None,
        }
    });
    maker.unwrap_or(Maker::Other)
}

/// This rank's place in the job.
pub struct Placement {
    rank: usize,
    hosts: Rc<Hosts>,
    /// A waiter gives up its CPU at once. By default it does where this host has more ranks than CPUs for them.
    pub yields: bool,
    /// Of each rank of this host.
    pub host_cpus: Vec<CpuMask>,
}

impl Placement {
    pub fn new(rank: usize, hosts: Hosts, host_cpus: Vec<CpuMask>) -> Self {
        let in_use = |word: usize| host_cpus.iter().fold(0, |all, cpus| all | cpus[word]).count_ones();
        let yields = host_cpus.len() > (0..host_cpus[0].len()).map(in_use).sum::<u32>() as usize;
        Self { rank, hosts: hosts.into(), yields, host_cpus }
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
}

/// Hosts are numbered in the order of their lowest ranks.
#[derive(Default)]
pub struct Hosts {
    index_of: Vec<usize>,
    hosts: Vec<(String, Vec<usize>)>,
    /// For each host, and for their end.
    ranks_before: Vec<usize>,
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
        let mut ranks_before = vec![0];
        hosts
            .iter()
            .for_each(|(_, ranks)| ranks_before.push(ranks_before[ranks_before.len() - 1] + ranks.len()));
        Self { index_of, hosts, ranks_before }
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

    /// How many ranks the earlier hosts have. In blocks, that is this host's first rank.
    pub fn ranks_before(&self, host: usize) -> usize {
        self.ranks_before[host]
    }

    pub fn name_of(&self, rank: usize) -> Option<&str> {
        Some(&self.hosts[*self.index_of.get(rank)?].0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_maker_is_read_on_both_architectures() {
        let texts = [
            "processor\t: 0\nvendor_id\t: AuthenticAMD",
            "CPU implementer\t: 0x46",
            "vendor_id\t: GenuineIntel",
        ];
        assert_eq!(texts.map(|text| maker_in(text.lines())), [Maker::Amd, Maker::Fujitsu, Maker::Other]);
    }

    impl Placement {
        pub fn on_hosts_of_their_own(rank: usize, size: usize) -> Self {
            Self::new(rank, Hosts::new((0..size).map(|rank| (rank, format!("node{rank}")))), vec![[1; _]])
        }
    }
}
