//! Tells a long wait from one that can never end.
//!
//! A long wait is healthy as long as somebody is working towards its end. So a waiter pings its
//! peer, which answers with the age of the latest work that it did or heard of. Only when that
//! age passes the timeout is the job stuck.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::ops::{Action, NOBODY, OpId, ScopeId, Step};
use super::wire::Control;
use super::{Context, Engine};
use crate::job;
use crate::placement::Hosts;

/// How far a rank's program has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, bytemuck::Contiguous)]
#[repr(u8)]
pub enum Stage {
    #[default]
    Running,
    /// It will send and receive no more user messages.
    Ended,
    /// All that it published has arrived too.
    Drained,
}

#[derive(Clone, Copy)]
pub enum Awaited {
    Op(OpId),
    Scope(ScopeId),
    /// One of several operations, such as this one.
    AnyOf(OpId),
    Probe(Option<usize>),
    Replies,
    Puts,
    /// What any rank may do until it reaches this stage.
    Anyone(&'static str, Stage),
    Other(&'static str, Option<usize>),
}

#[derive(Clone, Copy, Default)]
pub struct Heartbeat {
    unanswered_ping: bool,
    stage: Stage,
}

pub struct Liveness {
    pub timeout: Option<Duration>,
    /// A wait that lasts so long says what it is for, and goes on.
    pub report_after: Duration,
    /// Is told the host of the silent rank that a timeout blames.
    pub on_silence: fn(&str),
    pub silent: Option<usize>,
    /// This host has more ranks than CPUs.
    pub oversubscribed: bool,
    /// Set by any work, and turned into a time only when somebody asks.
    pub worked: bool,
    /// Set by a ping or pong, which is no work but may have more packets behind it.
    pub heard_heartbeat: bool,
    /// The collective that this rank is in, or was last, and its team.
    pub collective: &'static str,
    pub team: Context,
    pub stage: Stage,
    /// A peer has reached a later stage since this rank last asked after one.
    pub heard_stage: bool,
    pub empty_polls: u32,
    pub latest_work: Instant,
    hosts: Rc<Hosts>,
}

impl Liveness {
    pub fn new(timeout: Option<Duration>, oversubscribed: bool, hosts: Rc<Hosts>) -> Self {
        Self {
            timeout,
            report_after: Duration::MAX,
            on_silence: |_| (),
            silent: None,
            oversubscribed,
            worked: false,
            heard_heartbeat: false,
            collective: "",
            team: Context::WORLD,
            stage: Stage::Running,
            heard_stage: false,
            empty_polls: 0,
            latest_work: Instant::now(),
            hosts,
        }
    }

    pub fn idle_time(&mut self, now: Instant) -> Duration {
        if std::mem::take(&mut self.worked) {
            self.latest_work = now;
        }
        now.saturating_duration_since(self.latest_work)
    }
}

fn name_of(peer: Option<usize>) -> String {
    peer.map_or("any rank".into(), |peer| format!("rank {peer}"))
}

impl Engine {
    pub fn timeout(&self) -> Option<Duration> {
        self.liveness.timeout
    }

    pub fn on_silence(&mut self, note: fn(&str)) {
        self.liveness.on_silence = note;
    }

    pub(super) fn give_up(&mut self, cause: String) -> ! {
        let silent = self.liveness.silent.filter(|&rank| self.peers.get(rank).heartbeat.unanswered_ping);
        silent.and_then(|rank| self.liveness.hosts.name_of(rank)).map(self.liveness.on_silence);
        job::abort(cause)
    }

    pub fn report_waits_after(&mut self, time: Duration) {
        self.liveness.report_after = time;
    }

    pub fn stage(&self) -> Stage {
        self.liveness.stage
    }

    pub fn set_stage(&mut self, stage: Stage) {
        self.liveness.stage = stage;
    }

    /// Names the collective that this rank enters, for the message of a wait that fails.
    #[inline]
    pub fn name_collective(&mut self, team: Context, name: &'static str) {
        (self.liveness.team, self.liveness.collective) = (team, name);
    }

    /// Shows peers that this rank is at work.
    pub fn note_work(&mut self) {
        self.liveness.worked = true;
    }

    /// Whether a ping or pong came since the last call. More packets may be behind it.
    pub fn heard_heartbeat(&mut self) -> bool {
        std::mem::take(&mut self.liveness.heard_heartbeat)
    }

    /// The operation that a wait depends on, if it depends on any one.
    fn awaited_op(&self, awaited: Awaited) -> Option<OpId> {
        match awaited {
            Awaited::Op(id) => Some(id),
            Awaited::Scope(scope) => self.ops.unfinished_in(scope).next(),
            Awaited::Puts => self.ops.unfinished().find(|&id| self.ops[id].action.writes_remotely()),
            _ => None,
        }
    }

    /// What is waited for, from whom, and the stage from which they could no longer end the wait.
    fn describe(&self, awaited: Awaited) -> (String, Option<usize>, Option<Stage>) {
        let Some(id) = self.awaited_op(awaited) else {
            return match awaited {
                Awaited::AnyOf(id) => {
                    (self.describe(Awaited::Op(id)).0 + ", among others", None, Some(Stage::Ended))
                }
                Awaited::Probe(source) => ("a probe".into(), source, Some(Stage::Ended)),
                Awaited::Anyone(what, stage) => (what.into(), None, Some(stage)),
                Awaited::Other(what, peer) => (what.into(), peer, None),
                _ => ("a reply".into(), self.backlog.first().copied(), None),
            };
        };
        let op = &self.ops[id];
        let what = match op.action {
            _ if op.context == Context::COLLECTIVE => self.liveness.collective.into(),
            Action::Send => format!("a send with tag {}", op.tag),
            Action::Receive if op.any_tag => "a receive".into(),
            Action::Receive => format!("a receive with tag {}", op.tag),
            Action::Put => "a put".into(),
            Action::Get => "a get".into(),
            Action::Atomic => "an atomic".into(),
        };
        // A rank whose program has ended still takes part in the whole job's last collective.
        let needs_program = op.context != Context::COLLECTIVE || self.liveness.team != Context::WORLD;
        let stage = (needs_program && op.step == Step::Unmatched).then_some(Stage::Ended);
        (what, (op.peer != NOBODY).then_some(op.peer as usize), stage)
    }

    pub(super) fn refuse_to_wait_for_itself(&mut self, awaited: Awaited) {
        // Any wait on a busy host comes here, and a description allocates.
        let peer = match awaited {
            Awaited::Probe(source) => source,
            _ => self.awaited_op(awaited).map(|id| self.ops[id].peer as usize),
        };
        if self.size > 1 && peer != Some(self.rank) {
            return;
        }
        let (what, peer, needs_program) = self.describe(awaited);
        if needs_program.is_none() || !(peer == Some(self.rank) || self.size == 1) {
            return;
        }
        if !self.awaited_op(awaited).is_some_and(|id| self.fail_hopeless(id, &what)) {
            job::abort(format_args!(
                "{what} waits for this rank itself, and so can never end. Start the other side first."
            ));
        }
    }

    /// The nearest rank behind this one that is not known to have reached `stage`: if there is
    /// one, among those that take no new connection.
    fn first_before(&mut self, stage: Stage) -> Option<usize> {
        let (me, size) = (self.rank, self.size);
        let behind = (1..size).map(|back| (me + size - back) % size);
        let linked = behind.clone().filter(|&rank| self.links.is_connected(rank));
        linked.chain(behind).find(|&rank| self.peers.get(rank).heartbeat.stage < stage)
    }

    /// Whether an operation is under way that needs nothing more from a program.
    fn is_transferring(&self) -> bool {
        self.ops.unfinished().any(|id| self.ops[id].step != Step::Unmatched)
    }

    pub(super) fn report_wait(&self, awaited: Awaited, waited: Duration) {
        let (what, peer, _) = self.describe(awaited);
        job::say(format_args!("has waited {waited:.1?} for {} in {what}.", name_of(peer)));
    }

    /// Asks the awaited peer whether its collective calls are this rank's.
    pub(super) fn compare_calls_with(&mut self, awaited: Awaited) {
        let peer = self.describe(awaited).1;
        if let Some(peer) = peer.filter(|&peer| !self.peers.get(peer).heartbeat.unanswered_ping) {
            self.compare_calls(peer);
        }
    }

    /// Pings whoever could end the wait. The error is why none of them ever will.
    pub(super) fn ask_after(&mut self, awaited: Awaited, idle_time: Duration) -> Result<(), String> {
        let (what, peer, needs_program) = self.describe(awaited);
        let heartbeat = peer.map_or(Heartbeat::default(), |peer| self.peers.get(peer).heartbeat);
        let who = name_of(peer);
        match (needs_program, peer) {
            (Some(stage), Some(_)) if heartbeat.stage >= stage => {
                return Err(format!(
                    "{what} waits for {who}, whose program has ended. Match every send with a receive, and \
                 make every collective call on all ranks of its team."
                ));
            }
            (Some(stage), None) => match self.first_before(stage) {
                Some(rank) => self.ping(rank),
                None if self.is_transferring() => {}
                None => {
                    return Err(format!(
                        "{what} waits for {who}, but the programs of all other ranks have ended. Wait only \
                     for what some rank sends."
                    ));
                }
            },
            _ => {}
        }
        let spent = self.liveness.timeout.map_or(0.0, |timeout| idle_time.div_duration_f64(timeout));
        // A peer that answers is waiting too. Give whoever waits on the culprit time to name it.
        if spent >= if heartbeat.unanswered_ping { 1.0 } else { 1.5 } {
            let mut silent = (0..self.size).filter(|&rank| self.peers.get(rank).heartbeat.unanswered_ping);
            self.liveness.silent = peer.filter(|_| heartbeat.unanswered_ping).or(silent.next());
            let cause = match self.liveness.silent {
                Some(rank) => format!(
                    "Rank {rank} does not answer from {}: it is stopped, busy outside the runtime, or its link is cut",
                    self.liveness.hosts.name_of(rank).unwrap_or_default()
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
        if spent >= 0.5 && !heartbeat.unanswered_ping {
            for rank in 0..self.size {
                if self.links.is_connected(rank) {
                    self.ping(rank);
                }
            }
        }
        if let Some(peer) = peer {
            self.ping(peer);
        }
        Ok(())
    }

    fn ping(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.peers.get(rank).heartbeat.unanswered_ping, true) {
            self.control(rank, Control::Ping {});
        }
    }

    pub(super) fn on_ping(&mut self, source: usize) {
        let idle_micros = self.liveness.idle_time(Instant::now()).as_micros() as u64;
        self.control(source, Control::Pong { stage: self.liveness.stage, idle_micros });
    }

    pub(super) fn on_pong(&mut self, source: usize, stage: Stage, idle_micros: u64) {
        let before = std::mem::replace(
            &mut self.peers.get(source).heartbeat,
            Heartbeat { unanswered_ping: false, stage },
        );
        self.liveness.heard_stage |= stage > before.stage;
        if let Some(worked) = Instant::now().checked_sub(Duration::from_micros(idle_micros)) {
            self.liveness.latest_work = self.liveness.latest_work.max(worked);
        }
    }
}
