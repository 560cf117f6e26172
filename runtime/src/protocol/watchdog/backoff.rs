//! What a rank does while it waits: spin, then yield, then sleep.

use std::time::{Duration, Instant};

use super::{Awaited, Watchdog};
use crate::protocol::{Context, Engine, census};
use crate::{Error, ErrorKind, job};

const POLLS_PER_CLOCK_READING: u32 = 1024;
const SPIN_FOR: Duration = Duration::from_millis(2);
const YIELD_FOR: Duration = Duration::from_millis(50);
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
    answer: census::Answer,
    is_reported: bool,
}

impl Watchdog {
    /// News ages by an interval at each link of a chain of waiters, so old news is passed on faster.
    fn ping_interval(&self, idle_time: Duration) -> Duration {
        self.interval() / if self.timeout.is_some_and(|timeout| idle_time >= timeout / 2) { 8 } else { 1 }
    }

    /// How long to sleep, if at all. Waking late adds at most a fraction to a wait. A collective is
    /// where a rank with nothing to do parks, and its wake-ups take the CPU from those that work, and
    /// from a software NIC.
    fn nap(&mut self, waited: Duration, in_collective: bool) -> Option<Duration> {
        // A poll takes one packet, so a nap after each ping would hold up all that is behind them.
        if waited < YIELD_FOR || std::mem::take(&mut self.had_ping) {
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
        let watchdog = &mut self.watchdog;
        watchdog.empty_polls = watchdog.empty_polls.wrapping_add(1);
        if watchdog.yields || watchdog.empty_polls.is_multiple_of(EMPTY_POLLS_PER_YIELD) {
            std::thread::yield_now();
        }
    }

    /// Tells whether the wait has become long.
    #[inline]
    pub fn idle(&mut self, backoff: &mut Backoff, awaited: Awaited) -> bool {
        backoff.polls += 1;
        if self.watchdog.yields || backoff.polls >= POLLS_PER_CLOCK_READING {
            return self.pause(backoff, awaited);
        } else if backoff.clock.is_some() {
            // No longer an instant's wait, so leave the core to its other hardware thread.
            std::hint::spin_loop();
        }
        false
    }

    #[inline(never)]
    fn pause(&mut self, backoff: &mut Backoff, awaited: Awaited) -> bool {
        let now = Instant::now();
        if self.watchdog.is_profiled && backoff.clock.is_none() {
            let wait = self.watchdog.describe(&self.transfers, awaited);
            self.watchdog.awaited_peer = wait.peer.filter(|_| wait.team.is_none());
        }
        self.watchdog.tick(now);
        self.watchdog.latest_work = now.min(self.watchdog.latest_work + backoff.advance(now));
        backoff.polls = if backoff.waited < SPIN_FOR { 0 } else { POLLS_PER_CLOCK_READING };
        // What would end the wait may lie behind a ping.
        if backoff.waited >= SPIN_FOR && !self.watchdog.had_ping {
            self.examine(backoff, awaited, now);
        }
        if backoff.waited >= SPIN_FOR || self.watchdog.yields {
            let in_collective = self.watchdog.has_ended
                || matches!(awaited, Awaited::Op(id) if self.ops()[id].context() == Some(Context::COLLECTIVE));
            match self.watchdog.nap(backoff.waited, in_collective) {
                Some(nap) => std::thread::sleep(nap),
                None => std::thread::yield_now(),
            }
        }
        self.links().attend();
        !backoff.asked.is_zero() && backoff.waited >= SPIN_FOR + self.watchdog.interval()
    }

    /// Now and then, finds out whether a wait can still end.
    fn examine(&mut self, backoff: &mut Backoff, awaited: Awaited, now: Instant) {
        if backoff.asked.is_zero() {
            // A scope may have more such receives.
            if !self.refuse_to_receive_from_itself(awaited) {
                backoff.asked = backoff.waited;
            }
            return;
        }
        let (Self { transfers, watchdog, .. }, waited) = (&mut *self, backoff.waited);
        if waited >= watchdog.report_after && !std::mem::replace(&mut backoff.is_reported, true) {
            let wait = watchdog.describe(transfers, awaited);
            job::say(format_args!("has waited {waited:.1?} for {} in {wait}.", wait.who()));
        }
        let idle_time = watchdog.idle_time(now).min(waited);
        if waited >= backoff.asked + watchdog.ping_interval(idle_time)
            || std::mem::take(&mut watchdog.has_news)
        {
            backoff.asked = waited;
            let (wait, latest_team) = (watchdog.describe(transfers, awaited), watchdog.collective.0);
            watchdog.end_if_peer_has_ended(&wait);
            watchdog.enforce_timeout(transfers, &wait, idle_time);
            wait.peer.inspect(|&peer| self.ask_after(peer, wait.team.unwrap_or(latest_team), None));
        }
    }

    /// Pings a peer, and has it compare the team's call with this number, or the latest.
    pub fn ask_after(&mut self, peer: usize, team: Context, number: Option<u64>) {
        // Questions would pile up for a peer that is away.
        if peer != self.transfers.rank && !self.watchdog.has_been_silent(peer, self.watchdog.interval() / 2) {
            self.journals.compare_calls(&mut self.transfers, peer, team, number);
            self.watchdog.ping(&mut self.transfers, peer);
        }
    }

    /// Takes a long wait's part in the census.
    pub fn is_deadlocked(&mut self, backoff: &mut Backoff, awaited: Awaited) -> bool {
        // An answer that is on its way may name a mismatch, which says more than a deadlock does.
        let expects_news = !self.watchdog.unanswered.is_empty() || self.journals.is_tracing();
        if !(matches!(awaited, Awaited::Condition(_)) || expects_news) {
            self.census.advance(&mut self.transfers, &mut backoff.answer, self.watchdog.interval() / 2);
        }
        self.census.is_over()
    }

    /// Tells whether it has refused one.
    fn refuse_to_receive_from_itself(&mut self, awaited: Awaited) -> bool {
        let Some(id) = awaited.op(self.ops()) else { return false };
        let is_own = self.ops()[id].peer() == Some(self.transfers.rank) || self.watchdog.hosts.size() == 1;
        let is_refused = is_own && self.matching.unpost(&self.transfers.ops, id);
        if is_refused {
            let wait = self.watchdog.describe(&self.transfers, awaited);
            let text = format!(
                "{wait} waits for a message from this rank itself, which has sent none. Send it first."
            );
            self.ops().set_error(id, Error::new(ErrorKind::Deadlock, text));
            self.ops().finish(id);
        }
        is_refused
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::placement::Placement;

    #[test]
    fn a_waiter_polls_again_after_a_ping_before_it_sleeps() {
        let mut watchdog = Watchdog::new(&Placement::on_hosts_of_their_own(0, 1), None);
        let long = Duration::from_secs(60);
        for in_collective in [false, true] {
            assert_eq!(watchdog.nap(YIELD_FOR / 2, in_collective), None);
            watchdog.had_ping = true;
            assert_eq!(watchdog.nap(long, in_collective), None);
            assert!(watchdog.nap(long, in_collective).is_some());
        }
    }
}
