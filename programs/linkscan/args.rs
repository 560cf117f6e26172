//! The command line.

use std::time::Duration;

use spmd_bench::memory::Memory;
use spmd_bench::sizes;
use spmd_verdict::limits::Limits;

use crate::probe::Delay;

const LONGEST_DELAY_US: u64 = 10_000_000;

/// Measures all pairs of ranks in both directions, and names the hosts and links that are slow.
#[derive(clap::Parser)]
#[command(after_help = "Exit code: 0 pass, 1 fail, 3 not judged, 2 a wrong argument.")]
pub struct Args {
    /// Bytes in a message of the bandwidth test
    #[arg(long, default_value = "256k", value_parser = sizes::size_in(1.., "must be at least 1"))]
    pub size: usize,
    /// Samples of each pair's bandwidth, and a tenth of those of its latency
    #[arg(long, value_name = "N", default_value = "30", value_parser = sizes::positive_count)]
    pub samples: u64,
    /// Where the messages live
    #[arg(long, default_value = "buffer")]
    pub memory: Memory,
    /// A pair is slow above this many times the median latency [default: 2]
    #[arg(long, value_name = "FACTOR", value_parser = |text: &str| number_above(1.0, text))]
    latency_factor: Option<f64>,
    /// A pair is slow below the median bandwidth divided by this [default: 1.5]
    #[arg(long, value_name = "FACTOR", value_parser = |text: &str| number_above(1.0, text))]
    bandwidth_factor: Option<f64>,
    /// A pair is slow above this latency
    #[arg(long, value_name = "MICROSECONDS", value_parser = |text: &str| number_above(0.0, text))]
    max_latency: Option<f64>,
    /// A pair is slow below this rate, such as 24GB/s, 200Gbit/s or 90% of the port's [default: 50% on a NIC]
    #[arg(long, value_name = "RATE", value_parser = least_bandwidth)]
    min_bandwidth: Option<String>,
    /// Exit with 0 whatever the verdict
    #[arg(long)]
    pub exit_zero: bool,
    /// Make this rank wait before it sends, to watch the scan find it
    #[arg(long, value_name = "RANK:MICROSECONDS", value_parser = delay)]
    pub inject_delay: Option<Delay>,
}

fn number_above(floor: f64, text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|&number: &f64| number.is_finite() && number > floor);
    number.ok_or_else(|| format!("expected a number above {floor}"))
}

fn least_bandwidth(rate: &str) -> Result<String, String> {
    let line = format!("bandwidth >= {rate}");
    Limits::default().add(&line).map(|()| line)
}

fn delay(text: &str) -> Result<Delay, String> {
    let (rank, microseconds) = text.split_once(':').ok_or("expected RANK:MICROSECONDS, such as 3:500")?;
    let rank = sizes::count(rank)?.try_into().map_err(|_| "too large")?;
    match sizes::positive_count(microseconds)? {
        short @ ..=LONGEST_DELAY_US => Ok(Delay { rank, time: Duration::from_micros(short) }),
        _ => Err(format!("the delay must be at most {LONGEST_DELAY_US} microseconds")),
    }
}

impl Args {
    /// As lines of a file of limits.
    pub fn limits(&self) -> Vec<String> {
        let lines = [
            self.latency_factor.map(|factor| format!("latency <= {factor:?}x median")),
            self.bandwidth_factor.map(|factor| format!("bandwidth >= {:?}x median", 1.0 / factor)),
            self.max_latency.map(|us| format!("latency <= {us:?}us")),
            self.min_bandwidth.clone(),
        ];
        lines.into_iter().flatten().collect()
    }
}
