//! Put, get and atomics on a region that is not mapped here: by the link, or else served by the target.

use super::{Rendezvous, Transfers};
use crate::memory::{Source, Span};
use crate::protocol::op::Token;
use crate::protocol::wire::{Control, Fragment};
use crate::protocol::{Action, Op, OpId, ScopeId};
use crate::transport::{Atomic, Loan, Messenger, RemoteAddress, Request, Ticket};

impl Transfers {
    /// This and a get move at least a byte, and fit the region at `remote`.
    #[inline(always)]
    pub fn put(
        &mut self,
        to: usize,
        remote: RemoteAddress,
        data: Source<'static>,
        scope: Option<ScopeId>,
    ) -> OpId {
        let action = Action::Put { epoch: self.ops.puts.start() };
        let operation = self.ops.insert(Op::new(action, Some(to), scope));
        // It may pass what is queued, since unfinished operations have no order.
        if !self.links.try_short_put(to, data, remote, Ticket { operation, scope }) {
            self.submit_transfer(to, Request::Put(data), remote, operation, None);
        }
        operation
    }

    pub fn get(
        &mut self,
        from: usize,
        remote: RemoteAddress,
        into: Span<'static>,
        scope: Option<ScopeId>,
    ) -> OpId {
        let id = self.ops.insert(Op::new(Action::Get { rest: into }, Some(from), scope));
        self.submit_transfer(from, Request::Get(into), remote, id, None);
        id
    }

    pub fn atomic(
        &mut self,
        to: usize,
        remote: RemoteAddress,
        atomic: Atomic,
        scope: Option<ScopeId>,
    ) -> OpId {
        let action = Action::Atomic { epoch: self.ops.puts.start(), old: 0 };
        let id = self.ops.insert(Op::new(action, Some(to), scope));
        self.submit_transfer(to, Request::Atomic(atomic), remote, id, None);
        id
    }

    /// Starts to push finished puts into their targets' memory, unless the messenger follows them there.
    /// Tells whether there may be any.
    #[inline]
    pub fn start_flush(&mut self, messenger: Messenger) -> bool {
        self.links.start_flush(messenger)
            | self.latest_signal.is_some_and(|(peer, _)| !messenger.goes_to(peer))
    }

    /// A peer whose flush is under way.
    pub fn flushing(&mut self, messenger: Messenger) -> Option<usize> {
        let signalled = self.latest_signal.map(|(peer, _)| peer).filter(|&peer| !messenger.goes_to(peer));
        self.links.flushing().or(signalled)
    }

    /// Returns an operation that finishes once the peer has handled all that this rank has sent it.
    pub fn fence(&mut self, to: usize) -> OpId {
        let id = self.ops.insert(Op::new(Action::Other, Some(to), None));
        let op = self.ops.token(id);
        self.control(to, Control::Fence { op });
        id
    }

    pub(super) fn put_by_packets(&mut self, to: usize, address: u64, data: Source<'static>, ticket: Ticket) {
        let Some(from) = self.links.expose(to, Loan::Outgoing(data), ticket).if_any() else {
            return self.stream(to, ticket.operation, data, Fragment::Put { address, is_last: false });
        };
        let put = self.ops.token(ticket.operation);
        self.control(to, Control::PutFrom { put, address, len: data.len(), from });
    }

    pub(super) fn get_by_packets(&mut self, from: usize, address: u64, into: Span<'static>, ticket: Ticket) {
        let (get, to) =
            (self.ops.token(ticket.operation), self.links.expose(from, Loan::Incoming(into), ticket));
        self.control(from, Control::Get { get, address, len: into.len(), to });
    }
}

/// A region is freed only when no rank uses it, so what these find outlasts the peer's operation.
impl Transfers {
    pub(in crate::protocol) fn on_put(
        &mut self,
        source: usize,
        address: u64,
        is_last: bool,
        payload: Source,
    ) -> Option<()> {
        self.links.in_region(address, payload.len())?.store_release(payload);
        if is_last {
            self.control(source, Control::PutDone {});
        }
        Some(())
    }

    pub(in crate::protocol) fn on_put_from(
        &mut self,
        source: usize,
        put: Token,
        address: u64,
        len: usize,
        from: RemoteAddress,
    ) -> Option<()> {
        let rest = self.links.in_region(address, len)?;
        let id = self.ops.insert(Op::serving(source, Action::Get { rest }));
        self.accept(source, id, rest, Rendezvous { send: put, len, from: from.if_any()? });
        Some(())
    }

    pub(in crate::protocol) fn on_put_done(&mut self, source: usize) -> Option<()> {
        self.peers.get(source).puts.pop_front().map(|put| self.ops.finish(put))
    }

    pub(in crate::protocol) fn on_get(
        &mut self,
        source: usize,
        get: Token,
        address: u64,
        len: usize,
        to: RemoteAddress,
    ) -> Option<()> {
        let data = self.links.in_region(address, len)?.source();
        let id = self.ops.insert(Op::serving(source, Action::Other));
        self.deliver(source, id, data, get, to);
        Some(())
    }
}
