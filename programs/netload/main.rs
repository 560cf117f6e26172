//! The network under load: many pairs at once, many senders to one, and latency beside other traffic.

#![forbid(unsafe_code)]

mod congestion;
mod flows;
mod loads;

use std::process::ExitCode;

use clap::ValueEnum;
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Error, Measurement, Program, Result, Timing, sizes};

use crate::flows::{Buffers, Flows};

const PROGRAM: Program = Program::new("netload", &["memory", "window", "shuffle", "method"]).measuring(&[
    "total_bytes_per_s",
    "slowdown",
    "p99_slowdown",
]);

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, netload)
}

fn netload(bench: &mut Bench, args: Args) -> Result<()> {
    let (world, window) = (bench.world(), args.window as usize);
    let (me, ranks) = (world.rank(), world.size());
    if ranks < 2 {
        return Err(Error::Usage("needs at least 2 ranks, but has 1. Start it with mpirun.".into()));
    }
    let mut loads = Load::value_variants().to_vec();
    loads.retain(|load| args.operations.is_empty() || args.operations.contains(load));
    if ranks < congestion::FEWEST_NODES && loads.pop_if(|load| *load == Load::Congestion).is_some() {
        let why = format!("congestion needs at least {} ranks, but has {ranks}", congestion::FEWEST_NODES);
        if !args.operations.is_empty() {
            return Err(Error::Usage(format!("{why}. Start more, on as many hosts.")));
        }
        bench.note(format_args!("{why}, so it is not measured"));
    }
    let largest = args.sizes.iter().copied().max().unwrap_or(1);
    let mut buffers = Buffers::new(bench, args.memory, largest, if me == 0 { ranks - 1 } else { 1 })?;
    bench.start(loads.len() * args.sizes.len())?;
    bench.print("# GB is 10^9 bytes. The first three figures are the slowest pair's, and the total is that rate for all.\n\
                 #operation          bytes         usec         GB/s   M messages/s   total GB/s")?;

    for load in loads {
        if load == Load::Congestion {
            congestion::measure(bench, args.iters * u64::from(args.window))?;
            continue;
        }
        for shuffle in 0..if load == Load::Bisection { args.shuffles } else { 1 } {
            let mut order = Vec::from_iter(0..ranks);
            if load == Load::Bisection {
                fastrand::Rng::with_seed(shuffle).shuffle(&mut order);
            }
            let flows = match load {
                Load::Incast => Flows::to_rank_0(me, ranks, window),
                _ => Flows::between_halves(me, &order, window, load != Load::ManyPairs),
            };
            for &bytes in &args.sizes {
                let (timing, verdict) = flows.measure(bench, &mut buffers, bytes, args.iters)?;
                let row =
                    row(load, bytes, timing, flows.pairs).with("memory", args.memory).with("window", window);
                let row = row
                    .with("method", "osu")
                    .with_some("shuffle", (load == Load::Bisection).then_some(shuffle));
                bench.record((me == 0).then(|| row.verified(&verdict)))?;
            }
        }
    }
    Ok(())
}

/// Loads the network from all ranks at once, and measures bandwidth, message rate and latency.
#[derive(clap::Parser)]
struct Args {
    /// The loads [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    operations: Vec<Load>,
    /// Bytes in a message
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "8,256k")]
    #[arg(value_parser = sizes::size_in(1.., "must be at least 1 byte"))]
    sizes: Vec<usize>,
    /// Messages in flight from a rank
    #[arg(long, value_name = "N", default_value = "64", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    window: u32,
    /// Timed windows for each row
    #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    iters: u64,
    /// Random pairings for the bisection
    #[arg(long, value_name = "N", default_value = "5", value_parser = sizes::positive_count)]
    shuffles: u64,
    /// Where the messages live
    #[arg(long, default_value = "heap")]
    memory: Memory,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, strum::Display)]
#[value(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Load {
    /// Each rank of the first half and its partner in the second send to each other
    TwoWay,
    /// The same pairs, one way
    ManyPairs,
    /// Random pairs, both ways
    Bisection,
    /// All ranks send to rank 0
    Incast,
    /// The latency among a fifth of the nodes, while the others rest and while they load the network
    Congestion,
}

fn row(load: Load, bytes: usize, timing: Timing, pairs: usize) -> Measurement {
    let (usec, rate) = (timing.usec(), timing.per_second(bytes));
    let total = rate * pairs as f64;
    let line = format!(
        "{load:14} {bytes:10} {usec:12.4} {:12.4} {:14.4} {:12.4}",
        rate / 1e9,
        1.0 / usec,
        total / 1e9
    );
    Measurement::new(load, bytes, timing).collective().measured("total_bytes_per_s", total.round()).line(line)
}
