//! All the changing state of a rank, and the one loop in which it waits.

use std::sync::atomic::{Ordering, fence};

use crate::Result;
use crate::collective::Agreement;
use crate::memory::Span;
use crate::protocol::{Atomic, AtomicKind, Awaited, Context, Engine, OpId, Backoff, Pattern, Status};
use crate::publish::Publisher;
use crate::transport::{RemoteAddress, Route};

pub struct Runtime {
    pub engine: Engine,
    pub agreement: Agreement,
    pub publisher: Publisher,
    /// Made on first use, and then kept: fresh pages would cost more than it saves.
    pub broadcast_stage: Option<Span>,
    /// When every rank last got an error whose cause lay with another rank.
    pub peer_error_at: Option<std::time::Instant>,
}

impl Runtime {
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        self.engine.progress() | self.publisher.progress(&mut self.engine)
    }

    /// Does what can be done now. Bounded, so that a flood can't keep the caller here.
    #[inline(never)]
    pub fn catch_up(&mut self) {
        self.engine.links.look_everywhere();
        for _ in 0..256 {
            if !self.progress() && !std::mem::take(&mut self.engine.liveness.heard_heartbeat) {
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
                self.engine.liveness.give_way();
            }
            found
        })
    }

    /// Runs an atomic on a word that this rank's CPU must not touch, and returns the old value.
    pub fn remote_atomic(&mut self, rank: usize, remote: RemoteAddress, mut atomic: Atomic) -> Result<u64> {
        if atomic.kind == AtomicKind::Swap && self.engine.links.nic_atomics {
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
        // SAFETY: the atomic finishes before its operands are read.
        let id = unsafe { self.engine.atomic(rank, remote, &raw mut atomic) };
        self.complete(id)?;
        fence(Ordering::Acquire);
        Ok(atomic.operands[0])
    }

    /// Waits for an operation and removes it.
    pub fn complete(&mut self, id: OpId) -> Result<Status> {
        self.wait_until(Awaited::Op(id), |runtime| runtime.engine.ops.is_finished(id));
        self.engine.ops.take(id)
    }

    /// # Safety
    /// `into` may be written during the call.
    #[inline(always)]
    pub unsafe fn receive(&mut self, context: Context, pattern: Pattern, into: Span) -> Result<Status> {
        #[inline(never)]
        unsafe fn posted(
            runtime: &mut Runtime,
            context: Context,
            pattern: Pattern,
            into: Span,
        ) -> Result<Status> {
            // SAFETY: the receive finishes during the call.
            let id = unsafe { runtime.engine.receive(context, pattern, into, None) };
            runtime.complete(id)
        }
        // SAFETY: the caller's promise.
        unsafe {
            self.engine
                .receive_at_once(context, pattern, into)
                .map_or_else(|| posted(self, context, pattern, into), Ok)
        }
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
            runtime.wait_until(Awaited::Puts, |runtime| !runtime.engine.ops.has_unfinished_puts());
        }
        if self.engine.ops.has_unfinished_puts() {
            wait(self);
        }
    }

    /// Makes finished puts visible to anyone who hears from this rank next. What goes to
    /// `same_path` follows the puts on their own connection and needs no help.
    #[inline]
    pub fn flush_puts(&mut self, same_path: Option<usize>) {
        #[inline(never)]
        fn wait(runtime: &mut Runtime, same_path: Option<usize>) {
            let flushing = |runtime: &mut Runtime| runtime.engine.links.nic().flush(same_path);
            while let Some(peer) = flushing(runtime) {
                runtime.wait_until(Awaited::Other("a put", Some(peer)), |runtime| {
                    flushing(runtime) != Some(peer)
                });
            }
        }
        if self.engine.links.verbs.as_ref().is_some_and(|verbs| verbs.needs_flush()) {
            wait(self, same_path);
        }
    }

    /// [`Self::flush_puts`] before a packet, which on shared memory does not follow the atomics.
    #[inline]
    pub fn flush_before_packet(&mut self, to: usize) {
        if self.engine.links.verbs.as_ref().is_some_and(|verbs| verbs.needs_flush()) {
            self.flush_puts(Some(to).filter(|&to| self.engine.links.routes[to] == Route::Rdma));
        }
    }

    /// Waits until the connections that have been started are up.
    pub fn await_connections(&mut self) {
        let connecting = |runtime: &mut Self| runtime.engine.links.verbs.as_ref()?.connecting();
        while let Some(peer) = connecting(self) {
            self.wait_until(Awaited::Other("connecting", Some(peer)), |runtime| {
                connecting(runtime) != Some(peer)
            });
        }
    }
}
