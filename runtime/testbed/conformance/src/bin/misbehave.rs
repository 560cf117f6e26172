//! A job in which one rank goes wrong, and which must therefore end.
//!
//! Each rank prints its process id and the files in /dev/shm that it uses. When all have printed
//! `ready`, the test creates the `--go` file, and so knows when the fault happened.

use std::collections::BTreeSet;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::{fs, thread};

use clap::{Parser, ValueEnum};
use spmd::{Plan, Reduction, Topology, World};
use spmd_conformance::outside::await_signal;

#[derive(Parser)]
struct Options {
    fault: Fault,
    /// The rank that goes wrong
    #[arg(long)]
    culprit: usize,
    /// The fault happens once this file exists
    #[arg(long)]
    go: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Fault {
    Error,
    Panic,
    ExitZero,
    ExitThree,
    Kill,
    ErrorInScope,
    PanicInScope,
    /// Catches a panic from a scope whose receive is in flight
    CaughtPanicInScope,
    /// Catches a panic from exclusive
    CaughtPanicInExclusive,
    /// Receives a stream from a device that repeats packets
    RepeatedPackets,
    /// Receives a stream, catching any panic, from a device that makes up a completion
    StrayCompletion,
    /// Calls exclusive while the others call barrier
    OtherCollective,
    /// Frees another region than the others
    OtherRegion,
    /// With the next rank, broadcasts more than the others
    OtherBroadcastOfAPair,
    /// Calls allreduce while the others broadcast
    ReduceInBroadcast,
    /// Scans in a team while its other member calls allreduce
    OtherCallInTeam,
    /// The same, and then drops the team
    OtherCallInDroppedTeam,
    /// As the root, broadcasts more than the others once, and then makes 100 more broadcasts
    OtherBroadcastLongAgo,
    /// Starts a scope's barrier while the others call the blocking one
    BarrierInScope,
    /// Calls the runtime from the operation of allreduce_with
    CallInOperation,
    /// Returns Ok while its team calls allreduce
    LeavesTeam,
    /// Returns Ok while rank 0 waits for its message
    NeverSends,
    /// Returns Ok while the others call barrier
    EarlyReturn,
    /// Catches a panic from a handler of exchange
    CaughtPanicInExchange,
    /// Never answers, which only a timeout can end
    Silence,
}

const LEN: usize = 1 << 20;
/// Messages, well past the point at which the strict model turns faulty.
const STREAM: u64 = 1000;

fn main() -> ExitCode {
    let options = Options::parse();
    spmd::run(|world| misbehave(world, &options))
}

fn misbehave(world: &World, options: &Options) -> Result<(), Box<dyn Error>> {
    let (me, fault) = (world.rank(), options.fault);
    let (mut region, spare) = (world.region::<u8>(LEN)?, world.region::<u8>(LEN)?);
    let (source, mut fetched, mut received) = (vec![1u8; LEN], world.buffer(LEN)?, [0u8]);
    let next = (me + 1) % world.size();
    world.put(region.at(next), &[1])?;
    world.barrier()?;
    describe_process()?;
    println!("rank {me} is ready");
    await_signal(&options.go);

    match fault {
        Fault::OtherBroadcastOfAPair => return Ok(broadcast_in_two_camps(world, options.culprit)?),
        Fault::OtherBroadcastLongAgo => return Ok(broadcast_far_ahead(world, options.culprit)?),
        Fault::OtherCallInTeam | Fault::OtherCallInDroppedTeam | Fault::LeavesTeam => {
            return Ok(fail_in_team(world, options)?);
        }
        _ => {}
    }
    if me != options.culprit {
        match fault {
            Fault::CaughtPanicInExclusive => region.exclusive(|_| ())?,
            Fault::RepeatedPackets | Fault::StrayCompletion if me == 0 => {
                (0..STREAM).try_for_each(|number| world.send(options.culprit, 0, &[number]))?;
                world.barrier()?
            }
            Fault::CaughtPanicInExchange => world.exchange([(options.culprit, 0u8)], |_, _, _| ())?,
            Fault::OtherRegion => region.free()?,
            Fault::ReduceInBroadcast => {
                // A broadcast need not hold the ranks together, but no rank gets past a barrier.
                world.broadcast(0, &mut [0u8; 1000])?;
                world.barrier()?
            }
            Fault::NeverSends => _ = world.recv(options.culprit, 7, &mut received)?,
            Fault::CallInOperation => {
                // Not every rank gets to combine.
                call_in_operation(world)?;
                world.barrier()?
            }
            Fault::ErrorInScope
            | Fault::OtherCollective
            | Fault::BarrierInScope
            | Fault::EarlyReturn
            | Fault::Silence => world.barrier()?,
            // Ranks must be ended inside the runtime and outside it.
            _ if me < 2 => world.barrier()?,
            _ => sleep_for_ever(),
        }
        println!("rank {me} carried on");
        return Ok(());
    }

    match fault {
        Fault::Error => return Err("the input is mouldy".into()),
        Fault::Panic => panic!("the input is mouldy"),
        Fault::ExitZero => process::exit(0),
        Fault::ExitThree => process::exit(3),
        // SAFETY: raising a signal touches no memory.
        Fault::Kill => _ = unsafe { libc::raise(libc::SIGKILL) },
        Fault::ErrorInScope | Fault::PanicInScope => world.scope(|scope| {
            // Nobody receives these or sends that, so the scope can't finish without withdrawing them.
            for _ in 0..4 {
                scope.send(next, 1, &source);
            }
            scope.recv(next, 2, &mut received);
            scope.put(region.at(next), &source);
            scope.get(spare.at(next), &mut fetched);
            assert!(fault != Fault::PanicInScope, "the input is mouldy");
            world.send(4242, 0, &source)
        })?,
        Fault::CaughtPanicInScope => catching(|| {
            world.scope(|scope| {
                scope.recv(next, 2, &mut received);
                panic!("the input is mouldy")
            })
        })?,
        Fault::CaughtPanicInExclusive => catching(|| region.exclusive(|_| panic!("the input is mouldy")))?,
        Fault::CaughtPanicInExchange => {
            catching(|| world.exchange([], |_, _: u8, _| panic!("the input is mouldy")))?
        }
        Fault::RepeatedPackets => receive_stream(world)?,
        Fault::StrayCompletion => catching(|| receive_stream(world))?,
        Fault::OtherBroadcastOfAPair
        | Fault::OtherBroadcastLongAgo
        | Fault::OtherCallInTeam
        | Fault::OtherCallInDroppedTeam
        | Fault::LeavesTeam => unreachable!("all ranks have taken it above"),
        Fault::OtherCollective => region.exclusive(|_| println!("rank {me} carried on"))?,
        Fault::OtherRegion => spare.free()?,
        Fault::BarrierInScope => world.scope(|scope| scope.barrier().wait())?,
        Fault::CallInOperation => call_in_operation(world)?,
        Fault::ReduceInBroadcast => world.allreduce(Reduction::Sum, &mut [0u8; 1000])?,
        Fault::EarlyReturn | Fault::NeverSends => return Ok(()),
        Fault::Silence => sleep_for_ever(),
    }
    println!("rank {me} carried on");
    Ok(())
}

fn call_in_operation(world: &World) -> spmd::Result<()> {
    world.allreduce_with(&mut [1u8], |first, second| {
        _ = world.try_probe(None, None);
        first.max(second)
    })
}

/// Swallows a panic, as a thread pool or a test runner would.
fn catching(call: impl FnOnce() -> spmd::Result<()>) -> spmd::Result<()> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or(Ok(()))
}

fn receive_stream(world: &World) -> spmd::Result<()> {
    let mut found = [0u64];
    for number in 0..STREAM {
        world.recv(0, 0, &mut found)?;
        if found != [number] {
            println!("rank {} carried on with message {found:?} in place of {number}", world.rank());
            break;
        }
    }
    Ok(())
}

/// The root's data would fit the pair's slices. Only its tag keeps them from taking it.
fn broadcast_in_two_camps(world: &World, culprit: usize) -> spmd::Result<()> {
    let in_pair = (culprit..culprit + 2).contains(&world.rank());
    let mut data = vec![0u8; if in_pair { 200 } else { 100 }];
    world.broadcast_with(0, &mut data, Plan::new(Topology::Hypercube).chunk(1000))?;
    if in_pair {
        println!("rank {} carried on", world.rank());
    }
    world.barrier()
}

/// The root's later broadcasts would fit the call in which the others wait.
fn broadcast_far_ahead(world: &World, root: usize) -> spmd::Result<()> {
    let is_root = world.rank() == root;
    world.broadcast(root, &mut vec![0u8; if is_root { 16 } else { 8 }])?;
    if !is_root {
        println!("rank {} carried on", world.rank());
    }
    (0..100).try_for_each(|_| world.broadcast(root, &mut [0u8; 8]))?;
    world.barrier()?;
    println!("rank {} carried on", world.rank());
    Ok(())
}

/// The team is the culprit and the next rank, so its numbers are not the job's.
fn fail_in_team(world: &World, options: &Options) -> spmd::Result<()> {
    let place = world.rank().checked_sub(options.culprit).filter(|&place| place < 2);
    let team = world.split(place.is_some().into(), 0)?;
    match (place, options.fault) {
        (Some(0) | None, Fault::LeavesTeam) => return Ok(()),
        (None, _) => world.barrier()?,
        (Some(0), _) => {
            team.scan(Reduction::Sum, &mut [0u8; 8])?;
            let _kept = Some(team).filter(|_| options.fault == Fault::OtherCallInTeam);
            world.barrier()?
        }
        _ => team.allreduce(Reduction::Sum, &mut [0u8; 8])?,
    }
    println!("rank {} carried on", world.rank());
    Ok(())
}

fn sleep_for_ever() -> ! {
    loop {
        thread::park();
    }
}

/// Other jobs use /dev/shm too, so the test has to be told which files are this job's.
fn describe_process() -> std::io::Result<()> {
    let mut mentions = fs::read_to_string("/proc/self/maps")?;
    for descriptor in fs::read_dir("/proc/self/fd")? {
        if let Ok(target) = fs::read_link(descriptor?.path()) {
            mentions += &format!("\n{}", target.display());
        }
    }
    let files = mentions.split_whitespace().filter(|word| word.starts_with("/dev/shm/"));
    for file in BTreeSet::from_iter(files) {
        println!("uses {file}");
    }
    println!("process {}", process::id());
    Ok(())
}
