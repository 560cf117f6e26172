//! How a run was made: the JSON file beside the CSV.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, check_format};

const LARGEST_SIDECAR: u64 = 256 << 20;

/// The JSON file of a run. `None` is unknown, and `null` in the file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sidecar {
    /// The version of the file: [`FORMAT`](crate::FORMAT).
    pub format: u32,
    /// As in the rows.
    pub run_id: String,
    /// As in the rows.
    pub started_utc: String,
    /// As in the rows.
    pub label: String,
    /// As in the rows.
    pub program: String,
    /// As in the rows.
    pub ranks: usize,
    /// Whether the run reached its end. If not, the CSV has the rows measured until it stopped.
    pub finished: bool,
    /// Rank 0's command line.
    pub command: Vec<String>,
    /// The program's version.
    pub version: String,
    /// The git commit that the program was built from.
    pub commit: Option<String>,
    /// Whether the sources differed from that commit.
    pub modified: Option<bool>,
    /// The compiler's name and version.
    pub compiler: Option<String>,
    /// Cargo's profile: `release` or `debug`.
    pub profile: Option<String>,
    /// The MPI library's description of itself.
    pub mpi_library: String,
    /// The batch system's name for the job.
    pub job_id: Option<String>,
    /// The tick of rank 0's clock.
    pub clock_resolution_ns: Option<f64>,
    /// What one reading of that clock costs.
    pub clock_read_ns: Option<f64>,
    /// Rank 0's variables that steer the runtime and MPI. `None` in older files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<BTreeMap<String, String>>,
    /// The hosts, in the order of their first ranks.
    pub hosts: Vec<Host>,
    /// The RDMA ports' error counters, from a program that reads them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub port_errors: Vec<PortErrors>,
    /// The limits that a scan was given by its flags. `None` from other programs, and from older scans.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<Vec<String>>,
    /// A finished scan's `pass`, `fail` or `not judged`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<String>,
    /// What a failed scan found too slow, in words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slow: Vec<String>,
    /// The hosts that a failed scan blames.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// What a scan could not judge, in words. `None` from other programs, and from older scans.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unjudged: Option<Vec<String>>,
}

/// What `spmd-doctor --json` says of one host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Examination {
    /// As in the rows.
    pub host: String,
    /// The scheduler's name for it.
    #[serde(default)]
    pub node: Option<String>,
    /// Its physical cores.
    #[serde(default)]
    pub cores: Option<usize>,
    /// The RDMA ports that the runtime can use, such as `mlx5_0:1`.
    #[serde(default)]
    pub ports: Vec<String>,
    /// Whether it differs from most others.
    pub unlike_majority: bool,
    /// What would make a job fail, or lose its network's speed.
    pub problems: Vec<String>,
    /// The other findings.
    pub warnings: Vec<String>,
}

/// The error counters of one RDMA port, by their paths within its folder in sysfs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PortErrors {
    /// As in the rows.
    pub host: String,
    /// The device, such as `mlx5_0`.
    pub device: String,
    /// The port's number.
    pub port: u8,
    /// Before the first measurement.
    pub before: BTreeMap<String, u64>,
    /// After the last.
    pub after: BTreeMap<String, u64>,
}

/// One host of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Host {
    /// As in the rows.
    pub name: String,
    /// The scheduler's name for it, from a scan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The kernel's release.
    pub kernel: Option<String>,
    /// The processor's model.
    pub cpu: Option<String>,
    /// Where each of its ranks ran.
    pub binding: Vec<Binding>,
    /// The RDMA ports that its ranks used.
    pub devices: Vec<Device>,
    /// If its ranks used MPI, the fabric of which that is the proper route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mpi_fabric: Option<String>,
}

/// Where one rank ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Binding {
    /// The rank.
    pub rank: usize,
    /// The CPUs it could run on, by the kernel's numbers.
    pub cpus: Vec<usize>,
    /// Whether the program chose them, rather than the launcher.
    pub pinned: bool,
    /// Whether it had to take turns with another rank, of this job or of another.
    pub shared: bool,
}

impl Binding {
    /// Its CPUs in the kernel's notation, such as `0-3,8`.
    pub fn cpu_list(&self) -> String {
        let spans = self.cpus.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|span| match span {
            [first, .., last] => format!("{first}-{last}"),
            _ => span[0].to_string(),
        });
        Vec::from_iter(spans).join(",")
    }
}

/// One RDMA port.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Device {
    /// The device, such as `mlx5_0`.
    pub name: String,
    /// The port's number.
    pub port: u8,
    /// The firmware's version.
    pub firmware: Option<String>,
    /// InfiniBand or Ethernet.
    pub link_layer: String,
    /// The link rate.
    pub gbit_per_s: Option<f64>,
    /// The active MTU in bytes.
    pub mtu: usize,
    /// The entry of the GID table in use.
    pub gid_index: Option<u8>,
    /// Whether the device is Soft-RoCE, whose times say nothing about hardware.
    pub soft_roce: bool,
}

/// `X.json` for `X.csv`. Any other name keeps its ending, so `run.1` and `run.2` don't collide.
pub fn sidecar_path(csv: &Path) -> PathBuf {
    if csv.extension().is_some_and(|ending| ending == "csv") {
        return csv.with_extension("json");
    }
    let mut name = csv.as_os_str().to_owned();
    name.push(".json");
    name.into()
}

/// Reads the sidecar beside the CSV at `csv`, if there is one.
pub fn read_sidecar(csv: &Path) -> Result<Option<Sidecar>> {
    let path = sidecar_path(csv);
    let mut json = String::new();
    match File::open(&path).and_then(|file| file.take(LARGEST_SIDECAR).read_to_string(&mut json)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::Read(path, cause)),
        Ok(_) => parse_sidecar(&json).map(Some).map_err(|why| Error::Format(path, why)),
    }
}

fn parse_sidecar(json: &str) -> std::result::Result<Sidecar, String> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let json = json.trim_start_matches('\u{feff}');
    check_format(serde_json::from_str::<Version>(json).map_err(|cause| cause.to_string())?.format)?;
    serde_json::from_str(json).map_err(|cause| cause.to_string())
}
