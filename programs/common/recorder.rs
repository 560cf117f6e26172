//! Rank 0's side of a run: names the files, completes the rows and writes them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::SystemTime;
use std::{env, fs};

use serde::{Deserialize, Serialize};
use spmd::{RdmaPort, World};
use spmd_record::{Device, FORMAT, Host, Row, Sidecar, Writer};

use crate::flags::Flags;
use crate::measurement::Parties;
use crate::pinning::Seat;
use crate::{Measurement, Program, build_info, platform};

/// What each rank tells rank 0 about itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct Introduction {
    first_rank_of_host: usize,
    host: Host,
    transports: BTreeSet<String>,
    intrusion: Option<String>,
}

impl Introduction {
    pub fn new(world: &World, seat: &Seat) -> Self {
        let mut host = Host::default();
        host.name = world.host_of(world.rank()).unwrap_or_default().into();
        host.kernel = platform::kernel();
        host.cpu = platform::cpu_model();
        host.binding = vec![seat.binding.clone()];
        host.devices = Vec::from_iter(world.rdma_port().map(device));
        let peers = (0..world.size()).filter(|&peer| peer != world.rank() || world.size() == 1);
        let transports: BTreeSet<_> = peers.filter_map(|peer| world.transport_to(peer)).collect();
        Self {
            first_rank_of_host: world.host_ranks()[0],
            host,
            transports: transports.iter().map(ToString::to_string).collect(),
            intrusion: seat.intrusion.clone(),
        }
    }
}

fn device(port: &RdmaPort) -> Device {
    let mut device = Device::default();
    device.name = port.device.clone();
    device.port = port.number;
    device.firmware = Some(port.firmware.clone()).filter(|version| !version.is_empty());
    device.link_layer = port.link_layer.clone();
    device.gbit_per_s = port.gbit_per_s;
    device.mtu = port.mtu;
    device.gid_index = port.gid_index;
    device.soft_roce = port.software;
    device
}

/// A measurement with what only the rank that made it knows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub rank: usize,
    transport_to_peer: Option<String>,
    pub measurement: Measurement,
}

impl Report {
    pub fn new(world: &World, measurement: Measurement) -> Self {
        let transport = match measurement.parties {
            Parties::Peer(peer) => world.transport_to(peer),
            Parties::Nobody | Parties::Everybody => None,
        };
        Self {
            rank: world.rank(),
            transport_to_peer: transport.map(|transport| transport.to_string()),
            measurement,
        }
    }
}

/// Everything about a run that does not change from row to row.
pub(crate) struct Setting {
    pub sidecar: Sidecar,
    host_of_rank: Vec<String>,
    all_transports: String,
    /// By rank.
    intrusions: Vec<Option<String>>,
}

impl Setting {
    pub fn new(world: &World, program: &Program, flags: &Flags, ranks: Vec<Introduction>) -> Self {
        let host_of_rank = ranks.iter().map(|rank| rank.host.name.clone()).collect();
        let intrusions = ranks.iter().map(|rank| rank.intrusion.clone()).collect();
        let transports: BTreeSet<_> = ranks.iter().flat_map(|r| r.transports.clone()).collect();
        let started_utc = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        // The process id tells jobs on one host apart, should their generators start alike.
        let id = fastrand::u32(..) ^ std::process::id();
        let mut sidecar = Sidecar::default();
        sidecar.format = FORMAT;
        sidecar.run_id = format!("{}-{id:08x}", started_utc.replace(['-', ':'], ""));
        sidecar.started_utc = started_utc;
        sidecar.label = flags.label.clone().unwrap_or_default();
        sidecar.program = program.name.into();
        sidecar.ranks = world.size();
        sidecar.command = env::args_os().map(|a| a.to_string_lossy().into()).collect();
        sidecar.version = build_info::VERSION.into();
        sidecar.commit = build_info::COMMIT.map(Into::into);
        sidecar.modified = build_info::modified();
        sidecar.compiler = build_info::COMPILER.map(Into::into);
        sidecar.profile = build_info::PROFILE.map(Into::into);
        sidecar.mpi_library = world.mpi_library().into();
        sidecar.job_id = platform::job_id();
        sidecar.clock_resolution_ns = platform::clock_resolution_ns();
        sidecar.clock_read_ns = Some(platform::clock_read_ns());
        sidecar.hosts = hosts(ranks);
        Self { sidecar, host_of_rank, all_transports: Vec::from_iter(transports).join("+"), intrusions }
    }

    /// Creates the files that the flags ask for.
    pub fn create_files(&self, program: &Program, flags: &Flags) -> Result<Option<Writer>, String> {
        let path = match &flags.csv {
            _ if flags.no_csv => return Ok(None),
            Some(path) => path.clone(),
            None => results_folder()?.join(format!("{}-{}.csv", program.name, self.sidecar.run_id)),
        };
        let writer = Writer::create(&path, program.columns, self.sidecar.clone());
        writer.map(Some).map_err(|error| with_remedy(&error))
    }

    pub fn row(&self, report: &Report) -> Row {
        let measurement = &report.measurement;
        let timing = measurement.timing;
        let (peer, transport) = match measurement.parties {
            Parties::Nobody => (None, None),
            Parties::Peer(peer) => (Some(peer), report.transport_to_peer.clone()),
            Parties::Everybody => (None, Some(self.all_transports.clone())),
        };
        let intact = measurement.mismatch(report.rank).is_none();
        Row {
            format: FORMAT,
            run_id: self.sidecar.run_id.clone(),
            started_utc: self.sidecar.started_utc.clone(),
            label: self.sidecar.label.clone(),
            program: self.sidecar.program.clone(),
            operation: measurement.operation.clone(),
            transport,
            ranks: self.sidecar.ranks,
            rank: report.rank,
            peer,
            host: self.host_of_rank[report.rank].clone(),
            peer_host: peer.and_then(|peer| self.host_of_rank.get(peer).cloned()),
            bytes: Some(measurement.bytes as u64),
            iterations: Some(timing.iterations),
            batch: Some(timing.batch),
            min_ns: Some(timing.min_ns),
            median_ns: Some(timing.median_ns),
            mean_ns: Some(timing.mean_ns),
            p99_ns: Some(timing.p99_ns),
            max_ns: Some(timing.max_ns),
            bytes_per_s: Some(timing.per_second(measurement.bytes)),
            verified: measurement.verdict.is_some().then_some(intact),
            own: measurement.own.clone(),
        }
    }

    /// What a reader of the results should know before trusting them.
    pub fn warnings(&self) -> Vec<String> {
        let hosts = &self.sidecar.hosts;
        let mut warnings = Vec::from_iter(self.intrusions.iter().flatten().next().cloned());
        let crowded = |host: &&Host| {
            host.binding.iter().any(|binding| binding.shared && self.intrusions[binding.rank].is_none())
        };
        if let Some(host) = hosts.iter().find(crowded) {
            warnings.push(format!(
                "warning: ranks share a CPU on {} of {} hosts, first on {}, so the results \
                 include their turns. Start fewer ranks there, or allow them more CPUs.",
                hosts.iter().filter(crowded).count(),
                hosts.len(),
                host.name,
            ));
        }
        if hosts.iter().flat_map(|h| &h.devices).any(|d| d.soft_roce) {
            warnings.push("warning: this is Soft-RoCE; its speed says nothing of hardware.".into());
        }
        warnings
    }
}

fn hosts(ranks: Vec<Introduction>) -> Vec<Host> {
    let mut hosts = BTreeMap::<usize, Host>::new();
    for rank in ranks {
        let Some(host) = hosts.get_mut(&rank.first_rank_of_host) else {
            hosts.insert(rank.first_rank_of_host, rank.host);
            continue;
        };
        host.binding.extend(rank.host.binding);
        for device in rank.host.devices {
            if !host.devices.contains(&device) {
                host.devices.push(device);
            }
        }
    }
    hosts.into_values().collect()
}

fn results_folder() -> Result<PathBuf, String> {
    let chosen = env::var_os("SPMD_RESULTS").filter(|folder| !folder.is_empty());
    let folder = PathBuf::from(chosen.unwrap_or_else(|| "results".into()));
    match fs::create_dir_all(&folder) {
        Ok(()) => Ok(folder),
        Err(cause) => {
            Err(with_remedy(&format_args!("cannot create the folder {}: {cause}", folder.display())))
        }
    }
}

pub(crate) fn with_remedy(problem: &dyn std::fmt::Display) -> String {
    format!("{problem}. Choose another place with --csv or SPMD_RESULTS, or pass --no-csv.")
}
