//! Runs the part of the conformance suite that any job can, on the job's own routes.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use spmd::{Reduction, Transport, World};
use spmd_bench::{Bench, Error, Measurement, Program, Result, Samples, control};
use spmd_conformance::{Options, cases};

/// Data of every length and kind of memory, ordering, atomics, and a random program of all calls.
const GROUPS: [&str; 5] = ["messages", "one_sided", "visibility", "atomics", "random"];
/// Each rank works out what all should get, which takes too long and too much memory beyond this.
const MOST_RANKS: usize = 4096;

/// Checks data, ordering and atomics on the routes that this job takes.
#[derive(clap::Parser)]
struct Args {
    /// Start no further round after so long
    #[arg(long, default_value_t = 20)]
    seconds: u32,
    /// Decides the first round's calls and data. Each further round takes the next number
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u32,
}

fn main() -> ExitCode {
    spmd_bench::run(Program::new("spmd-selftest", &[]), selftest)
}

fn selftest(bench: &mut Bench, args: Args) -> Result<()> {
    let world = bench.world();
    if !(2..=MOST_RANKS).contains(&world.size()) {
        return Err(Error::Usage(format!(
            "needs 2 to {MOST_RANKS} ranks, but has {}. Start 2 on each of the hosts that you want to check.",
            world.size()
        )));
    }
    bench.start(GROUPS.len())?;
    let (start, mut samples, mut rounds) = (Instant::now(), GROUPS.map(|_| Samples::default()), 0);
    loop {
        for (group, samples) in GROUPS.iter().zip(&mut samples) {
            let started = Instant::now();
            check(world, group, u64::from(args.seed) + rounds)?;
            samples.add(started.elapsed(), 1);
        }
        rounds += 1;
        let is_over = start.elapsed() >= Duration::from_secs(args.seconds.into());
        if world.allreduce_one(Reduction::Max, u8::from(is_over))? == 1 {
            break;
        }
    }
    for (group, samples) in GROUPS.iter().zip(samples) {
        let row = |timing| Measurement::new(group, 0, timing).collective().irregular();
        bench.record(samples.timing().filter(|_| world.rank() == 0).map(row))?;
    }
    let routes = routes(world)?;
    bench.print(&format!(
        "passed {rounds} round(s) of data, ordering and atomics on {} ranks, over {routes}",
        world.size()
    ))
}

fn check(world: &World, group: &str, seed: u64) -> Result<()> {
    // A case panics on a wrong result. Within a scope that ends the job at once, so the hook has to speak.
    let name = control::name(world, world.rank());
    let remedy = "Trust no result from these routes. Try --transport mpi, to tell a faulty NIC or runtime \
                  from faulty memory, and report this line with the output of spmd-doctor.";
    let failure = format!("FAILED {group} with --seed {seed}");
    let heading = format!("{name}: {failure}");
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let payload = panic.payload();
        let what = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        let line = format!("{heading}: {}. {remedy}\n", what.unwrap_or_default().replace('\n', ";"));
        eprint!("{line}");
    }));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        cases::run_reporting(world, &Options::brief(group, seed), drop)
    }));
    panic::set_hook(usual_hook);
    match outcome {
        Ok(outcome) => outcome.map_err(|error| Error::Local(format!("{failure}: {error}"))),
        Err(_) => Err(Error::Local("the self-test failed".into())),
    }
}

/// Collective: the routes that any two ranks take, each with its devices.
fn routes(world: &World) -> Result<String> {
    let peers = (0..world.size()).filter(|&peer| peer != world.rank());
    let name = |transport: Transport| match (transport, world.rdma_port()) {
        (Transport::Verbs, Some(port)) => format!("verbs ({})", port.name()),
        _ => transport.to_string(),
    };
    let own = BTreeSet::from_iter(peers.filter_map(|peer| world.transport_to(peer)).map(name));
    control::decide(world, own, |all| {
        Vec::from_iter(BTreeSet::from_iter(all.into_iter().flatten())).join(", ")
    })
}
