//! The timed loops: warm-up, the choice of a batch, and sampling.

use std::time::{Duration, Instant};

use crate::{Bench, Error, Result, Samples, Timing, control, platform};

/// How much steady work warms up caches, rings and connections.
const WARM_UP_NS: f64 = 2e6;
/// The first steps pay for page faults and connections, and say little about the speed.
const MIN_WARM_UP_STEPS: u32 = 3;
const MAX_WARM_UP_STEPS: u32 = 24;
/// Slow operations stop warming up after this long, whatever the step.
const WARM_UP_LIMIT: Duration = Duration::from_millis(100);
/// A sample lasts at least this many clock readings, so that its own reading is lost in it.
const CLOCK_READS_PER_SAMPLE: f64 = 256.0;
const FLOODS: u64 = 5;

impl Bench<'_> {
    /// Collective: warms up, then times `rounds` calls of `operation`, in batches if they are short.
    ///
    /// All ranks make the same number of calls, so `operation` may wait for its peers. A rank with
    /// no part in it passes one that does nothing.
    pub fn time(&mut self, rounds: u64, mut operation: impl FnMut() -> spmd::Result<()>) -> Result<Timing> {
        let mut repeat = |calls| time_calls(calls, &mut operation);
        let call_ns = self.warm_up(&mut repeat)?;
        let batch = batch_size(call_ns, rounds);
        let samples = Samples::default();
        // Ranks leave the warm-up at different moments. This round brings them into step.
        repeat(1)?;
        self.sample(samples, rounds, batch, &mut repeat)
    }

    /// Collective: like [`time`](Self::time), where one call of `flood` makes `operations`
    /// operations and is one sample.
    pub fn time_floods(
        &mut self,
        operations: u64,
        mut flood: impl FnMut() -> spmd::Result<()>,
    ) -> Result<Timing> {
        let mut repeat = |calls| time_calls(calls, &mut flood);
        self.warm_up(&mut repeat)?;
        let timing = self.sample(Samples::default(), FLOODS, 1, &mut repeat)?;
        Ok(timing.per(operations))
    }

    /// Collective: like [`time`](Self::time), but each call is a sample and is followed by a barrier
    /// that is not timed, so that no rank runs ahead.
    pub fn time_apart(
        &mut self,
        rounds: u64,
        mut operation: impl FnMut() -> spmd::Result<()>,
    ) -> Result<Timing> {
        let world = self.world();
        let mut once =
            |_| time_calls(1, &mut operation).and_then(|elapsed| world.barrier().map(|()| elapsed));
        // All of a call counts here, or a root that never waits would warm up for a long time.
        self.warm_up(&mut |calls| time_calls(calls, &mut || once(1).map(drop)))?;
        world.barrier()?;
        self.sample(Samples::default(), rounds, 1, &mut once)
    }

    /// Doubles the calls until some rank has had enough. Returns the best time of a call.
    fn warm_up(&mut self, repeat: &mut Repeat) -> Result<f64> {
        let mut best_ns = f64::INFINITY;
        let mut spent = Duration::ZERO;
        for step in 1..=MAX_WARM_UP_STEPS {
            let calls = 1 << (step - 1);
            let elapsed = repeat(calls)?;
            spent += elapsed;
            best_ns = best_ns.min(elapsed.as_nanos() as f64 / calls as f64);
            let warm = step >= MIN_WARM_UP_STEPS && best_ns * (2 * calls) as f64 >= WARM_UP_NS;
            let enough = warm || spent >= WARM_UP_LIMIT;
            if control::decide(self.world(), enough, |all| all.contains(&true))? {
                break;
            }
        }
        Ok(best_ns)
    }

    fn sample(
        &mut self,
        mut samples: Samples,
        rounds: u64,
        batch: u64,
        repeat: &mut Repeat,
    ) -> Result<Timing> {
        let mut done = 0;
        while done < rounds {
            let calls = next_batch(rounds - done, batch);
            samples.add(repeat(calls)?, calls);
            done += calls;
            self.show_progress(done as f64 / rounds as f64);
        }
        let nothing_timed = || Error::Usage("a measurement needs at least one round".into());
        samples.timing().ok_or_else(nothing_timed)
    }
}

/// Makes so many calls and says how long they took.
type Repeat<'a> = dyn FnMut(u64) -> spmd::Result<Duration> + 'a;

/// The timed loop. It exists once per experiment, with the operation inlined, so the warm-up runs
/// the very instructions that are measured.
#[inline(never)]
fn time_calls(calls: u64, operation: &mut impl FnMut() -> spmd::Result<()>) -> spmd::Result<Duration> {
    let start = Instant::now();
    for _ in 0..calls {
        operation()?;
    }
    Ok(start.elapsed())
}

/// A power of two, so that runs on one machine mostly choose the same.
pub fn batch_size(call_ns: f64, rounds: u64) -> u64 {
    // The clock's error in a sample is its cost or its tick, whichever is larger.
    batch_for_clock(call_ns, platform::clock_read_ns().max(platform::clock_resolution_ns()), rounds)
}

fn batch_for_clock(call_ns: f64, clock_step_ns: f64, rounds: u64) -> u64 {
    let calls = (CLOCK_READS_PER_SAMPLE * clock_step_ns / call_ns).ceil() as u64;
    calls.checked_next_power_of_two().unwrap_or(rounds).min(rounds)
}

/// The last sample takes the remainder too, because a short one would be mostly clock.
fn next_batch(remaining: u64, batch: u64) -> u64 {
    if remaining / 2 < batch { remaining } else { batch }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_operations_are_batched() {
        for (call_ns, rounds, batch) in [
            (100.0, 10_000, 64),
            (7.0, 10_000, 1024),
            (7_000.0, 10_000, 1),
            (1e9, 10_000, 1),
            (100.0, 10, 10),
            (0.0, 10, 10),
        ] {
            assert_eq!(batch_for_clock(call_ns, 25.0, rounds), batch, "{call_ns} ns");
        }
    }

    #[test]
    fn no_sample_is_shorter_than_the_batch() {
        for (remaining, batch, calls) in [(128, 64, 64), (127, 64, 127), (2, 1, 1), (1, 1, 1)] {
            assert_eq!(next_batch(remaining, batch), calls);
        }
    }
}
