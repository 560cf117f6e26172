//! The calls that wait, and so can take borrowed memory.

use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use super::Runtime;
use crate::Result;
use crate::error::Site;
use crate::memory::{Source, Span};
use crate::protocol::{Awaited, Element, Envelope, OpId, Pattern, ScopeId, Sender, Status};
use crate::publish::Published;
use crate::schedule::Plan;
use crate::transport::{Atomic, AtomicKind, Messenger, RemoteAddress};

/// How long a scope whose body failed waits in silence. The job may end before the error is returned.
const SILENT_WAIT: Duration = Duration::from_millis(500);

impl Runtime {
    /// A message of the program's. `None` means that it has already been sent.
    #[inline(always)]
    pub fn start_send(
        &mut self,
        to: usize,
        envelope: Envelope,
        data: Source<'static>,
        sender: Sender,
    ) -> Option<OpId> {
        self.flush_puts(Messenger::Packet(to));
        self.engine.send(to, envelope, data, sender)
    }

    /// Sends a message of the program's, and does `meanwhile` before it waits for that.
    #[inline(always)]
    pub fn send<R>(
        &mut self,
        to: usize,
        envelope: Envelope,
        data: Source,
        sender: Sender,
        site: Site,
        meanwhile: impl FnOnce(&mut Self) -> R,
    ) -> R {
        // SAFETY: the send finishes below.
        let send = self.start_send(to, envelope, unsafe { data.lend() }, sender);
        let result = meanwhile(self);
        if let Some(send) = send {
            self.engine.watchdog.site = site;
            _ = self.complete(send);
        }
        self.send_replies();
        result
    }

    /// Takes a short message that comes soon, without posting a receive.
    #[inline(always)]
    pub fn try_receive(&mut self, pattern: Pattern, element: Element, into: Span) -> Option<Status> {
        let mut found = None;
        self.engine.watch(
            (pattern, element),
            into.len(),
            self.engine.watchdog.most_looks,
            #[inline(always)]
            |status, payload| {
                into.fill_from(payload);
                found = Some(status);
            },
        );
        // A watch takes nothing while a reply is queued, so only a link can have something left to send.
        if found.is_some() && self.engine.links().is_sending() {
            self.send_replies();
        }
        found
    }

    pub fn receive(&mut self, pattern: Pattern, element: Element, into: Span) -> Result<Status> {
        // SAFETY: the receive finishes below.
        let id = self.engine.receive(pattern, element, unsafe { into.lend() }, None);
        self.complete(id).inspect(|status| self.engine.watchdog.awaited_peer = Some(status.source))
    }

    #[inline(always)]
    pub fn put(&mut self, to: usize, remote: RemoteAddress, data: Source) {
        // SAFETY: the put finishes below.
        let id = self.engine.transfers.put(to, remote, unsafe { data.lend() }, None);
        _ = self.complete(id);
    }

    pub fn get(&mut self, from: usize, remote: RemoteAddress, into: Span) {
        // SAFETY: the get finishes below.
        let id = self.engine.transfers.get(from, remote, unsafe { into.lend() }, None);
        _ = self.complete(id);
    }

    /// A put, and then an add of 1 to a flag on the same rank.
    pub fn put_signal(&mut self, to: usize, remote: RemoteAddress, data: Source, flag: RemoteAddress) {
        self.flush_puts(Messenger::Atomic(to));
        if self.engine.transfers.try_signal(to, remote, data, flag) {
            let is_sent = |runtime: &mut Self| runtime.engine.transfers.has_signalled(to);
            self.wait_until(Awaited::Other("put_signal", Some(to)), is_sent);
            return self.send_replies();
        }
        // SAFETY: the put finishes below.
        let put = self.engine.transfers.put(to, remote, unsafe { data.lend() }, None);
        if !self.engine.links().orders_atomics(to) {
            self.wait_until(Awaited::Op(put), |runtime| runtime.ops().is_finished(put));
        }
        self.atomic(to, flag, Atomic { kind: AtomicKind::Add, operands: [1, 0] });
        _ = self.complete(put);
    }

    /// Runs an atomic on a word that this rank's CPU must not touch, and returns the old value.
    pub fn atomic(&mut self, rank: usize, remote: RemoteAddress, atomic: Atomic) -> u64 {
        if atomic.kind == AtomicKind::Swap && self.engine.links().has_atomics() {
            // A wrong guess brings back the value to try next.
            let mut guess = 0;
            loop {
                let operands = [guess, atomic.operands[0]];
                match self.atomic(rank, remote, Atomic { kind: AtomicKind::CompareSwap, operands }) {
                    old if old == guess => return old,
                    old => guess = old,
                }
            }
        }
        let id = self.engine.transfers.atomic(rank, remote, atomic, None);
        _ = self.complete(id);
        fence(Ordering::Acquire);
        self.ops().old_value(id)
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

    /// Makes finished puts visible to whoever hears from the messenger.
    #[inline]
    pub fn flush_puts(&mut self, messenger: Messenger) {
        #[cold]
        fn wait(runtime: &mut Runtime, messenger: Messenger) {
            runtime.wait_for_each("a put", |engine| engine.transfers.flushing(messenger));
        }
        if self.engine.transfers.start_flush(messenger) {
            wait(self, messenger);
        }
    }

    #[inline]
    pub fn finish_scope(&mut self, scope: ScopeId) {
        self.wait_until(Awaited::Scope(scope), |runtime| runtime.ops().all_finished(scope));
        self.send_replies();
    }

    /// Withdraws what it can of a scope whose body failed. Tells whether the rest has soon finished.
    #[cold]
    pub fn abandon_scope(&mut self, scope: ScopeId) -> bool {
        self.engine.withdraw_scope(scope);
        let start = Instant::now();
        self.wait_until(Awaited::Condition("a failed scope"), |runtime| {
            runtime.ops().all_finished(scope) || start.elapsed() > SILENT_WAIT
        });
        self.ops().all_finished(scope)
    }

    pub fn publish(&mut self, data: &[u8], element: Element, plan: Plan) -> Result<()> {
        self.publisher.check_backlog()?;
        let awaited = Awaited::Other("publish, for earlier messages to be taken", None);
        self.wait_until(awaited, |runtime| runtime.publisher.has_room(&mut runtime.engine, data.len()));
        self.flush_puts(Messenger::Anything);
        self.publisher.publish(&mut self.engine, data, element, plan)?;
        self.catch_up();
        Ok(())
    }

    pub fn take_published(&mut self) -> Option<Published> {
        self.publisher.take(&mut self.engine)
    }

    /// The program will send, receive and take nothing more.
    pub fn end_program(&mut self) {
        self.flush_puts(Messenger::Anything);
        self.engine.watchdog.has_ended = true;
        self.publisher.drop_if_ended(&mut self.engine);
    }

    /// Waits until the peers have this rank's messages, published ones too, and have ended its teams as it did.
    pub fn settle_with_peers(&mut self) {
        let awaited = Awaited::Other("the end of the program, for published messages to be taken", None);
        self.wait_until(awaited, |runtime| runtime.publisher.is_drained());
        let transfers = &mut self.engine.transfers;
        for fence in Vec::from_iter(transfers.debtors().into_iter().map(|peer| transfers.fence(peer))) {
            _ = self.complete(fence);
        }
        self.wait_for_each("the end of the program", |engine| engine.journals.awaited_neighbour());
    }
}
