//! Says of each host whether it is ready for the benchmarks, and how to mend it if not.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use spmd_bench::{Program, doctor};

const PROGRAM: Program = Program::new("spmd-doctor", &[]).diagnostic();

/// Shows each host's CPUs, RDMA ports and limits, and what is wrong with them. Runs alone or under mpirun.
#[derive(clap::Parser)]
struct Args {}

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, |bench, Args {}| doctor::examine(bench))
}
