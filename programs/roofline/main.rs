//! The roofs of each host, and kernels placed under them, after the toolbox of Jacek Czaja's
//! test-openmp.

// Only the vector loops and the cycle clock allow it.
#![deny(unsafe_code)]

mod args;
mod clock;
mod host;
mod levels;
mod meter;
mod report;
mod roofs;
mod vector;
mod work;

use std::process::ExitCode;

use spmd_bench::{Bench, Program, Result};

use crate::args::{Args, Case};
use crate::host::Host;
use crate::levels::Level;
use crate::meter::{Caches, Meter};
use crate::report::Report;
use crate::roofs::Roofs;
use crate::work::{Operation, Work};

/// A roof is the best of its samples, and one disturbed sample must not lower it.
const MIN_ROOF_REPS: u64 = 10;

fn main() -> ExitCode {
    spmd_bench::run(Program::new("roofline", report::COLUMNS), roofline)
}

/// The ranks of a host run each loop together, and the host gets one row with their total.
fn roofline(bench: &mut Bench, args: Args) -> Result<()> {
    let world = bench.world();
    let host = Host::survey(world, args.vector)?;
    let (levels, cases) = (&host.levels, args.cases(&host));
    let warm = cases.iter().filter(|case| case.caches == Caches::Warm).map(|case| case.size);
    let roof_sizes = host.roof_sizes(world, warm)?;
    let largest = cases.iter().map(|case| case.size).chain(roof_sizes.clone()).fold(0, usize::max);
    let any_cold = cases.iter().any(|case| case.caches == Caches::Cold);
    let mut meter = Meter::new(bench, largest, if any_cold { levels.flush_bytes() } else { 0 })?;

    let mut roof_loops = vec![(Operation::PeakF32, 0, None), (Operation::PeakF64, 0, None)];
    for size in roof_sizes {
        let level = levels.holding(size);
        roof_loops.extend(Operation::bandwidths(level == Level::Memory).map(|op| (op, size, Some(level))));
    }
    bench.start(roof_loops.len() + cases.len())?;
    host.introduce(bench, meter.open_counters(world).err())?;
    bench.print(report::HEADER)?;

    let mut roofs = Roofs::default();
    for (operation, size, level) in roof_loops {
        let work = Work::new(operation, size, host.vectors);
        let reading = meter.measure(bench, work, Caches::Warm, args.reps.max(MIN_ROOF_REPS))?;
        let calls_per_s = world.host_ranks().len() as f64 * 1e9 / reading.timing.min_ns;
        if let Some(level) = level {
            roofs.bandwidths.push((level, size, calls_per_s * work.bytes() as f64));
        } else if operation == Operation::PeakF64 {
            roofs.f64_flops_per_s = calls_per_s * work.flops() as f64;
        }
        Report { work, reading, level, kernel: None }.record(bench)?;
    }

    for Case { kernel, size, caches } in cases {
        let work = Work::new(Operation::Kernel(kernel), size, host.vectors);
        let reading = meter.measure(bench, work, caches, args.reps)?;
        let level = if caches == Caches::Warm { levels.holding(work.bytes()) } else { Level::Memory };
        let mut sizes = vec![levels.size_for(level)];
        sizes.extend((caches == Caches::Warm).then_some(size));
        let roof = roofs.allow(work.flops() as f64 / work.bytes() as f64, level, &sizes);
        Report { work, reading, level: Some(level), kernel: Some((caches, roof)) }.record(bench)?;
    }
    Ok(())
}
