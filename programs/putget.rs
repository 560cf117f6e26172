//! Latency, bandwidth and message rate of puts, gets, sends and atomics from rank 0 to rank 1.

#![forbid(unsafe_code)]

use std::process::ExitCode;
use std::time::{Duration, Instant};

use spmd::{Region, Shared, Tag};
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Measurement, Mismatch, Program, Result, Timing, Verdict, sizes};

const PROGRAM: Program = Program::new("putget", &["memory", "window", "method"]).measuring(&["overlap"]);
const ORIGIN: usize = 0;
const TARGET: usize = 1;

const DATA: Tag = 0;
const ACKNOWLEDGEMENT: Tag = 1;

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, putget)
}

fn putget(bench: &mut Bench, args: Args) -> Result<()> {
    let world = bench.world();
    bench.require_two_ranks()?;
    let (is_origin, window) = (world.rank() == ORIGIN, args.window as usize);
    let (largest, places) =
        (args.sizes.iter().copied().max().unwrap_or(0), if args.one_place { 1 } else { window });
    bench.require_memory(2 * places as u128 * largest as u128, "--sizes or --window")?;
    let (segment, counter) = (world.region::<u8>(places * largest)?, world.region::<u64>(2)?);
    // An untouched page of a region would be the kernel's one page of zeros.
    bench.fresh_pattern(0).fill(segment.local());
    let mut memory = bench.allocate(args.memory, places * largest)?;
    let windows = args.iters.div_ceil(window as u64);
    bench.start(if args.overlap { 10 } else { 7 } * args.sizes.len() + 1)?;
    let last_heading = if args.overlap { "  overlap" } else { "" };
    bench.print(&format!("#operation        bytes         usec         MB/s     Mops/sec{last_heading}"))?;

    for &bytes in &args.sizes {
        let record = |bench: &mut Bench, row: Measurement, verdict: &Verdict| {
            bench.record(is_origin.then(|| row.with("memory", args.memory).verified(verdict)))
        };
        // This rank's end of the puts and gets.
        let near =
            if is_origin { Shared::from_mut(&mut memory) } else { segment.local() }.slice(..places * bytes);
        let (local, remote) = (near.slice(..bytes), segment.at(TARGET));
        for operation in ["put", "put_quiet", "get", "put_pingpong"] {
            let put = move || world.put_shared(remote, local);
            let (timing, verdict) = match operation {
                "put" => one_sided(bench, args.iters, ORIGIN, local, put),
                "put_quiet" => {
                    one_sided(bench, args.iters, ORIGIN, local, move || put().and_then(|()| world.quiet()))
                }
                "get" => one_sided(bench, args.iters, TARGET, local, move || world.get_shared(remote, local)),
                _ => put_pingpong(
                    bench,
                    args.iters,
                    &segment,
                    &counter,
                    &mut bench.allocate(args.memory, bytes)?,
                ),
            }?;
            record(bench, row(operation, bytes, timing, None), &verdict)?;
        }

        for operation in ["put", "get", "send"] {
            let stride = if args.one_place { 0 } else { bytes };
            let ends = move |index: usize| {
                (remote.slice(index * stride..), near.slice(index * stride..).slice(..bytes))
            };
            let time_windows = |bench: &mut Bench, work: Duration| {
                let batch = Window { operations: window, work };
                match operation {
                    "put" => one_sided(bench, windows, ORIGIN, near, move || {
                        world.scope(|scope| {
                            batch.run(|index| scope.put_shared(ends(index).0, ends(index).1))
                        })?;
                        if args.one_place { Ok(()) } else { world.quiet() }
                    }),
                    "get" => one_sided(bench, windows, TARGET, near, move || {
                        world.scope(|scope| batch.run(|index| scope.get_shared(ends(index).0, ends(index).1)))
                    }),
                    _ => send_windows(bench, windows, batch, &mut bench.allocate(args.memory, bytes)?),
                }
            };
            let windowed = |kind: &str, timing: Timing, overlap| {
                let row = row(&format!("{operation}_{kind}"), bytes, timing.per(window as u64), overlap);
                row.with("window", window)
                    .with_some("method", (operation == "send" || !args.one_place).then_some("osu"))
            };
            let (alone, verdict) = time_windows(bench, Duration::ZERO)?;
            record(bench, windowed("nb", alone, None), &verdict)?;
            if args.overlap {
                let work = Duration::from_nanos(alone.median_ns.ceil() as u64);
                let computing = time_origin(bench, windows, || Window { operations: 0, work }.run(drop))?;
                let (both, verdict) = time_windows(bench, work)?;
                let overlap = 1.0 - (both.median_ns - computing.median_ns) / alone.median_ns;
                record(bench, windowed("work", both, Some(overlap.clamp(0.0, 1.0))), &verdict)?;
            }
        }
    }

    let (word, mut added) = (counter.at(TARGET).slice(1..), 0);
    let timing = time_origin(bench, args.iters, || world.fetch_add(word, 1).map(|_| added += 1))?;
    // The warm-up adds too, so only the origin knows how often.
    let mismatch =
        if is_origin { Mismatch::in_number(TARGET, added, world.fetch_add(word, 0)?) } else { None };
    let row = row("fetch_add", size_of::<u64>(), timing, None).verified(&bench.verdict(mismatch)?);
    bench.record(is_origin.then_some(row))
}

/// Operations in flight at once, and how long their rank then computes.
#[derive(Clone, Copy)]
struct Window {
    operations: usize,
    work: Duration,
}

impl Window {
    /// Starts the operations, computes, and leaves them to their scope.
    #[inline(always)]
    fn run<Handle>(self, mut start: impl FnMut(usize) -> Handle) -> spmd::Result<()> {
        (0..self.operations).for_each(|index| drop(start(index)));
        if !self.work.is_zero() {
            let started = Instant::now();
            while started.elapsed() < self.work {}
        }
        Ok(())
    }
}

/// The target goes straight to the barrier. The choice stays outside the timed loop.
fn time_origin(bench: &mut Bench, calls: u64, operation: impl FnMut() -> spmd::Result<()>) -> Result<Timing> {
    let world = bench.world();
    let timing =
        if world.rank() == ORIGIN { bench.time(calls, operation) } else { bench.time(calls, || Ok(())) }?;
    world.barrier()?;
    Ok(timing)
}

/// Times and checks an operation that copies `local` on the rank `source` to `local` on the other.
fn one_sided(
    bench: &mut Bench,
    calls: u64,
    source: usize,
    local: Shared<u8>,
    operation: impl Fn() -> spmd::Result<()> + Copy,
) -> Result<(Timing, Verdict)> {
    let is_origin = bench.world().rank() == ORIGIN;
    let timing = time_origin(bench, calls, operation)?;
    Ok((timing, bench.verify_one_sided(source, local, || if is_origin { operation() } else { Ok(()) })?))
}

/// Each rank waits until it has seen the other's put, and then puts. The time is one way.
fn put_pingpong(
    bench: &mut Bench,
    calls: u64,
    segment: &Region<u8>,
    flag: &Region<u64>,
    message: &mut [u8],
) -> Result<(Timing, Verdict)> {
    let (world, peer, inbox) =
        (bench.world(), 1 - bench.world().rank(), segment.local().slice(..message.len()));
    let mut seen = flag.local().load(0);
    world.barrier()?;
    let mut round_trip = |message: &[u8]| {
        seen += 1;
        if peer == ORIGIN {
            world.wait_signal(flag.local(), seen)?;
        }
        world.put_signal(segment.at(peer), message, flag.at(peer))?;
        world.wait_signal(flag.local(), seen).map(drop)
    };
    let timing = bench.time(calls, || round_trip(message))?;
    let pattern = bench.fresh_pattern(peer);
    pattern.from_rank(world.rank()).fill(&mut *message);
    pattern.spoil(inbox);
    world.barrier()?;
    round_trip(message)?;
    Ok((timing.halved(), bench.verdict(pattern.check(inbox))?))
}

/// The origin sends `memory`, and the target receives each whole window into its own.
fn send_windows(
    bench: &mut Bench,
    windows: u64,
    batch: Window,
    memory: &mut [u8],
) -> Result<(Timing, Verdict)> {
    let (world, is_origin) = (bench.world(), bench.world().rank() == ORIGIN);
    let one_window = |memory: &mut [u8]| {
        if is_origin {
            world.scope(|scope| batch.run(|_| scope.send(TARGET, DATA, memory)))?;
            return world.recv::<u8>(TARGET, ACKNOWLEDGEMENT, &mut []).map(drop);
        }
        let (inbox, batch) = (Shared::from_mut(memory), Window { work: Duration::ZERO, ..batch });
        world.scope(|scope| batch.run(|_| scope.recv_shared(ORIGIN, DATA, inbox)))?;
        world.send::<u8>(ORIGIN, ACKNOWLEDGEMENT, &[])
    };
    let timing = bench.time(windows, || one_window(memory))?;
    let pattern = bench.fresh_pattern(ORIGIN);
    if is_origin {
        pattern.fill(&mut *memory)
    } else {
        pattern.spoil(&mut *memory)
    }
    one_window(memory)?;
    Ok((timing, bench.verdict(pattern.check(memory))?))
}

/// Times puts, gets, sends and fetch-adds from rank 0 to rank 1.
#[derive(clap::Parser)]
struct Args {
    /// Bytes in one operation
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = sizes::size)]
    #[arg(default_value = "8,64,512,4k,32k,256k")]
    sizes: Vec<usize>,
    /// Timed operations for each row; non-blocking ones are rounded up to whole windows
    #[arg(long, value_name = "N", value_parser = sizes::positive_count, default_value = "10000")]
    iters: u64,
    /// Non-blocking operations in flight at once
    #[arg(long, value_name = "N", default_value = "64", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    window: u32,
    /// All puts or gets of a window use one place, as in perftest. In OSU's each has its own
    #[arg(long)]
    one_place: bool,
    /// Also measure how much of each window overlaps with computing on rank 0
    #[arg(long)]
    overlap: bool,
    /// Where rank 0's data and rank 1's received messages live
    #[arg(long, default_value = "heap")]
    memory: Memory,
}

fn row(operation: &str, bytes: usize, timing: Timing, overlap: Option<f64>) -> Measurement {
    let (usec, mb_per_s) = (timing.usec(), timing.per_second(bytes) / 1e6);
    let line = format!("{operation:12} {bytes:10} {usec:12.4} {mb_per_s:12.2} {:12.4}", 1.0 / usec);
    let row = Measurement::new(operation, bytes, timing).peer(TARGET);
    match overlap {
        Some(share) => row.measured("overlap", share).line(format!("{line} {:7.0}%", 100.0 * share)),
        None => row.line(line),
    }
}
