//! Non-blocking operations.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::atomics::{Ran, run_here_or};
use super::one_sided::{get_or, put_or};
use super::pending::{Kept, Outcome, give_back, give_back_with_status};
use crate::collective::CallKind;
use crate::error::Located;
use crate::job::{self, AbortOnUnwind};
use crate::memory::{Shared, Source, Span};
use crate::progress::Runtime;
use crate::protocol::{OpId, ScopeId, Sender, Status, Tag};
use crate::transport::{Atomic, AtomicKind};
use crate::{Error, Number, Pending, Reduction, Remote, Result, Team};

/// Starts operations that run in the background. Memory lent to one stays borrowed until the scope
/// ends, by which time all have finished. See [`Team::scope`].
pub struct Scope<'s, 'env: 's> {
    pub(super) team: &'env Team<'env>,
    pub(super) id: ScopeId,
    /// Where `wait_any` goes on with its search.
    pub(super) next_to_scan: Cell<usize>,
    /// Invariant in both, or a borrow could be shortened to end before the scope does.
    lifetimes: PhantomData<(Cell<&'s ()>, Cell<&'env ()>)>,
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
        Scope::run(self, "scope", body)
    }

    /// [`scope`](Self::scope) for a body with an error type of its own, such as `Box<dyn Error>`.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let sent: Result<(), Box<dyn std::error::Error>> = team.try_scope(|scope| {
    ///     let to = std::env::var("PARTNER")?.parse()?;
    ///     Ok(scope.send(to, 0, &[1.5]).wait()?)
    /// });
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn try_scope<'env, R, E: From<Error> + fmt::Display>(
        &'env self,
        body: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> std::result::Result<R, E>,
    ) -> std::result::Result<R, E> {
        Scope::run(self, "try_scope", body)
    }
}

impl<'env> Scope<'_, 'env> {
    #[inline]
    #[track_caller]
    fn run<R, E: From<Error> + fmt::Display>(
        team: &'env Team<'env>,
        name: &'static str,
        body: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> std::result::Result<R, E>,
    ) -> std::result::Result<R, E> {
        let id = team.state.enter(|runtime| runtime.ops().open_scope());
        let scope = Scope { team, id, next_to_scan: Cell::new(0), lifetimes: PhantomData };
        let guard = AbortOnUnwind("a scope");
        let result = body(&scope);
        let _call = team.state.call(name, 0);
        if let Err(error) = &result
            && !team.state.enter(|runtime| runtime.abandon_scope(id))
        {
            job::say(format_args!("a scope has failed, and waits for its operations in flight: {error}"));
        }
        let finished = team.state.enter_to_wait(|runtime| {
            runtime.engine.links().await_scope(id);
            runtime.finish_scope(id);
            runtime.engine.close_scope(id)
        });
        std::mem::forget(guard);
        let value = result?;
        Ok(finished.located().map(|()| value)?)
    }
}

impl<'s> Scope<'s, '_> {
    #[inline]
    fn lend<Access>(&'s self, span: Span<'s, Access>) -> Span<'static, Access> {
        // SAFETY: the scope waits for its operations before `'s` ends, and a handle gives memory back
        // only after its operation.
        unsafe { span.lend() }
    }

    /// `None` stands for an operation that has already finished.
    #[inline(always)]
    pub(super) fn pending<O>(
        &'s self,
        started: Result<Option<OpId>>,
        kept: Kept,
        output: unsafe fn(Kept, Outcome) -> O,
    ) -> Pending<'s, O> {
        let refuse =
            |error| Some(self.team.state.enter(|runtime| runtime.ops().insert_refused(self.id, error)));
        Pending { team: self.team, op: started.unwrap_or_else(refuse), kept, output }
    }

    #[inline(always)]
    #[track_caller]
    fn start_put<T: Pod>(&'s self, to: Remote<'s, T>, data: Source<'s>) -> Result<Option<OpId>> {
        let (data, scope) = (self.lend(data), self.id);
        put_or(
            to,
            data,
            #[inline(always)]
            |state, rank, remote| {
                state.enter(
                    #[inline(always)]
                    |runtime| runtime.engine.transfers.put(rank, remote, data, Some(scope)),
                )
            },
        )
    }

    #[inline(always)]
    #[track_caller]
    fn start_get<T: Pod>(&'s self, from: Remote<'s, T>, into: Span<'s>) -> Result<Option<OpId>> {
        let (into, scope) = (self.lend(into), self.id);
        get_or(from, into, |state, rank, remote| {
            state.enter(|runtime| runtime.engine.transfers.get(rank, remote, into, Some(scope)))
        })
    }

    #[inline(always)]
    #[track_caller]
    fn start_add<O>(
        &'s self,
        at: Remote<'s, u64>,
        value: u64,
        output: unsafe fn(Kept, Outcome) -> O,
    ) -> Pending<'s, O> {
        let add = Atomic { kind: AtomicKind::Add, operands: [value, 0] };
        let start = |runtime: &mut Runtime, rank, remote| {
            runtime.engine.transfers.atomic(rank, remote, add, Some(self.id))
        };
        match run_here_or(at, add, |_, _| (), start) {
            Ok(Ran::Here(old)) => self.pending(Ok(None), Kept::value(old), output),
            Ok(Ran::Remotely(id)) => {
                self.team.state.count_queued();
                self.pending(Ok(Some(id)), Kept::NOTHING, output)
            }
            Err(error) => self.pending(Err(error), Kept::NOTHING, output),
        }
    }

    #[inline(always)]
    #[track_caller]
    fn start_send<T: Pod>(&'s self, to: usize, tag: Tag, data: Source<'s>) -> Result<Option<OpId>> {
        let to = self.team.member(to)?;
        Ok(self.team.state.enter(|runtime| {
            let envelope = self.team.envelope::<T>(runtime, tag);
            runtime.start_send(to, envelope, self.lend(data), Sender::InScope(self.id))
        }))
    }

    #[inline(always)]
    #[track_caller]
    fn start_receive<T: Pod>(
        &'s self,
        from: Option<usize>,
        tag: Option<Tag>,
        into: Span<'s>,
    ) -> Result<Option<OpId>> {
        let pattern = self.team.pattern(from, tag)?;
        Ok(Some(self.team.state.enter(|runtime| {
            let element = runtime.element::<T>();
            runtime.engine.receive(pattern, element, self.lend(into), Some(self.id))
        })))
    }

    /// Starts a [`Team::send`], without waiting for the peer.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// team.scope(|scope| scope.send(1, 0, &[1.5, 2.5]).wait())?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn send<T: Pod>(&'s self, to: usize, tag: Tag, data: &'s [T]) -> Pending<'s, ()> {
        let started = self.team.state.short_call(
            "send",
            size_of_val(data),
            #[inline(always)]
            move || self.start_send::<T>(to, tag, Source::of(data)),
            |_| 0,
        );
        self.pending(started, Kept::NOTHING, |_, _| ())
    }

    /// [`send`](Self::send) of a slice that waiting gives back, to be filled again.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut block = [0; 64];
    /// team.scope(|scope| Ok(scope.send_mut(1, 0, &mut block).wait()?.fill(1)))?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn send_mut<T: Pod>(&'s self, to: usize, tag: Tag, data: &'s mut [T]) -> Pending<'s, &'s mut [T]> {
        let _call = self.team.state.call("send_mut", size_of_val(data));
        let (kept, data) = Kept::slice(data);
        self.pending(self.start_send::<T>(to, tag, data.source()), kept, give_back)
    }

    /// Starts a [`Team::recv`]. Waiting gives the whole slice back, with the message at its start.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut halo = [0.0; 64];
    /// team.scope(|scope| Ok(scope.recv(1, 0, &mut halo).wait()?.0))?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn recv<T: Pod>(
        &'s self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
        into: &'s mut [T],
    ) -> Pending<'s, (Status, &'s mut [T])> {
        let (from, tag, (kept, into)) = (from.into(), tag.into(), Kept::slice(into));
        let started = self.team.state.short_call(
            "recv",
            into.len(),
            #[inline(always)]
            move || self.start_receive::<T>(from, tag, into),
            |_| 0,
        );
        self.pending(started, kept, give_back_with_status)
    }

    /// [`recv`](Self::recv) into a view. Many may be pending into one, which then holds a mix of their bytes.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World, team: &spmd::Team) -> spmd::Result<()> {
    /// let inbox = world.region::<f64>(64)?;
    /// team.scope(|scope| scope.recv_shared(1, 0, inbox.local()).wait())?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn recv_shared<T: Pod>(
        &'s self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
        into: Shared<'s, T>,
    ) -> Pending<'s, Status> {
        let _call = self.team.state.call("recv_shared", into.span().len());
        self.pending(
            self.start_receive::<T>(from.into(), tag.into(), into.span()),
            Kept::NOTHING,
            |_, outcome| outcome.status.in_elements_of(size_of::<T>()),
        )
    }

    /// Starts a [`World::put`](crate::World::put). Unfinished operations have no order among them.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World, team: &spmd::Team) -> spmd::Result<()> {
    /// let region = world.region::<f64>(2)?;
    /// team.scope(|scope| scope.put(region.at(1), &[1.5, 2.5]).wait())?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn put<T: Pod>(&'s self, to: Remote<'s, T>, data: &'s [T]) -> Pending<'s, ()> {
        let started = self.team.state.short_call(
            "put",
            size_of_val(data),
            #[inline(always)]
            move || self.start_put(to, Source::of(data)),
            |_| 0,
        );
        self.pending(started, Kept::NOTHING, |_, _| ())
    }

    /// [`put`](Self::put) of a slice that waiting gives back, to be filled again.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World, team: &spmd::Team) -> spmd::Result<()> {
    /// let (region, mut block) = (world.region(64)?, [0; 64]);
    /// team.scope(|scope| Ok(scope.put_mut(region.at(1), &mut block).wait()?.fill(1)))?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn put_mut<T: Pod>(&'s self, to: Remote<'s, T>, data: &'s mut [T]) -> Pending<'s, &'s mut [T]> {
        let _call = self.team.state.call("put_mut", size_of_val(data));
        let (kept, data) = Kept::slice(data);
        self.pending(self.start_put(to, data.source()), kept, give_back)
    }

    /// Starts a [`World::put_shared`](crate::World::put_shared).
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World, team: &spmd::Team) -> spmd::Result<()> {
    /// let (a, b) = (world.region::<f64>(64)?, world.region(64)?);
    /// team.scope(|scope| scope.put_shared(b.at(1), a.local()).wait())?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn put_shared<T: Pod>(&'s self, to: Remote<'s, T>, data: Shared<'s, T>) -> Pending<'s, ()> {
        let _call = self.team.state.call("put_shared", data.span().len());
        self.pending(self.start_put(to, data.span().source()), Kept::NOTHING, |_, _| ())
    }

    /// Starts a [`World::get`](crate::World::get). Waiting gives the slice back.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World, team: &spmd::Team) -> spmd::Result<()> {
    /// let (region, mut copy) = (world.region(64)?, [0.0; 64]);
    /// let first = team.scope(|scope| Ok(scope.get(region.at(1), &mut copy).wait()?[0]))?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn get<T: Pod>(&'s self, from: Remote<'s, T>, into: &'s mut [T]) -> Pending<'s, &'s mut [T]> {
        let _call = self.team.state.call("get", size_of_val(into));
        let (kept, into) = Kept::slice(into);
        self.pending(self.start_get(from, into), kept, give_back)
    }

    /// Starts a [`World::get_shared`](crate::World::get_shared). Many may be in flight into one view.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World, team: &spmd::Team) -> spmd::Result<()> {
    /// let (a, b) = (world.region::<f64>(64)?, world.region(64)?);
    /// team.scope(|scope| scope.get_shared(a.at(1), b.local()).wait())?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn get_shared<T: Pod>(&'s self, from: Remote<'s, T>, into: Shared<'s, T>) -> Pending<'s, ()> {
        let _call = self.team.state.call("get_shared", into.span().len());
        self.pending(self.start_get(from, into.span()), Kept::NOTHING, |_, _| ())
    }

    /// Starts to add `value` to the first element of `at`, as [`World::fetch_add`](crate::World::fetch_add) does.
    /// Once it has finished, the sum is there. Unlike that call, it tells nothing of earlier puts: see
    /// [`World::quiet`](crate::World::quiet).
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World, team: &spmd::Team) -> spmd::Result<()> {
    /// let counts = world.region(64)?;
    /// team.scope(|scope| scope.add(counts.at(1).slice(7..), 1).wait())?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn add(&'s self, at: Remote<'s, u64>, value: u64) -> Pending<'s, ()> {
        let _call = self.team.state.call("add", 8);
        self.start_add(at, value, |_, _| ())
    }

    /// Starts a [`World::fetch_add`](crate::World::fetch_add), on the terms of [`add`](Self::add). Waiting gives the old value.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World, team: &spmd::Team) -> spmd::Result<()> {
    /// let counter = world.region(1)?;
    /// let ticket = team.scope(|scope| scope.fetch_add(counter.at(0), 1).wait())?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn fetch_add(&'s self, at: Remote<'s, u64>, value: u64) -> Pending<'s, u64> {
        let _call = self.team.state.call("fetch_add", 8);
        self.start_add(at, value, |_, outcome| outcome.old)
    }

    /// Starts a [`Team::barrier`]. All ranks of the team must start it in a scope, in the same order among
    /// their other collectives.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// team.scope(|scope| scope.barrier().wait())?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn barrier(&'s self) -> Pending<'s, ()> {
        let _call = self.team.state.call("barrier", 0);
        let started = self.team.collectively(|job| job.start_barrier(self.id));
        self.pending(Ok(Some(started)), Kept::NOTHING, |_, _| ())
    }

    /// Starts a [`Team::allreduce`], on the terms of [`barrier`](Self::barrier). Waiting gives the
    /// slice back.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut norm = [0.5];
    /// team.scope(|scope| Ok(scope.allreduce(spmd::Reduction::Sum, &mut norm).wait()?[0]))?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn allreduce<T: Number>(
        &'s self,
        reduction: Reduction,
        data: &'s mut [T],
    ) -> Pending<'s, &'s mut [T]> {
        let _call = self.team.state.call("allreduce", size_of_val(data));
        let (kept, data) = Kept::slice(data);
        let started = match self.team.accepted(CallKind::ScopeAllreduce, reduction.check::<T>()) {
            Ok(()) => Ok(Some(
                self.team.collectively(|job| job.start_allreduce::<T>(reduction, self.lend(data), self.id)),
            )),
            Err(error) => Err(error),
        };
        self.pending(started, kept, give_back)
    }

    /// Waits for everything started in this scope so far. Returns the first error of an operation
    /// whose handle was dropped.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// team.scope(|scope| {
    ///     (1..team.size()).for_each(|to| _ = scope.send(to, 0, &[1.5]));
    ///     scope.wait_all()
    /// })?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn wait_all(&self) -> Result<()> {
        let _call = self.team.state.call("wait_all", 0);
        self.team
            .state
            .enter_to_wait(|runtime| {
                runtime.finish_scope(self.id);
                runtime.ops().take_error(self.id)
            })
            .located()
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("depth", &self.id).finish_non_exhaustive()
    }
}
