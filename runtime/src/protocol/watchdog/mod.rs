//! The part of the engine that tells a long wait from one that can never end.
//!
//! A long wait is healthy as long as somebody is working towards its end. So a waiter pings its
//! peer, which answers with the age of the latest work that it did or heard of. Only when that
//! age passes the timeout is the job stuck.

mod backoff;
mod wait;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use backoff::Backoff;
pub use wait::Awaited;

use self::wait::Wait;
use super::op::Phase;
use super::{Context, Control, Transfers};
use crate::job;
use crate::placement::{Hosts, Placement};

/// How far a rank's program has come.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, PartialOrd, bytemuck::NoUninit, bytemuck::CheckedBitPattern,
)]
#[repr(u8)]
pub enum Stage {
    #[default]
    Running,
    /// It will send and receive no more user messages.
    Ended,
    /// All that it published has arrived too.
    Drained,
}

pub struct Watchdog {
    timeout: Option<Duration>,
    /// A wait that lasts so long says what it is for, and goes on.
    pub report_after: Duration,
    /// Is told the host of the silent rank that a timeout blames.
    pub on_silence: fn(&str),
    /// This host has more ranks than CPUs.
    pub is_oversubscribed: bool,
    /// Set by any work, and turned into a time only when somebody asks.
    pub has_worked: bool,
    /// The latest packet was no work, but may have more behind it.
    pub had_ping: bool,
    /// The team and the name of the collective that this rank is in, or was last.
    pub collective: (Context, &'static str),
    pub stage: Stage,
    /// Of the peers that have answered.
    stages: HashMap<usize, Stage>,
    /// A peer has reached a later stage since this rank last asked after one.
    has_news: bool,
    unanswered: BTreeSet<usize>,
    blamed: Option<usize>,
    empty_polls: u32,
    latest_work: Instant,
    hosts: Rc<Hosts>,
}

impl Watchdog {
    pub fn new(placement: &Placement, timeout: Option<Duration>) -> Self {
        Self {
            timeout,
            report_after: Duration::MAX,
            on_silence: |_| (),
            is_oversubscribed: placement.is_oversubscribed(),
            has_worked: false,
            had_ping: false,
            collective: (Context::WORLD, ""),
            stage: Stage::Running,
            stages: HashMap::new(),
            has_news: false,
            unanswered: BTreeSet::new(),
            blamed: None,
            empty_polls: 0,
            latest_work: Instant::now(),
            hosts: placement.hosts().clone(),
        }
    }

    fn idle_time(&mut self, now: Instant) -> Duration {
        if std::mem::take(&mut self.has_worked) {
            self.latest_work = now;
        }
        now.saturating_duration_since(self.latest_work)
    }

    fn give_up(&self, cause: String) -> ! {
        let silent = self.blamed.filter(|rank| self.unanswered.contains(rank));
        silent.and_then(|rank| self.hosts.name_of(rank)).map(self.on_silence);
        job::abort(cause)
    }

    fn has_reached(&self, rank: usize, stage: Stage) -> bool {
        self.stages.get(&rank).is_some_and(|&reached| reached >= stage)
    }

    /// The nearest rank behind this one that is not known to have reached `stage`: if there is
    /// one, among those that take no new connection.
    fn first_before(&self, transfers: &mut Transfers, stage: Stage) -> Option<usize> {
        let (me, size) = (transfers.rank, self.hosts.size());
        let mut behind =
            (1..size).map(|back| (me + size - back) % size).filter(|&rank| !self.has_reached(rank, stage));
        behind.clone().find(|&rank| transfers.links.is_connected(rank)).or_else(|| behind.next())
    }

    /// Pings whoever could end the wait. The error is why none of them ever will.
    fn ask_after(
        &mut self,
        transfers: &mut Transfers,
        wait: &Wait,
        idle_time: Duration,
    ) -> Result<(), String> {
        let (Wait { what, peer, hopeless_from, .. }, who) = (wait, wait.who());
        match (*hopeless_from, *peer) {
            (Some(stage), Some(peer)) if self.has_reached(peer, stage) => {
                return Err(format!(
                    "{what} waits for {who}, whose program has ended. Match every send with a receive, and \
                     make every collective call on all ranks of its team."
                ));
            }
            (Some(stage), None) => match self.first_before(transfers, stage) {
                Some(rank) => self.ping(transfers, rank),
                None if transfers.ops.unfinished().any(|id| transfers.ops[id].phase == Phase::Moving) => {}
                None => {
                    return Err(format!(
                        "{what} waits for {who}, but the programs of all other ranks have ended. Wait only \
                         for what some rank sends."
                    ));
                }
            },
            _ => {}
        }
        let silent_peer = peer.filter(|peer| self.unanswered.contains(peer));
        let spent = self.timeout.map_or(0.0, |timeout| idle_time.div_duration_f64(timeout));
        // A peer that answers is waiting too. Give whoever waits on the culprit time to name it.
        if spent >= if silent_peer.is_some() { 1.0 } else { 1.5 } {
            self.blamed = silent_peer.or(self.unanswered.first().copied());
            let cause = match self.blamed {
                Some(rank) => format!(
                    "Rank {rank} does not answer from {}: it is stopped, busy outside the runtime, or its link is cut",
                    self.hosts.name_of(rank).unwrap_or_default()
                ),
                None => "All ranks are waiting: the program is deadlocked".into(),
            };
            return Err(format!(
                "timed out after {:.1} s waiting for {who} in {what}. {cause}. If the wait is \
                 expected, raise the timeout (--timeout or SPMD_TIMEOUT).",
                idle_time.as_secs_f64()
            ));
        }
        // News ages as it passes along a chain of waiters, so before giving up ask all that are in reach.
        let asks_all = spent >= 0.5 && silent_peer.is_none();
        for rank in (0..self.hosts.size()).filter(|_| asks_all) {
            if transfers.links.is_connected(rank) {
                self.ping(transfers, rank);
            }
        }
        peer.inspect(|&peer| self.ping(transfers, peer));
        Ok(())
    }

    fn ping(&mut self, transfers: &mut Transfers, rank: usize) {
        if self.unanswered.insert(rank) {
            transfers.control(rank, Control::Ping {});
        }
    }

    pub(super) fn on_ping(&mut self, transfers: &mut Transfers, source: usize) {
        let idle_micros = self.idle_time(Instant::now()).as_micros() as u64;
        transfers.control(source, Control::Pong { stage: self.stage, idle_micros });
    }

    pub(super) fn on_pong(&mut self, source: usize, stage: Stage, idle_micros: u64) {
        self.unanswered.remove(&source);
        self.has_news |= stage > self.stages.insert(source, stage).unwrap_or_default();
        if let Some(worked) = Instant::now().checked_sub(Duration::from_micros(idle_micros)) {
            self.latest_work = self.latest_work.max(worked);
        }
    }
}
