//! What a rank can find out about its host.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use procfs::{Current, Meminfo};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities, sched_getcpu};
use serde::{Deserialize, Serialize};
use spmd::Config;
use spmd::diagnostics::RdmaPort;
use spmd_record::Binding;

use crate::pcie::Link;
use spmd_bench::counters::{CpuEvent, MemoryTraffic, ProcessCounter};
use spmd_bench::platform;
use spmd_bench::processor::Processor;

#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub kernel: Option<String>,
    pub cpu: Option<String>,
    pub cores: Option<usize>,
    pub memory_bytes: Option<u64>,
    pub bindings: Vec<Binding>,
    pub ports: Vec<Port>,
    /// The index of the port that a job would try first, or why there is none.
    pub chosen: Result<usize, String>,
    /// The fabric whose route is MPI, if it has one.
    pub mpi_fabric: Option<String>,
    /// Whether the user asked for verbs, a device or a GID index.
    pub rdma_demanded: bool,
    /// The hard limit, to which the runtime raises the soft one. `None` is no limit.
    pub lockable_bytes: Option<u64>,
    /// What is free in /dev/shm, or why that is unknown.
    pub shm_free_bytes: Result<u64, String>,
    pub cpu_counters: Result<(), String>,
    pub memory_counters: Result<(), String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Port {
    /// As `--device` takes it.
    pub name: String,
    pub active: bool,
    pub link_layer: String,
    pub gbit_per_s: Option<f64>,
    pub mtu: usize,
    pub gid: Option<(u8, Ipv6Addr)>,
    pub firmware: String,
    pub numa_node: Option<u32>,
    /// The CPUs of that node.
    pub near_cpus: Option<Vec<usize>>,
    pub software: bool,
    pub shared_receive_queue: bool,
    /// As it is, and the best that the card can do.
    pub pcie: Option<(Link, Link)>,
}

impl Host {
    pub fn this(name: &str, binding: Binding, config: &Config, rdma_demanded: bool) -> Self {
        let survey = config.rdma_ports();
        Self {
            name: name.into(),
            kernel: platform::kernel(),
            cpu: platform::cpu_model(),
            cores: Processor::of(sched_getcpu()).cores,
            // Not from the `sysinfo` call: a container may show its own share only here.
            memory_bytes: Meminfo::current().ok().map(|memory| memory.mem_total),
            bindings: vec![binding],
            ports: survey.ports.iter().map(Port::new).collect(),
            mpi_fabric: platform::mpi_fabric(&survey.ports).map(Into::into),
            chosen: survey.chosen,
            rdma_demanded,
            lockable_bytes: lockable_bytes(),
            shm_free_bytes: shm_free_bytes().map_err(|cause| cause.to_string()),
            cpu_counters: ProcessCounter::open(CpuEvent::Cycles).map(drop),
            memory_counters: MemoryTraffic::open().map(drop),
        }
    }

    pub fn port(&self) -> Option<&Port> {
        self.ports.get(*self.chosen.as_ref().ok()?)
    }
}

impl Port {
    fn new(port: &RdmaPort) -> Self {
        let cpus_of = |node| {
            platform::cpu_list(&platform::read_file(&format!("/sys/devices/system/node/node{node}/cpulist"))?)
        };
        Self {
            name: port.name(),
            active: port.active,
            link_layer: port.link_layer.clone(),
            gbit_per_s: port.gbit_per_s,
            mtu: port.mtu,
            gid: port.gid_index.zip(port.gid),
            firmware: port.firmware.clone(),
            numa_node: port.numa_node,
            near_cpus: port.numa_node.and_then(cpus_of),
            software: port.software,
            shared_receive_queue: port.shared_receive_queue,
            pcie: Link::current_and_best(format!("/sys/class/infiniband/{}/device", port.device).as_ref()),
        }
    }
}

/// Joins the ranks' views, each keyed by its host. The first rank speaks for a host, unless a later
/// one can't use the port that it was given.
pub fn by_host(ranks: Vec<(usize, Host)>) -> Vec<Host> {
    let mut hosts = BTreeMap::<_, Host>::new();
    for (key, view) in ranks {
        let Some(host) = hosts.get_mut(&key) else {
            hosts.insert(key, view);
            continue;
        };
        host.bindings.extend(view.bindings);
        host.rdma_demanded |= view.rdma_demanded;
        if view.rdma_demanded && view.chosen.is_err() {
            host.chosen = view.chosen;
        }
    }
    hosts.into_values().collect()
}

fn lockable_bytes() -> Option<u64> {
    let exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).maximum.filter(|_| !exempt)
}

fn shm_free_bytes() -> std::io::Result<u64> {
    let space = rustix::fs::statvfs("/dev/shm")?;
    Ok(space.f_bavail.saturating_mul(space.f_frsize))
}
