//! The parts of the `roofline` program. The ranks of a host run each loop together, and the host
//! gets one row with their total.

mod host;
mod levels;
mod meter;
mod report;
mod roofs;
mod vector;
mod work;

pub use host::Host;
pub use meter::Caches;
pub use report::COLUMNS;
pub use vector::InstructionSet;
pub use work::{Kernel, MIN_SIZE};

use self::levels::Level;
use self::meter::Meter;
use self::report::Report;
use self::roofs::Roofs;
use self::work::{Operation, SLACK_BYTES, Work};
use crate::counters::MemoryTraffic;
use crate::memory::Memory;
use crate::{Bench, Result};

/// A roof is the best of its samples, and one disturbed sample must not lower it.
const MIN_ROOF_REPS: u64 = 10;
const PEAKS: [Operation; 2] = [Operation::PeakF32, Operation::PeakF64];

/// One kernel to place under the roofs.
#[derive(Clone, Copy)]
pub struct Case {
    /// What is computed.
    pub kernel: Kernel,
    /// The bytes of one rank's arrays.
    pub size: usize,
    /// How each sample starts.
    pub caches: Caches,
}

impl Host {
    /// A size for each level. A matrix product as large as the one for memory would take minutes.
    pub fn default_sizes(&self, kernel: Kernel) -> &[usize] {
        if kernel == Kernel::Matmul { &self.cache_sizes } else { &self.level_sizes }
    }
}

/// A run of the program. All methods are collective.
pub struct Roofline<'w> {
    host: Host,
    meter: Meter<'w>,
    roofs: Roofs,
    roof_sizes: Vec<usize>,
    reps: u64,
}

impl<'w> Roofline<'w> {
    /// Allocates for `cases`, starts the record and prints the platform.
    pub fn start(bench: &mut Bench<'w>, host: Host, cases: &[Case], reps: u64) -> Result<Self> {
        let world = bench.world();
        let warm = cases.iter().filter(|case| case.caches == Caches::Warm).map(|case| case.size);
        let straddling = warm.filter(|&size| host.levels.straddles(size));
        let roof_sizes = host::union(world, straddling.chain(host.level_sizes.clone()).collect())?;

        let largest = cases.iter().map(|case| case.size).chain(roof_sizes.clone()).fold(0, usize::max);
        let arena = largest.next_multiple_of(size_of::<f64>()) + SLACK_BYTES;
        let any_cold = cases.iter().any(|case| case.caches == Caches::Cold);
        let scratch = if any_cold { host.levels.flush_bytes() } else { 0 };
        bench.require_memory(arena as u128 + scratch as u128, "--size")?;
        let (arena, scratch) = (bench.allocate(Memory::Heap, arena)?, bench.allocate(Memory::Heap, scratch)?);

        bench.start(PEAKS.len() + roof_sizes.len() * Operation::bandwidths(true).len() + cases.len())?;
        let counters = host::leads(world).then(MemoryTraffic::open).transpose();
        host.introduce(bench, counters.as_ref().err().cloned())?;
        bench.print(report::HEADER)?;
        let meter = Meter { arena, scratch, counters: counters.ok().flatten() };
        Ok(Self { host, meter, roofs: Roofs::default(), roof_sizes, reps })
    }

    /// Measures the multiply-add peaks.
    pub fn measure_peaks(&mut self, bench: &mut Bench) -> Result<()> {
        for operation in PEAKS {
            let (work, best_per_s) = self.measure_roof(bench, operation, 0)?;
            if operation == Operation::PeakF64 {
                self.roofs.f64_flops_per_s = best_per_s * work.flops() as f64;
            }
        }
        Ok(())
    }

    /// Measures the bandwidth of each level.
    pub fn measure_bandwidths(&mut self, bench: &mut Bench) -> Result<()> {
        for size in self.roof_sizes.clone() {
            let level = self.host.levels.holding(size);
            for operation in Operation::bandwidths(level == Level::Memory) {
                let (work, best_per_s) = self.measure_roof(bench, operation, size)?;
                self.roofs.bandwidths.push((level, size, best_per_s * work.bytes() as f64));
            }
        }
        Ok(())
    }

    /// Also returns the calls per second of the host's ranks together, in the best sample.
    fn measure_roof(&mut self, bench: &mut Bench, operation: Operation, size: usize) -> Result<(Work, f64)> {
        let work = Work::new(operation, size, self.host.vectors);
        let reading = self.meter.measure(bench, work, Caches::Warm, self.reps.max(MIN_ROOF_REPS))?;
        let best_per_s = bench.world().host_ranks().len() as f64 * 1e9 / reading.timing.min_ns;
        let level = (size > 0).then(|| self.host.levels.holding(size));
        Report { work, reading, level, kernel: None }.record(bench)?;
        Ok((work, best_per_s))
    }

    /// Measures a kernel and places it under the roofs, which must have been measured.
    pub fn place(&mut self, bench: &mut Bench, Case { kernel, size, caches }: Case) -> Result<()> {
        let work = Work::new(Operation::Kernel(kernel), size, self.host.vectors);
        let reading = self.meter.measure(bench, work, caches, self.reps)?;
        let levels = &self.host.levels;
        let (level, sizes) = match caches {
            Caches::Warm => (levels.holding(work.bytes()), vec![size]),
            Caches::Cold => (Level::Memory, vec![]),
        };
        let sizes = [sizes, vec![levels.size_for(level)]].concat();
        let roof = self.roofs.allow(work.flops() as f64 / work.bytes() as f64, level, &sizes);
        Report { work, reading, level: Some(level), kernel: Some((caches, roof)) }.record(bench)
    }
}
