//! Finds the slow host or link of a machine, from the latency and bandwidth of all pairs of ranks.

#![forbid(unsafe_code)]

mod args;
mod ports;
mod probe;
mod scan;
mod schedule;

use std::process::ExitCode;

use spmd_bench::{Bench, Error, Program, Result, control, job};
use spmd_verdict::Verdict;
use spmd_verdict::limits::Limits;

use crate::args::Args;
use crate::probe::{Delay, Operation, Probe};
use crate::scan::Scan;

const PROGRAM: Program = Program::new("linkscan", &["round", "retest", "verdict", "injected_ns", "memory"]);

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, linkscan)
}

fn linkscan(bench: &mut Bench, args: Args) -> Result<()> {
    let (world, ranks) = (bench.world(), bench.world().size());
    if ranks < 2 {
        let remedy = "Start it with mpirun, with one rank on each host.";
        return Err(Error::Usage(format!("needs at least 2 ranks, but has 1. {remedy}")));
    }
    if let Some(Delay { rank, .. }) = args.inject_delay.filter(|delay| delay.rank >= ranks) {
        let last = ranks - 1;
        return Err(Error::Usage(format!("--inject-delay names rank {rank}, but the ranks are 0 to {last}")));
    }
    let mut limits = Limits::default();
    control::decide(world, (), |_| read_limits(&args).map(|read| limits = read))?.map_err(Error::Usage)?;
    let probe = Probe::new(bench, args.memory, args.size, args.samples, args.inject_delay)?;
    bench.start(schedule::rounds(ranks) * Operation::ALL.len())?;

    let mut scan = Scan::new(bench, probe, &args)?;
    scan.rounds(true)?;
    let verdict = scan.retest_until_judged(&limits)?;
    let summary = scan.summary();
    conclude(bench, &summary, &verdict, args.exit_zero)
}

/// Those of the flags and, in a job, of its file.
fn read_limits(args: &Args) -> std::result::Result<Limits, String> {
    let file = job::file("limits.txt").filter(|file| file.exists());
    file.map_or(Ok(Default::default()), |file| Limits::read(&file))?.0.and(&args.limits())
}

/// Collective: prints rank 0's verdict, and finishes the run.
fn conclude(bench: &mut Bench, summary: &str, verdict: &Verdict, exit_zero: bool) -> Result<()> {
    bench.print(&format!("{summary}{}", verdict.text().replace("FAILED: slow: ", "slow: ")))?;
    if let Some((_, sidecar)) = bench.recorded() {
        sidecar.verdict = Some(verdict.answer().0.into());
        sidecar.slow = verdict.failed.iter().map(|finding| finding.text.replacen("slow: ", "", 1)).collect();
        sidecar.exclude = verdict.exclude().into_iter().map(Into::into).collect();
        sidecar.unjudged = Some(verdict.not_judged.iter().map(|finding| finding.text.clone()).collect());
    }
    bench.finish()?;
    match control::broadcast(bench.world(), verdict.answer().1)? {
        code if code == 0 || exit_zero => Ok(()),
        1 => Err(Error::Failed("the scan failed. Check or exclude the hosts that it lists.".into())),
        _ => Err(Error::NotJudged(
            "the scan could not judge everything. Its output says what is missing.".into(),
        )),
    }
}
