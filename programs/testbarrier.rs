//! Latency of the barrier, and of an allreduce of one number.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use spmd::Reduction;
use spmd_bench::{Bench, Measurement, Mismatch, Program, Result, Timing, sizes};

fn main() -> ExitCode {
    spmd_bench::run(Program::new("testbarrier", &[]), testbarrier)
}

fn testbarrier(bench: &mut Bench, args: Args) -> Result<()> {
    let world = bench.world();
    let (me, ranks) = (world.rank(), world.size());
    bench.start(2)?;
    bench.print("#operation  ranks         usec")?;

    let timing = bench.time(args.iters, || world.barrier())?;
    bench.record((me == 0).then(|| row("barrier", ranks, 0, timing)))?;

    let mut sum = [1_u64];
    let timing = bench.time(args.iters, || world.allreduce(Reduction::Sum, &mut sum))?;
    let terms = Vec::from_iter((0..ranks).map(|rank| bench.fresh_pattern(rank).number()));
    sum = [terms[me]];
    world.allreduce(Reduction::Sum, &mut sum)?;
    let expected = terms.into_iter().fold(0, u64::wrapping_add);
    let verdict = bench.verdict(Mismatch::in_number(me, expected, sum[0]))?;
    bench.record((me == 0).then(|| row("allreduce", ranks, size_of_val(&sum), timing).verified(&verdict)))
}

/// Times the barrier, and the sum of one 64-bit integer over all ranks.
#[derive(clap::Parser)]
struct Args {
    /// Timed calls of each operation
    #[arg(long, value_name = "N", value_parser = sizes::positive_count, default_value = "10000")]
    iters: u64,
}

fn row(operation: &str, ranks: usize, bytes: usize, timing: Timing) -> Measurement {
    let line = format!("{operation:10} {ranks:6} {:12.3}", timing.usec());
    Measurement::new(operation, bytes, timing).collective().line(line)
}
