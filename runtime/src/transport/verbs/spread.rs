//! Shares a host's equal ports among its ranks, nearest first.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::placement::CpuMask;

/// What firmware gives as a NUMA node's distance from itself.
const LOCAL: u32 = 10;

/// Where a device sits in its host.
pub struct Location {
    /// The CPUs of each NUMA node, and their distance from the device. Empty if that is unknown.
    distances: Vec<(CpuMask, u32)>,
    /// From the root complex, through each bridge, to the function.
    pci_path: PathBuf,
}

impl Location {
    /// `sysfs` is where that is mounted.
    pub fn read(sysfs: &Path, device: &str) -> Self {
        let device = sysfs.join(format!("class/infiniband/{device}/device"));
        Self {
            distances: distances(&sysfs.join("devices/system/node"), &device).unwrap_or_default(),
            pci_path: device.canonicalize().unwrap_or_default(),
        }
    }

    fn distance(&self, cpus: &CpuMask) -> u32 {
        let overlaps = |node: &CpuMask| node.iter().zip(cpus).any(|(a, b)| a & b != 0);
        let nodes = self.distances.iter().filter(|(node, _)| overlaps(node));
        nodes.map(|&(_, distance)| distance).min().unwrap_or(LOCAL)
    }
}

fn distances(nodes: &Path, device: &Path) -> Option<Vec<(CpuMask, u32)>> {
    let text = |path: PathBuf| fs::read_to_string(path).ok();
    let own: u32 = text(device.join("numa_node"))?.trim().parse().ok()?;
    let numbered = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.strip_prefix("node")?.parse::<u32>().ok()?, entry.path()))
    };
    // The row has no gaps where the nodes' numbers do.
    let folders = BTreeMap::from_iter(fs::read_dir(nodes).ok()?.flatten().filter_map(numbered));
    let row = text(folders.get(&own)?.join("distance"))?;
    let pairs = folders.values().zip(row.split_whitespace());
    pairs.map(|(node, far)| Some((cpu_list(&text(node.join("cpulist"))?)?, far.parse().ok()?))).collect()
}

/// From text such as `0-3,8`.
fn cpu_list(list: &str) -> Option<CpuMask> {
    let mut mask: CpuMask = [0; _];
    for range in list.trim().split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for cpu in first.parse::<usize>().ok()?..=last.parse().ok()? {
            *mask.get_mut(cpu / 64)? |= 1 << (cpu % 64);
        }
    }
    Some(mask)
}

/// For each rank of a host, given by its CPUs, the index of its port. `ports` is not empty.
pub fn spread(ports: &[Location], ranks: &[CpuMask]) -> Vec<usize> {
    let nearest = |cpus| {
        let distances = Vec::from_iter(ports.iter().map(|port| port.distance(cpus)));
        let least = distances.iter().min();
        Vec::from_iter((0..ports.len()).filter(|&port| Some(&distances[port]) == least))
    };
    let mut turns = Vec::from_iter(ranks.iter().map(nearest).enumerate());
    // Ranks with more choice go later, and even out the load.
    turns.sort_by_key(|(_, nearest)| nearest.len());
    let (mut load, mut chosen) = (vec![0; ports.len()], vec![0; ranks.len()]);
    for (rank, nearest) in turns {
        let cost = |&port: &usize| {
            let path = &ports[port].pci_path;
            // The ports of one adapter share its PCIe link.
            let siblings = ports.iter().zip(&load).filter(|(it, _)| it.pci_path.parent() == path.parent());
            (load[port], siblings.map(|(_, load)| load).sum::<usize>(), path.components().count(), path)
        };
        chosen[rank] = nearest.into_iter().min_by_key(cost).expect("there is a port");
        load[chosen[rank]] += 1;
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two nodes with four CPUs each, and a node of memory alone.
    const NODES: [(u32, &str, &str); 5] = [
        (0, "0-3", "10 12 32 32 50"),
        (1, "4-5,6,7", "12 10 32 32 50"),
        (2, "8-11", "32 32 10 12 50"),
        (10, "64-67", "32 32 12 10 50"),
        (11, "", "50 50 50 50 10"),
    ];

    /// Lays out a sysfs with devices at these NUMA nodes and PCI paths, and spreads ranks over them.
    fn on_fixture(devices: &[(i32, &str)], ranks: &str) -> Vec<usize> {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |file: String, text: &str| {
            let path = sysfs.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("devices/system/node/online".into(), "0-2,10-11");
        for (node, cpus, distances) in NODES {
            write(format!("devices/system/node/node{node}/cpulist"), cpus);
            write(format!("devices/system/node/node{node}/distance"), distances);
        }
        let locate = |(index, (node, path)): (usize, &(i32, &str))| {
            write(format!("devices/{path}/numa_node"), &node.to_string());
            let class = sysfs.path().join(format!("class/infiniband/nic{index}"));
            fs::create_dir_all(&class).unwrap();
            std::os::unix::fs::symlink(format!("../../../devices/{path}"), class.join("device")).unwrap();
            Location::read(sysfs.path(), &format!("nic{index}"))
        };
        let ports = Vec::from_iter(devices.iter().enumerate().map(locate));
        spread(&ports, &Vec::from_iter(ranks.split(' ').map(|cpus| cpu_list(cpus).unwrap())))
    }

    #[test]
    fn ranks_take_the_nearest_numa_node() {
        let one_a_socket = [(0, "pci0/a/0"), (10, "pci8/a/0")];
        assert_eq!(on_fixture(&one_a_socket, "64 0 1 65"), [1, 0, 0, 1]);
        assert_eq!(on_fixture(&one_a_socket, "8 9 7"), [1, 1, 0], "their own nodes have none");
        assert_eq!(on_fixture(&one_a_socket, "0-67 0-67 0 1"), [1, 1, 0, 0], "unbound ranks fill in");
    }

    #[test]
    fn equally_near_ports_are_shared_evenly() {
        let devices = [(0, "pci0/a/0"), (0, "pci0/b/0"), (2, "pci8/a/0")];
        assert_eq!(on_fixture(&devices, "0 1 2 3 8"), [0, 1, 0, 1, 2]);
        assert_eq!(on_fixture(&[(-1, "pci0/a/0"), (-1, "pci0/b/0")], "0 1 8 9"), [0, 1, 0, 1]);
    }

    #[test]
    fn the_pci_path_breaks_ties() {
        assert_eq!(on_fixture(&[(0, "pci0/a/switch/b/0"), (0, "pci0/c/0")], "0 1 2"), [1, 0, 1]);
        let two_adapters = [(0, "pci0/a/0"), (0, "pci0/a/1"), (0, "pci0/b/0"), (0, "pci0/b/1")];
        assert_eq!(on_fixture(&two_adapters, "0 1 2 3"), [0, 2, 1, 3]);
    }
}
