//! Non-blocking operations.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;

use crate::collective::CallKind;
use crate::error::Located;
use crate::job::{self, AbortOnUnwind};
use crate::memory::{Shared, Span};
use crate::progress::Runtime;
use crate::protocol::{Atomic, Awaited, Engine, OpId, ScopeId, Status, Tag};
use crate::{Error, Number, Reduction, Remote, Result, Team};

/// The handles that `wait_any` looks at between two polls.
const SCAN: usize = 64;

/// Starts operations that run in the background. Memory lent to one stays borrowed until the scope
/// ends, by which time all have finished. See [`Team::scope`].
pub struct Scope<'s, 'env: 's> {
    team: &'env Team<'env>,
    id: ScopeId,
    /// Where `wait_any` goes on with its search.
    next_to_scan: Cell<usize>,
    /// Invariant in both, or a borrow could be shortened to end before the scope does.
    lifetimes: PhantomData<(Cell<&'s ()>, Cell<&'env ()>)>,
}

/// An operation of a [`Scope`]. Keep it to wait for this one, or drop it and leave that, and any
/// error, to the scope.
pub struct Pending<'s, O> {
    team: &'s Team<'s>,
    /// `None` if it finished at once.
    op: Option<OpId>,
    lent: Lent,
    output: unsafe fn(Lent, Status) -> O,
}

/// The start and element count of a slice. No reference may exist while an operation writes there.
type Lent = (*mut u8, usize);

const NOTHING: Lent = (std::ptr::null_mut(), 0);

/// # Safety
/// The parts came from a `&'s mut [T]` that nothing uses any more.
unsafe fn give_back<'s, T>((start, len): Lent) -> &'s mut [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(start.cast(), len) }
}

impl Team<'_> {
    /// Runs `body`, then waits for every operation that it started.
    ///
    /// ```no_run
    /// # fn shift(world: &spmd::World, out: &[f64], into: &mut [f64]) -> spmd::Result<()> {
    /// let (me, n) = (world.rank(), world.size());
    /// world.scope(|scope| {
    ///     scope.recv((me + n - 1) % n, 0, into);
    ///     scope.send((me + 1) % n, 0, out);
    ///     Ok(())
    /// })
    /// # }
    /// ```
    ///
    /// The error is the body's, or else the first that no [`Pending::wait`] returned. If the body
    /// fails, its unmatched sends and receives are withdrawn. The rest must finish before their memory
    /// is handed back, which can take a runtime call by a peer; the error is printed meanwhile. A panic
    /// in the body ends the job.
    #[track_caller]
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.try_scope(body)
    }

    /// [`scope`](Self::scope) for a body with an error type of its own, such as `Box<dyn Error>`.
    #[inline]
    #[track_caller]
    pub fn try_scope<'env, R, E: From<Error> + fmt::Display>(
        &'env self,
        body: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> std::result::Result<R, E>,
    ) -> std::result::Result<R, E> {
        let scope = Scope::open(self);
        let (result, finished) = AbortOnUnwind("a scope").around(|| {
            let result = body(&scope);
            if let Err(error) = &result
                && !self.state.enter(|runtime| runtime.abandon_scope(scope.id))
            {
                job::say(format_args!("a scope has failed, and waits for its operations in flight: {error}"));
            }
            (result, scope.close())
        });
        let value = result?;
        Ok(finished.located().map(|()| value)?)
    }
}

impl<'s, 'env> Scope<'s, 'env> {
    fn open(team: &'env Team<'env>) -> Self {
        let id = team.state.enter(|runtime| runtime.ops().open_scope());
        Self { team, id, next_to_scan: Cell::new(0), lifetimes: PhantomData }
    }

    fn close(&self) -> Result<()> {
        self.team.state.enter(|runtime| {
            runtime.finish_scope(self.id);
            runtime.engine().close_scope(self.id)
        })
    }

    #[inline(always)]
    fn pending<O>(
        &'s self,
        started: Result<Option<OpId>>,
        lent: Lent,
        output: unsafe fn(Lent, Status) -> O,
    ) -> Pending<'s, O> {
        let refuse =
            |error| Some(self.team.state.enter(|runtime| runtime.ops().insert_refused(self.id, error)));
        Pending { team: self.team, op: started.unwrap_or_else(refuse), lent, output }
    }

    /// Starts a [`World::put`](crate::World::put). Unfinished operations have no order among them.
    #[inline]
    #[track_caller]
    pub fn put<T: Pod>(&'s self, to: Remote<'s, T>, data: &'s [T]) -> Pending<'s, ()> {
        // SAFETY: here and below, the borrows last for `'s`, and the scope waits before that ends.
        let started = unsafe { self.team.world().start_put(to, Span::of(data), Some(self.id)) };
        self.pending(started, NOTHING, |_, _| ())
    }

    /// [`put`](Self::put) of a slice that waiting gives back, to be filled again.
    #[inline]
    #[track_caller]
    pub fn put_mut<T: Pod>(&'s self, to: Remote<'s, T>, data: &'s mut [T]) -> Pending<'s, &'s mut [T]> {
        let (len, data) = (data.len(), Span::of_mut(data));
        // SAFETY: see `put`.
        let started = unsafe { self.team.world().start_put(to, data, Some(self.id)) };
        // SAFETY: the output is made once, after the put has finished.
        self.pending(started, (data.start, len), |lent, _| unsafe { give_back(lent) })
    }

    /// Starts to add `value` to the first element of `at`, as [`World::fetch_add`](crate::World::fetch_add) does. Once it has
    /// finished, the sum is there. Unlike that call, it tells nothing of earlier puts: see [`World::quiet`](crate::World::quiet).
    #[inline]
    #[track_caller]
    pub fn add(&'s self, at: Remote<'s, u64>, value: u64) -> Pending<'s, ()> {
        let queue = |engine: &mut Engine, to, remote| engine.add(to, remote, value, self.id);
        self.pending(self.team.world().start_add(at, value, queue).map(|done| done.err()), NOTHING, |_, _| ())
    }

    /// Starts a [`World::fetch_add`](crate::World::fetch_add), on the terms of [`add`](Self::add). Waiting gives the old value.
    #[inline]
    #[track_caller]
    pub fn fetch_add(&'s self, at: Remote<'s, u64>, value: u64) -> Pending<'s, u64> {
        let queue =
            |engine: &mut Engine, to, remote| engine.atomic(to, remote, Atomic::add(value), Some(self.id));
        match self.team.world().start_add(at, value, queue) {
            Ok(Ok(old)) => self.pending(Ok(None), (NOTHING.0, old as usize), |(_, old), _| old as u64),
            Ok(Err(id)) => {
                let place = self.team.state.enter(|runtime| runtime.engine().old_value(id));
                self.pending(Ok(Some(id)), (place.cast(), 0), |(place, _), _| {
                    fence(Ordering::Acquire);
                    // SAFETY: the output is made as the wait ends, before another atomic can start.
                    unsafe { *place.cast() }
                })
            }
            Err(error) => self.pending(Err(error), NOTHING, |_, _| 0),
        }
    }

    /// Starts a [`World::get`](crate::World::get). Waiting gives the slice back.
    #[inline]
    #[track_caller]
    pub fn get<T: Pod>(&'s self, from: Remote<'s, T>, into: &'s mut [T]) -> Pending<'s, &'s mut [T]> {
        let (len, into) = (into.len(), Span::of_mut(into));
        // SAFETY: see `put`.
        let started = unsafe { self.team.world().start_get(from, into, Some(self.id)) };
        // SAFETY: the output is made once, after the get has finished.
        self.pending(started, (into.start, len), |lent, _| unsafe { give_back(lent) })
    }

    /// Starts a [`World::put_shared`](crate::World::put_shared).
    #[inline]
    #[track_caller]
    pub fn put_shared<T: Pod>(&'s self, to: Remote<'s, T>, data: Shared<'s, T>) -> Pending<'s, ()> {
        // SAFETY: see `put`.
        let started = unsafe { self.team.world().start_put(to, data.span(), Some(self.id)) };
        self.pending(started, NOTHING, |_, _| ())
    }

    /// Starts a [`World::get_shared`](crate::World::get_shared). Many may be in flight into one view.
    #[inline]
    #[track_caller]
    pub fn get_shared<T: Pod>(&'s self, from: Remote<'s, T>, into: Shared<'s, T>) -> Pending<'s, ()> {
        // SAFETY: see `put`.
        let started = unsafe { self.team.world().start_get(from, into.span(), Some(self.id)) };
        self.pending(started, NOTHING, |_, _| ())
    }

    /// Starts a [`Team::send`], without waiting for the peer.
    #[inline]
    #[track_caller]
    pub fn send<T: Pod>(&'s self, to: usize, tag: Tag, data: &'s [T]) -> Pending<'s, ()> {
        // SAFETY: see `put`.
        let started = unsafe { self.start_send::<T>(to, tag, Span::of(data)) };
        self.pending(started, NOTHING, |_, _| ())
    }

    /// [`send`](Self::send) of a slice that waiting gives back, to be filled again.
    #[inline]
    #[track_caller]
    pub fn send_mut<T: Pod>(&'s self, to: usize, tag: Tag, data: &'s mut [T]) -> Pending<'s, &'s mut [T]> {
        let (len, data) = (data.len(), Span::of_mut(data));
        // SAFETY: see `put`.
        let started = unsafe { self.start_send::<T>(to, tag, data) };
        // SAFETY: the output is made once, after the send has finished.
        self.pending(started, (data.start, len), |lent, _| unsafe { give_back(lent) })
    }

    /// # Safety
    /// `data` is borrowed for `'s`.
    #[inline(always)]
    #[track_caller]
    unsafe fn start_send<T: Pod>(&self, to: usize, tag: Tag, data: Span) -> Result<Option<OpId>> {
        let to = self.team.member(to)?;
        self.team.state.count(0);
        Ok(self.team.state.enter(|runtime| {
            let envelope = self.team.envelope::<T>(runtime, tag);
            // SAFETY: the caller's promise.
            unsafe { runtime.start_send(to, envelope, data, Some(self.id)) }
        }))
    }

    /// Starts a [`Team::recv`]. Waiting gives the whole slice back, with the message at its start.
    #[inline]
    #[track_caller]
    pub fn recv<T: Pod>(
        &'s self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
        into: &'s mut [T],
    ) -> Pending<'s, (Status, &'s mut [T])> {
        let (len, into) = (into.len(), Span::of_mut(into));
        // SAFETY: see `put`.
        let started = unsafe { self.start_receive::<T>(from.into(), tag.into(), into) };
        // SAFETY: the output is made once, after the receive has finished.
        self.pending(started, (into.start, len), |lent, status| (status, unsafe { give_back(lent) }))
    }

    /// [`recv`](Self::recv) into a view. Many may be pending into one, which then holds a mix of their bytes.
    #[inline]
    #[track_caller]
    pub fn recv_shared<T: Pod>(
        &'s self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
        into: Shared<'s, T>,
    ) -> Pending<'s, Status> {
        // SAFETY: see `put`. No reference points into a view, and any bytes are a `T`.
        let started = unsafe { self.start_receive::<T>(from.into(), tag.into(), into.span()) };
        self.pending(started, NOTHING, |_, status| status)
    }

    /// # Safety
    /// `into` is valid until the scope ends.
    #[inline(always)]
    #[track_caller]
    unsafe fn start_receive<T: Pod>(
        &self,
        from: Option<usize>,
        tag: Option<Tag>,
        into: Span,
    ) -> Result<Option<OpId>> {
        let pattern = self.team.pattern(from, tag)?;
        Ok(Some(self.team.state.enter(|runtime| {
            let element = runtime.element::<T>();
            // SAFETY: the caller's promise.
            unsafe {
                runtime.engine().receive(self.team.members.context(), pattern, element, into, Some(self.id))
            }
        })))
    }

    /// Starts a [`Team::barrier`]. All ranks must start it in a scope, in the same order among
    /// their other collectives.
    pub fn barrier(&'s self) -> Pending<'s, ()> {
        let started = self.team.collectively(|job| job.start_barrier(self.id));
        self.pending(Ok(Some(started)), NOTHING, |_, _| ())
    }

    /// Starts a [`Team::allreduce`], on the terms of [`barrier`](Self::barrier). Waiting gives the
    /// slice back.
    #[track_caller]
    pub fn allreduce<T: Number>(
        &'s self,
        reduction: Reduction,
        data: &'s mut [T],
    ) -> Pending<'s, &'s mut [T]> {
        let (len, data) = (data.len(), Span::of_mut(data));
        let started = self.team.accepted(CallKind::ScopeAllreduce, reduction.check::<T>()).map(|()| {
            // SAFETY: see `put`.
            Some(self.team.collectively(|job| unsafe { job.start_allreduce::<T>(reduction, data, self.id) }))
        });
        // SAFETY: the output is made once, after the reduction has finished.
        self.pending(started, (data.start, len), |lent, _| unsafe { give_back(lent) })
    }

    /// Waits for everything started in this scope so far. Returns the first error of an operation
    /// whose handle was dropped.
    #[track_caller]
    pub fn wait_all(&self) -> Result<()> {
        self.team
            .state
            .enter(|runtime| {
                runtime.finish_scope(self.id);
                runtime.ops().take_error(self.id)
            })
            .located()
    }

    /// Waits for one of these operations, takes it out, and returns its index and output. Returns
    /// `None` when none is left. Draining a slice takes time in proportion to its length.
    #[track_caller]
    pub fn wait_any<O>(&self, pending: &mut [Option<Pending<'s, O>>]) -> Result<Option<(usize, O)>> {
        let index = self.team.state.enter(|runtime| self.find_finished(runtime, pending));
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
        let mut in_flight = None;
        for (scanned, index) in (start..pending.len()).chain(0..start).enumerate() {
            self.next_to_scan.set(index);
            if is_over(runtime, index) {
                runtime.ops().limit_watched(pending.len());
                return Some(index);
            }
            if let Some(Pending { op: Some(id), .. }) = pending[index] {
                runtime.ops().watch(id, index);
                in_flight = in_flight.or(Some(id));
            }
            if scanned % SCAN == SCAN - 1 {
                runtime.progress();
                if let Some(index) = reported(runtime) {
                    return Some(index);
                }
            }
        }
        Some(runtime.wait_for(Awaited::AnyOf(in_flight?), reported))
    }
}

impl<O> Pending<'_, O> {
    /// Makes progress, and tells whether the operation has finished.
    pub fn is_done(&self) -> bool {
        self.op.is_none_or(|id| {
            let finished = |runtime: &mut Runtime| runtime.ops().is_finished(id).then_some(());
            self.team.state.enter(|runtime| runtime.try_for(finished)).is_some()
        })
    }

    /// Waits until the operation has finished.
    #[inline]
    #[track_caller]
    pub fn wait(mut self) -> Result<O> {
        let status = match self.op.take() {
            None => Status::default(),
            Some(id) => self
                .team
                .state
                .enter(|runtime| {
                    runtime.ops().stay_for(id);
                    let status = runtime.complete(id);
                    runtime.send_replies();
                    status
                })
                .located()?,
        };
        // SAFETY: the operation has finished, and this consumes its only handle.
        Ok(unsafe { (self.output)(self.lent, self.team.renumbered(status)) })
    }
}

impl<'s, T> Pending<'s, (Status, &'s mut [T])> {
    /// Withdraws the receive and gives the slice back. If a message has already matched, it is
    /// received, and its status comes back too.
    #[track_caller]
    pub fn cancel(self) -> Result<(Option<Status>, &'s mut [T])> {
        let cancelled =
            self.op.is_some_and(|id| self.team.state.enter(|runtime| runtime.engine().cancel(id)));
        self.wait().map(|(status, slice)| ((!cancelled).then_some(status), slice))
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("depth", &self.id).finish_non_exhaustive()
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
            self.team.state.enter(|runtime| runtime.ops().detach(id));
        }
    }
}
