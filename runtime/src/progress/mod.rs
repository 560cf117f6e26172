//! The one loop in which a rank polls and waits.

mod scope;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{Ordering, fence};

use crate::Result;
use crate::memory::Span;
use crate::placement::Placement;
use crate::protocol::{
    Atomic, AtomicKind, Awaited, Backoff, Context, Element, Engine, Envelope, OpId, Ops, Pattern, ScopeId,
    Stage, Status,
};
use crate::publish::{Published, Publisher};
use crate::relay::Plan;
use crate::transport::{RemoteAddress, Route};

const RUNNING_TASKS: usize = 16;

/// Work that moves along whenever the rank polls. It runs no user code.
pub trait Task {
    /// Tells whether it got further, or `None` once it is done.
    fn advance(&mut self, engine: &mut Engine) -> Option<bool>;
}

pub struct Runtime {
    engine: Engine,
    publisher: Publisher,
    /// Only the oldest few of each team run, so that a poll takes bounded time.
    tasks: BTreeMap<Context, VecDeque<Box<dyn Task>>>,
}

impl Runtime {
    pub fn new(engine: Engine, placement: &Placement) -> Self {
        Self { engine, publisher: Publisher::new(placement.hosts().clone()), tasks: BTreeMap::new() }
    }

    #[inline(always)]
    pub fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    #[inline(always)]
    pub fn ops(&mut self) -> &mut Ops {
        self.engine.ops()
    }

    #[inline(always)]
    pub fn element<T: 'static>(&mut self) -> Element {
        self.engine.elements().of::<T>()
    }

    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let worked = self.engine.progress() | self.publisher.progress(&mut self.engine);
        worked | (!self.tasks.is_empty() && self.advance_tasks())
    }

    pub fn start(&mut self, team: Context, task: Box<dyn Task>) {
        self.tasks.entry(team).or_default().push_back(task);
        self.advance_tasks();
    }

    #[inline(never)]
    fn advance_tasks(&mut self) -> bool {
        let mut worked = false;
        self.tasks.retain(|_, tasks| {
            let mut index = 0;
            while index < RUNNING_TASKS
                && let Some(task) = tasks.get_mut(index)
            {
                let advanced = task.advance(&mut self.engine);
                worked |= advanced != Some(false);
                match advanced {
                    Some(_) => index += 1,
                    None => _ = tasks.remove(index),
                }
            }
            !tasks.is_empty()
        });
        worked
    }

    /// Does what can be done now. Bounded, so that a flood can't keep the caller here.
    #[inline(never)]
    pub fn catch_up(&mut self) {
        self.engine.look_everywhere();
        for _ in 0..256 {
            if !self.progress() && !self.engine.heard_heartbeat() {
                break;
            }
        }
    }

    #[inline(always)]
    pub fn wait_until(&mut self, awaited: Awaited, mut done: impl FnMut(&mut Self) -> bool) {
        let mut backoff = Backoff::default();
        while !done(self) {
            if self.progress() {
                backoff = Backoff::default();
            } else {
                self.engine.idle(&mut backoff, awaited);
            }
        }
    }

    pub fn wait_for<T>(&mut self, awaited: Awaited, mut find: impl FnMut(&mut Self) -> Option<T>) -> T {
        let mut found = None;
        self.wait_until(awaited, |runtime| {
            found = find(runtime);
            found.is_some()
        });
        found.expect("the wait ends on a find")
    }

    pub fn try_for<T>(&mut self, mut find: impl FnMut(&mut Self) -> Option<T>) -> Option<T> {
        find(self).or_else(|| {
            self.catch_up();
            let found = find(self);
            if found.is_none() {
                self.engine.give_way();
            }
            found
        })
    }

    /// Runs an atomic on a word that this rank's CPU must not touch, and returns the old value.
    pub fn remote_atomic(&mut self, rank: usize, remote: RemoteAddress, atomic: Atomic) -> Result<u64> {
        if atomic.kind == AtomicKind::Swap && self.engine.nic_atomics() {
            // NICs have no swap. A wrong guess brings back the value to try next.
            let mut guess = 0;
            loop {
                let operands = [guess, atomic.operands[0]];
                match self.remote_atomic(rank, remote, Atomic { kind: AtomicKind::CompareSwap, operands })? {
                    old if old == guess => return Ok(old),
                    old => guess = old,
                }
            }
        }
        let id = self.engine.atomic(rank, remote, atomic, None);
        self.complete(id)?;
        fence(Ordering::Acquire);
        // SAFETY: no other atomic has been started since.
        Ok(unsafe { *self.engine.old_value(id) })
    }

    /// Waits for an operation and removes it.
    pub fn complete(&mut self, id: OpId) -> Result<Status> {
        self.wait_until(Awaited::Op(id), |runtime| runtime.ops().is_finished(id));
        self.ops().take(id)
    }

    /// # Safety
    /// `into` may be written during the call.
    #[inline(always)]
    pub unsafe fn receive(
        &mut self,
        context: Context,
        pattern: Pattern,
        element: Element,
        into: Span,
    ) -> Result<Status> {
        // SAFETY: the receive finishes during the call.
        let started = unsafe { self.engine.receive_at_once(context, pattern, element, into) };
        Ok(match started {
            Ok(status) => status,
            Err(id) => self.complete(id)?,
        })
    }

    /// A message of the program's.
    ///
    /// # Safety
    /// `data` stays valid until the operation finishes.
    #[inline(always)]
    pub unsafe fn start_send(
        &mut self,
        to: usize,
        envelope: Envelope,
        data: Span,
        scope: Option<ScopeId>,
    ) -> Option<OpId> {
        self.flush_before_packet(to);
        // SAFETY: the caller's promise.
        unsafe { self.engine.send(to, envelope, data, scope) }
    }

    /// Called before a message call returns, so that no peer depends on this rank's next call.
    #[inline]
    pub fn send_replies(&mut self) {
        #[cold]
        fn wait(runtime: &mut Runtime) {
            runtime.wait_until(Awaited::Replies, |runtime| !runtime.engine.owes_replies());
        }
        if self.engine.owes_replies() {
            wait(self);
        }
    }

    /// Waits until every put that has been started has finished.
    #[inline]
    pub fn complete_puts(&mut self) {
        #[cold]
        fn wait(runtime: &mut Runtime) {
            runtime.wait_until(Awaited::Puts, |runtime| runtime.ops().puts.all_finished());
        }
        if !self.ops().puts.all_finished() {
            wait(self);
        }
    }

    /// Makes finished puts visible to anyone who hears from this rank next. What goes to
    /// `same_path` follows the puts on their own connection and needs no help.
    #[inline]
    pub fn flush_puts(&mut self, same_path: Option<usize>) {
        #[inline(never)]
        fn wait(runtime: &mut Runtime, same_path: Option<usize>) {
            runtime.wait_for_each("a put", |engine| engine.flush(same_path));
        }
        if self.engine.needs_flush() {
            wait(self, same_path);
        }
    }

    /// [`Self::flush_puts`] before a packet, which on shared memory does not follow the atomics.
    #[inline]
    fn flush_before_packet(&mut self, to: usize) {
        if self.engine.needs_flush() {
            self.flush_puts(Some(to).filter(|&to| self.engine.route(to) == Route::Rdma));
        }
    }

    pub fn publish(&mut self, data: &[u8], element: Element, plan: Plan) -> Result<()> {
        self.publisher.check_backlog()?;
        let awaited = Awaited::Other("publish, for earlier messages to be taken", None);
        self.wait_until(awaited, |runtime| runtime.publisher.has_room(&mut runtime.engine, data.len()));
        self.flush_puts(None);
        self.publisher.publish(&mut self.engine, data, element, plan)?;
        self.catch_up();
        Ok(())
    }

    pub fn take_published(&mut self) -> Option<Published> {
        self.publisher.take(&mut self.engine)
    }

    /// The program will send, receive and take nothing more.
    pub fn end_program(&mut self) {
        self.flush_puts(None);
        self.engine.set_stage(Stage::Ended);
        self.publisher.drop_if_ended(&mut self.engine);
    }

    /// Waits until all ranks have this rank's published messages.
    pub fn finish_publishing(&mut self) {
        let awaited = Awaited::Other("the end of the program, for published messages to be taken", None);
        self.wait_until(awaited, |runtime| runtime.publisher.is_drained());
    }

    /// Waits until the peers have seen this rank's messages, and have ended its teams as it did.
    pub fn settle_with_peers(&mut self) {
        self.engine.start_fences();
        self.wait_for_each("the end of the program", |engine| engine.awaited_at_the_end());
    }

    /// Waits until the connections that have been started are up.
    pub fn await_connections(&mut self) {
        self.wait_for_each("connecting", Engine::connecting);
    }

    /// Waits until `awaited` names no more peers.
    fn wait_for_each(&mut self, what: &'static str, awaited: impl Fn(&mut Engine) -> Option<usize>) {
        while let Some(peer) = awaited(&mut self.engine) {
            self.wait_until(Awaited::Other(what, Some(peer)), |runtime| {
                awaited(&mut runtime.engine) != Some(peer)
            });
        }
    }
}
