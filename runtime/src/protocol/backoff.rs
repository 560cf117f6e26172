//! What a rank does while it waits: spin, then yield, then sleep.

use std::time::{Duration, Instant};

use super::heartbeat::{Awaited, Liveness, Stage};
use super::{Context, Engine};
use crate::transport::Network;

const POLLS_PER_CLOCK_READING: u32 = 1024;
const SPIN_FOR: Duration = Duration::from_millis(2);
const YIELD_FOR: Duration = Duration::from_millis(50);
const LONGEST_PING_INTERVAL: Duration = Duration::from_secs(1);
/// A waiter that has not looked at the clock for this long was not running: its job was suspended.
const LONGEST_ABSENCE: Duration = Duration::from_millis(100);
/// Polling calls give way this often even on a host that seems to have CPUs to spare.
const EMPTY_POLLS_PER_YIELD: u32 = 1024;

/// The state of one spell of waiting without progress.
#[derive(Default)]
pub struct Backoff {
    polls: u32,
    /// When the clock was last read, and how long this rank had been waiting by then.
    clock: Option<Instant>,
    waited: Duration,
    /// How far into the wait the peer was last asked after.
    asked: Duration,
    /// The answer was that the wait can't end.
    is_hopeless: bool,
    is_reported: bool,
}

impl Liveness {
    /// News ages by an interval at each link of a chain of waiters, so old news is passed on faster.
    fn ping_interval(&self, idle_time: Duration) -> Duration {
        let Some(timeout) = self.timeout else { return LONGEST_PING_INTERVAL };
        LONGEST_PING_INTERVAL.min(timeout / 8) / if idle_time < timeout / 2 { 1 } else { 8 }
    }

    /// How long to sleep, if at all. Waking late adds at most a fraction to a wait. A collective is
    /// where a rank with nothing to do parks, and its wake-ups take the CPU from those that work, and
    /// from a software NIC.
    fn nap(&mut self, waited: Duration, in_collective: bool) -> Option<Duration> {
        // A poll takes one packet, so a nap after each ping would hold up all that is behind them.
        if waited < YIELD_FOR || std::mem::take(&mut self.heard_heartbeat) {
            return None;
        }
        Some(match in_collective {
            true => (waited / 32).min(Duration::from_millis(8)),
            false => (waited / 1024).min(Duration::from_millis(1)),
        })
    }
}

impl Backoff {
    /// Adds the time since the last call to the wait, and returns the part that does not count.
    fn advance(&mut self, now: Instant) -> Duration {
        let gap = now - self.clock.replace(now).unwrap_or(now);
        self.waited += gap.min(LONGEST_ABSENCE);
        gap.saturating_sub(LONGEST_ABSENCE)
    }
}

impl Engine {
    /// Lets others run after a polling call that found nothing, as a wait would.
    pub fn give_way(&mut self) {
        self.liveness.empty_polls = self.liveness.empty_polls.wrapping_add(1);
        if let Some(nic) =
            self.links.any_nic().filter(|_| self.liveness.empty_polls.is_multiple_of(EMPTY_POLLS_PER_YIELD))
        {
            nic.check_events();
        }
        if self.liveness.oversubscribed || self.liveness.empty_polls.is_multiple_of(EMPTY_POLLS_PER_YIELD) {
            std::thread::yield_now();
        }
    }

    #[inline]
    pub fn idle(&mut self, backoff: &mut Backoff, awaited: Awaited) {
        backoff.polls += 1;
        if self.liveness.oversubscribed || backoff.polls >= POLLS_PER_CLOCK_READING {
            self.pause(backoff, awaited);
        } else if backoff.clock.is_some() {
            // No longer an instant's wait, so leave the core to its other hardware thread.
            std::hint::spin_loop();
        }
    }

    #[inline(never)]
    fn pause(&mut self, backoff: &mut Backoff, awaited: Awaited) {
        let now = Instant::now();
        self.liveness.latest_work = now.min(self.liveness.latest_work + backoff.advance(now));
        let (waited, was_brief) = (backoff.waited, backoff.asked.is_zero());
        let idle_time = self.liveness.idle_time(now).min(waited);
        backoff.polls = if waited < SPIN_FOR { 0 } else { POLLS_PER_CLOCK_READING };
        if waited < SPIN_FOR && !self.liveness.oversubscribed {
            return self.look_everywhere();
        }
        if let Some(nic) = self.links.any_nic().filter(|_| waited >= SPIN_FOR) {
            nic.check_events();
        }
        let interval = self.liveness.ping_interval(idle_time);
        if was_brief && waited >= SPIN_FOR {
            backoff.asked = waited;
            self.refuse_to_wait_for_itself(awaited);
        } else if waited >= backoff.asked + interval
            || std::mem::take(&mut self.liveness.heard_stage)
            || backoff.is_hopeless
        {
            backoff.asked = waited;
            // Answers put off the end of a hopeless wait, so it asks no more.
            if !backoff.is_hopeless {
                self.compare_calls_with(awaited);
            }
            match self.ask_after(awaited, idle_time) {
                // The waiter looked before the bad news came, so it looks once more, behind any pings too.
                Err(cause) if backoff.is_hopeless && !self.liveness.heard_heartbeat => self.give_up(cause),
                answer => backoff.is_hopeless = answer.is_err(),
            }
        }
        if waited >= self.liveness.report_after && !std::mem::replace(&mut backoff.is_reported, true) {
            self.report_wait(awaited, waited);
        }
        let in_collective = self.liveness.stage >= Stage::Ended
            || matches!(awaited, Awaited::Op(id) if self.ops[id].context == Context::COLLECTIVE);
        match self.liveness.nap(waited, in_collective) {
            Some(nap) => std::thread::sleep(nap),
            None => std::thread::yield_now(),
        }
        self.look_everywhere();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::placement::Hosts;

    #[test]
    fn a_waiter_polls_again_after_a_ping_before_it_sleeps() {
        let mut liveness = Liveness::new(None, false, Hosts::new(std::iter::empty()).into());
        let long = Duration::from_secs(60);
        for in_collective in [false, true] {
            assert_eq!(liveness.nap(YIELD_FOR / 2, in_collective), None);
            liveness.heard_heartbeat = true;
            assert_eq!(liveness.nap(long, in_collective), None);
            assert!(liveness.nap(long, in_collective).is_some());
        }
    }
}
