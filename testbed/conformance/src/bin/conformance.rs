//! Runs conformance cases on the ranks of one job.

use clap::Parser;
use spmd_conformance::{Options, cases};

fn main() -> std::process::ExitCode {
    let options = Options::parse();
    spmd::run(|world| cases::run(world, &options))
}
