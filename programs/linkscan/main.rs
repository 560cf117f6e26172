//! Finds the slow host or link of a machine, from the latency and bandwidth of all pairs of ranks.

#![forbid(unsafe_code)]

mod args;
mod blame;
mod diagnosis;
mod nodes;
mod ports;
mod probe;
mod report;
mod scan;
mod schedule;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use spmd_bench::{Bench, Error, Program, Result};

use crate::args::Args;
use crate::ports::PortWatch;
use crate::probe::{Delay, Operation, Probe};
use crate::scan::Scan;

const PROGRAM: Program = Program::new("linkscan", &["round", "retest", "verdict", "injected_ns"]);

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, linkscan)
}

fn linkscan(bench: &mut Bench, args: Args) -> Result<()> {
    let ranks = bench.world().size();
    if ranks < 2 {
        let remedy = "Start it with mpirun, with one rank on each host.";
        return Err(Error::Usage(format!("needs at least 2 ranks, but has 1. {remedy}")));
    }
    if let Some(Delay { rank, .. }) = args.inject_delay.filter(|delay| delay.rank >= ranks) {
        let last = ranks - 1;
        return Err(Error::Usage(format!("--inject-delay names rank {rank}, but the ranks are 0 to {last}")));
    }
    let probe = Probe::new(bench, args.memory, args.size, args.samples, args.inject_delay)?;
    bench.start(schedule::rounds(ranks) * Operation::ALL.len())?;

    let ports = PortWatch::start(bench.world());
    let mut scan = Scan::new(bench, probe);
    for round in 0..schedule::rounds(ranks) {
        for operation in Operation::ALL {
            scan.round(round, operation)?;
        }
    }
    let report = scan.diagnose(&args)?;
    ports.finish(bench)?;
    report.conclude(bench, args.strict)
}
