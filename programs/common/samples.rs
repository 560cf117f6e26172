//! From timed samples to the statistics of a row, in bounded memory.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Beyond this many samples, the median and p99 come from a uniform random choice of them.
const KEPT_SAMPLES: usize = 1 << 16;

/// The statistics of one measurement. All times are per operation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timing {
    /// How many operations were timed.
    pub iterations: u64,
    /// Operations per sample.
    pub batch: u64,
    /// The fastest sample.
    pub min_ns: f64,
    /// The median sample.
    pub median_ns: f64,
    /// All timed nanoseconds over all timed operations.
    pub mean_ns: f64,
    /// The 99th percentile of the samples.
    pub p99_ns: f64,
    /// The slowest sample.
    pub max_ns: f64,
}

impl Timing {
    /// One-way times from round trips. The counts remain those of round trips.
    pub fn halved(self) -> Self {
        self.divided(2.0)
    }

    /// For when each timed call made `operations` operations, such as a window of puts.
    pub fn per(self, operations: u64) -> Self {
        Self {
            iterations: self.iterations.saturating_mul(operations),
            batch: self.batch.saturating_mul(operations),
            ..self.divided(operations as f64)
        }
    }

    /// The rate, from the mean, when an operation handles `amount` of something.
    pub fn per_second(&self, amount: usize) -> f64 {
        amount as f64 * 1e9 / self.mean_ns
    }

    /// The mean in microseconds.
    pub fn usec(&self) -> f64 {
        self.mean_ns / 1e3
    }

    /// The rate when an operation moves `bytes`. Its megabyte is that of the ported tests, 2^20 bytes.
    pub fn mb_per_s(&self, bytes: usize) -> f64 {
        self.per_second(bytes) / f64::from(1 << 20)
    }

    /// Of several ranks' timings, the one with the longest mean.
    pub fn slowest(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        all.into_iter().max_by(|a, b| a.mean_ns.total_cmp(&b.mean_ns))
    }

    /// Of several ranks' timings, the average of each statistic, between the fastest and the slowest sample.
    pub fn average(all: &[Self]) -> Option<Self> {
        let mean = |statistic: fn(&Self) -> f64| all.iter().map(statistic).sum::<f64>() / all.len() as f64;
        Some(Self {
            min_ns: all.iter().map(|timing| timing.min_ns).reduce(f64::min)?,
            median_ns: mean(|timing| timing.median_ns),
            mean_ns: mean(|timing| timing.mean_ns),
            p99_ns: mean(|timing| timing.p99_ns),
            max_ns: all.iter().map(|timing| timing.max_ns).reduce(f64::max)?,
            ..all[0]
        })
    }

    fn divided(self, divisor: f64) -> Self {
        Self {
            min_ns: self.min_ns / divisor,
            median_ns: self.median_ns / divisor,
            mean_ns: self.mean_ns / divisor,
            p99_ns: self.p99_ns / divisor,
            max_ns: self.max_ns / divisor,
            ..self
        }
    }
}

/// Collects samples. An experiment needs it only to do untimed work between them; otherwise see
/// [`Bench::time`](crate::Bench::time).
pub struct Samples {
    kept_ns: Vec<f64>,
    chooser: fastrand::Rng,
    count: u64,
    operations: u64,
    batch: u64,
    total: Duration,
    min_ns: f64,
    max_ns: f64,
}

impl Default for Samples {
    fn default() -> Self {
        Self {
            kept_ns: Vec::with_capacity(KEPT_SAMPLES),
            chooser: fastrand::Rng::with_seed(0),
            count: 0,
            operations: 0,
            batch: u64::MAX,
            total: Duration::ZERO,
            min_ns: f64::INFINITY,
            max_ns: 0.0,
        }
    }
}

impl Samples {
    /// Adds a sample in which `operations` operations, at least one, took `elapsed`.
    pub fn add(&mut self, elapsed: Duration, operations: u64) {
        let ns = elapsed.as_nanos() as f64 / operations as f64;
        self.count += 1;
        self.operations += operations;
        self.batch = self.batch.min(operations);
        self.total += elapsed;
        self.min_ns = self.min_ns.min(ns);
        self.max_ns = self.max_ns.max(ns);
        if self.kept_ns.len() < KEPT_SAMPLES {
            self.kept_ns.push(ns);
        } else if let Some(kept) = self.kept_ns.get_mut(self.chooser.u64(..self.count) as usize) {
            *kept = ns;
        }
    }

    /// The statistics, unless there was no sample.
    pub fn timing(mut self) -> Option<Timing> {
        self.kept_ns.sort_unstable_by(f64::total_cmp);
        let sorted = &self.kept_ns;
        Some(Timing {
            iterations: self.operations,
            batch: self.batch,
            min_ns: self.min_ns,
            median_ns: spmd_record::median(sorted.iter().copied())?,
            mean_ns: self.total.as_nanos() as f64 / self.operations as f64,
            p99_ns: sorted[(sorted.len() * 99).div_ceil(100) - 1],
            max_ns: self.max_ns,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples of 1, 2 ... `count` ns per operation.
    fn ramp(count: u64, batch: u64) -> Samples {
        let mut samples = Samples::default();
        (1..=count).for_each(|ns| samples.add(Duration::from_nanos(ns * batch), batch));
        samples
    }

    #[test]
    fn statistics_are_per_operation() {
        let timing = ramp(200, 4).timing().unwrap();
        let expected = Timing {
            iterations: 800,
            batch: 4,
            min_ns: 1.0,
            median_ns: 100.5,
            mean_ns: 100.5,
            p99_ns: 198.0,
            max_ns: 200.0,
        };
        assert_eq!(timing, expected);
        let (one_way, window) = (timing.halved(), timing.per(10));
        assert_eq!((one_way.iterations, one_way.p99_ns), (800, 99.0));
        assert_eq!((window.iterations, window.batch), (8000, 40));
        assert_eq!(window.max_ns, 20.0);
        assert_eq!(timing.per_second(201), 2e9);
    }

    #[test]
    fn one_sample_is_enough_and_none_is_not() {
        let timing = ramp(1, 1).timing().unwrap();
        assert_eq!((timing.median_ns, timing.p99_ns), (1.0, 1.0));
        assert_eq!(ramp(0, 1).timing(), None);
    }

    #[test]
    fn a_long_run_is_represented_evenly_in_bounded_memory() {
        let samples = ramp(1_000_000, 1);
        assert_eq!(samples.kept_ns.len(), KEPT_SAMPLES);
        let timing = samples.timing().unwrap();
        assert_eq!((timing.min_ns, timing.max_ns), (1.0, 1e6));
        assert_eq!(timing.mean_ns, 500_000.5);
        assert!((timing.median_ns - 500_000.0).abs() < 10_000.0);
        assert!((timing.p99_ns - 990_000.0).abs() < 2_000.0);
    }
}
