//! A transfer that loses a byte must fail the run. No transport does that on request, so this test
//! starts itself as a program in which all ranks get a message from rank 0, and the last too little.

mod support;

use std::env;
use std::process::ExitCode;

use spmd_bench::{Bench, Measurement, Program, Result};
use support::{assert_stopped, job, recorded};

const AS_PROGRAM: &str = "SPMD_TEST_AS_PROGRAM";
const BYTES: usize = 100;

#[derive(clap::Parser)]
struct Args {}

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

fn main() -> ExitCode {
    if env::var_os(AS_PROGRAM).is_some() {
        return spmd_bench::run(Program::new("faulty", &[]), lose_a_byte);
    }

    let program = env::current_exe().unwrap();
    let job = job(program.to_str().unwrap(), "--transport shm");
    let (outcome, run) = recorded(job.env(AS_PROGRAM, "1").ranks(3));
    assert_stopped(&outcome, 1, "byte 99 is");
    assert!(outcome.stderr.contains("faulty: rank 2 on "), "{outcome:?}");
    assert_eq!(outcome.stdout, "rank 0\nrank 1\n");
    assert!(!run.sidecar.unwrap().finished);
    let rows: Vec<_> = run.rows.iter().map(|r| (r.rank, r.verified)).collect();
    let gets = [(0, Some(true)), (1, Some(true)), (2, Some(false))];
    assert_eq!((rows[0], &rows[1..]), ((1, None), &gets[..]));
    assert_eq!(run.rows[0].transport.as_deref(), Some("shm"));
    println!("test a_lost_byte_fails_the_run ... ok");
    ExitCode::SUCCESS
}
