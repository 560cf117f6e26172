//! What a rank waits for, in words.

use std::fmt;

use super::Watchdog;
use crate::protocol::op::Phase;
use crate::protocol::{Action, Context, OpId, Ops, ScopeId, Tag, Transfers};

#[derive(Clone, Copy)]
pub enum Awaited {
    Op(OpId),
    Scope(ScopeId),
    Probe(Option<usize>, Option<Tag>),
    Replies,
    Puts,
    /// What may come about with no rank's help, such as a time. The rank is not blocked.
    Condition(&'static str),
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

#[derive(Default)]
pub struct Wait {
    pub call: &'static str,
    tag: Option<Tag>,
    /// `None` where any rank could end it.
    pub peer: Option<usize>,
    /// For a message of the program's, "to" or "from".
    pub direction: Option<&'static str>,
    /// For a collective.
    pub team: Option<Context>,
    /// Only the peer's program could end it.
    pub(super) needs_program: bool,
}

impl Wait {
    pub fn who(&self) -> String {
        self.peer.map_or("any rank".into(), |peer| format!("rank {peer}"))
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.call)?;
        self.tag.map_or(Ok(()), |tag| write!(f, " of tag {tag}"))
    }
}

impl Watchdog {
    pub fn describe(&self, transfers: &Transfers, awaited: Awaited) -> Wait {
        let named = |call| Wait { call, ..Wait::default() };
        let message = |call, direction, tag| Wait { direction: Some(direction), tag, ..named(call) };
        let Some(id) = awaited.op(&transfers.ops) else {
            return match awaited {
                Awaited::Probe(peer, tag) => {
                    Wait { peer, needs_program: true, ..message("probe", "from", tag) }
                }
                Awaited::Condition(call) => named(call),
                Awaited::Other(call, peer) => Wait { peer, ..named(call) },
                _ => Wait { peer: transfers.backlogged_peer(), ..named("a reply") },
            };
        };
        let (op, (team, collective)) = (&transfers.ops[id], self.collective);
        let wait = match op.action {
            Action::Collective { team, name } => Wait { team: Some(team), ..named(name) },
            _ if op.context() == Some(Context::COLLECTIVE) => Wait { team: Some(team), ..named(collective) },
            Action::Send { envelope, .. } => message("send", "to", Some(envelope.tag as Tag)),
            Action::Receive { tag, .. } => message("recv", "from", tag.map(|tag| tag as Tag)),
            Action::Matched { envelope, .. } => message("recv", "from", Some(envelope.tag as Tag)),
            Action::Put { .. } => named("a put"),
            Action::Get { .. } => named("a get"),
            Action::Atomic { .. } => named("an atomic"),
            Action::Other => named("the end of the program"),
        };
        // A rank whose program has ended still takes part in the whole job's last collective.
        let needs_program = op.phase == Phase::Unmatched && wait.team != Some(Context::WORLD);
        Wait { peer: op.peer(), needs_program, ..wait }
    }
}
