//! Chooses how a sender writes long fragments into one ring.
//!
//! Ordinary stores are fastest between cores that share a cache. Between others each line has to be
//! taken back from the reader first, and streaming to memory is two to four times as fast. A virtual machine's
//! topology doesn't tell which case it is, and may change, so the sender times both.

use std::time::Instant;

use crate::memory::{self, Source, Span};

/// Shorter fragments feel the latency of memory more than its rate, and the cost of being timed.
pub const LONG_FRAGMENT: usize = 4 << 10;
/// The fragments of one round. Only the last are timed, when a lap has left the ring in a steady state.
const ROUND: usize = 32;
const TIMED: usize = 7;
/// One round in so many tries the other way, which keeps the trials below the 99th percentile.
const TRIAL_EVERY: usize = 128;
/// One disturbed round can make streaming win, so its first trial comes early.
const SECOND_LOOK: usize = 3;
/// Streaming also slows the reader, which the sender's clock doesn't see. On Zen it looks up to
/// three times as cheap where it loses, and more than that where it wins.
const STREAMING_HANDICAP: f32 = 3.0;
/// A delivery shows nothing, since most of its cost falls on the reader. So the ring gets a round after so many bytes.
const DELIVERED_PER_ROUND: usize = 128 << 20;

#[derive(Default)]
pub struct Stores {
    streaming: bool,
    streaming_wins: bool,
    /// Since the winner last changed.
    fragments: usize,
    /// In nanoseconds a byte, like the two medians.
    samples: [f32; TIMED],
    cached_cost: f32,
    streaming_cost: f32,
    /// The bytes that may be delivered before the next round.
    deliverable: usize,
}

impl Stores {
    #[inline(never)]
    pub fn write(&mut self, from: Source, to: Span) {
        let started = self.sample_index().map(|_| Instant::now());
        if self.streaming {
            memory::copy_streaming(from, to);
        } else {
            to.fill_from(from);
        }
        self.count(started.map_or(0.0, |started| started.elapsed().as_nanos() as f32 / to.len() as f32));
    }

    /// Whether a copy straight into the reader's memory should stream. `None` while the ring is needed to find out.
    pub fn streams_delivery(&mut self, len: usize) -> Option<bool> {
        self.deliverable = self.deliverable.checked_sub(len)?;
        Some(self.streaming_wins)
    }

    fn sample_index(&self) -> Option<usize> {
        (self.fragments % ROUND).checked_sub(ROUND - TIMED)
    }

    fn count(&mut self, cost: f32) {
        if let Some(index) = self.sample_index() {
            self.samples[index] = cost;
        }
        self.fragments += 1;
        if self.fragments.is_multiple_of(ROUND) {
            let median = *self.samples.select_nth_unstable_by(TIMED / 2, f32::total_cmp).1;
            *(if self.streaming { &mut self.streaming_cost } else { &mut self.cached_cost }) = median;
            // Streaming starts with a cost of zero, so the second round is its first trial.
            let streaming_wins = self.streaming_cost * STREAMING_HANDICAP < self.cached_cost;
            if streaming_wins != self.streaming_wins {
                (self.streaming_wins, self.fragments) = (streaming_wins, 0);
            }
            self.deliverable = if self.streaming_cost > 0.0 { DELIVERED_PER_ROUND } else { 0 };
            let round = self.fragments / ROUND;
            let is_trial = round % TRIAL_EVERY == TRIAL_EVERY - 1 || (streaming_wins && round == SECOND_LOOK);
            self.streaming = streaming_wins != is_trial;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEAR: [f32; 2] = [0.05, 0.04];
    const FAR: [f32; 2] = [0.16, 0.045];

    /// Runs on made-up costs in which every fifth copy is interrupted. Returns the rounds that streamed.
    fn run(stores: &mut Stores, rounds: usize, costs: [f32; 2]) -> Vec<usize> {
        let streams = |_: &usize| {
            let streaming = stores.streaming;
            for fragment in 0..ROUND {
                assert_eq!(stores.streaming, streaming);
                stores.count(if fragment % 5 == 0 { 99.0 } else { costs[usize::from(streaming)] });
            }
            streaming
        };
        (0..rounds).filter(streams).collect()
    }

    #[test]
    fn streaming_is_only_tried_unless_it_clearly_wins() {
        for costs in [NEAR, [0.08, 0.045]] {
            assert_eq!(run(&mut Stores::default(), 300, costs), [1, 129, 257]);
        }
        assert_eq!(run(&mut Stores::default(), 300, FAR).len(), 300 - 4);
    }

    #[test]
    fn deliveries_follow_the_ring_and_leave_it_a_round_now_and_then() {
        for (costs, streams) in [(NEAR, false), (FAR, true)] {
            let mut stores = Stores::default();
            run(&mut stores, 1, costs);
            assert_eq!(stores.streams_delivery(1), None);
            run(&mut stores, 1, costs);
            let answers = [(); 3].map(|()| stores.streams_delivery(DELIVERED_PER_ROUND / 2));
            assert_eq!(answers, [Some(streams), Some(streams), None]);
        }
    }

    #[test]
    fn one_slow_round_is_soon_forgotten() {
        let mut stores = Stores::default();
        run(&mut stores, 10, NEAR);
        run(&mut stores, 1, FAR);
        assert_eq!(run(&mut stores, 100, NEAR), [0, 1, 2]);
    }

    #[test]
    fn the_choice_follows_cores_that_move() {
        let mut stores = Stores::default();
        run(&mut stores, 10, NEAR);
        assert_eq!(run(&mut stores, 4, FAR), [1, 2, 3]);
        run(&mut stores, 10, FAR);
        run(&mut stores, TRIAL_EVERY, NEAR);
        assert_eq!(run(&mut stores, 100, NEAR), []);
    }
}
