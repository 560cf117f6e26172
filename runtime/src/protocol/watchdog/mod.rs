//! The part of the engine that asks after the peer of a long wait.
//!
//! A long wait is healthy as long as somebody is working towards its end. So a waiter pings its
//! peer, which answers with the age of the latest work that it did or heard of. Only when that
//! age passes the timeout is the job stuck.

mod backoff;
mod wait;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use backoff::Backoff;
pub use wait::{Awaited, Wait};

use super::{Context, Control, Transfers};
use crate::error::Site;
use crate::job;
use crate::placement::{Hosts, Placement};

const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// About a microsecond.
const LOOKS: usize = 2048;

pub struct Watchdog {
    timeout: Option<Duration>,
    /// A wait that lasts so long says what it is for, and goes on.
    pub report_after: Duration,
    /// Is told the host of the silent rank that a timeout blames.
    pub on_silence: fn(&str),
    /// This host has more ranks than CPUs.
    pub yields: bool,
    /// How often a receive may look at its link before it is posted.
    pub most_looks: usize,
    /// Set by any work, and turned into a time only when somebody asks.
    pub has_worked: bool,
    /// The latest packet was no work, but may have more behind it.
    pub had_ping: bool,
    /// The latest call of the program that may wait for another rank's program.
    pub site: Site,
    /// The team and the name of the collective that this rank is in, or was last.
    pub collective: (Context, &'static str),
    /// Whether a profile wants `awaited_peer`.
    pub is_profiled: bool,
    /// The other end of the latest message that this rank had to wait for.
    pub awaited_peer: Option<usize>,
    /// The program will send and receive no more.
    pub has_ended: bool,
    /// Counts the intervals in which this rank has looked at the clock.
    pub ticks: u64,
    next_tick: Instant,
    ended_peers: BTreeSet<usize>,
    /// A peer has been found to have ended since this rank last asked after one.
    has_news: bool,
    /// With the time of the ping.
    unanswered: BTreeMap<usize, Instant>,
    empty_polls: u32,
    latest_work: Instant,
    pub hosts: Rc<Hosts>,
}

impl Watchdog {
    pub fn new(placement: &Placement, timeout: Option<Duration>) -> Self {
        Self {
            timeout,
            report_after: Duration::MAX,
            on_silence: |_| (),
            yields: placement.yields,
            // On a shared core, looking keeps the sender waiting.
            most_looks: if placement.yields { 1 } else { LOOKS },
            has_worked: false,
            had_ping: false,
            site: Site::here(),
            collective: (Context::WORLD, ""),
            is_profiled: false,
            awaited_peer: None,
            has_ended: false,
            ticks: 0,
            next_tick: Instant::now(),
            ended_peers: BTreeSet::new(),
            has_news: false,
            unanswered: BTreeMap::new(),
            empty_polls: 0,
            latest_work: Instant::now(),
            hosts: placement.hosts().clone(),
        }
    }

    /// How long a rank waits before it asks after others, and how often it then does.
    fn interval(&self) -> Duration {
        self.timeout.map_or(LONGEST_INTERVAL, |timeout| LONGEST_INTERVAL.min(timeout / 8))
    }

    pub fn tick(&mut self, now: Instant) {
        if now >= self.next_tick {
            (self.ticks, self.next_tick) = (self.ticks + 1, now + self.interval());
        }
    }

    fn idle_time(&mut self, now: Instant) -> Duration {
        if std::mem::take(&mut self.has_worked) {
            self.latest_work = now;
        }
        now.saturating_duration_since(self.latest_work)
    }

    fn has_been_silent(&self, rank: usize, time: Duration) -> bool {
        self.unanswered.get(&rank).is_some_and(|asked| asked.elapsed() >= time)
    }

    fn end_if_peer_has_ended(&self, wait: &Wait) {
        if wait.needs_program && wait.peer.is_some_and(|peer| self.ended_peers.contains(&peer)) {
            job::abort(format_args!(
                "{wait} at {} waits for {}, whose program has ended. Match every send with a receive, and \
                 make every collective call on all ranks of its team.",
                self.site,
                wait.who()
            ));
        }
    }

    fn enforce_timeout(&mut self, transfers: &mut Transfers, wait: &Wait, idle_time: Duration) {
        let Some(timeout) = self.timeout else { return };
        // One late answer is no silence.
        let is_silent = |&rank: &usize| self.has_been_silent(rank, timeout / 4);
        let (silent_peer, spent) = (wait.peer.filter(is_silent), idle_time.div_duration_f64(timeout));
        // A peer that answers is waiting too. Give whoever waits on the culprit time to name it.
        if spent >= if silent_peer.is_some() { 1.0 } else { 1.5 } {
            self.time_out(wait, idle_time, silent_peer.or(self.unanswered.keys().copied().find(is_silent)));
        }
        // News ages as it passes along a chain of waiters, so before giving up ask all that are in reach.
        for rank in (0..self.hosts.size()).filter(|_| spent >= 0.5 && silent_peer.is_none()) {
            if rank != transfers.rank && transfers.links.is_connected(rank) {
                self.ping(transfers, rank);
            }
        }
    }

    fn time_out(&self, wait: &Wait, idle_time: Duration, silent: Option<usize>) -> ! {
        let cause = silent.map_or("No rank is working towards it".into(), |rank| {
            let host = self.hosts.name_of(rank).unwrap_or_default();
            (self.on_silence)(host);
            format!("Rank {rank} does not answer from {host}: it is stopped, busy outside the runtime, or its link is cut")
        });
        job::abort(format_args!(
            "timed out after {:.1} s waiting for {} in {wait}. {cause}. If the wait is expected, raise the \
             timeout (--timeout or SPMD_TIMEOUT).",
            idle_time.as_secs_f64(),
            wait.who()
        ))
    }

    fn ping(&mut self, transfers: &mut Transfers, rank: usize) {
        self.unanswered.entry(rank).or_insert_with(|| {
            transfers.control(rank, Control::Ping {});
            Instant::now()
        });
    }

    pub(super) fn on_ping(&mut self, transfers: &mut Transfers, source: usize) {
        let idle_micros = self.idle_time(Instant::now()).as_micros() as u64;
        transfers.control(source, Control::Pong { has_ended: self.has_ended, idle_micros });
    }

    pub(super) fn on_pong(&mut self, source: usize, has_ended: bool, idle_micros: u64) {
        self.unanswered.remove(&source);
        self.has_news |= has_ended && self.ended_peers.insert(source);
        if let Some(worked) = Instant::now().checked_sub(Duration::from_micros(idle_micros)) {
            self.latest_work = self.latest_work.max(worked);
        }
    }
}
