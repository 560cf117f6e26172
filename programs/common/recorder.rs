//! Rank 0's side of a run: names the files, completes the rows and writes them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs};

use serde::{Deserialize, Serialize};
use spmd::diagnostics::RdmaPort;
use spmd::{Config, Transport, World};
use spmd_record::{DISTURBED, DISTURBED_HOST, Device, FORMAT, Host, MEASURED, Row, Sidecar, Writer};

use crate::console::{self, Progress};
use crate::disturbance::{Cause, Lap};
use crate::flags::Flags;
use crate::measurement::Parties;
use crate::pinning::Affinity;
use crate::{Measurement, Program, build_info, control, job, platform};

/// What each rank tells rank 0 about itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct RankInfo {
    first_rank_of_host: usize,
    /// Hosts that are only containers on one machine have the same.
    boot_id: Option<String>,
    host: Host,
    transports: BTreeSet<String>,
    cpu_warning: Option<String>,
}

impl RankInfo {
    pub fn new(world: &World, affinity: &Affinity) -> Self {
        let mut host = Host::default();
        host.name = control::host(world).into();
        host.kernel = platform::kernel();
        host.cpu = platform::cpu_model();
        host.binding = vec![affinity.binding.clone()];
        host.devices = Vec::from_iter(world.rdma_port().map(device));
        let peers = (0..world.size()).filter(|&peer| peer != world.rank() || world.size() == 1);
        let transports: BTreeSet<_> = peers.filter_map(|peer| world.transport_to(peer)).collect();
        if transports.iter().any(|&route| route != Transport::Shm) && world.host_ranks()[0] == world.rank() {
            host.mpi_fabric = platform::mpi_fabric(&Config::new().rdma_ports().ports).map(Into::into);
        }
        Self {
            first_rank_of_host: world.host_ranks()[0],
            boot_id: procfs::sys::kernel::random::boot_id().ok(),
            host,
            transports: transports.iter().map(ToString::to_string).collect(),
            cpu_warning: affinity.cpu_warning.clone(),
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

/// The output of a started run.
pub(crate) struct Recorder {
    /// `None` with `--no-csv`.
    pub writer: Option<Writer>,
    pub sidecar: Sidecar,
    /// Those of the last call of `write`.
    pub rows: Vec<Row>,
    all_transports: String,
    progress: Progress,
    /// Unless the program has a column of that name.
    marks_disturbance: bool,
    /// For each rank, the others that share a CPU with it. They have a warning of their own.
    neighbours: Vec<Vec<usize>>,
    pub disturbed_rows: usize,
}

impl Recorder {
    /// Creates the files that the flags ask for.
    pub fn new(
        world: &World,
        program: &Program,
        flags: &Flags,
        ranks: &[RankInfo],
        planned: usize,
    ) -> Result<Self, String> {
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
        sidecar.clock_resolution_ns = Some(platform::clock_resolution_ns());
        sidecar.clock_read_ns = Some(platform::clock_read_ns());
        sidecar.settings = Some(settings(flags));
        sidecar.hosts = hosts(ranks);

        let path = match &flags.csv {
            _ if flags.no_csv => None,
            Some(path) => Some(path.clone()),
            None => Some(results_folder()?.join(format!("{}-{}.csv", program.name, sidecar.run_id))),
        };
        let measured = Vec::from_iter(program.measured.iter().map(|name| format!("{MEASURED}{name}")));
        let is_a_mark = |name: &&str| [DISTURBED, DISTURBED_HOST].contains(&&*name.to_lowercase());
        let marks_disturbance = !program.columns.iter().any(is_a_mark);
        let mut columns = program.columns.to_vec();
        columns.extend(measured.iter().map(String::as_str));
        columns.extend([DISTURBED_HOST, DISTURBED].iter().filter(|_| marks_disturbance));
        let writer = path.map(|path| Writer::create(&path, &columns, sidecar.clone())).transpose();
        let transports = BTreeSet::from_iter(ranks.iter().flat_map(|rank| rank.transports.clone()));
        Ok(Self {
            writer: writer.map_err(|error| with_remedy(&error))?,
            marks_disturbance,
            neighbours: neighbours(ranks),
            disturbed_rows: 0,
            sidecar,
            rows: Vec::new(),
            all_transports: Vec::from_iter(transports).join("+"),
            progress: Progress::new(planned, Instant::now()),
        })
    }

    pub fn progress(&mut self, fraction: f64) -> Option<String> {
        self.progress.line(Instant::now(), fraction)
    }

    /// `laps` has one for each rank. The first row that is marked gives a warning.
    pub fn write(
        &mut self,
        world: &World,
        measurements: &[Measurement],
        laps: &[Lap],
    ) -> Result<Option<String>, String> {
        let mut warning = None;
        self.rows.clear();
        for measurement in measurements {
            let mut row = self.row(world, measurement);
            if let Some((rank, cause)) = self.disturbance(world, measurement, laps) {
                if self.marks_disturbance {
                    row.own.insert(DISTURBED.into(), cause.to_string());
                    // Outliers don't tell which end had them.
                    let host =
                        world.host_of(rank).filter(|_| cause != Cause::Outliers || row.transport.is_none());
                    row.own.extend(host.map(|host| (DISTURBED_HOST.into(), host.into())));
                }
                self.disturbed_rows += 1;
                if self.disturbed_rows == 1 {
                    let (name, what, why) = (control::name(world, rank), &row.operation, cause.explanation());
                    warning = Some(format!(
                        "warning: this run is disturbed. In {what} of {} bytes, {name} {why}. The CSV marks such rows.",
                        measurement.bytes
                    ));
                }
            }
            if let Some(writer) = &mut self.writer {
                writer.write(&row).map_err(|error| with_remedy(&error))?;
            }
            // stdout has no place to mark the speed of a broken transfer as worthless.
            if let Some(line) = measurement.line.as_ref().filter(|_| row.verified != Some(false)) {
                console::print(line)?;
            }
            self.rows.push(row);
        }
        self.progress.advance();
        Ok(warning)
    }

    fn disturbance(&self, world: &World, measurement: &Measurement, laps: &[Lap]) -> Option<(usize, Cause)> {
        let beside =
            |rank: usize| self.neighbours[rank].iter().map(|&other| laps[other].ran).sum::<Duration>();
        let lost = |rank: usize| Some((rank, laps.get(rank)?.loss(beside(rank))?));
        let (me, mut all) = (measurement.rank, 0..world.size());
        let loss = match measurement.parties {
            Parties::Nobody => all.filter(|&rank| world.host_of(rank) == world.host_of(me)).find_map(lost),
            Parties::Peer(peer) => lost(me).or(lost(peer)),
            Parties::Everybody => all.find_map(lost),
        };
        let is_crowded = || self.neighbours.iter().any(|others| !others.is_empty());
        let outliers =
            Cause::of_timing(&measurement.timing).filter(|_| !(measurement.is_irregular || is_crowded()));
        loss.or(outliers.map(|cause| (me, cause)))
    }

    fn row(&self, world: &World, measurement: &Measurement) -> Row {
        let timing = measurement.timing;
        let (peer, transport) = match measurement.parties {
            Parties::Nobody => (None, None),
            Parties::Peer(peer) => (Some(peer), measurement.transport.clone()),
            Parties::Everybody => (None, Some(self.all_transports.clone())),
        };
        Row {
            format: FORMAT,
            run_id: self.sidecar.run_id.clone(),
            started_utc: self.sidecar.started_utc.clone(),
            label: self.sidecar.label.clone(),
            program: self.sidecar.program.clone(),
            operation: measurement.operation.clone(),
            transport,
            ranks: self.sidecar.ranks,
            rank: measurement.rank,
            peer,
            host: world.host_of(measurement.rank).unwrap_or_default().into(),
            peer_host: peer.and_then(|peer| world.host_of(peer)).map(Into::into),
            bytes: Some(measurement.bytes as u64),
            iterations: Some(timing.iterations),
            batch: Some(timing.batch),
            min_ns: Some(timing.min_ns),
            median_ns: Some(timing.median_ns),
            mean_ns: Some(timing.mean_ns),
            p99_ns: Some(timing.p99_ns),
            max_ns: Some(timing.max_ns),
            bytes_per_s: Some(timing.per_second(measurement.bytes)),
            verified: measurement.verdict.as_ref().map(|_| measurement.mismatch().is_none()),
            own: measurement.own.clone(),
        }
    }

    /// What a reader of the results should know before trusting them.
    pub fn warnings(&self, ranks: &[RankInfo]) -> Vec<String> {
        let hosts = &self.sidecar.hosts;
        let mut warnings = Vec::from_iter(ranks.iter().find_map(|rank| rank.cpu_warning.clone()));
        let oversubscribed = |host: &&Host| {
            host.binding.iter().any(|binding| binding.shared && ranks[binding.rank].cpu_warning.is_none())
        };
        if let Some(host) = hosts.iter().find(oversubscribed) {
            warnings.push(format!(
                "warning: ranks share a CPU on {} of {} hosts, first on {}, so the results \
                 include their turns. Start fewer ranks there, or allow them more CPUs.",
                hosts.iter().filter(oversubscribed).count(),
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

fn neighbours(ranks: &[RankInfo]) -> Vec<Vec<usize>> {
    let bindings = || ranks.iter().map(|rank| (&rank.boot_id, &rank.host.binding[0]));
    let mut neighbours = vec![Vec::new(); ranks.len()];
    for (machine, one) in bindings().filter(|(_, binding)| binding.shared) {
        for (_, other) in bindings().filter(|&(theirs, other)| theirs == machine && other.rank != one.rank) {
            if one.cpus.iter().any(|cpu| other.cpus.contains(cpu)) {
                neighbours[one.rank].push(other.rank);
                neighbours[other.rank].extend((!other.shared).then_some(one.rank));
            }
        }
    }
    neighbours
}

/// The variables that steer the runtime and MPI, without those that a launcher makes up for each job.
fn settings(flags: &Flags) -> BTreeMap<String, String> {
    const STEERING: &str = "SPMD_ UCX_ OMPI_MCA_ FI_ I_MPI_";
    const MADE_UP: &str = "OMPI_MCA_orte_ OMPI_MCA_ess OMPI_MCA_pmix OMPI_MCA_initial_wdir OMPI_MCA_num_procs \
                           OMPI_MCA_shmem_RUNTIME OMPI_MCA_mpi_oversubscribe I_MPI_INFO_ I_MPI_HYDRA_UUID \
                           I_MPI_PIN_INFO I_MPI_PIN_MAPPING SPMD_RESULTS SPMD_SITE SPMD_TIMEOUT";
    let starts = |name: &str, with: &str| with.split_whitespace().any(|start| name.starts_with(start));
    let all = env::vars_os()
        .map(|(name, value)| [name, value].map(|text| text.to_string_lossy().into_owned()).into());
    let is_kept = |(name, _): &(String, String)| {
        starts(name, STEERING) && !starts(name, MADE_UP) && name != job::FOLDER
    };
    let chosen = flags.transport.map(|route| ("SPMD_TRANSPORT".into(), route.to_string()));
    all.filter(is_kept)
        .chain(chosen)
        .chain(flags.device.clone().map(|name| ("SPMD_DEVICE".into(), name)))
        .collect()
}

fn hosts(ranks: &[RankInfo]) -> Vec<Host> {
    let mut hosts = BTreeMap::<usize, Host>::new();
    for RankInfo { first_rank_of_host, host: seen, .. } in ranks {
        let host =
            hosts.entry(*first_rank_of_host).and_modify(|host| host.binding.extend(seen.binding.clone()));
        let host = host.or_insert_with(|| seen.clone());
        for device in &seen.devices {
            if !host.devices.contains(device) {
                host.devices.push(device.clone());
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
