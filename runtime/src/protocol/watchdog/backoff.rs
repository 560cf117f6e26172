//! What a rank does while it waits: spin, then yield, then sleep.

use std::time::{Duration, Instant};

use super::{Awaited, Stage, Watchdog};
use crate::protocol::{Context, Engine};
use crate::{Error, ErrorKind, job};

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

impl Watchdog {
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
        if watchdog.is_oversubscribed || watchdog.empty_polls.is_multiple_of(EMPTY_POLLS_PER_YIELD) {
            std::thread::yield_now();
        }
    }

    #[inline]
    pub fn idle(&mut self, backoff: &mut Backoff, awaited: Awaited) {
        backoff.polls += 1;
        if self.watchdog.is_oversubscribed || backoff.polls >= POLLS_PER_CLOCK_READING {
            self.pause(backoff, awaited);
        } else if backoff.clock.is_some() {
            // No longer an instant's wait, so leave the core to its other hardware thread.
            std::hint::spin_loop();
        }
    }

    #[inline(never)]
    fn pause(&mut self, backoff: &mut Backoff, awaited: Awaited) {
        let now = Instant::now();
        self.watchdog.latest_work = now.min(self.watchdog.latest_work + backoff.advance(now));
        backoff.polls = if backoff.waited < SPIN_FOR { 0 } else { POLLS_PER_CLOCK_READING };
        if backoff.waited >= SPIN_FOR {
            self.examine(backoff, awaited, now);
        }
        if backoff.waited >= SPIN_FOR || self.watchdog.is_oversubscribed {
            let in_collective = self.watchdog.stage >= Stage::Ended
                || matches!(awaited, Awaited::Op(id) if self.ops()[id].context() == Some(Context::COLLECTIVE));
            match self.watchdog.nap(backoff.waited, in_collective) {
                Some(nap) => std::thread::sleep(nap),
                None => std::thread::yield_now(),
            }
        }
        self.links().attend();
    }

    /// Now and then, finds out whether a wait can still end.
    fn examine(&mut self, backoff: &mut Backoff, awaited: Awaited, now: Instant) {
        if backoff.asked.is_zero() {
            backoff.asked = backoff.waited;
            return self.refuse_to_wait_for_itself(awaited);
        }
        let (Self { transfers, watchdog, journals, .. }, waited) = (self, backoff.waited);
        if waited >= watchdog.report_after && !std::mem::replace(&mut backoff.is_reported, true) {
            let wait = watchdog.describe(transfers, awaited);
            job::say(format_args!("has waited {waited:.1?} for {} in {}.", wait.who(), wait.what));
        }
        let idle_time = watchdog.idle_time(now).min(waited);
        let is_due = waited >= backoff.asked + watchdog.ping_interval(idle_time);
        if !(is_due || std::mem::take(&mut watchdog.has_news) || backoff.is_hopeless) {
            return;
        }
        backoff.asked = waited;
        let wait = watchdog.describe(transfers, awaited);
        // Answers put off the end of a hopeless wait, so it asks no more.
        if let Some(peer) =
            wait.peer.filter(|peer| !(backoff.is_hopeless || watchdog.unanswered.contains(peer)))
        {
            journals.compare_calls(transfers, peer, wait.team);
        }
        match watchdog.ask_after(transfers, &wait, idle_time) {
            // The waiter looked before the bad news came, so it looks once more, behind any pings too.
            Err(cause) if backoff.is_hopeless && !watchdog.had_ping => watchdog.give_up(cause),
            answer => backoff.is_hopeless = answer.is_err(),
        }
    }

    fn refuse_to_wait_for_itself(&mut self, awaited: Awaited) {
        let (op, me) = (awaited.op(self.ops()), self.transfers.rank);
        let peer = if let Awaited::Probe(source) = awaited {
            source
        } else {
            op.and_then(|id| self.ops()[id].peer())
        };
        // Any wait on a busy host comes here, and a description allocates.
        if peer != Some(me) && self.watchdog.hosts.size() > 1 {
            return;
        }
        let wait = self.watchdog.describe(&self.transfers, awaited);
        match op {
            _ if wait.hopeless_from.is_none() => {}
            Some(id) if self.matching.unpost(&self.transfers.ops, id) => {
                let cause = "waits for a message from this rank itself, which has sent none. Send it first.";
                self.ops()
                    .set_error(id, Error::new(ErrorKind::Deadlock, format_args!("{} {cause}", wait.what)));
                self.ops().finish(id);
            }
            _ => job::abort(format_args!(
                "{} waits for this rank itself, and so can never end. Start the other side first.",
                wait.what
            )),
        }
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
