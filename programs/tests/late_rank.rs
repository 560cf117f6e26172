//! A late rank must lengthen the time that pipebcast reports. No flag makes a rank late, so this
//! test starts itself as a program that times pipebcast's own iteration.

#[allow(dead_code)]
#[path = "../pipebcast.rs"]
mod pipebcast;
mod support;

use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use spmd::{Plan, Topology};
use spmd_bench::{Bench, Measurement, Program, Result};
use support::{job, measured};

const AS_PROGRAM: &str = "SPMD_TEST_AS_PROGRAM";
const DELAY: Duration = Duration::from_millis(20);
/// The end of the chain, which the root never sends to.
const LATE: usize = 2;

#[derive(clap::Parser)]
struct Args {}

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
        bench.record((world.rank() == 0).then(|| Measurement::new("broadcast", 0, timing).collective()))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    if env::var_os(AS_PROGRAM).is_some() {
        return spmd_bench::run(Program::new("late_rank", &[]), broadcast_to_a_late_rank);
    }

    let program = env::current_exe().unwrap();
    let rows = measured(job(program.to_str().unwrap(), "").env(AS_PROGRAM, "1").ranks(LATE + 1)).1.rows;
    assert_eq!(rows.len(), 2);
    for row in rows {
        assert!(row.min_ns.unwrap() >= DELAY.as_nanos() as f64, "{row:?}");
    }
    println!("test a_late_rank_lengthens_the_broadcast ... ok");
    ExitCode::SUCCESS
}
