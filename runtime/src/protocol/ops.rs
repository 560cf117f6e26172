//! The table of operations in flight, and the scopes that own them.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::Status;
use super::op::{Action, Holder, Op, OpId, Phase, ScopeId, Token};
use super::puts::Puts;
use crate::memory::{Owned, Span};
use crate::{Error, Result, job, memory};

#[derive(Default)]
struct ScopeState {
    unfinished: u32,
    /// Finished or not. Those left at the end belong to forgotten handles.
    descriptors: u32,
    /// The first error that no handle was waited on for.
    error: Option<Error>,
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
    errors: FxHashMap<OpId, Error>,
    owned: FxHashMap<OpId, Box<dyn Owned>>,
    /// The places of watched operations that have finished.
    finished_watched: Vec<u32>,
}

impl Ops {
    #[inline(always)]
    pub fn insert(&mut self, op: Op) -> OpId {
        if let Some(scope) = op.scope {
            let scope = &mut self.scopes[scope as usize];
            scope.unfinished += 1;
            scope.descriptors += 1;
        }
        let id = self.ids.get(self.in_use).copied().unwrap_or_else(|| self.grow());
        self[id] = Op { slot: self.in_use as u32, ..op };
        self.in_use += 1;
        id
    }

    #[cold]
    fn grow(&mut self) -> OpId {
        let id = OpId::try_from(self.table.len()).unwrap_or_else(|_| {
            job::abort("four billion operations are in flight. Wait for some before starting more.")
        });
        memory::or_abort(memory::reserve_one(&mut self.table), "the operations in flight");
        self.table.push(Op::new(Action::Other, None, None));
        self.ids.push(id);
        id
    }

    #[inline]
    pub fn is_finished(&self, id: OpId) -> bool {
        self[id].phase == Phase::Finished
    }

    #[inline(always)]
    pub fn finish(&mut self, id: OpId) {
        let op = &mut self.table[id as usize];
        op.phase = Phase::Finished;
        if let Some(scope) = op.scope {
            self.scopes[scope as usize].unfinished -= 1;
        }
        if let Some(epoch) = op.epoch() {
            self.puts.finish(epoch);
        } else if op.owns_memory && matches!(op.action, Action::Send { .. }) {
            self.free_memory(id);
        }
        match self[id].holder {
            Holder::Handle => {}
            Holder::Watcher(place) => self.finished_watched.push(place),
            Holder::Nobody => self.discard(id),
        }
    }

    /// A send keeps it until it has finished, and a receive until it is taken or discarded.
    pub(super) fn give_memory(&mut self, id: OpId, memory: Box<dyn Owned>) {
        self[id].owns_memory = true;
        self.owned.insert(id, memory);
    }

    /// Sizes a receive's own memory, if it has any, for its message.
    pub(super) fn make_room(&mut self, id: OpId, bytes: usize) -> Option<Result<Span<'static>>> {
        let memory = self.owned.get_mut(&id).filter(|_| self.table[id as usize].owns_memory)?;
        // SAFETY: the bytes stay on the heap, untouched, until the receive has finished.
        Some(memory.make_room(bytes).map(|()| unsafe { memory.span().lend() }))
    }

    /// Of a receive that has just been taken.
    pub fn take_memory(&mut self, id: OpId) -> Option<Box<dyn Owned>> {
        self.owned.remove(&id)
    }

    #[cold]
    fn free_memory(&mut self, id: OpId) {
        if std::mem::take(&mut self[id].owns_memory) {
            self.owned.remove(&id);
        }
    }

    /// Makes this the operation's outcome, once it finishes.
    pub fn set_error(&mut self, id: OpId, error: Error) {
        self[id].has_error = true;
        self.errors.insert(id, error);
    }

    /// Stands for an operation that could not start, so that its scope knows of the error.
    #[cold]
    pub fn insert_refused(&mut self, scope: ScopeId, error: Error) -> OpId {
        let id = self.insert(Op::new(Action::Other, None, Some(scope)));
        self.set_error(id, error);
        self.finish(id);
        id
    }

    /// Removes a finished operation. The status means something only for a receive.
    #[inline]
    pub fn take(&mut self, id: OpId) -> Result<Status> {
        self.vacate(id);
        match self[id] {
            Op { has_error: true, .. } => Err(self.take_failed(id)),
            Op { action: Action::Matched { envelope, len, .. }, peer: Some(source), .. } => {
                Ok(envelope.status(source as usize, len))
            }
            _ => Ok(Status::default()),
        }
    }

    #[cold]
    fn take_failed(&mut self, id: OpId) -> Error {
        self.free_memory(id);
        self.errors.remove(&id).expect("it has one")
    }

    /// Of an atomic that has finished, until another operation takes its id.
    #[inline]
    pub fn old_value(&self, id: OpId) -> u64 {
        if let Action::Atomic { old, .. } = self[id].action { old } else { 0 }
    }

    #[inline(always)]
    fn vacate(&mut self, id: OpId) {
        let op = &mut self.table[id as usize];
        op.phase = Phase::Vacant;
        if let Some(scope) = op.scope {
            self.scopes[scope as usize].descriptors -= 1;
        }
        self.in_use -= 1;
        let (slot, last) = (op.slot, std::mem::replace(&mut self.ids[self.in_use], id));
        if last != id {
            (self.ids[slot as usize], self[last].slot) = (last, slot);
        }
    }

    /// Leaves the operation's outcome to its scope.
    #[inline(always)]
    pub fn detach(&mut self, id: OpId) {
        self[id].holder = Holder::Nobody;
        if self.is_finished(id) {
            self.discard(id);
        }
    }

    #[inline(always)]
    fn discard(&mut self, id: OpId) {
        if self[id].has_error | self[id].owns_memory { self.discard_outcome(id) } else { self.vacate(id) }
    }

    #[cold]
    fn discard_outcome(&mut self, id: OpId) {
        self.free_memory(id);
        if let (Err(error), Some(scope)) = (self.take(id), self[id].scope) {
            self.scopes[scope as usize].error.get_or_insert(error);
        }
    }

    /// Has [`Self::next_watched`] report `place` when the operation finishes.
    pub fn watch(&mut self, id: OpId, place: usize) {
        self[id].holder = Holder::Watcher(place as u32);
    }

    /// The place of a watched operation that has finished.
    pub fn next_watched(&mut self) -> Option<usize> {
        self.finished_watched.pop().map(|place| place as usize)
    }

    /// Bounds the reports that nobody has asked for.
    pub fn limit_watched(&mut self, most: usize) {
        self.finished_watched.truncate(most);
    }

    #[inline]
    pub fn open_scope(&mut self) -> ScopeId {
        self.scopes.push(ScopeState::default());
        self.scopes.len() as ScopeId - 1
    }

    pub fn in_a_scope(&self) -> bool {
        !self.scopes.is_empty()
    }

    #[inline]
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
    pub fn named(&mut self, token: Token, source: usize) -> Option<&mut Op> {
        let op = self.table.get_mut(token.id as usize)?;
        let is_same = token.serial != 0 && op.serial == token.serial && op.peer() == Some(source);
        (is_same && matches!(op.phase, Phase::Moving | Phase::Unmatched)).then_some(op)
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

    fn with_rank_3() -> Op {
        Op::new(Action::Other, Some(3), None)
    }

    #[test]
    fn after_a_burst_only_what_is_in_use_is_searched() {
        let mut ops = Ops::default();
        let mut burst = Vec::from_iter((0..50_000).map(|_| ops.insert(with_rank_3())));
        fastrand::Rng::with_seed(1).shuffle(&mut burst);
        for id in burst.drain(2..) {
            ops.finish(id);
            ops.take(id).unwrap();
        }
        assert!(ops.used().count() == 2 && ops.unfinished().all(|id| burst.contains(&id)));
    }

    #[test]
    fn a_token_names_only_its_own_operation_while_that_waits() {
        let mut ops = Ops::default();
        let id = ops.insert(with_rank_3());
        let token = ops.token(id);
        assert!(ops.named(token, 3).is_some());
        assert!(ops.named(token, 4).is_none(), "another rank");
        assert!(ops.named(Token { id: 9, ..token }, 3).is_none(), "no such id");
        ops.finish(id);
        assert!(ops.named(token, 3).is_none(), "finished");
        ops.take(id).unwrap();
        assert_eq!(ops.insert(with_rank_3()), id);
        ops.token(id);
        assert!(ops.named(token, 3).is_none(), "the id's next user");
    }
}
