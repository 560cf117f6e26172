//! Runs conformance cases on the ranks of one job.

use std::time::Duration;

use clap::Parser;
use spmd_conformance::{Options, cases, soak};

fn main() -> std::process::ExitCode {
    let options = Options::parse();
    spmd::run(|world| match options.soak {
        Some(seconds) => soak::run(world, &options, Duration::from_secs(seconds)),
        None => cases::run(world, &options),
    })
}
