//! What a rank waits for, in words.

use super::{Stage, Watchdog};
use crate::protocol::op::Phase;
use crate::protocol::{Action, Context, OpId, Ops, ScopeId, Tag, Transfers};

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

impl Awaited {
    /// The operation that the wait depends on, if it depends on any one.
    pub(super) fn op(self, ops: &Ops) -> Option<OpId> {
        match self {
            Self::Op(id) => Some(id),
            Self::Scope(scope) => ops.unfinished_in(scope).next(),
            Self::Puts => ops.unfinished().find(|&id| ops[id].epoch().is_some()),
            _ => None,
        }
    }
}

pub struct Wait {
    pub what: String,
    /// `None` where any rank could end it.
    pub peer: Option<usize>,
    /// The stage from which a peer could no longer end it.
    pub hopeless_from: Option<Stage>,
    /// The team whose collectives are worth comparing.
    pub team: Context,
}

impl Wait {
    pub fn who(&self) -> String {
        self.peer.map_or("any rank".into(), |peer| format!("rank {peer}"))
    }
}

impl Watchdog {
    pub(super) fn describe(&self, transfers: &Transfers, awaited: Awaited) -> Wait {
        let (mut team, collective) = self.collective;
        let Some(id) = awaited.op(&transfers.ops) else {
            let (what, peer, hopeless_from) = match awaited {
                Awaited::AnyOf(id) => (
                    self.describe(transfers, Awaited::Op(id)).what + ", among others",
                    None,
                    Some(Stage::Ended),
                ),
                Awaited::Probe(source) => ("a probe".into(), source, Some(Stage::Ended)),
                Awaited::Anyone(what, stage) => (what.into(), None, Some(stage)),
                Awaited::Other(what, peer) => (what.into(), peer, None),
                _ => ("a reply".into(), transfers.backlogged_peer(), None),
            };
            return Wait { what, peer, hopeless_from, team };
        };
        let op = &transfers.ops[id];
        let is_collective = op.context() == Some(Context::COLLECTIVE);
        let what = match op.action {
            Action::Collective { team: own, name } => {
                team = own;
                name.into()
            }
            _ if is_collective => collective.into(),
            Action::Send { envelope, .. } => format!("a send with tag {}", envelope.tag as Tag),
            Action::Receive { tag: None, .. } => "a receive".into(),
            Action::Receive { tag: Some(tag), .. } => format!("a receive with tag {}", tag as Tag),
            Action::Matched { envelope, .. } => format!("a receive with tag {}", envelope.tag as Tag),
            Action::Put { .. } => "a put".into(),
            Action::Get { .. } => "a get".into(),
            Action::Atomic { .. } => "an atomic".into(),
            Action::Other => "the end of the program".into(),
        };
        // A rank whose program has ended still takes part in the whole job's last collective.
        let needs_program = op.phase == Phase::Unmatched && !(is_collective && team == Context::WORLD);
        Wait { what, peer: op.peer(), hopeless_from: needs_program.then_some(Stage::Ended), team }
    }
}
