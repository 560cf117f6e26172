//! Facts about this host. What the system does not tell is `None`.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;
use std::{env, fs};

use procfs::{CpuInfo, Current};
pub use rustix::param::page_size;
use rustix::time::{ClockId, clock_getres};
use spmd::diagnostics::RdmaPort;

/// The tick of the clock behind `Instant`.
pub(crate) fn clock_resolution_ns() -> f64 {
    let tick = clock_getres(ClockId::Monotonic);
    tick.tv_sec as f64 * 1e9 + tick.tv_nsec as f64
}

/// What one reading of the clock costs: the best of a few tries, measured once.
pub(crate) fn clock_read_ns() -> f64 {
    const READS: u32 = 100;
    static COST: LazyLock<f64> = LazyLock::new(|| {
        let one_try = |_| {
            let start = Instant::now();
            let end = (0..READS).fold(start, |_, _| Instant::now());
            (end - start).as_nanos() as f64 / f64::from(READS)
        };
        (0..10).map(one_try).fold(f64::INFINITY, f64::min)
    });
    *COST
}

pub fn kernel() -> Option<String> {
    read_file("/proc/sys/kernel/osrelease")
}

/// The processor's model.
pub fn cpu_model() -> Option<String> {
    model_in(&CpuInfo::current().ok()?)
}

/// The processors whose counters need more than sysfs tells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    /// It has HBM if it is a Xeon Max.
    SapphireRapids {
        is_max: bool,
    },
    Xeon6,
    Zen,
    Other,
}

pub(crate) fn cpu_family() -> Family {
    CpuInfo::current().map_or(Family::Other, |cpuinfo| family_in(&cpuinfo))
}

pub(crate) fn family_in(cpuinfo: &CpuInfo) -> Family {
    let number = |name| cpuinfo.get_field(0, name)?.parse::<u32>().ok();
    match (cpuinfo.vendor_id(0), number("cpu family"), number("model")) {
        (Some("GenuineIntel"), Some(6), Some(0x8f)) => {
            Family::SapphireRapids { is_max: model_in(cpuinfo).is_some_and(|name| name.contains(" Max ")) }
        }
        // Granite Rapids, Sierra Forest and Clearwater Forest.
        (Some("GenuineIntel"), Some(6), Some(0xad..=0xaf | 0xdd)) => Family::Xeon6,
        (Some("AuthenticAMD"), Some(0x17..), _) => Family::Zen,
        _ => Family::Other,
    }
}

fn model_in(cpuinfo: &CpuInfo) -> Option<String> {
    let field = |name| cpuinfo.get_field(0, name);
    // x86 has a name, POWER has `cpu`, and Arm has only numbers.
    match field("model name").or_else(|| field("cpu")) {
        Some(name) => Some(name.into()),
        None => Some(format!("implementer {} part {}", field("CPU implementer")?, field("CPU part")?)),
    }
}

/// The core that a CPU is a thread of, named by its first thread.
pub(crate) fn core_of(cpu: usize) -> Option<usize> {
    let siblings = read_file(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))?;
    cpu_list(&siblings)?.first().copied()
}

pub(crate) fn cpus_of_node(numa_node: u32) -> Option<Vec<usize>> {
    cpu_list(&read_file(&format!("/sys/devices/system/node/node{numa_node}/cpulist"))?)
}

pub(crate) fn online_cpus() -> Option<Vec<usize>> {
    cpu_list(&read_file("/sys/devices/system/cpu/online")?)
}

/// Parses the kernel's notation, such as `0-3,8`.
pub fn cpu_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

/// The fabric of this host, if the runtime reaches it through MPI by design.
pub fn mpi_fabric(ports: &[RdmaPort]) -> Option<&'static str> {
    let lacks_queues = !ports.is_empty() && ports.iter().all(|port| !port.shared_receive_queue);
    let fabrics = [
        ("Slingshot", Path::new("/sys/class/cxi/cxi0").exists()),
        ("Omni-Path", ports.iter().any(|port| port.active && port.is_omni_path())),
        ("EFA and other NICs without shared receive queues", lacks_queues),
    ];
    fabrics.into_iter().find(|&(_, is_here)| is_here).map(|(name, _)| name)
}

/// The job's name under Slurm, PBS, LSF or Flux.
pub(crate) fn job_id() -> Option<String> {
    ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"].iter().find_map(|name| env::var(name).ok())
}

pub fn read_file(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_is_found_on_each_architecture() {
        for (cpuinfo, model) in [
            ("cpu family\t: 25\nmodel name\t: EPYC\n", Some("EPYC")),
            ("cpu\t\t: POWER9\n", Some("POWER9")),
            ("CPU implementer\t: 0x41\nCPU part\t: 0xd0c\n", Some("implementer 0x41 part 0xd0c")),
            ("", None),
        ] {
            let cpuinfo =
                procfs::FromRead::from_read(format!("processor\t: 0\n{cpuinfo}").as_bytes()).unwrap();
            assert_eq!(model_in(&cpuinfo).as_deref(), model);
        }
    }

    #[test]
    fn cpu_lists_have_ranges() {
        assert_eq!(cpu_list("0-2,8"), Some(vec![0, 1, 2, 8]));
        assert_eq!(cpu_list(""), None);
    }
}
