//! What a rank can find out about its host.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::mem::MaybeUninit;
use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};
use spmd::{Config, RdmaPort};
use spmd_record::Binding;

use crate::counters::{CpuEvent, MemoryTraffic, ProcessCounter};
use crate::platform::{self, Processor};

const CAP_IPC_LOCK: u32 = 14;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Host {
    pub name: String,
    pub kernel: Option<String>,
    pub cpu: Option<String>,
    pub cores: Option<usize>,
    pub memory_bytes: Option<u64>,
    pub bindings: Vec<Binding>,
    pub ports: Vec<Port>,
    /// The index of the port that a job would use, or why there is none.
    pub chosen: Result<usize, String>,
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
pub(super) struct Port {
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
}

impl Host {
    pub fn this(name: &str, binding: Binding, config: &Config, rdma_demanded: bool) -> Self {
        let survey = config.rdma_ports();
        Self {
            name: name.into(),
            kernel: platform::kernel(),
            cpu: platform::cpu_model(),
            cores: Processor::of(platform::current_cpu().unwrap_or(0)).cores,
            memory_bytes: number_after("MemTotal:", "/proc/meminfo", 10).map(|kib| kib << 10),
            bindings: vec![binding],
            ports: survey.ports.iter().map(Port::new).collect(),
            chosen: survey.chosen,
            rdma_demanded,
            lockable_bytes: lockable_bytes(),
            shm_free_bytes: shm_free_bytes(),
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
            let list = fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist")).ok()?;
            platform::cpu_list(list.trim())
        };
        Self {
            name: format!("{}:{}", port.device, port.number),
            active: port.active,
            link_layer: port.link_layer.clone(),
            gbit_per_s: port.gbit_per_s,
            mtu: port.mtu,
            gid: port.gid_index.zip(port.gid),
            firmware: port.firmware.clone(),
            numa_node: port.numa_node,
            near_cpus: port.numa_node.and_then(cpus_of),
            software: port.software,
        }
    }
}

/// Joins the ranks' views, each keyed by its host. The first rank speaks for a host, unless a later
/// one can't use the port that it was given.
pub(super) fn by_host(ranks: Vec<(usize, Host)>) -> Vec<Host> {
    let mut hosts = BTreeMap::new();
    for (key, view) in ranks {
        match hosts.entry(key) {
            Entry::Vacant(place) => drop(place.insert(view)),
            Entry::Occupied(known) => {
                let host = known.into_mut();
                host.bindings.extend(view.bindings);
                host.rdma_demanded |= view.rdma_demanded;
                if view.rdma_demanded && view.chosen.is_err() {
                    host.chosen = view.chosen;
                }
            }
        }
    }
    hosts.into_values().collect()
}

fn number_after(key: &str, file: &str, radix: u32) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    u64::from_str_radix(text.split_whitespace().skip_while(|&word| word != key).nth(1)?, radix).ok()
}

#[allow(unsafe_code)]
fn lockable_bytes() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is valid for writing.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    let capabilities = number_after("CapEff:", "/proc/self/status", 16).unwrap_or(0);
    let exempt = capabilities >> CAP_IPC_LOCK & 1 == 1;
    (!exempt && limit.rlim_max != libc::RLIM_INFINITY).then_some(limit.rlim_max)
}

#[allow(unsafe_code)]
fn shm_free_bytes() -> Result<u64, String> {
    let mut space = MaybeUninit::uninit();
    // SAFETY: the path is a C string, and a call that succeeds has filled `space`.
    let space = unsafe {
        if libc::statvfs(c"/dev/shm".as_ptr(), space.as_mut_ptr()) != 0 {
            return Err(std::io::Error::last_os_error().to_string());
        }
        space.assume_init()
    };
    Ok(space.f_bavail.saturating_mul(space.f_frsize))
}
