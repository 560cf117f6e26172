//! A program on the `mpi` crate that uses spmd for one kernel, twice.

use std::process::ExitCode;

use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};

fn kernel(world: &spmd::World, round: usize) -> spmd::Result<()> {
    let (me, size) = (world.rank(), world.size());
    assert!(world.try_probe(None, None)?.is_none(), "a message of MPI's, or of the last run, has arrived");
    assert_eq!(spmd::run(|_| spmd::Result::Ok(())), ExitCode::FAILURE, "a run within a run is refused");
    let inbox = world.region::<usize>(1)?;
    world.put(inbox.at((me + 1) % size), &[10 * me + round])?;
    world.barrier()?;
    assert_eq!(inbox.local().load(0), 10 * ((me + size - 1) % size) + round);
    // Nobody receives this.
    world.send((me + 1) % size, 0, &[round])
}

fn main() {
    let universe = mpi::initialize().expect("MPI starts");
    let world = universe.world();
    let (me, size) = (world.rank(), world.size());
    if std::env::args().any(|word| word == "stay-out") {
        return std::thread::sleep(std::time::Duration::from_secs(60));
    }
    for round in 0..2 {
        world.process_at_rank((me + 1) % size).send(&round);
        assert_eq!(spmd::run(|job| kernel(job, round)), ExitCode::SUCCESS);
        assert_eq!(world.any_process().receive::<usize>().0, round);
        let mut ranks = 0;
        world.all_reduce_into(&1, &mut ranks, SystemOperation::sum());
        assert_eq!(ranks, size);
    }
    let elsewhere = std::thread::spawn(|| spmd::run(|_| spmd::Result::Ok(())));
    assert_eq!(elsewhere.join().expect("it does not panic"), ExitCode::FAILURE);
    drop(universe);
    assert_eq!(spmd::run(|_| spmd::Result::Ok(())), ExitCode::FAILURE);
    println!("rank {me} ran spmd twice");
}
