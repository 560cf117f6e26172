//! Jobs that hang, and jobs that only seem to. A test finds a line here by the comment at its end.

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use mpi::traits::{Communicator, Destination, Source};
use spmd::{Reduction, Result, World};

/// Longer than a deadlock takes to be found.
const AWAY: Duration = Duration::from_millis(3500);

#[derive(Parser)]
struct Options {
    case: Case,
    /// How long `restless` goes on
    #[arg(long, default_value_t = 0)]
    seconds: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    WrongTag,
    BothSend,
    NoSignal,
    CrossedTeams,
    ScopeInARing,
    ProbeOfItself,
    Mismatch,
    PolledMismatch,
    MismatchInWaitAny,
    MismatchBehindAWildcard,
    MismatchFarBack,
    MismatchOfEmptyCalls,
    MismatchInADroppedTeam,
    /// The last rank sleeps, polls, waits for a time or waits in MPI, while the others are blocked
    Sleeps,
    Polls,
    WaitsUntil,
    WaitsInMpi,
    /// A token goes round by every means, and its holder sleeps at random
    Restless,
}

fn main() -> ExitCode {
    let Options { case, seconds } = Options::parse();
    spmd::run(|world| match case {
        Case::WrongTag
        | Case::BothSend
        | Case::NoSignal
        | Case::CrossedTeams
        | Case::ScopeInARing
        | Case::ProbeOfItself => deadlock(world, case),
        Case::Sleeps | Case::Polls | Case::WaitsUntil | Case::WaitsInMpi => keep_others_waiting(world, case),
        Case::Restless => restless(world, Duration::from_secs(seconds)),
        _ => mismatch(world, case),
    })
}

fn deadlock(world: &World, case: Case) -> Result<()> {
    let (me, next) = (world.rank(), (world.rank() + 1) % world.size());
    match case {
        Case::WrongTag if me == 0 => world.send(1, 7, &[1.0f64])?,
        Case::WrongTag if me == 1 => _ = world.recv(0, 8, &mut [0.0f64])?, // wrong tag
        Case::BothSend => world.send(next, 3, &vec![0u32; 1 << 18])?,      // both send
        Case::NoSignal => _ = world.wait_signal(world.region::<u64>(1)?.local(), 1)?, // no signal
        Case::ProbeOfItself => _ = world.probe(me, 4)?,                    // itself
        Case::CrossedTeams => {
            let teams = [world.split(0, 0)?, world.split(0, 0)?];
            teams[usize::from(me == 0)].barrier()?; // crossed
            teams[usize::from(me != 0)].barrier()?;
        }
        Case::ScopeInARing => world.scope(|scope| Ok(_ = scope.recv_vec::<u8>(next, None)))?, // ring
        _ => {}
    }
    world.barrier() // last barrier
}

/// Rank 0's first sum is longer than the others'.
fn mismatch(world: &World, case: Case) -> Result<()> {
    let mut data = vec![1u64; 1 + usize::from(world.rank() == 0)];
    match case {
        Case::Mismatch if world.rank() == 0 => return world.allreduce(Reduction::Sum, &mut data), // one call
        Case::Mismatch => return world.barrier(), // the other call
        Case::MismatchInADroppedTeam => {
            // Each takes itself for the root, so that neither waits.
            world.split(0, 0).and_then(|team| team.broadcast(team.rank(), &mut [0u8]))?; // dropped
            (0..20).try_for_each(|_| world.split(0, 0).map(drop))?;
            return world.recv(None, None, &mut data).map(drop);
        }
        _ => {}
    }
    world.scope(|scope| {
        let sum = scope.allreduce(Reduction::Sum, &mut data); // sum
        match case {
            Case::MismatchInWaitAny => return scope.wait_any(&mut [Some(sum)]).map(drop),
            Case::MismatchBehindAWildcard => return world.recv(None, None, &mut [0u8]).map(drop),
            Case::MismatchFarBack => (0..3000).for_each(|_| _ = scope.barrier()),
            Case::MismatchOfEmptyCalls => {
                (0..300).for_each(|_| _ = scope.allreduce::<u8>(Reduction::Sum, &mut []))
            }
            _ => {}
        }
        while !sum.is_done() {
            sleep(Duration::from_millis(5));
        }
        Ok(())
    })
}

fn keep_others_waiting(world: &World, case: Case) -> Result<()> {
    let (word, start, last) = (world.region::<u32>(1)?, Instant::now(), world.size() - 1);
    let mpi = mpi::topology::SimpleCommunicator::world();
    match case {
        Case::WaitsInMpi if world.rank() == last - 1 => {
            world.wait_until(word.local(), |_| start.elapsed() > AWAY)?;
            mpi.process_at_rank(last as i32).send(&1u8);
        }
        _ if world.rank() < last => {}
        Case::Sleeps => sleep(AWAY),
        Case::Polls => while world.try_probe(None, None)?.is_none() && start.elapsed() < AWAY {},
        Case::WaitsUntil => _ = world.wait_until(word.local(), |_| start.elapsed() > AWAY)?,
        _ => _ = mpi.any_process().receive::<u8>(),
    }
    world.barrier()
}

fn restless(world: &World, duration: Duration) -> Result<()> {
    let (me, flag, start) = (world.rank(), world.region::<u64>(1)?, Instant::now());
    println!("process {} of rank {me}", std::process::id());
    let (mut random, mut holder, mut signals, mut rounds) = (fastrand::Rng::with_seed(1), 0, 0, 0);
    while world.allreduce_one(Reduction::Max, u8::from(start.elapsed() < duration))? == 1 {
        for _ in 0..random.usize(1..6) {
            let (to, means, len) = (
                (holder + random.usize(1..world.size())) % world.size(),
                random.u8(..6),
                1 << random.u8(..21),
            );
            let pause = Duration::from_millis(if random.bool() { 0 } else { random.u64(900..2600) });
            signals += u64::from(me == to && means >= 3);
            if me == holder {
                sleep(pause);
                match means {
                    0 | 1 => world.send(to, 0, &vec![means; len])?,
                    2 => world.publish(&vec![means; len])?,
                    3 => _ = world.fetch_add(flag.at(to), 1)?,
                    4 => world.scope(|scope| Ok(_ = scope.add(flag.at(to), 1)))?,
                    _ => world.put(flag.at(to), &[world.fetch_add(flag.at(to), 0)? + 1])?,
                }
            }
            match means {
                2 => assert_eq!(
                    world
                        .next_published()
                        .and_then(|message| world.barrier().map(|()| message))?
                        .bytes()
                        .len(),
                    len
                ),
                _ if me != to => {}
                0 => assert_eq!(world.recv_vec::<u8>(holder, 0)?.0.len, len),
                1 => assert_eq!(world.scope(|scope| scope.recv_vec::<u8>(None, 0).wait())?.0.len, len),
                _ => _ = world.wait_signal(flag.local(), signals)?,
            }
            (holder, rounds) = (to, rounds + 1);
        }
    }
    println!("rank {me} saw {rounds} rounds");
    Ok(())
}
