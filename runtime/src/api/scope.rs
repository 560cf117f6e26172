//! Non-blocking operations.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use bytemuck::Pod;

use crate::job::{self, AbortOnUnwind};
use crate::memory::{Shared, Span};
use crate::message::{Awaited, Context, OpId, ScopeId, Status, Tag};
use crate::{Error, Remote, Result, World};

/// How long a scope whose body failed waits for what is still in flight.
const GRACE: Duration = Duration::from_secs(3);

/// Starts operations that run in the background. Memory lent to one stays borrowed until the scope
/// ends, by which time all have finished. See [`World::scope`].
pub struct Scope<'s, 'env: 's> {
    world: &'env World,
    id: ScopeId,
    /// Invariant in both, or a borrow could be shortened to end before the scope does.
    lifetimes: PhantomData<(Cell<&'s ()>, Cell<&'env ()>)>,
}

enum State {
    Finished,
    InFlight(OpId),
    /// Its handle always passes the error on, so the handle's destructor stays small.
    Refused(ManuallyDrop<Error>),
}

/// An operation of a [`Scope`]. Keep it to wait for this one, or drop it and leave that, and any
/// error, to the scope.
pub struct Pending<'s, O> {
    world: &'s World,
    scope: ScopeId,
    state: State,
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

impl World {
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
    /// fails, its unmatched receives are cancelled; should other operations not finish within a few
    /// seconds, or the body panic, the job ends, since their memory can't be handed back.
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> Result<R>,
    ) -> Result<R> {
        let scope = Scope::open(self);
        AbortOnUnwind("a scope").around(|| {
            let result = body(&scope);
            if let Err(error) = &result {
                scope.abandon(error);
            }
            let finished = scope.wait_all();
            scope.close();
            result.and_then(|value| finished.map(|()| value))
        })
    }
}

impl<'s, 'env> Scope<'s, 'env> {
    fn open(world: &'env World) -> Self {
        let scopes = &mut world.runtime().engine.ops.scopes;
        scopes.push(Default::default());
        Self { world, id: scopes.len() as ScopeId - 1, lifetimes: PhantomData }
    }

    fn close(&self) {
        let engine = &mut self.world.runtime().engine;
        engine.ops.scopes.pop();
        if let Some(verbs) = &mut engine.links.verbs {
            verbs.end_scope(self.id);
        }
    }

    #[cold]
    fn abandon(&self, error: &Error) {
        let (mut runtime, start) = (self.world.runtime(), Instant::now());
        for id in runtime.engine.ops.unfinished_in(self.id).collect::<Vec<_>>() {
            runtime.engine.cancel(id);
        }
        while runtime.engine.ops.scopes[self.id as usize].unfinished > 0 {
            if start.elapsed() > GRACE {
                job::abort(format_args!("{error} (in a scope whose operations are still in flight)"));
            }
            runtime.catch_up();
            std::thread::yield_now();
        }
    }

    #[inline(always)]
    fn pending<O>(
        &'s self,
        started: Result<Option<OpId>>,
        lent: Lent,
        output: unsafe fn(Lent, Status) -> O,
    ) -> Pending<'s, O> {
        let state = started.map_or_else(
            |error| State::Refused(ManuallyDrop::new(error)),
            |op| op.map_or(State::Finished, State::InFlight),
        );
        Pending { world: self.world, scope: self.id, state, lent, output }
    }

    /// Starts a [`World::put`]. Unfinished operations have no order among them.
    #[inline]
    pub fn put<T: Pod>(&'s self, to: Remote<'s, T>, data: &'s [T]) -> Pending<'s, ()> {
        // SAFETY: here and below, the borrows last for `'s`, and the scope waits before that ends.
        let started = unsafe { self.world.start_put(to, Span::of(data), Some(self.id)) };
        self.pending(started, NOTHING, |_, _| ())
    }

    /// Starts a [`World::get`]. Waiting gives the slice back.
    #[inline]
    pub fn get<T: Pod>(&'s self, from: Remote<'s, T>, into: &'s mut [T]) -> Pending<'s, &'s mut [T]> {
        let (len, into) = (into.len(), Span::of_mut(into));
        // SAFETY: see `put`.
        let started = unsafe { self.world.start_get(from, into, Some(self.id)) };
        // SAFETY: the output is made once, after the get has finished.
        self.pending(started, (into.start, len), |lent, _| unsafe { give_back(lent) })
    }

    /// Starts a [`World::put_shared`].
    #[inline]
    pub fn put_shared<T: Pod>(&'s self, to: Remote<'s, T>, data: Shared<'s, T>) -> Pending<'s, ()> {
        // SAFETY: see `put`.
        let started = unsafe { self.world.start_put(to, data.span(), Some(self.id)) };
        self.pending(started, NOTHING, |_, _| ())
    }

    /// Starts a [`World::get_shared`]. Many may be in flight into one view.
    #[inline]
    pub fn get_shared<T: Pod>(&'s self, from: Remote<'s, T>, into: Shared<'s, T>) -> Pending<'s, ()> {
        // SAFETY: see `put`.
        let started = unsafe { self.world.start_get(from, into.span(), Some(self.id)) };
        self.pending(started, NOTHING, |_, _| ())
    }

    /// Starts a [`World::send`], without waiting for the peer.
    #[inline]
    pub fn send<T: Pod>(&'s self, to: usize, tag: Tag, data: &'s [T]) -> Pending<'s, ()> {
        // SAFETY: see `put`.
        let started = unsafe { self.world.start_send(to, tag, Span::of(data), Some(self.id)) };
        self.pending(started, NOTHING, |_, _| ())
    }

    /// Starts a [`World::recv`]. Waiting gives the whole slice back, with the message at its start.
    #[inline]
    pub fn recv<T: Pod>(
        &'s self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
        into: &'s mut [T],
    ) -> Pending<'s, (Status, &'s mut [T])> {
        let (len, into) = (into.len(), Span::of_mut(into));
        let started = self.world.pattern(from.into(), tag.into()).map(|pattern| {
            // SAFETY: see `put`.
            Some(unsafe { self.world.runtime().engine.receive(Context::User, pattern, into, Some(self.id)) })
        });
        // SAFETY: the output is made once, after the receive has finished.
        self.pending(started, (into.start, len), |lent, status| (status, unsafe { give_back(lent) }))
    }

    /// Waits for everything started in this scope so far. Returns the first error of an operation
    /// whose handle was dropped.
    pub fn wait_all(&self) -> Result<()> {
        let (mut runtime, index) = (self.world.runtime(), self.id as usize);
        runtime
            .wait_until(Awaited::Scope(self.id), |runtime| runtime.engine.ops.scopes[index].unfinished == 0);
        runtime.send_replies();
        runtime.engine.ops.scopes[index].error.take().map_or(Ok(()), Err)
    }

    /// Waits for one of these operations, takes it out, and returns its index and output. Returns
    /// `None` when none is left.
    pub fn wait_any<O>(&self, pending: &mut [Option<Pending<'s, O>>]) -> Result<Option<(usize, O)>> {
        let Some(first) = pending.iter().flatten().next() else { return Ok(None) };
        let mut index = pending.iter().position(Option::is_some);
        if let State::InFlight(id) = first.state {
            self.world.runtime().wait_until(Awaited::AnyOf(id), |runtime| {
                let is_over = |pending: &Pending<'s, O>| {
                    pending.in_flight().is_none_or(|id| runtime.engine.ops.is_finished(id))
                };
                index = pending.iter().position(|slot| slot.as_ref().is_some_and(is_over));
                index.is_some()
            });
        }
        index.and_then(|index| Some(pending[index].take()?.wait().map(|output| (index, output)))).transpose()
    }
}

impl<O> Pending<'_, O> {
    #[inline]
    fn in_flight(&self) -> Option<OpId> {
        if let State::InFlight(id) = self.state { Some(id) } else { None }
    }

    /// Makes progress, and tells whether the operation has finished.
    pub fn is_done(&self) -> bool {
        self.in_flight().is_none_or(|id| {
            let mut runtime = self.world.runtime();
            if !runtime.engine.ops.is_finished(id) {
                runtime.catch_up();
            }
            runtime.engine.ops.is_finished(id)
        })
    }

    /// Waits until the operation has finished.
    #[inline]
    pub fn wait(mut self) -> Result<O> {
        let status = match std::mem::replace(&mut self.state, State::Finished) {
            State::Finished => Status::default(),
            State::Refused(error) => return Err(ManuallyDrop::into_inner(error)),
            State::InFlight(id) => {
                let mut runtime = self.world.runtime();
                let status = runtime.complete(id);
                runtime.send_replies();
                status?
            }
        };
        // SAFETY: the operation has finished, and this consumes its only handle.
        Ok(unsafe { (self.output)(self.lent, status) })
    }
}

impl<'s, T> Pending<'s, (Status, &'s mut [T])> {
    /// Withdraws the receive and gives the slice back. If a message has already matched, it is
    /// received, and its status comes back too.
    pub fn cancel(self) -> Result<(Option<Status>, &'s mut [T])> {
        let cancelled = self.in_flight().is_some_and(|id| self.world.runtime().engine.cancel(id));
        self.wait().map(|(status, slice)| ((!cancelled).then_some(status), slice))
    }
}

impl<O> Drop for Pending<'_, O> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn report(world: &World, scope: ScopeId, error: ManuallyDrop<Error>) {
            world.runtime().engine.ops.report(scope, ManuallyDrop::into_inner(error));
        }
        match std::mem::replace(&mut self.state, State::Finished) {
            State::Finished => {}
            State::InFlight(id) => self.world.runtime().engine.ops.detach(id),
            State::Refused(error) => report(self.world, self.scope, error),
        }
    }
}
