//! Finds the slow host or link of a machine, from the latency and bandwidth of all pairs of ranks.

#![forbid(unsafe_code)]

use std::process::ExitCode;
use std::time::Duration;

use spmd_bench::linkscan::{COLUMNS, Delay, Limits, Operation, PortWatch, Probe, Scan, schedule};
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Error, Program, Result, sizes};

const PROGRAM: Program = Program::new("linkscan", COLUMNS);
const LONGEST_DELAY_US: u64 = 10_000_000;

/// Measures all pairs of ranks in both directions, and names the hosts and links that are slow.
#[derive(clap::Parser)]
struct Args {
    /// Bytes in a message of the bandwidth test
    #[arg(long, default_value = "256k", value_parser = positive_size)]
    size: usize,
    /// Samples of each pair. One that has taken 0.1 s stops after 3
    #[arg(long, value_name = "N", default_value = "30", value_parser = sizes::positive_count)]
    samples: u64,
    /// Where the messages live
    #[arg(long, default_value = "buffer")]
    memory: Memory,
    /// A pair is slow above this many times the median latency
    #[arg(long, value_name = "FACTOR", default_value = "2", value_parser = factor)]
    latency_factor: f64,
    /// A pair is slow below the median bandwidth divided by this
    #[arg(long, value_name = "FACTOR", default_value = "1.5", value_parser = factor)]
    bandwidth_factor: f64,
    /// A pair is also slow above this latency
    #[arg(long, value_name = "MICROSECONDS", value_parser = positive_number)]
    max_latency: Option<f64>,
    /// A pair is also slow below this many bytes a second, such as 10G
    #[arg(long, value_name = "SIZE", value_parser = positive_size)]
    min_bandwidth: Option<usize>,
    /// Make this rank wait before it sends, to watch the scan find it
    #[arg(long, value_name = "RANK:MICROSECONDS", value_parser = delay)]
    inject_delay: Option<Delay>,
}

type Parsed<T> = std::result::Result<T, String>;

fn positive_size(text: &str) -> Parsed<usize> {
    Some(sizes::size(text)?).filter(|&bytes| bytes > 0).ok_or_else(|| "must be at least 1".into())
}

fn number_above(floor: f64, text: &str) -> Parsed<f64> {
    let number = text.parse().ok().filter(|&number: &f64| number.is_finite() && number > floor);
    number.ok_or_else(|| format!("expected a number above {floor}"))
}

fn positive_number(text: &str) -> Parsed<f64> {
    number_above(0.0, text)
}

fn factor(text: &str) -> Parsed<f64> {
    number_above(1.0, text)
}

fn delay(text: &str) -> Parsed<Delay> {
    let (rank, microseconds) = text.split_once(':').ok_or("expected RANK:MICROSECONDS, such as 3:500")?;
    let rank = sizes::count(rank)?.try_into().map_err(|_| "too large")?;
    match sizes::positive_count(microseconds)? {
        short @ ..=LONGEST_DELAY_US => Ok(Delay { rank, time: Duration::from_micros(short) }),
        _ => Err(format!("the delay must be at most {LONGEST_DELAY_US} microseconds")),
    }
}

impl Args {
    fn limits(&self, operation: Operation) -> Limits {
        match operation {
            Operation::Latency => {
                Limits { factor: self.latency_factor, absolute_ns: self.max_latency.map(|us| us * 1e3) }
            }
            Operation::Bandwidth => Limits {
                factor: self.bandwidth_factor,
                absolute_ns: self.min_bandwidth.map(|rate| self.size as f64 * 1e9 / rate as f64),
            },
        }
    }
}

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
    let report = scan.diagnose(|operation| args.limits(operation))?;
    ports.finish(bench)?;
    report.conclude(bench)
}
