//! The handle of a non-blocking operation.

use std::fmt;
use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;

use super::state::State;
use crate::error::Located;
use crate::memory::Span;
use crate::progress::Runtime;
use crate::protocol::{Awaited, OpId, Status};
use crate::{Result, Scope, Team};

/// The handles that `wait_any` looks at between two polls.
const SCAN: usize = 64;

/// An operation of a [`Scope`]. Keep it to wait for this one, or drop it and leave that, and any
/// error, to the scope.
pub struct Pending<'s, O> {
    pub(super) team: &'s Team<'s>,
    /// `None` if it finished at once.
    pub(super) op: Option<OpId>,
    pub(super) kept: Kept,
    /// It is called once, after the operation has finished.
    pub(super) output: unsafe fn(Kept, Outcome) -> O,
}

/// What a handle keeps for its output: the parts of a slice, to which no reference may exist while an
/// operation uses it, or the old value of an atomic that finished at once.
#[derive(Clone, Copy)]
pub(super) struct Kept {
    start: *mut u8,
    len_or_value: u64,
}

impl Kept {
    pub const NOTHING: Self = Self::value(0);

    pub const fn value(old: u64) -> Self {
        Self { start: std::ptr::null_mut(), len_or_value: old }
    }

    #[inline]
    pub fn slice<T: Pod>(data: &mut [T]) -> (Self, Span<'_>) {
        let (len, span) = (data.len(), Span::of_mut(data));
        (Self { start: span.start(), len_or_value: len as u64 }, span)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Outcome<'a> {
    pub state: &'a State,
    pub op: Option<OpId>,
    /// Of a receive.
    pub status: Status,
    /// Of an atomic.
    pub old: u64,
}

/// # Safety
/// What was kept is a `&'s mut [T]` that nothing uses any more.
pub(super) unsafe fn give_back<'s, T>(kept: Kept, _: Outcome) -> &'s mut [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(kept.start.cast(), kept.len_or_value as usize) }
}

/// # Safety
/// As for [`give_back`].
pub(super) unsafe fn give_back_with_status<'s, T>(kept: Kept, outcome: Outcome) -> (Status, &'s mut [T]) {
    // SAFETY: the caller's promise.
    (outcome.status.in_elements_of(size_of::<T>()), unsafe { give_back(kept, outcome) })
}

impl<'s> Scope<'s, '_> {
    /// Waits for one of these operations, takes it out, and returns its index and output. Returns
    /// `None` when none is left. Draining a slice takes time in proportion to its length.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut results = vec![[0.0]; team.size()];
    /// team.scope(|scope| {
    ///     let receive = |(from, into)| Some(scope.recv(from, 0, into));
    ///     let mut pending = Vec::from_iter(results.iter_mut().map(|it| &mut it[..]).enumerate().map(receive));
    ///     while let Some((from, (_, result))) = scope.wait_any(&mut pending)? {
    ///         println!("rank {from} found {}", result[0]);
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn wait_any<O>(&self, pending: &mut [Option<Pending<'s, O>>]) -> Result<Option<(usize, O)>> {
        let _call = self.team.state.call("wait_any", 0);
        let index = self.team.state.enter_to_wait(|runtime| self.find_finished(runtime, pending));
        index
            .and_then(|index| Some(pending[index].take()?.wait().map(|output| (index, output))))
            .transpose()
            .located()
    }

    /// The caller may have changed any handle since the last call, so all must be looked at before
    /// a wait. But one that was seen before reports its place when it finishes, which ends the search.
    fn find_finished<O>(&self, runtime: &mut Runtime, pending: &[Option<Pending<'s, O>>]) -> Option<usize> {
        let is_over = |runtime: &mut Runtime, index: usize| {
            let handle = pending.get(index).and_then(Option::as_ref);
            handle.is_some_and(|handle| handle.op.is_none_or(|id| runtime.ops().is_finished(id)))
        };
        let reported = |runtime: &mut Runtime| loop {
            let index = runtime.ops().next_watched()?;
            if is_over(runtime, index) {
                break Some(index);
            }
        };
        let start = if pending.len() <= SCAN { 0 } else { self.next_to_scan.get() % pending.len() };
        let mut is_any_in_flight = false;
        for (scanned, index) in (start..pending.len()).chain(0..start).enumerate() {
            self.next_to_scan.set(index);
            if is_over(runtime, index) {
                runtime.ops().limit_watched(pending.len());
                return Some(index);
            }
            if let Some(Pending { op: Some(id), .. }) = pending[index] {
                runtime.ops().watch(id, index);
                is_any_in_flight = true;
            }
            if scanned % SCAN == SCAN - 1 {
                runtime.progress();
                if let Some(index) = reported(runtime) {
                    return Some(index);
                }
            }
        }
        is_any_in_flight.then(|| runtime.wait_for(Awaited::Other("wait_any", None), reported))
    }
}

impl<O> Pending<'_, O> {
    /// Makes progress, and tells whether the operation has finished.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// team.scope(|scope| {
    ///     let barrier = scope.barrier();
    ///     while !barrier.is_done() { /* compute */ }
    ///     Ok(())
    /// })?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn is_done(&self) -> bool {
        let _call = self.team.state.call("is_done", 0);
        self.op.is_none_or(|id| {
            let finished = |runtime: &mut Runtime| runtime.ops().is_finished(id).then_some(());
            self.team.state.enter(|runtime| runtime.try_for(finished)).is_some()
        })
    }

    /// Waits until the operation has finished.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// team.scope(|scope| scope.send(1, 0, &[1.5]).wait())?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn wait(mut self) -> Result<O> {
        let mut call = self.team.state.call("wait", 0);
        let mut outcome = Outcome {
            state: &self.team.state,
            op: self.op,
            status: Status::default(),
            old: self.kept.len_or_value,
        };
        if let Some(id) = self.op.take() {
            let status = self.team.state.enter_to_wait(|runtime| {
                let status = runtime.complete(id);
                outcome.old = runtime.ops().old_value(id);
                runtime.send_replies();
                status
            });
            outcome.status = self.team.renumbered(status.located()?);
            call.sample.bytes = outcome.status.bytes;
            fence(Ordering::Acquire);
        }
        // SAFETY: the operation has finished, and this consumes its only handle.
        Ok(unsafe { (self.output)(self.kept, outcome) })
    }

    /// Also tells whether the receive was still unmatched.
    #[track_caller]
    pub(super) fn withdraw(self) -> Result<(bool, O)> {
        let _call = self.team.state.call("cancel", 0);
        let was_unmatched =
            self.op.is_some_and(|id| self.team.state.enter(|runtime| runtime.engine.cancel(id)));
        Ok((was_unmatched, self.wait()?))
    }
}

impl<'s, T> Pending<'s, (Status, &'s mut [T])> {
    /// Withdraws the receive and gives the slice back. If a message has already matched, it is
    /// received, and its status comes back too.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut word = [0u64];
    /// let had_come = team.scope(|scope| Ok(scope.recv(None, 9, &mut word).cancel()?.0.is_some()))?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn cancel(self) -> Result<(Option<Status>, &'s mut [T])> {
        self.withdraw().map(|(was_unmatched, (status, slice))| ((!was_unmatched).then_some(status), slice))
    }
}

impl<O> fmt::Debug for Pending<'_, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}

impl<O> Drop for Pending<'_, O> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(id) = self.op {
            detach(self.team, id);
        }
    }
}

/// Out of line, so that dropping a handle is small enough to inline.
#[inline(never)]
fn detach(team: &Team, id: OpId) {
    team.state.enter(|runtime| runtime.ops().detach(id));
}
