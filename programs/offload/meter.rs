//! The clock and the counters around the client's span.

use std::time::Instant;

use spmd_bench::counters::{CpuEvent, ProcessCounter};
use spmd_bench::{Bench, Error, Result, Samples, Timing, control};
use spmd_record::median;

use crate::wire::CLIENT;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Measure {
    Time,
    Cycles,
    Cachemisses,
    Instrs,
}

/// Each with its CSV column.
const COUNTED: [(Measure, CpuEvent, &str); 3] = [
    (Measure::Cycles, CpuEvent::Cycles, "cycles"),
    (Measure::Instrs, CpuEvent::Instructions, "instructions"),
    (Measure::Cachemisses, CpuEvent::CacheMisses, "cache_misses"),
];

pub struct Meter {
    pub measure: Measure,
    /// With their places in `COUNTED`. The one asked for is last, and so read closest to the span.
    counters: Vec<(usize, ProcessCounter)>,
}

impl Meter {
    /// Collective: opens what counters the client has. Only the one asked for must exist.
    pub fn open(bench: &Bench, measure: Measure) -> Result<Self> {
        let world = bench.world();
        let (mut counters, mut absent, mut reason) = (Vec::new(), Vec::new(), String::new());
        let mut refusal = None;
        for (index, (counts, event, column)) in COUNTED.into_iter().enumerate() {
            match (world.rank() == CLIENT).then(|| ProcessCounter::open(event)) {
                None => {}
                Some(Ok(counter)) => counters.push((index, counter)),
                Some(Err(why)) if counts == measure => refusal = Some(why),
                Some(Err(why)) => {
                    absent.push(column);
                    reason = why;
                }
            }
        }
        if let Some(why) = control::broadcast(world, refusal)? {
            let client = control::name(world, CLIENT);
            return Err(Error::Failed(format!(
                "{client}: cannot count {measure}: {why}. `-m time` needs no counter."
            )));
        }
        if !absent.is_empty() {
            bench.note(format_args!("the CSV will have no {}: {reason}.", absent.join(", ")));
        }
        counters.sort_by_key(|&(index, _)| COUNTED[index].0 == measure);
        Ok(Self { measure, counters })
    }

    /// Measures `span`, and adds the readings to `keep`. The counters are read outside the clock.
    pub fn around<T>(
        &mut self,
        keep: Option<&mut Readings>,
        span: impl FnOnce() -> spmd::Result<T>,
    ) -> Result<T> {
        for (_, counter) in &mut self.counters {
            counter.lap().map_err(Error::Local)?;
        }
        let start = Instant::now();
        let outcome = span()?;
        let elapsed = start.elapsed();
        let mut counts = [None; COUNTED.len()];
        for (index, counter) in self.counters.iter_mut().rev() {
            counts[*index] = counter.lap().map_err(Error::Local)?;
        }

        let Some(readings) = keep else { return Ok(outcome) };
        readings.samples.add(elapsed, 1);
        readings.microseconds.push(elapsed.as_nanos() as f64 / 1e3);
        for ((kept, count), (counts, ..)) in readings.counts.iter_mut().zip(counts).zip(COUNTED) {
            if count.is_none() && counts == self.measure {
                return Err(Error::Local(format!(
                    "cannot count {counts}: other events hold the hardware. Stop the profiler that uses it."
                )));
            }
            kept.extend(count);
        }
        Ok(outcome)
    }
}

/// The measured rounds of one way. The server's stay empty.
pub struct Readings {
    samples: Samples,
    microseconds: Vec<f64>,
    counts: [Vec<f64>; COUNTED.len()],
}

impl Readings {
    /// The four series, and a copy of one.
    pub const BYTES_PER_ROUND: u128 = 5 * size_of::<f64>() as u128;

    pub fn new(rounds: u64) -> Self {
        let series = || Vec::with_capacity(rounds as usize);
        Self { samples: Samples::default(), microseconds: series(), counts: COUNTED.map(|_| series()) }
    }

    /// The timing, each counter's column and median, and every round's value of `measure`.
    pub fn summary(self, measure: Measure) -> (Option<Timing>, Vec<(&'static str, f64)>, Vec<f64>) {
        let (mut medians, mut values) = (Vec::new(), self.microseconds);
        for (series, (counts, _, column)) in self.counts.into_iter().zip(COUNTED) {
            if counts == measure {
                values.clone_from(&series);
            }
            medians.extend(median(series).map(|median| (column, median.round())));
        }
        (self.samples.timing(), medians, values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_counter_has_its_column_and_an_absent_one_has_none() {
        for (measure, rounds) in [(Measure::Time, [1.5, 2.5, 3.5]), (Measure::Cachemisses, [9.0, 4.0, 5.0])] {
            let counts = [vec![30.0, 10.0, 20.0], vec![], vec![9.0, 4.0, 5.0]];
            let readings =
                Readings { samples: Samples::default(), microseconds: vec![1.5, 2.5, 3.5], counts };
            let (_, medians, values) = readings.summary(measure);
            assert_eq!(medians, [("cycles", 20.0), ("cache_misses", 5.0)]);
            assert_eq!(values, rounds);
        }
    }
}
