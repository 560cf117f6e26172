//! How the alignment of the source affects the throughput of puts and gets, after GASNet's
//! testalign by Jaein Jeong and Dan Bonachea.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use spmd::{Pending, Remote, Shared, World};
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Measurement, Program, Result, platform, sizes};

const PROGRAM: Program =
    Program::new("testalign", &["alignment", "memory"]).usage_code(1).single_dash_flags(&["-in", "-out"]);
/// An upper estimate for one operation in flight: its handle and the runtime's descriptor.
const BYTES_PER_PENDING: u128 = 256;

/// Floods a peer with puts and gets, and reports the throughput for each alignment of the source.
#[derive(clap::Parser)]
#[command(override_usage = "testalign [-in|-out] [-m] [-p|-g] [-c] [OPTIONS] [ITERS] [SIZE]")]
struct Args {
    /// Operations in one flood; 0 means the default [default: 1000]
    #[arg(value_parser = sizes::count)]
    iters: Option<u64>,
    /// Bytes in one operation; 0 means the default [default: 32768]
    #[arg(value_parser = sizes::size)]
    size: Option<usize>,
    /// Also -in: the sender's memory is in the segment
    #[arg(long = "in", overrides_with = "out")]
    in_segment: bool,
    /// Also -out: the sender's memory is ordinary memory, which is the default
    #[arg(long)]
    out: bool,
    /// Report MB/sec in place of KB/sec
    #[arg(short)]
    megabytes: bool,
    /// Puts only
    #[arg(short, overrides_with = "gets_only")]
    puts_only: bool,
    /// Gets only
    #[arg(short)]
    gets_only: bool,
    /// Pair rank r with r + N/2, so that pairs cross hosts
    #[arg(short)]
    cross: bool,
}

#[derive(Clone, Copy)]
enum Handles {
    Blocking,
    Implicit,
    Explicit,
}

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, testalign)
}

fn testalign(bench: &mut Bench, args: Args) -> Result<()> {
    let world = bench.world();
    let (me, ranks) = (world.rank(), world.size());
    if ranks % 2 != 0 {
        bench.note(format!("warning: skipped, since it needs an even number of ranks, not {ranks}"));
        return Ok(());
    }
    let (sends, peer) = match args.cross {
        true => (me < ranks / 2, (me + ranks / 2) % ranks),
        false => (me % 2 == 0, me ^ 1),
    };
    let iters = args.iters.filter(|&iters| iters > 0).unwrap_or(1000);
    let size = args.size.filter(|&size| size > 0).unwrap_or(32 << 10);
    let page = platform::page_size();

    let span = size + page;
    let heap_bytes = if sends && !args.in_segment { span } else { 0 };
    let pending_bytes = u128::from(sends) * u128::from(iters) * BYTES_PER_PENDING;
    bench.require_memory(span as u128 + heap_bytes as u128 + pending_bytes, "SIZE or ITERS")?;
    let segment = world.region::<u8>(span)?;
    let mut heap = bench.allocate(Memory::Heap, heap_bytes)?;
    let mine = if heap.is_empty() { segment.local() } else { Shared::from_mut(&mut heap) };
    bench.fresh_pattern(me).fill(mine);

    let mut plan = Vec::new();
    for handles in [Handles::Blocking, Handles::Implicit, Handles::Explicit] {
        for alignment in sizes::powers_of_two(page) {
            plan.extend((!args.gets_only).then_some((handles, alignment, true)));
            plan.extend((!args.puts_only).then_some((handles, alignment, false)));
        }
    }
    bench.start(plan.len())?;

    for (handles, alignment, put) in plan {
        let pad = alignment % page;
        let (source, target) = (pad..pad + size, 0..size);
        // The data starts on the sender for a put, and on its peer for a get.
        let has_source = sends == put;
        let (here, there) = if has_source { (source, target) } else { (target, source) };
        let (local, remote) = (mine.slice(here), segment.at(peer).slice(there));
        let run = |count| match sends {
            true => flood(world, handles, put, local, remote, count),
            false => Ok(()),
        };
        let timing = bench.time_floods(iters, || run(iters))?;

        world.barrier()?;
        let pattern = bench.fresh_pattern(if has_source { me } else { peer });
        if has_source {
            pattern.fill(local)
        } else {
            pattern.spoil(local)
        }
        world.barrier()?;
        run(1)?;
        world.barrier()?;
        let verdict = bench.verdict(if has_source { None } else { pattern.check(local) })?;

        let name = name(handles, put);
        let kb_per_s = timing.per_second(size) / 1024.0;
        let throughput = match args.megabytes {
            true => format!("{:11.6} MB/sec", kb_per_s / 1024.0),
            false => format!("{kb_per_s:11.3} KB/sec"),
        };
        let measurement = Measurement::new(&name, size, timing)
            .peer(peer)
            .verified(&verdict)
            .with("alignment", alignment)
            .with("memory", if args.in_segment { "region" } else { "heap" })
            .line(format!(
                "Proc {me:2} - {size:5} byte {alignment:5} byte aligned : {iters:7} iters, \
                 throughput {throughput} ({name} throughput)"
            ));
        bench.record(sends.then_some(measurement))?;
    }
    Ok(())
}

/// Makes `count` puts or gets between the same two places, and waits for them all.
fn flood(
    world: &World,
    handles: Handles,
    put: bool,
    local: Shared<u8>,
    remote: Remote<u8>,
    count: u64,
) -> spmd::Result<()> {
    match (handles, put) {
        (Handles::Blocking, true) => (0..count).try_for_each(|_| world.put_shared(remote, local)),
        (Handles::Blocking, false) => (0..count).try_for_each(|_| world.get_shared(remote, local)),
        (_, true) => world.scope(|scope| post(handles, count, move || scope.put_shared(remote, local))),
        (_, false) => world.scope(|scope| post(handles, count, move || scope.get_shared(remote, local))),
    }
}

/// Implicit handles are left to the end of their scope.
fn post<'s>(handles: Handles, count: u64, start: impl Fn() -> Pending<'s, ()>) -> spmd::Result<()> {
    let posted = (0..count).map(move |_| start());
    match handles {
        Handles::Explicit => Vec::from_iter(posted).into_iter().try_for_each(Pending::wait),
        _ => {
            posted.for_each(drop);
            Ok(())
        }
    }
}

fn name(handles: Handles, put: bool) -> String {
    let direction = if put { "put" } else { "get" };
    match handles {
        Handles::Blocking => format!("{direction}_bulk"),
        Handles::Implicit => format!("{direction}_nbi_bulk"),
        Handles::Explicit => format!("{direction}_nb_bulk"),
    }
}
