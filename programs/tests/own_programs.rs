//! No flag makes a transfer lose a byte, or a rank late. So this test starts itself as the programs
//! in which that happens.

#[allow(dead_code)]
#[path = "../collectives.rs"]
mod collectives;
#[allow(dead_code)]
#[path = "../pipebcast.rs"]
mod pipebcast;
mod support;

use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use clap::ValueEnum;
use collectives::{Case, Operation, Trial, Values};
use spmd::{Plan, Topology};
use spmd_bench::{Bench, Measurement, Program, Result};
use spmd_harness::Job;
use support::*;

const AS_PROGRAM: &str = "SPMD_TEST_AS_PROGRAM";
const BYTES: usize = 100;
const DELAY: Duration = Duration::from_millis(20);
/// The end of the chain, which the root never sends to.
const LATE: usize = 2;

fn main() -> ExitCode {
    match env::var(AS_PROGRAM).as_deref() {
        Ok("faulty") => return spmd_bench::run(Program::new("faulty", &[]), lose_a_byte),
        Ok("checks") => return spmd_bench::run(Program::new("checks", &[]), damage_each_collective),
        Ok(_) => {
            return spmd_bench::run(
                Program::new("late_rank", &[]).measuring(&["share"]),
                broadcast_to_a_late_rank,
            );
        }
        Err(_) => {}
    }
    let this = job(env::current_exe().unwrap().to_str().unwrap(), "--transport shm").ranks(3);
    a_lost_byte_fails_the_run(this.clone().env(AS_PROGRAM, "faulty"));
    unrecorded(this.clone().env(AS_PROGRAM, "checks")).assert_success();
    a_late_rank_lengthens_the_broadcast(this.env(AS_PROGRAM, "late_rank"));
    println!("test own_programs ... ok");
    ExitCode::SUCCESS
}

#[derive(clap::Parser)]
struct Args {}

/// All ranks get a message from rank 0, and the last too little.
fn lose_a_byte(bench: &mut Bench, _: Args) -> Result<()> {
    let world = bench.world();
    let me = world.rank();
    let source = world.region::<u8>(BYTES)?;
    bench.start(2)?;
    let timing = bench.time(3, || world.barrier())?;
    bench.record((me == 1).then(|| Measurement::new("barrier", 0, timing).collective()))?;

    let mut message = [0; BYTES];
    let arrives = BYTES - usize::from(me == world.size() - 1);
    let timing = bench.time(3, || world.get(source.at(0), &mut message[..arrives]))?;
    let pattern = bench.fresh_pattern(0);
    pattern.fill(source.local());
    pattern.spoil(&mut message[..]);
    world.barrier()?;
    world.get(source.at(0), &mut message[..arrives])?;
    let verdict = bench.verdict(pattern.check(&mut message[..]))?;
    let measurement = Measurement::new("get", BYTES, timing).line(format!("rank {me}"));
    bench.record([measurement.peer(0).verified(&verdict)])
}

fn a_lost_byte_fails_the_run(job: Job) {
    let (outcome, run) = recorded(job);
    assert_stopped(&outcome, 1, "byte 99 is");
    assert!(outcome.stderr.contains("faulty: rank 2 on "), "{outcome:?}");
    assert_eq!(outcome.stdout, "rank 0\nrank 1\n");
    assert!(!run.sidecar.unwrap().finished);
    let rows: Vec<_> = run.rows.iter().map(|r| (r.rank, r.verified)).collect();
    let gets = [(0, Some(true)), (1, Some(true)), (2, Some(false))];
    assert_eq!((rows[0], &rows[1..]), ((1, None), &gets[..]));
    assert_eq!(run.rows[0].transport.as_deref(), Some("shm"));
}

/// collectives' own check must notice a call that did nothing, and one wrong bit in any element.
fn damage_each_collective(bench: &mut Bench, _: Args) -> Result<()> {
    let world = bench.world();
    for &operation in Operation::value_variants() {
        let (mut input, mut output) = ([0.0; 12], [0.0; 12]);
        let case = Case::new(operation, size_of_val(&input), world.size());
        let (mut trial, values) = (Trial::new(world, case, &mut input, &mut output), Values::fresh(bench));
        trial.fill(&values);
        let noticed = world.allreduce_one(spmd::Reduction::Max, u8::from(trial.check(&values).is_some()))?;
        assert_eq!(noticed, 1, "{operation}");
        trial.iteration()?;
        for index in 0..trial.result().len() {
            assert_eq!(trial.check(&values), None, "{operation}");
            let right = trial.result()[index];
            trial.result()[index] = right.next_up();
            assert!(trial.check(&values).is_some(), "{operation}, element {index}");
            trial.result()[index] = right;
        }
    }
    Ok(())
}

/// Times pipebcast's own iteration.
fn broadcast_to_a_late_rank(bench: &mut Bench, _: Args) -> Result<()> {
    let world = bench.world();
    bench.start(2)?;
    for root in [Some(0), None] {
        let timing = bench.time(3, || {
            // The delay starts after rank 0's clock does, so the bound holds under any scheduling.
            if world.rank() == 0 {
                world.send::<u8>(LATE, 0, &[])?;
            } else if world.rank() == LATE {
                world.recv::<u8>(0, 0, &mut [])?;
                thread::sleep(DELAY);
            }
            pipebcast::iteration(world, root, &mut [0; 8], Plan::new(Topology::Linear), drop)
        })?;
        bench.record(
            (world.rank() == 0)
                .then(|| Measurement::new("broadcast", 0, timing).collective().measured("share", 0.25)),
        )?;
    }
    Ok(())
}

fn a_late_rank_lengthens_the_broadcast(job: Job) {
    for row in assert_measured_over(job, "shm", 2).rows {
        assert_eq!(own(&row, "measured_share"), "0.25");
        assert!(row.min_ns.unwrap() >= DELAY.as_nanos() as f64, "{row:?}");
    }
}
