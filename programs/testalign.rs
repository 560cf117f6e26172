//! How the alignment of the source affects the throughput of puts and gets, after GASNet's
//! testalign by Jaein Jeong and Dan Bonachea.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use spmd::{Pending, Remote, Shared, World};
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Measurement, Program, Result, Timing, platform, sizes};

const PROGRAM: Program =
    Program::new("testalign", &["alignment", "memory"]).usage_code(1).single_dash_flags(&["-in", "-out"]);
/// An upper estimate for one operation in flight: its handle and the runtime's descriptor.
const BYTES_PER_PENDING: u128 = 256;

#[derive(Clone, Copy)]
enum Handles {
    Blocking,
    Implicit,
    Explicit,
}

#[derive(Clone, Copy)]
struct Case {
    handles: Handles,
    alignment: usize,
    put: bool,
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
    let (iters, size, page) = (args.iters(), args.size(), platform::page_size());
    let span = size + page;
    let heap_bytes = if sends && !args.in_segment { span } else { 0 };
    let pending_bytes = u128::from(sends) * u128::from(iters) * BYTES_PER_PENDING;
    bench.require_memory(span as u128 + heap_bytes as u128 + pending_bytes, "SIZE or ITERS")?;
    let segment = world.region::<u8>(span)?;
    let mut heap = bench.allocate(Memory::Heap, heap_bytes)?;
    let mine = if heap.is_empty() { segment.local() } else { Shared::from_mut(&mut heap) };
    bench.fresh_pattern(me).fill(mine);

    let cases = args.cases(page);
    bench.start(cases.len())?;
    for case @ Case { handles, alignment, put } in cases {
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
        let verdict = bench.verify_one_sided(if has_source { me } else { peer }, local, || run(1))?;
        bench.record(sends.then(|| args.row(me, case, timing).peer(peer).verified(&verdict)))?;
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

impl Args {
    fn iters(&self) -> u64 {
        self.iters.filter(|&iters| iters > 0).unwrap_or(1000)
    }

    fn size(&self) -> usize {
        self.size.filter(|&size| size > 0).unwrap_or(32 << 10)
    }

    fn cases(&self, page: usize) -> Vec<Case> {
        let mut cases = Vec::new();
        for handles in [Handles::Blocking, Handles::Implicit, Handles::Explicit] {
            for alignment in sizes::powers_of_two(page) {
                cases.extend((!self.gets_only).then_some(Case { handles, alignment, put: true }));
                cases.extend((!self.puts_only).then_some(Case { handles, alignment, put: false }));
            }
        }
        cases
    }

    fn row(&self, rank: usize, Case { handles, alignment, put }: Case, timing: Timing) -> Measurement {
        let suffix = match handles {
            Handles::Blocking => "bulk",
            Handles::Implicit => "nbi_bulk",
            Handles::Explicit => "nb_bulk",
        };
        let name = format!("{}_{suffix}", if put { "put" } else { "get" });
        let (iters, size) = (self.iters(), self.size());
        let throughput = match self.megabytes {
            true => format!("{:11.6} MB/sec", timing.mb_per_s(size)),
            false => format!("{:11.3} KB/sec", timing.mb_per_s(size) * 1024.0),
        };
        Measurement::new(&name, size, timing)
            .with("alignment", alignment)
            .with("memory", if self.in_segment { "region" } else { "heap" })
            .line(format!(
                "Proc {rank:2} - {size:5} byte {alignment:5} byte aligned : {iters:7} iters, \
                 throughput {throughput} ({name} throughput)"
            ))
    }
}
