//! The descriptors of operations in flight, and the scopes that own them.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::puts::{Epoch, Puts};
use super::{Context, Element, Envelope, Pattern, Status, Tag};
use crate::memory::{self, Span};
use crate::transport::{Lane, MemoryRegion, Rdma, RemoteAddress};
use crate::{Error, ErrorKind, Result, job};

pub type OpId = u32;
pub type ScopeId = u32;

/// In place of an operation's id, or a receive's peer, where there is none.
pub const NOBODY: u32 = u32::MAX;

/// The MPI route streams the data of operations with higher ids, so after a burst they start anew.
const LOW_IDS: usize = 32_000;

/// How a peer names an operation. Ids are reused at once, so a late or repeated packet is told by
/// the serial number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Token {
    id: OpId,
    serial: u32,
}

impl Token {
    /// An eager message has no token.
    pub fn lane(self) -> Lane {
        if self == Self::default() { Lane::Prompt } else { Lane::Of(self.id) }
    }
}

/// Who looks at an operation's outcome.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Handle,
    /// A handle that `wait_any` has seen, at [`Op::watched_at`].
    Watcher,
    /// A handle that is being waited on.
    Waiter,
    /// The descriptor goes when the operation finishes.
    Nobody,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Send,
    Receive,
    Get,
    Put,
    Atomic,
}

impl Action {
    /// Such operations count as puts, which `quiet` and barriers complete.
    #[inline(always)]
    pub fn writes_remotely(self) -> bool {
        matches!(self, Self::Put | Self::Atomic)
    }
}

/// What happens to the operation next.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// A send that is yet to go eagerly or start a rendezvous.
    Announce,
    EagerRest,
    Stream,
    PutPackets,
    Rdma(Rdma),
    /// A receive or a rendezvous that nothing has matched.
    Unmatched,
    /// For a packet or a completion.
    Waiting,
    Finished,
    Vacant,
}

pub struct Op {
    pub action: Action,
    pub step: Step,
    pub context: Context,
    /// Once a receive has matched, its message's.
    pub element: Element,
    pub holder: Holder,
    pub watched_at: u32,
    /// Its index in [`Ops::ids`].
    pub slot: u32,
    /// Of a put or an atomic.
    pub epoch: Epoch,
    /// Zero until a [`Token`] is made.
    pub serial: u32,
    pub any_tag: bool,
    /// It will fail, other than by truncation.
    pub has_error: bool,
    /// A send that its receiver may read out of this process.
    pub is_offered: bool,
    /// The pieces and packets that a bulk transfer still awaits.
    pub events: u16,
    pub peer: u32,
    pub scope: Option<ScopeId>,
    /// The operation at the other end.
    pub partner: Token,
    pub local: Span,
    pub moved: usize,
    /// The length of a received message, which may exceed `local`.
    pub total: usize,
    /// Or the value of a queued add.
    pub tag: u64,
    /// A posted receive's place among all receives.
    pub order: u64,
    pub remote: RemoteAddress,
    pub mr: Option<Rc<MemoryRegion>>,
}

impl Op {
    #[inline]
    pub fn new(action: Action, step: Step, peer: usize, local: Span, scope: Option<ScopeId>) -> Self {
        Self {
            action,
            step,
            context: Context::WORLD,
            element: Element::BYTES,
            holder: Holder::Handle,
            watched_at: 0,
            slot: 0,
            epoch: 0,
            serial: 0,
            any_tag: false,
            has_error: false,
            is_offered: false,
            events: 0,
            peer: peer as u32,
            scope,
            partner: Token::default(),
            local,
            moved: 0,
            total: 0,
            tag: 0,
            order: 0,
            remote: RemoteAddress::default(),
            mr: None,
        }
    }

    #[inline]
    pub fn rest(&self) -> Span {
        self.local.part(self.moved, usize::MAX)
    }

    pub fn envelope(&self) -> Envelope {
        Envelope { context: self.context, tag: self.tag, element: self.element }
    }

    /// What a receive that is still unmatched accepts.
    pub fn pattern(&self) -> Pattern {
        Pattern {
            source: (self.peer != NOBODY).then_some(self.peer as usize),
            tag: (!self.any_tag).then_some(self.tag),
        }
    }

    #[inline]
    fn has_failed(&self) -> bool {
        self.has_error || self.total > self.local.len
    }
}

#[cold]
fn truncated(Status { source, tag, bytes, .. }: Status, room: usize) -> Error {
    let message = format!(
        "the message from rank {source} with tag {tag} has {bytes} bytes, but the receive has room \
         for {room}. Use a longer buffer; `probe` tells the length."
    );
    Error::new(ErrorKind::Truncated, message)
}

#[derive(Default)]
struct ScopeState {
    unfinished: u32,
    /// Finished or not. Those left at the end belong to forgotten handles.
    descriptors: u32,
    /// The first error that no handle was waited on for.
    error: Option<Error>,
    is_awaited: bool,
}

#[derive(Default)]
pub struct Ops {
    table: Vec<Op>,
    /// All ids of the table, those in use first. A search goes through these, so that one burst of
    /// operations does not slow all later ones.
    ids: Vec<OpId>,
    in_use: usize,
    /// The open scopes, outermost first.
    scopes: Vec<ScopeState>,
    pub puts: Puts,
    latest_serial: u32,
    /// Why operations failed, other than by truncation.
    errors: FxHashMap<OpId, Error>,
    /// The places of watched operations that have finished.
    finished_watched: Vec<u32>,
}

impl Ops {
    #[inline(always)]
    pub fn insert(&mut self, mut op: Op) -> OpId {
        if let Some(scope) = op.scope {
            let scope = &mut self.scopes[scope as usize];
            scope.unfinished += 1;
            scope.descriptors += 1;
        }
        if op.action.writes_remotely() {
            op.epoch = self.puts.start();
        }
        let id = self.ids.get(self.in_use).copied().unwrap_or_else(|| self.grow());
        op.slot = self.in_use as u32;
        self.in_use += 1;
        // A vacant descriptor has no memory region, so there is nothing to drop.
        std::mem::forget(std::mem::replace(&mut self[id], op));
        id
    }

    #[cold]
    fn grow(&mut self) -> OpId {
        let id = self.table.len() as OpId;
        if id == NOBODY {
            job::abort("four billion operations are in flight. Wait for some before starting more.");
        }
        memory::or_abort(memory::reserve_one(&mut self.table), "the operations in flight");
        self.table.push(Op::new(Action::Send, Step::Vacant, 0, Span::EMPTY, None));
        self.ids.push(id);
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
        op.mr = None;
        if let Some(scope) = op.scope {
            self.scopes[scope as usize].unfinished -= 1;
        }
        if op.action.writes_remotely() {
            self.puts.finish(op.epoch);
        }
        match op.holder {
            Holder::Handle | Holder::Waiter => {}
            Holder::Watcher => self.finished_watched.push(op.watched_at),
            Holder::Nobody => self.discard(id),
        }
    }

    /// Finishes the operation, unless it awaits more.
    pub fn count_event(&mut self, id: OpId) {
        self[id].events = self[id].events.saturating_sub(1);
        if self[id].events == 0 {
            self.finish(id);
        }
    }

    /// Makes this the operation's outcome, once it finishes.
    pub fn set_error(&mut self, id: OpId, error: Error) {
        self[id].has_error = true;
        self.errors.insert(id, error);
    }

    /// Finishes an operation with an error.
    #[cold]
    pub fn fail(&mut self, id: OpId, error: Error) {
        self.set_error(id, error);
        self.finish(id);
    }

    /// Stands for an operation that could not start, so that its scope knows of the error.
    #[cold]
    pub fn insert_refused(&mut self, scope: ScopeId, error: Error) -> OpId {
        let id = self.insert(Op::new(Action::Send, Step::Waiting, 0, Span::EMPTY, Some(scope)));
        self.fail(id, error);
        id
    }

    /// Stands for a collective that runs in the background, until its task finishes it.
    pub fn insert_collective(&mut self, scope: ScopeId) -> OpId {
        let op = Op::new(Action::Send, Step::Waiting, NOBODY as usize, Span::EMPTY, Some(scope));
        self.insert(Op { context: Context::COLLECTIVE, ..op })
    }

    /// Removes a finished operation. The status means something only for a receive.
    #[inline]
    pub fn take(&mut self, id: OpId) -> Result<Status> {
        self.vacate(id);
        let op = &self[id];
        let status =
            Status { source: op.peer as usize, tag: op.tag as Tag, bytes: op.total, element: op.element };
        if op.has_failed() { Err(self.error_of(id, status)) } else { Ok(status) }
    }

    #[inline(always)]
    fn vacate(&mut self, id: OpId) {
        let op = &mut self.table[id as usize];
        op.step = Step::Vacant;
        if let Some(scope) = op.scope {
            self.scopes[scope as usize].descriptors -= 1;
        }
        self.in_use -= 1;
        let (slot, last) = (op.slot, std::mem::replace(&mut self.ids[self.in_use], id));
        if last != id {
            (self.ids[slot as usize], self[last].slot) = (last, slot);
        }
    }

    #[cold]
    fn error_of(&mut self, id: OpId, status: Status) -> Error {
        self.errors.remove(&id).unwrap_or_else(|| truncated(status, self[id].local.len))
    }

    #[inline]
    pub fn detach(&mut self, id: OpId) {
        #[inline(never)]
        fn discard(ops: &mut Ops, id: OpId) {
            ops.discard(id);
        }
        self[id].holder = Holder::Nobody;
        if self.is_finished(id) {
            discard(self, id);
        }
    }

    /// The place of a watched operation that has finished.
    pub fn next_watched(&mut self) -> Option<usize> {
        self.finished_watched.pop().map(|place| place as usize)
    }

    /// Bounds the reports that nobody has asked for.
    pub fn limit_watched(&mut self, most: usize) {
        self.finished_watched.truncate(most);
    }

    /// Has [`Self::next_watched`] report `place` when the operation finishes.
    pub fn watch(&mut self, id: OpId, place: usize) {
        (self[id].holder, self[id].watched_at) = (Holder::Watcher, place as u32);
    }

    #[inline(always)]
    fn discard(&mut self, id: OpId) {
        if self[id].has_failed() { self.discard_failed(id) } else { self.vacate(id) }
    }

    #[cold]
    fn discard_failed(&mut self, id: OpId) {
        if let (Err(error), Some(scope)) = (self.take(id), self[id].scope) {
            self.scopes[scope as usize].error.get_or_insert(error);
        }
    }

    /// The rank will not leave the runtime before the operation has finished.
    #[inline]
    pub fn stay_for(&mut self, id: OpId) {
        self[id].holder = Holder::Waiter;
    }

    #[inline]
    pub fn stay_for_scope(&mut self, scope: ScopeId, stays: bool) {
        self.scopes[scope as usize].is_awaited = stays;
    }

    pub fn stays_for(&self, id: OpId) -> bool {
        self[id].holder == Holder::Waiter
            || self[id].scope.is_some_and(|scope| self.scopes[scope as usize].is_awaited)
    }

    pub fn open_scope(&mut self) -> ScopeId {
        self.scopes.push(ScopeState::default());
        self.scopes.len() as ScopeId - 1
    }

    #[inline(always)]
    pub fn in_a_scope(&self) -> bool {
        !self.scopes.is_empty()
    }

    #[inline(always)]
    pub fn all_finished(&self, scope: ScopeId) -> bool {
        self.scopes[scope as usize].unfinished == 0
    }

    pub fn take_error(&mut self, scope: ScopeId) -> Result<()> {
        self.scopes[scope as usize].error.take().map_or(Ok(()), Err)
    }

    #[inline]
    pub(super) fn close_scope(&mut self, scope: ScopeId) -> Result<()> {
        if self.scopes[scope as usize].descriptors > 0 {
            self.discard_forgotten(scope);
        }
        if self.in_use == 0 && self.ids.len() > LOW_IDS {
            self.table.clear();
            self.ids.clear();
        }
        self.scopes.pop().and_then(|scope| scope.error).map_or(Ok(()), Err)
    }

    #[cold]
    fn discard_forgotten(&mut self, scope: ScopeId) {
        for id in Vec::from_iter(self.used().filter(|&id| self[id].scope == Some(scope))) {
            self.discard(id);
        }
    }

    /// Roughly the latest first.
    fn used(&self) -> impl Iterator<Item = OpId> {
        self.ids[..self.in_use].iter().rev().copied()
    }

    pub fn unfinished_in(&self, scope: ScopeId) -> impl Iterator<Item = OpId> {
        self.unfinished().filter(move |&id| self[id].scope == Some(scope))
    }

    pub fn unfinished(&self) -> impl Iterator<Item = OpId> {
        self.used().filter(|&id| !self.is_finished(id))
    }

    pub fn token(&mut self, id: OpId) -> Token {
        if self[id].serial == 0 {
            self.latest_serial = self.latest_serial.wrapping_add(1).max(1);
            self[id].serial = self.latest_serial;
        }
        Token { id, serial: self[id].serial }
    }

    /// The operation that a packet from `source` names, if it is waiting to hear from there.
    pub fn named(&self, token: Token, source: usize, actions: &[Action]) -> Option<OpId> {
        let op = self.table.get(token.id as usize)?;
        let waits = matches!(op.step, Step::Waiting | Step::Unmatched) && actions.contains(&op.action);
        let is_same = token.serial != 0 && op.serial == token.serial && op.peer as usize == source;
        (waits && is_same).then_some(token.id)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_only_what_is_in_use_is_searched_and_ids_are_low() {
        let (mut ops, mut random) = (Ops::default(), fastrand::Rng::with_seed(1));
        let (scope, get) = (ops.open_scope(), || Op::new(Action::Get, Step::Waiting, 3, Span::EMPTY, None));
        let mut burst = Vec::from_iter((0..2 * LOW_IDS).map(|_| ops.insert(get())));
        random.shuffle(&mut burst);
        let end = |ops: &mut Ops, id| (ops.finish(id), ops.take(id).unwrap());
        burst.drain(2..).for_each(|id| _ = end(&mut ops, id));
        assert!(ops.used().count() == 2 && ops.unfinished().all(|id| burst.contains(&id)));
        burst.into_iter().for_each(|id| _ = end(&mut ops, id));
        ops.close_scope(scope).unwrap();
        assert_eq!(ops.insert(get()), 0);
    }

    #[test]
    fn a_token_names_only_its_own_operation_while_that_waits() {
        let (mut ops, get) = (Ops::default(), || Op::new(Action::Get, Step::Waiting, 3, Span::EMPTY, None));
        let id = ops.insert(get());
        let token = ops.token(id);
        assert_eq!(ops.named(token, 3, &[Action::Get]), Some(id));
        assert_eq!(ops.named(token, 4, &[Action::Get]), None, "another rank");
        assert_eq!(ops.named(token, 3, &[Action::Send]), None, "another action");
        assert_eq!(ops.named(Token { id: 9, ..token }, 3, &[Action::Get]), None, "no such id");
        ops.finish(id);
        assert_eq!(ops.named(token, 3, &[Action::Get]), None, "finished");
        ops.take(id).unwrap();
        assert_eq!(ops.insert(get()), id);
        ops.token(id);
        assert_eq!(ops.named(token, 3, &[Action::Get]), None, "the id's next user");
    }
}
