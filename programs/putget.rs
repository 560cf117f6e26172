//! Latency, bandwidth and message rate of puts, gets, sends and atomics from rank 0 to rank 1.

#![forbid(unsafe_code)]

use std::process::ExitCode;
use std::time::{Duration, Instant};

use spmd::{Region, Shared, Tag, World};
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Measurement, Mismatch, Program, Result, Timing, Verdict, sizes};

const PROGRAM: Program = Program::new("putget", &["memory", "window"]).measuring(&["overlap"]);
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
    let largest = args.sizes.iter().copied().max().unwrap_or(0).max(1);
    // Receives that are pending together can't share memory.
    let slots = if is_origin { 1 } else { window };
    bench.require_memory((1 + slots as u128) * largest as u128, "--sizes")?;
    let (segment, counter) = (world.region::<u8>(largest)?, world.region::<u64>(1)?);
    let mut memory = bench.allocate(args.memory, slots * largest)?;
    let windows = args.iters.div_ceil(window as u64);
    bench.start(if args.overlap { 8 } else { 5 } * args.sizes.len() + 1)?;
    let last_heading = if args.overlap { "  overlap" } else { "" };
    bench.print(&format!("#operation      bytes         usec       MB/sec     Mops/sec{last_heading}"))?;

    for &bytes in &args.sizes {
        let remote = segment.at(TARGET);
        let record = |bench: &mut Bench, row: Measurement, verdict: &Verdict| {
            bench.record(is_origin.then(|| row.with("memory", args.memory).verified(verdict)))
        };
        let local = near(world, &mut memory, &segment, bytes);
        let (timing, verdict) =
            one_sided(bench, args.iters, ORIGIN, local, move || world.put_shared(remote, local))?;
        record(bench, row("put", bytes, timing, None), &verdict)?;
        let (timing, verdict) =
            one_sided(bench, args.iters, TARGET, local, move || world.get_shared(remote, local))?;
        record(bench, row("get", bytes, timing, None), &verdict)?;

        for operation in ["put", "get", "send"] {
            let mut time_windows = |bench: &mut Bench, work: Duration| {
                let (batch, local) =
                    (Window { operations: window, work }, near(world, &mut memory, &segment, bytes));
                match operation {
                    "put" => one_sided(bench, windows, ORIGIN, local, move || {
                        world.scope(|scope| batch.run(|| scope.put_shared(remote, local)))
                    }),
                    "get" => one_sided(bench, windows, TARGET, local, move || {
                        world.scope(|scope| batch.run(|| scope.get_shared(remote, local)))
                    }),
                    _ if is_origin => send_windows(bench, windows, batch, &mut memory[..bytes]),
                    _ => receive_windows(bench, windows, &mut memory[..window * bytes.max(1)], bytes),
                }
            };
            let windowed = |kind: &str, timing: Timing, overlap| {
                row(&format!("{operation}_{kind}"), bytes, timing.per(window as u64), overlap)
                    .with("window", window)
            };
            let (alone, verdict) = time_windows(bench, Duration::ZERO)?;
            record(bench, windowed("nb", alone, None), &verdict)?;
            if args.overlap {
                let work = Duration::from_nanos(alone.median_ns.ceil() as u64);
                let computing = time_origin(bench, windows, || Window { operations: 0, work }.run(|| ()))?;
                let (both, verdict) = time_windows(bench, work)?;
                let overlap = 1.0 - (both.median_ns - computing.median_ns) / alone.median_ns;
                record(bench, windowed("work", both, Some(overlap.clamp(0.0, 1.0))), &verdict)?;
            }
        }
    }

    let (word, mut added) = (counter.at(TARGET), 0);
    let timing = time_origin(bench, args.iters, || world.fetch_add(word, 1).map(|_| added += 1))?;
    // The warm-up adds too, so only the origin knows how often.
    let mismatch =
        if is_origin { Mismatch::in_number(TARGET, added, world.fetch_add(word, 0)?) } else { None };
    let row = row("fetch_add", size_of::<u64>(), timing, None).verified(&bench.verdict(mismatch)?);
    bench.record(is_origin.then_some(row))
}

/// This rank's end of a put or get.
fn near<'a>(world: &World, memory: &'a mut [u8], segment: &'a Region<u8>, bytes: usize) -> Shared<'a, u8> {
    if world.rank() == ORIGIN { Shared::from_mut(memory) } else { segment.local() }.slice(..bytes)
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
    fn run<Handle>(self, mut start: impl FnMut() -> Handle) -> spmd::Result<()> {
        (0..self.operations).for_each(|_| drop(start()));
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

fn send_windows(
    bench: &mut Bench,
    windows: u64,
    batch: Window,
    message: &mut [u8],
) -> Result<(Timing, Verdict)> {
    let world = bench.world();
    let send = |message: &[u8]| {
        world.scope(|scope| batch.run(|| scope.send(TARGET, DATA, message)))?;
        world.recv::<u8>(TARGET, ACKNOWLEDGEMENT, &mut []).map(drop)
    };
    let timing = bench.time(windows, || send(message))?;
    bench.fresh_pattern(ORIGIN).fill(&mut *message);
    send(message)?;
    Ok((timing, bench.verdict(None)?))
}

fn receive_windows(
    bench: &mut Bench,
    windows: u64,
    inbox: &mut [u8],
    bytes: usize,
) -> Result<(Timing, Verdict)> {
    let world = bench.world();
    let timing = bench.time(windows, || receive_window(world, inbox, bytes))?;
    let pattern = bench.fresh_pattern(ORIGIN);
    slots(inbox, bytes).for_each(|slot| pattern.spoil(slot));
    receive_window(world, inbox, bytes)?;
    let mismatch = slots(inbox, bytes).find_map(|slot| pattern.check(slot));
    Ok((timing, bench.verdict(mismatch)?))
}

#[inline]
fn receive_window(world: &World, inbox: &mut [u8], bytes: usize) -> spmd::Result<()> {
    world.scope(|scope| {
        slots(inbox, bytes).for_each(|slot| drop(scope.recv(ORIGIN, DATA, slot)));
        Ok(())
    })?;
    world.send::<u8>(ORIGIN, ACKNOWLEDGEMENT, &[])
}

fn slots(inbox: &mut [u8], bytes: usize) -> impl Iterator<Item = &mut [u8]> {
    inbox.chunks_mut(bytes.max(1)).map(move |slot| &mut slot[..bytes])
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
    /// Also measure how much of each window overlaps with computing on rank 0
    #[arg(long)]
    overlap: bool,
    /// Where rank 0's data and rank 1's received messages live
    #[arg(long, default_value = "heap")]
    memory: Memory,
}

fn row(operation: &str, bytes: usize, timing: Timing, overlap: Option<f64>) -> Measurement {
    let (usec, mb_per_s) = (timing.usec(), timing.mb_per_s(bytes));
    let line = format!("{operation:10} {bytes:10} {usec:12.4} {mb_per_s:12.2} {:12.4}", 1.0 / usec);
    let row = Measurement::new(operation, bytes, timing).peer(TARGET);
    match overlap {
        Some(share) => row.measured("overlap", share).line(format!("{line} {:7.0}%", 100.0 * share)),
        None => row.line(line),
    }
}
