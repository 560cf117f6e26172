//! The descriptor of one operation in flight.

use bytemuck::{Pod, Zeroable};

use super::puts::Epoch;
use super::{Context, Element, Envelope};
use crate::memory::{Source, Span};

pub type OpId = u32;
pub type ScopeId = u32;

/// How a peer names an operation. Ids are reused at once, so a late or repeated packet is told by
/// the serial number.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Token {
    pub(super) id: OpId,
    pub(super) serial: u32,
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Action {
    Send {
        envelope: Envelope,
        data: Source<'static>,
    },
    /// A receive that no message has matched. `order` is its place among its mailbox's.
    Receive {
        context: Context,
        tag: Option<u64>,
        element: Element,
        into: Span<'static>,
        order: u64,
    },
    /// `len` is the message's, and `rest` what is yet to be filled.
    Matched {
        envelope: Envelope,
        len: usize,
        rest: Span<'static>,
    },
    Get {
        rest: Span<'static>,
    },
    Put {
        epoch: Epoch,
    },
    Atomic {
        epoch: Epoch,
        old: u64,
    },
    /// Stands for a collective that runs in the background, until its task finishes it.
    Collective {
        team: Context,
        name: &'static str,
    },
    /// The runtime's own work, or a call that it has refused.
    Other,
}

/// Two bytes wide, so that one store sets it and the two flags beside it.
#[derive(Clone, Copy, PartialEq)]
#[repr(u16)]
pub enum Phase {
    /// A receive, or a send that has been announced, which waits for the other rank's program.
    Unmatched,
    /// It needs nothing more from a program.
    Moving,
    Finished,
    Vacant,
}

/// Who looks at an operation's outcome.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Handle,
    /// A handle that `wait_any` has seen at this place.
    Watcher(u32),
    /// The descriptor goes when the operation finishes.
    Nobody,
}

pub struct Op {
    pub action: Action,
    /// `None` where it may be any rank.
    pub peer: Option<u32>,
    pub(super) scope: Option<ScopeId>,
    pub(super) phase: Phase,
    pub(super) holder: Holder,
    pub(super) has_error: bool,
    pub(super) owns_memory: bool,
    /// Zero until a [`Token`] is made.
    pub(super) serial: u32,
    /// Its place among the ids in use.
    pub(super) slot: u32,
}

impl Op {
    #[inline]
    pub fn new(action: Action, peer: Option<usize>, scope: Option<ScopeId>) -> Self {
        Self {
            action,
            peer: peer.map(|peer| peer as u32),
            scope,
            phase: if matches!(action, Action::Receive { .. }) { Phase::Unmatched } else { Phase::Moving },
            holder: Holder::Handle,
            has_error: false,
            owns_memory: false,
            serial: 0,
            slot: 0,
        }
    }

    /// Work for a peer, whose outcome nobody here awaits.
    pub(super) fn serving(peer: usize, action: Action) -> Self {
        Self { holder: Holder::Nobody, ..Self::new(action, Some(peer), None) }
    }

    #[inline]
    pub(super) fn peer(&self) -> Option<usize> {
        self.peer.map(|peer| peer as usize)
    }

    /// The context of a message.
    pub(super) fn context(&self) -> Option<Context> {
        match self.action {
            Action::Send { envelope, .. } | Action::Matched { envelope, .. } => Some(envelope.context()),
            Action::Receive { context, .. } => Some(context),
            Action::Collective { .. } => Some(Context::COLLECTIVE),
            _ => None,
        }
    }

    /// Such operations count as puts, which `quiet` and barriers complete.
    #[inline]
    pub(super) fn epoch(&self) -> Option<Epoch> {
        match self.action {
            Action::Put { epoch } | Action::Atomic { epoch, .. } => Some(epoch),
            _ => None,
        }
    }
}
