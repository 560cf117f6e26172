//! What the calling thread does in user space.

use std::path::Path;

use perf_event::events::Hardware;

use super::perf::{Interval, PerfCounter, refusal};
use super::sysfs::{DEVICES, Encoding, Pmu};
use crate::platform::{Family, cpu_family};

const PERF_TYPE_HARDWARE: u32 = 0;
const PERF_TYPE_RAW: u32 = 4;
/// Demand fills from near and far memory. On Zen the generic event counts the misses of L2.
const ZEN_FILLS_FROM_MEMORY: Encoding = Encoding { pmu_type: PERF_TYPE_RAW, config: [0x4843, 0, 0] };
/// Where in `config` a generic event names the PMU that is to count it.
const PERF_PMU_TYPE_SHIFT: u32 = 32;

/// What a [`ProcessCounter`] can count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CpuEvent {
    Cycles,
    Instructions,
    /// Misses of the last level of cache.
    CacheMisses,
}

/// Counts an event in user space, for the thread that opened it, on whatever core that runs.
pub struct ProcessCounter {
    /// One for each kind of core.
    counters: Vec<PerfCounter>,
}

impl ProcessCounter {
    /// Starts counting. The error says why that is impossible, and the remedy.
    pub fn open(event: CpuEvent) -> Result<Self, String> {
        Self::open_all(&encodings(Path::new(DEVICES), cpu_family(), event)?)
    }

    pub(super) fn open_all(encodings: &[Encoding]) -> Result<Self, String> {
        let counters: Result<_, _> = encodings.iter().copied().map(PerfCounter::of_this_thread).collect();
        Ok(Self { counters: counters.map_err(|cause| refusal(&cause, 2))? })
    }

    /// The count since the last lap, or since opening. `None` if other events held the hardware
    /// throughout.
    pub fn lap(&mut self) -> Result<Option<f64>, String> {
        let mut all = Interval::default();
        for counter in &mut self.counters {
            all = all + counter.advance().map_err(|cause| format!("cannot read a counter: {cause}"))?;
        }
        Ok(all.scaled())
    }
}

/// A hybrid CPU has a PMU for each kind of core, which lists those cores in `cpus`. An event that
/// names no PMU would count on one kind only.
pub(super) fn encodings(devices: &Path, family: Family, event: CpuEvent) -> Result<Vec<Encoding>, String> {
    if (family, event) == (Family::Zen, CpuEvent::CacheMisses) {
        return Ok(vec![ZEN_FILLS_FROM_MEMORY]);
    }
    let generic = u64::from(match event {
        CpuEvent::Cycles => Hardware::CPU_CYCLES,
        CpuEvent::Instructions => Hardware::INSTRUCTIONS,
        CpuEvent::CacheMisses => Hardware::CACHE_MISSES,
    });
    let on = |pmu: u32| Encoding {
        pmu_type: PERF_TYPE_HARDWARE,
        config: [u64::from(pmu) << PERF_PMU_TYPE_SHIFT | generic, 0, 0],
    };
    let kinds: Vec<_> = Pmu::all(devices).into_iter().filter(|pmu| pmu.has("cpus")).collect();
    if kinds.len() < 2 {
        return Ok(vec![on(0)]);
    }
    kinds.iter().map(|pmu| pmu.number().map(on)).collect()
}
