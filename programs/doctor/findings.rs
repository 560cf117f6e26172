//! From the facts of all hosts to what is wrong with each. Nothing here asks the system.

use std::collections::BTreeMap;

use self::Severity::{Problem, Warning};
use crate::facts::{Host, Port};
use spmd_bench::sizes::readable;
use spmd_record::Examination;

/// What the verbs transport registers for itself, before any region or buffer.
const REGISTERED_AT_START: u64 = 7 << 19;
/// With this much, no program's default run meets the limit.
const AMPLE_LOCKED_MEMORY: u64 = 1 << 30;
/// Open MPI's segment for each rank, with as much again to spare.
const SHM_PER_RANK: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// A job would fail, or lose its network's speed.
    Problem,
    Warning,
}

#[derive(Debug)]
pub struct Finding {
    pub severity: Severity,
    /// The cause, then the remedy.
    pub text: String,
}

pub struct Diagnosis<'a> {
    pub host: &'a Host,
    pub unlike_majority: bool,
    pub findings: Vec<Finding>,
}

impl Diagnosis<'_> {
    pub fn examination(&self, nodes: &[String]) -> Examination {
        let texts = |severity| {
            self.findings
                .iter()
                .filter(|found| found.severity == severity)
                .map(|found| found.text.clone())
                .collect()
        };
        let mut examination = Examination::default();
        (examination.host, examination.unlike_majority) = (self.host.name.clone(), self.unlike_majority);
        (examination.problems, examination.warnings) = (texts(Problem), texts(Warning));
        examination.node = self.host.bindings.first().and_then(|binding| nodes.get(binding.rank)).cloned();
        examination.cores = self.host.cores;
        let usable = self
            .host
            .ports
            .iter()
            .filter(|port| port.active && port.shared_receive_queue && port.gid.is_some());
        examination.ports =
            usable.filter(|_| self.host.mpi_fabric.is_none()).map(|port| port.name.clone()).collect();
        examination
    }

    pub fn has_problem(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Problem)
    }
}

/// Something that should be the same on all hosts.
struct Feature {
    name: &'static str,
    /// `None` leaves the host out of the comparison.
    value: fn(&Host) -> Option<String>,
    severity: Severity,
    remedy: &'static str,
}

const FEATURES: &[Feature] = &[
    Feature {
        name: "the number of active RDMA ports",
        value: |host| Some(host.ports.iter().filter(|port| port.active).count().to_string()),
        severity: Problem,
        remedy: "Check the cards, their cables and their driver with `ibv_devinfo`.",
    },
    Feature {
        name: "the link layer",
        value: |host| Some(host.port()?.link_layer.clone()),
        severity: Problem,
        remedy: "Verbs can't join the two: name a port on the common network in SPMD_DEVICE.",
    },
    Feature {
        name: "the link rate",
        value: |host| Some(format!("{} Gbit/s", host.port()?.gbit_per_s?)),
        severity: Problem,
        remedy: "Reseat or replace the slower link's cable, and check its switch port.",
    },
    Feature {
        name: "the card's PCIe link",
        value: |host| Some(host.port()?.pcie?.0.to_string()),
        severity: Warning,
        remedy: "Compare the slots and the BIOS settings.",
    },
    Feature {
        name: "the MTU",
        value: |host| Some(host.port()?.mtu.to_string()),
        severity: Warning,
        remedy: "A pair uses the smaller one: give all interfaces and switch ports the same.",
    },
    Feature {
        name: "the GID's address family",
        value: |host| {
            Some(if roce_address(host.port()?)?.to_ipv4_mapped().is_some() { "IPv4" } else { "IPv6" }.into())
        },
        severity: Problem,
        remedy: "Give the interface an address like the others', or choose one with SPMD_GID_INDEX.",
    },
    Feature {
        name: "the card's firmware",
        value: |host| Some(host.port()?.firmware.clone()).filter(|version| !version.is_empty()),
        severity: Warning,
        remedy: "Have the same version installed on all cards.",
    },
    Feature {
        name: "the CPU",
        value: |host| host.cpu.clone(),
        severity: Warning,
        remedy: "Compare times only between like hosts, and build without target-cpu=native.",
    },
    Feature {
        name: "the number of cores",
        value: |host| Some(host.cores?.to_string()),
        severity: Warning,
        remedy: "Look for offline CPUs with `lscpu`, and compare the BIOS settings.",
    },
    Feature {
        name: "the memory",
        // Like hosts differ by the few megabytes that their firmware keeps.
        value: |host| Some(format!("{} GiB", (host.memory_bytes? + (1 << 29)) >> 30)),
        severity: Warning,
        remedy: "Have the smaller host checked for a failed memory module.",
    },
    Feature {
        name: "the kernel",
        value: |host| host.kernel.clone(),
        severity: Warning,
        remedy: "Have all hosts booted from the same image.",
    },
    Feature {
        name: "the locked-memory limit",
        value: |host| Some(limit_text(host.lockable_bytes)),
        severity: Warning,
        remedy: "Compare /etc/security/limits.conf, and the limits of the daemon that starts the ranks.",
    },
    Feature {
        name: "access to the CPU's counters",
        value: |host| Some(if host.cpu_counters.is_ok() { "granted" } else { "refused" }.into()),
        severity: Warning,
        remedy: "Compare `sysctl kernel.perf_event_paranoid`.",
    },
];

pub fn limit_text(bytes: Option<u64>) -> String {
    bytes.map_or("unlimited".into(), |bytes| readable(bytes.into()))
}

fn roce_address(port: &Port) -> Option<std::net::Ipv6Addr> {
    port.gid.filter(|_| port.link_layer == "Ethernet").map(|(_, address)| address)
}

/// Hosts unlike the majority come first, and then those with problems.
pub fn diagnose(hosts: &[Host]) -> Vec<Diagnosis<'_>> {
    let any_rdma = hosts.iter().any(|host| host.port().is_some());
    let alone = |host| Diagnosis { host, unlike_majority: false, findings: own_findings(host, any_rdma) };
    let mut diagnoses: Vec<_> = hosts.iter().map(alone).collect();
    for feature in FEATURES {
        compare(feature, &mut diagnoses);
    }
    for diagnosis in &mut diagnoses {
        diagnosis.findings.sort_by_key(|finding| finding.severity);
    }
    diagnoses.sort_by_key(|diagnosis| (!diagnosis.unlike_majority, !diagnosis.has_problem()));
    diagnoses
}

fn compare(feature: &Feature, diagnoses: &mut [Diagnosis]) {
    let Feature { name, value, remedy, .. } = feature;
    let mut counts = BTreeMap::<String, usize>::new();
    for found in diagnoses.iter().filter_map(|diagnosis| value(diagnosis.host)) {
        *counts.entry(found).or_default() += 1;
    }
    let hosts = diagnoses.len();
    for diagnosis in diagnoses {
        let Some(own) = value(diagnosis.host) else { continue };
        let commonest = counts.iter().filter(|(other, _)| **other != own).max_by_key(|(_, count)| **count);
        if let Some((other, &count)) = commonest.filter(|(_, count)| **count >= counts[&own]) {
            // A tie does not tell which side is wrong.
            let severity = if count == counts[&own] { Warning } else { feature.severity };
            let text = format!("{name} is {own} here, but {other} on {count} of {hosts} hosts. {remedy}");
            diagnosis.findings.push(Finding { severity, text });
            diagnosis.unlike_majority = true;
        }
    }
}

fn own_findings(host: &Host, any_rdma: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut found = |severity, text: String| findings.push(Finding { severity, text });
    if let Err(why) = &host.chosen {
        // A machine with no RDMA at all is not broken, and neither is one whose route is MPI.
        let expected =
            host.rdma_demanded || (host.mpi_fabric.is_none() && (any_rdma || !host.ports.is_empty()));
        found(if expected { Problem } else { Warning }, why.clone());
    }
    if let Some(port) = host.port() {
        for Port { name, .. } in host.ports.iter().filter(|port| !port.shared_receive_queue) {
            let remedy = "Only MPI can use it: set SPMD_TRANSPORT=mpi if it is the faster network.";
            found(Warning, format!("{name} has no shared receive queue, so it is skipped. {remedy}"));
        }
        host.ports
            .iter()
            .filter(|port| port.active)
            .filter_map(pcie_finding)
            .for_each(|(severity, text)| found(severity, text));
        port_warnings(host, port).into_iter().for_each(|text| found(Warning, text));
        if let Some(limit) = host.lockable_bytes.filter(|&limit| limit < AMPLE_LOCKED_MEMORY) {
            let (severity, effect) = match limit <= REGISTERED_AT_START {
                true => (Problem, "verbs can't start"),
                false => (Warning, "large regions are refused and large transfers copied"),
            };
            let text = format!(
                "only {} may be locked, so {effect}. Have the hard memlock limit set to unlimited in \
                 /etc/security/limits.conf; under Slurm, slurmd needs LimitMEMLOCK=infinity.",
                readable(limit.into())
            );
            found(severity, text);
        }
    }
    let wanted = SHM_PER_RANK * host.bindings.len() as u64;
    if !host.shm_free_bytes.as_ref().is_ok_and(|&free| free >= wanted) {
        let text = format!(
            "/dev/shm has less than {} free. The runtime does not use it, but MPI may fail to start. \
             Remove old files there, or give a container a larger --shm-size.",
            readable(wanted.into())
        );
        found(Warning, text);
    }
    if host.bindings.iter().any(|binding| binding.shared) {
        found(
            Warning,
            "ranks share a CPU, which spoils their times. Start fewer, end other jobs, or ask for more CPUs."
                .into(),
        );
    }
    findings
}

/// A card in a slot of an older generation is common, and harmless if the link still carries its port.
fn pcie_finding(port: &Port) -> Option<(Severity, String)> {
    let (name, (link, best)) = (&port.name, port.pcie?);
    let carried = link.gbit_per_s();
    let shortfall = port.gbit_per_s.filter(|&rate| carried < rate);
    let effect = shortfall
        .map(|rate| format!(", which carries {carried:.0} of the port's {rate} Gbit/s"))
        .unwrap_or_default();
    let text = format!("the PCIe link of {name} is {link}{effect}.");
    match link == best {
        true => shortfall.map(|_| (Warning, format!("{text} Expect no more of this card."))),
        false => Some((
            if shortfall.is_some() { Problem } else { Warning },
            format!("{text} The card can do {best}: reseat it, or move it to a faster slot."),
        )),
    }
}

fn port_warnings(host: &Host, port: &Port) -> Vec<String> {
    let (name, mut warnings) = (&port.name, Vec::new());
    if port.software {
        warnings.push(format!("{name} is emulated, so its times say nothing about hardware. Use a card."));
    }
    if roce_address(port).is_some_and(|address| address.is_unicast_link_local()) {
        warnings.push(format!(
            "the GID of {name} is link-local, and crosses no router. Give its interface an address, \
             and leave SPMD_GID_INDEX unset."
        ));
    }
    if let (Some(node), Some(near)) = (port.numa_node, &port.near_cpus)
        && !host.bindings.iter().flat_map(|binding| &binding.cpus).any(|cpu| near.contains(cpu))
    {
        warnings.push(format!(
            "no rank runs on NUMA node {node}, where {name} is, which adds latency. Bind the ranks there, \
             for example with `numactl --cpunodebind={node}`."
        ));
    }
    warnings
}
