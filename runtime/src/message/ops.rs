//! The descriptors of operations in flight, and the scopes that own them.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use super::{Context, Pattern, Status, Tag};
use crate::memory::Span;
use crate::transport::verbs::Pinned;
use crate::transport::{Far, Rdma};
use crate::{Error, ErrorKind, Result};

pub type OpId = u32;
pub type ScopeId = u32;

/// In place of an operation's id, or a receive's peer, where there is none.
pub const NOBODY: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Send,
    Receive,
    Put,
    Get,
    Atomic,
}

/// What happens to the operation next.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// A send that is yet to go eagerly or be offered.
    Announce,
    EagerRest,
    Stream,
    PutPackets,
    Rdma(Rdma),
    /// A receive or an offer that nothing has matched.
    Unmatched,
    /// For a packet or a completion.
    Waiting,
    Finished,
}

pub struct Op {
    pub action: Action,
    pub step: Step,
    pub context: Context,
    /// Nobody holds a handle, so the descriptor goes when the operation finishes.
    pub detached: bool,
    pub any_tag: bool,
    pub peer: u32,
    pub scope: Option<ScopeId>,
    /// The operation at the other end.
    pub partner: OpId,
    pub local: Span,
    pub moved: usize,
    /// The length of a received message, which may exceed `local`.
    pub total: usize,
    pub tag: u64,
    /// A posted receive's place among all receives.
    pub order: u64,
    pub far: Far,
    pub pinned: Option<Rc<Pinned>>,
}

impl Op {
    #[inline]
    pub fn new(action: Action, step: Step, peer: usize, local: Span, scope: Option<ScopeId>) -> Self {
        Self {
            action,
            step,
            context: Context::User,
            detached: false,
            any_tag: false,
            peer: peer as u32,
            scope,
            partner: NOBODY,
            local,
            moved: 0,
            total: 0,
            tag: 0,
            order: 0,
            far: Far::default(),
            pinned: None,
        }
    }

    #[inline]
    pub fn rest(&self) -> Span {
        self.local.part(self.moved, usize::MAX)
    }

    /// What a receive that is still unmatched accepts.
    pub fn pattern(&self) -> Pattern {
        Pattern {
            source: (self.peer != NOBODY).then_some(self.peer as usize),
            tag: (!self.any_tag).then_some(self.tag),
        }
    }

    #[inline]
    fn outcome(&self) -> Result<Status> {
        let status = Status { source: self.peer as usize, tag: self.tag as Tag, bytes: self.total };
        if self.total > self.local.len { Err(truncated(status, self.local.len)) } else { Ok(status) }
    }
}

#[cold]
fn truncated(Status { source, tag, bytes }: Status, room: usize) -> Error {
    let message = format!(
        "the message from rank {source} with tag {tag} has {bytes} bytes, but the receive has room \
         for {room}. Use a longer buffer; `probe` tells the length."
    );
    Error::new(ErrorKind::Truncated, message)
}

#[derive(Default)]
pub struct ScopeState {
    pub unfinished: usize,
    /// The first error that no handle was waited on for.
    pub error: Option<Error>,
}

#[derive(Default)]
pub struct Ops {
    table: Vec<Op>,
    vacant: Vec<OpId>,
    /// The open scopes, outermost first.
    pub scopes: Vec<ScopeState>,
}

impl Ops {
    #[inline(always)]
    pub fn insert(&mut self, op: Op) -> OpId {
        if let Some(scope) = op.scope {
            self.scopes[scope as usize].unfinished += 1;
        }
        let id = self.vacant.pop().unwrap_or_else(|| self.grow());
        // A vacant descriptor has no pin, so there is nothing to drop.
        std::mem::forget(std::mem::replace(&mut self[id], op));
        id
    }

    #[cold]
    fn grow(&mut self) -> OpId {
        let id = self.table.len() as OpId;
        assert!(id != NOBODY, "too many operations are in flight");
        self.table.push(Op::new(Action::Send, Step::Finished, 0, Span::EMPTY, None));
        id
    }

    #[inline]
    pub fn is_finished(&self, id: OpId) -> bool {
        self[id].step == Step::Finished
    }

    #[inline(always)]
    pub fn finish(&mut self, id: OpId) {
        let op = &mut self.table[id as usize];
        op.step = Step::Finished;
        op.pinned = None;
        if let Some(scope) = op.scope {
            self.scopes[scope as usize].unfinished -= 1;
        }
        if op.detached {
            self.discard(id);
        }
    }

    /// Removes a finished operation. The status means something only for a receive.
    #[inline]
    pub fn take(&mut self, id: OpId) -> Result<Status> {
        self.vacant.push(id);
        self[id].outcome()
    }

    #[inline]
    pub fn detach(&mut self, id: OpId) {
        #[inline(never)]
        fn discard(ops: &mut Ops, id: OpId) {
            ops.discard(id);
        }
        self[id].detached = true;
        if self.is_finished(id) {
            discard(self, id);
        }
    }

    #[inline(always)]
    fn discard(&mut self, id: OpId) {
        if self[id].total > self[id].local.len { self.discard_failed(id) } else { self.vacant.push(id) }
    }

    #[cold]
    fn discard_failed(&mut self, id: OpId) {
        if let (Err(error), Some(scope)) = (self.take(id), self[id].scope) {
            self.report(scope, error);
        }
    }

    pub fn report(&mut self, scope: ScopeId, error: Error) {
        self.scopes[scope as usize].error.get_or_insert(error);
    }

    pub fn unfinished_in(&self, scope: ScopeId) -> impl Iterator<Item = OpId> {
        let ids = 0..self.table.len() as OpId;
        ids.filter(move |&id| self[id].scope == Some(scope) && !self.is_finished(id))
    }
}

impl Index<OpId> for Ops {
    type Output = Op;

    #[inline]
    fn index(&self, id: OpId) -> &Op {
        &self.table[id as usize]
    }
}

impl IndexMut<OpId> for Ops {
    #[inline]
    fn index_mut(&mut self, id: OpId) -> &mut Op {
        &mut self.table[id as usize]
    }
}
