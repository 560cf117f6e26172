//! The command line.

use std::time::Duration;

use spmd_bench::memory::Memory;
use spmd_bench::sizes;
use spmd_record::Rate;

use crate::diagnosis::Limits;
use crate::ports::PortRate;
use crate::probe::{Delay, Operation};

const LONGEST_DELAY_US: u64 = 10_000_000;
/// Below any healthy link, and above one that runs at half of its width.
const LEAST_SHARE_OF_PORT: f64 = 0.5;
/// A window of shorter messages mostly waits for its round trips.
const FILLS_A_LINK: usize = 256 << 10;

/// Measures all pairs of ranks in both directions, and names the hosts and links that are slow.
#[derive(clap::Parser)]
pub struct Args {
    /// Bytes in a message of the bandwidth test
    #[arg(long, default_value = "256k", value_parser = sizes::size_in(1.., "must be at least 1"))]
    pub size: usize,
    /// Samples of each pair. One that has taken 0.1 s stops after 3
    #[arg(long, value_name = "N", default_value = "30", value_parser = sizes::positive_count)]
    pub samples: u64,
    /// Where the messages live
    #[arg(long, default_value = "buffer")]
    pub memory: Memory,
    /// A pair is slow above this many times the median latency
    #[arg(long, value_name = "FACTOR", default_value = "2", value_parser = |text: &str| number_above(1.0, text))]
    latency_factor: f64,
    /// A pair is slow below the median bandwidth divided by this
    #[arg(long, value_name = "FACTOR", default_value = "1.5", value_parser = |text: &str| number_above(1.0, text))]
    bandwidth_factor: f64,
    /// A pair is also slow above this latency
    #[arg(long, value_name = "MICROSECONDS", value_parser = |text: &str| number_above(0.0, text))]
    max_latency: Option<f64>,
    /// A pair is also slow below this rate, such as 12.5G, 24GB/s, 200Gbit or 90% of the port's [default: 50% on a NIC]
    #[arg(long, value_name = "RATE")]
    min_bandwidth: Option<Rate>,
    /// Fail if some speed could not be judged
    #[arg(long)]
    pub strict: bool,
    /// Make this rank wait before it sends, to watch the scan find it
    #[arg(long, value_name = "RANK:MICROSECONDS", value_parser = delay)]
    pub inject_delay: Option<Delay>,
}

fn number_above(floor: f64, text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|&number: &f64| number.is_finite() && number > floor);
    number.ok_or_else(|| format!("expected a number above {floor}"))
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
    /// `port` is the typical one of the pairs' transport, if that has ports.
    pub fn limits(&self, operation: Operation, port: Option<PortRate>) -> Limits {
        match operation {
            Operation::Latency => {
                Limits { factor: self.latency_factor, absolute_ns: self.max_latency.map(|us| us * 1e3) }
            }
            Operation::Bandwidth => Limits {
                factor: self.bandwidth_factor,
                absolute_ns: self.least_bytes_per_s(port).map(|rate| self.size as f64 * 1e9 / rate),
            },
        }
    }

    fn least_bytes_per_s(&self, port: Option<PortRate>) -> Option<f64> {
        let can_fill =
            |port: &PortRate| !port.is_emulated && self.size >= FILLS_A_LINK && self.memory == Memory::Buffer;
        match self.min_bandwidth {
            Some(Rate::BytesPerSecond(rate)) => Some(rate),
            Some(Rate::ShareOfPort(share)) => Some(share * port?.bytes_per_s),
            None => Some(LEAST_SHARE_OF_PORT * port.filter(can_fill)?.bytes_per_s),
        }
    }

    /// What the limit on bandwidth rests on, if that is the port.
    pub fn describe_share(&self, port: Option<PortRate>) -> Option<String> {
        match (self.min_bandwidth, self.least_bytes_per_s(port).zip(port)) {
            (Some(Rate::BytesPerSecond(_)), _) | (_, None) => None,
            (_, Some((least, port))) => Some(format!(
                "{:.0}% of the port's {} Gbit/s",
                100.0 * least / port.bytes_per_s,
                port.bytes_per_s / 0.125e9
            )),
        }
    }

    pub fn wants_share(&self) -> bool {
        matches!(self.min_bandwidth, Some(Rate::ShareOfPort(_)))
    }
}
