//! Latency, bandwidth and message rate of puts, gets, sends and atomics from rank 0 to rank 1.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use spmd::{Shared, Tag, World};
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Measurement, Mismatch, Program, Result, Timing, Verdict, sizes};

const PROGRAM: Program = Program::new("putget", &["memory"]);
const ORIGIN: usize = 0;
const TARGET: usize = 1;
/// Non-blocking operations in flight at once.
const WINDOW: usize = 64;
const DATA: Tag = 0;
const ACKNOWLEDGEMENT: Tag = 1;

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, putget)
}

fn putget(bench: &mut Bench, args: Args) -> Result<()> {
    let world = bench.world();
    bench.require_two_ranks()?;
    let is_origin = world.rank() == ORIGIN;
    let largest = args.sizes.iter().copied().max().unwrap_or(0).max(1);
    // Receives that are pending together can't share memory.
    let slots = if is_origin { 1 } else { WINDOW };
    bench.require_memory((1 + slots as u128) * largest as u128, "--sizes")?;
    let (segment, counter) = (world.region::<u8>(largest)?, world.region::<u64>(1)?);
    let mut memory = bench.allocate(args.memory, slots * largest)?;
    let windows = args.iters.div_ceil(WINDOW as u64);

    bench.start(5 * args.sizes.len() + 1)?;
    bench.print("#operation      bytes         usec       MB/sec     Mops/sec")?;
    for &bytes in &args.sizes {
        let remote = segment.at(TARGET);
        let local = if is_origin { Shared::from_mut(&mut memory) } else { segment.local() }.slice(..bytes);

        let record = |bench: &mut Bench, operation, operations_per_call, (timing, verdict): (Timing, _)| {
            let row = row(operation, bytes, timing.per(operations_per_call)).with("memory", args.memory);
            bench.record(is_origin.then(|| row.verified(&verdict)))
        };

        let put = one_sided(bench, args.iters, ORIGIN, local, move || world.put_shared(remote, local))?;
        record(bench, "put", 1, put)?;
        let get = one_sided(bench, args.iters, TARGET, local, move || world.get_shared(remote, local))?;
        record(bench, "get", 1, get)?;

        let put_window = move || world.scope(|scope| window(|| scope.put_shared(remote, local)));
        let puts = one_sided(bench, windows, ORIGIN, local, put_window)?;
        record(bench, "put_nb", WINDOW as u64, puts)?;
        let get_window = move || world.scope(|scope| window(|| scope.get_shared(remote, local)));
        let gets = one_sided(bench, windows, TARGET, local, get_window)?;
        record(bench, "get_nb", WINDOW as u64, gets)?;

        let sends = match is_origin {
            true => send_windows(bench, windows, &mut memory[..bytes])?,
            false => receive_windows(bench, windows, &mut memory, bytes)?,
        };
        record(bench, "send_nb", WINDOW as u64, sends)?;
    }

    let (word, mut added) = (counter.at(TARGET), 0);
    let timing = time_origin(bench, args.iters, || world.fetch_add(word, 1).map(|_| added += 1))?;
    // The warm-up adds too, so only the origin knows how often.
    let mismatch =
        if is_origin { Mismatch::in_number(TARGET, added, world.fetch_add(word, 0)?) } else { None };
    let row = row("fetch_add", size_of::<u64>(), timing).verified(&bench.verdict(mismatch)?);
    bench.record(is_origin.then_some(row))
}

/// Starts a window of operations, and leaves them to their scope.
#[inline(always)]
fn window<Handle>(mut start: impl FnMut() -> Handle) -> spmd::Result<()> {
    (0..WINDOW).for_each(|_| drop(start()));
    Ok(())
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

fn send_windows(bench: &mut Bench, windows: u64, message: &mut [u8]) -> Result<(Timing, Verdict)> {
    let world = bench.world();
    let send = |message: &[u8]| {
        world.scope(|scope| window(|| scope.send(TARGET, DATA, message)))?;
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
    inbox.chunks_mut(bytes.max(1)).take(WINDOW).map(move |slot| &mut slot[..bytes])
}

/// Times puts, gets, sends and fetch-adds from rank 0 to rank 1.
#[derive(clap::Parser)]
struct Args {
    /// Bytes in one operation
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = sizes::size)]
    #[arg(default_value = "8,64,512,4k,32k,256k")]
    sizes: Vec<usize>,
    /// Timed operations for each row; non-blocking ones are rounded up to whole windows of 64
    #[arg(long, value_name = "N", value_parser = sizes::positive_count, default_value = "10000")]
    iters: u64,
    /// Where rank 0's data and rank 1's received messages live
    #[arg(long, default_value = "heap")]
    memory: Memory,
}

fn row(operation: &str, bytes: usize, timing: Timing) -> Measurement {
    let (usec, mb_per_s) = (timing.usec(), timing.mb_per_s(bytes));
    let line = format!("{operation:10} {bytes:10} {usec:12.4} {mb_per_s:12.2} {:12.4}", 1.0 / usec);
    Measurement::new(operation, bytes, timing).peer(TARGET).line(line)
}
