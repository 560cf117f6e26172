//! The traffic between the host's memory controllers and its memory.

use std::path::Path;

use super::perf::{PerfCounter, refusal};
use super::sysfs::{DEVICES, Encoding, Pmu};
use crate::platform::{Family, cpu_family};

/// What one column access (CAS) moves, for events that come without a unit.
const BYTES_PER_ACCESS: f64 = 64.0;

/// Intel's events for reads and writes, by family. A host may offer the same traffic under two
/// families, so only the first that it has is used.
const INTEL_FAMILIES: [&[[&str; 2]]; 4] = [
    &[["cas_count_read", "cas_count_write"]],
    // Xeon 6 counts each half of a channel by itself.
    &[["cas_count_read_sch0", "cas_count_write_sch0"], ["cas_count_read_sch1", "cas_count_write_sch1"]],
    &[["data_reads", "data_writes"]],
    // Desktops since Tiger Lake.
    &[["data_read", "data_write"]],
];
/// The kernel names no events for AMD's controllers (Zen 4 and later). These are the CAS commands.
const AMD_TERMS: [&str; 2] = ["event=0x0a,rdwrmask=1", "event=0x0a,rdwrmask=2"];

/// On Xeon 6, older kernels name only the first half of each channel.
const SECOND_HALF_TERMS: [&str; 2] = ["event=0x06,umask=0xcf", "event=0x06,umask=0xf0"];

/// The HBM of Xeon Max has units of its own, without named events.
const HBM_TERMS: [&str; 2] = ["event=0x05,umask=0xcf", "event=0x05,umask=0xf0"];
const BYTES_PER_HBM_ACCESS: f64 = 32.0;
/// Before Linux 6.11 they have only the number of their type, which means other things on other CPUs.
const UNNAMED_HBM: &str = "uncore_type_14_";

/// Bytes moved by all processes of the host, and by its devices.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub read_bytes: f64,
    pub write_bytes: f64,
}

/// The counters of every memory channel on every socket.
pub struct MemoryTraffic {
    sources: Vec<(Source, PerfCounter)>,
    total: Traffic,
}

impl MemoryTraffic {
    /// Starts counting. The error says why that is impossible, and the remedy.
    pub fn open() -> Result<Self, String> {
        Self::open_in(Path::new(DEVICES))
    }

    pub(super) fn open_in(devices: &Path) -> Result<Self, String> {
        let open = |source: Source| match PerfCounter::of_cpu(source.event, source.cpu) {
            Ok(counter) => Ok((source, counter)),
            Err(cause) => Err(format!("cannot open the counters of {}: {}", source.pmu, refusal(&cause, 0))),
        };
        let sources = discover(devices, cpu_family())?.into_iter().map(open).collect::<Result<_, _>>()?;
        Ok(Self { sources, total: Traffic::default() })
    }

    /// The totals since opening.
    pub fn read(&mut self) -> Result<Traffic, String> {
        for (source, counter) in &mut self.sources {
            let pmu = &source.pmu;
            let interval = counter.advance().map_err(|cause| format!("cannot read {pmu}: {cause}"))?;
            let busy =
                || format!("other events hold all counters of {pmu}. Stop the profiler that uses them");
            let bytes = interval.scaled().ok_or_else(busy)? * source.bytes_per_count;
            match source.direction {
                Direction::Read => self.total.read_bytes += bytes,
                Direction::Write => self.total.write_bytes += bytes,
            }
        }
        Ok(self.total)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Direction {
    Read,
    Write,
}

const DIRECTIONS: [Direction; 2] = [Direction::Read, Direction::Write];

/// One direction of one channel of one socket.
#[derive(Debug)]
pub(super) struct Source {
    pub pmu: String,
    pub cpu: usize,
    pub direction: Direction,
    pub event: Encoding,
    pub bytes_per_count: f64,
}

pub(super) fn discover(devices: &Path, cpu: Family) -> Result<Vec<Source>, String> {
    let pmus = Pmu::all(devices);
    let named = |prefix| pmus.iter().filter(move |pmu| pmu.name.starts_with(prefix));
    let mut sources = Vec::new();
    let mut add = |pmu: &Pmu, direction, event, bytes_per_count| {
        let on = |cpu| Source { pmu: pmu.name.clone(), cpu, direction, event, bytes_per_count };
        pmu.cpus().map(|cpus| sources.extend(cpus.into_iter().map(on)))
    };

    let offering = |[read, _]: [&'static str; 2]| {
        named("uncore_imc").filter(move |pmu| pmu.has(&format!("events/{read}")))
    };
    let family = INTEL_FAMILIES.into_iter().find(|family| offering(family[0]).next().is_some());
    for &names in family.unwrap_or_default() {
        for pmu in offering(names) {
            for (direction, name) in DIRECTIONS.into_iter().zip(names) {
                let (event, bytes_per_count) = (pmu.event(name)?, pmu.bytes_per_count(name)?);
                add(pmu, direction, event, bytes_per_count.unwrap_or(BYTES_PER_ACCESS))?;
            }
        }
    }
    let lacks_second_half = cpu == Family::Xeon6 && family == Some(INTEL_FAMILIES[0]);
    let halves = offering(INTEL_FAMILIES[0][0]).filter(|_| lacks_second_half);
    let is_sapphire_rapids = matches!(cpu, Family::SapphireRapids { .. });
    let hbm = Vec::from_iter(named("uncore_hbm").chain(named(UNNAMED_HBM).filter(|_| is_sapphire_rapids)));
    let unnamed = halves
        .map(|pmu| (pmu, SECOND_HALF_TERMS, BYTES_PER_ACCESS))
        .chain(hbm.iter().map(|&pmu| (pmu, HBM_TERMS, BYTES_PER_HBM_ACCESS)))
        .chain(named("amd_umc").map(|pmu| (pmu, AMD_TERMS, BYTES_PER_ACCESS)));
    for (pmu, terms, bytes_per_count) in unnamed {
        for (direction, terms) in DIRECTIONS.into_iter().zip(terms) {
            add(pmu, direction, pmu.encode(terms)?, bytes_per_count)?;
        }
    }

    if sources.is_empty() {
        return Err(format!(
            "there are no memory controller counters in {}. Virtual machines seldom have any; on a real \
             one, load the module intel_uncore, or amd_uncore (Zen 4 and Linux 6.7, or later)",
            devices.display()
        ));
    }
    if hbm.is_empty() && cpu == (Family::SapphireRapids { is_max: true }) {
        return Err(format!(
            "this CPU has HBM, but {} has counters only for its DDR. Linux 6.11 and later have both",
            devices.display()
        ));
    }
    Ok(sources)
}
