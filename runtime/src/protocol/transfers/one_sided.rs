//! Put, get and atomics on a region that is not mapped here: by the link, or else served by the target.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use smallvec::SmallVec;

use super::{Rendezvous, Transfers};
use crate::memory::{Source, Span};
use crate::protocol::op::Token;
use crate::protocol::wire::{Control, Fragment};
use crate::protocol::{Action, Op, OpId, ScopeId};
use crate::transport::{Atomic, AtomicKind, Loan, RemoteAddress, Request, Ticket};

/// An address and a value.
type Add = [u64; 2];
/// Also how many atomics a rank starts between two polls.
pub const ADDS_PER_PACKET: usize = 128;

/// Returns the word's old value.
#[inline]
pub fn run_atomic(Atomic { kind, operands: [first, second] }: Atomic, word: &AtomicU64) -> u64 {
    match kind {
        AtomicKind::Add => word.fetch_add(first, SeqCst),
        AtomicKind::Swap => word.swap(first, SeqCst),
        AtomicKind::CompareSwap => {
            word.compare_exchange(first, second, SeqCst, SeqCst).unwrap_or_else(|old| old)
        }
    }
}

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

    /// An add whose old value nobody wants, for a target's CPU to run. It shares a packet with others.
    pub fn queue_add(&mut self, to: usize, remote: RemoteAddress, value: u64, scope: ScopeId) -> OpId {
        let action = Action::Atomic { epoch: self.ops.puts.start(), old: 0 };
        let id = self.ops.insert(Op::new(action, Some(to), Some(scope)));
        self.backlogged(to).adds.push_back((id, [remote.address, value]));
        id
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

    /// Sends a packet of queued adds, if there are any and the link has room.
    pub(super) fn post_adds(&mut self, to: usize) -> bool {
        let peer = self.peers.get(to);
        if peer.adds.is_empty() {
            return false;
        }
        let room = ADDS_PER_PACKET.min(self.links.fragment(to, 0) / size_of::<Add>());
        let adds: SmallVec<[Add; ADDS_PER_PACKET]> =
            peer.adds.iter().take(room).map(|&(_, add)| add).collect();
        let is_sent = self.links.try_send(to, Fragment::Adds.header(), Source::of(&adds));
        if is_sent {
            peer.puts.extend(peer.adds.drain(..adds.len()).map(|(id, _)| id));
        }
        is_sent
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
            self.control(source, Control::PutsDone { count: 1 });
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

    pub(in crate::protocol) fn on_puts_done(&mut self, source: usize, count: usize) -> Option<()> {
        for _ in 0..count {
            self.ops.finish(self.peers.get(source).puts.pop_front()?);
        }
        Some(())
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

    pub(in crate::protocol) fn on_atomic(
        &mut self,
        source: usize,
        op: Token,
        address: u64,
        atomic: Atomic,
    ) -> Option<()> {
        let old = run_atomic(atomic, self.links.in_region(address, size_of::<u64>())?.word()?);
        self.control(source, Control::Done { op, old });
        Some(())
    }

    pub(in crate::protocol) fn on_adds(&mut self, source: usize, payload: Source) -> Option<()> {
        for [address, value] in payload.pieces(size_of::<Add>()).map(Source::read::<Add>) {
            self.links.in_region(address, size_of::<u64>())?.word()?.fetch_add(value, SeqCst);
        }
        self.control(source, Control::PutsDone { count: payload.len() / size_of::<Add>() });
        Some(())
    }
}
