//! Put and get between ranks that share no memory: by RDMA, or else served by the target.

use super::Engine;
use super::ops::{Action, Holder, Op, OpId, ScopeId, Step, Token};
use super::wire::Control;
use crate::memory::Span;
use crate::transport::{Access, Flush, Lane, Network, Rdma, RemoteAddress, Route};

impl Engine {
    /// # Safety
    /// See the module. `data` is not empty, and fits the region memory at `remote`.
    #[inline(always)]
    pub unsafe fn put(
        &mut self,
        to: usize,
        remote: RemoteAddress,
        data: Span,
        scope: Option<ScopeId>,
    ) -> OpId {
        let id = self.ops.insert(Op::new(Action::Put, Step::Waiting, to, data, scope));
        // It may pass what is queued, since unfinished operations have no order.
        let by_rdma = self.links.route(to) == Route::Rdma && !self.joins_a_chain(to, scope);
        // SAFETY: the caller's promise.
        if !(by_rdma && unsafe { self.links.nic().try_inline_put(to, data, remote, id) }) {
            self.queue_put(id, remote);
        }
        id
    }

    #[inline(never)]
    fn queue_put(&mut self, id: OpId, remote: RemoteAddress) {
        let op = &mut self.ops[id];
        (op.remote, op.step) = (remote, Step::PutPackets);
        if self.links.route(op.peer as usize) == Route::Rdma {
            op.step = Step::Rdma(Rdma::Put);
            op.mr = self.links.nic().register_lent(op.local, Access::LocalRead, op.scope);
        }
        self.submit(id);
    }

    /// # Safety
    /// As for [`Self::put`].
    pub unsafe fn get(
        &mut self,
        from: usize,
        remote: RemoteAddress,
        into: Span,
        scope: Option<ScopeId>,
    ) -> OpId {
        let op = Op { remote, total: into.len, ..Op::new(Action::Get, Step::Waiting, from, into, scope) };
        if self.links.route(from) == Route::Rdma {
            let mr = self.links.nic().register_lent(into, Access::LocalWrite, scope);
            let id = self.ops.insert(Op { step: Step::Rdma(Rdma::Get), mr, ..op });
            self.submit(id);
            id
        } else {
            let id = self.ops.insert(op);
            let (get, address, len) = (self.ops.token(id), remote.address, into.len);
            if self.links.goes_in_bulk(from, len, id) {
                self.receive_bulk(id, Lane::Answers, len);
                self.control(from, Control::BulkGet { address, len });
            } else {
                self.control(from, Control::Get { get, address, len });
            }
            id
        }
    }

    /// Whether a finished put may not yet be in its target's memory.
    #[inline(always)]
    pub fn needs_flush(&mut self) -> bool {
        self.links.any_nic().is_some_and(|nic| nic.needs_flush())
    }

    /// Call until it no longer names a peer that is being flushed.
    pub fn flush(&mut self, except: Option<usize>) -> Option<usize> {
        self.links.nic().flush(except)
    }

    /// Starts to flush the puts so far, without regard to later ones.
    pub fn start_flushes(&mut self) -> Vec<Flush> {
        self.links.any_nic().map_or(Vec::new(), |nic| nic.start_flushes())
    }

    pub fn is_flushed(&mut self, flush: Flush) -> bool {
        self.links.nic().is_flushed(flush)
    }

    /// The bytes that a packet names, if peers may reach them. A region is freed only when no rank
    /// uses it, so they outlast the peer's operation.
    pub(super) fn exposed(&self, address: u64, len: usize) -> Option<Span> {
        let span = Span { start: address as *mut u8, len };
        self.arena.offset_of(span).map(|_| span)
    }

    /// # Safety
    /// `payload` is valid.
    pub(super) unsafe fn on_put(
        &mut self,
        source: usize,
        address: u64,
        is_last: bool,
        payload: Span,
    ) -> Option<()> {
        // SAFETY: the caller's promise, and the target is exposed.
        unsafe { self.exposed(address, payload.len)?.store_release(payload) };
        if is_last {
            self.control(source, Control::PutsDone { count: 1 });
        }
        Some(())
    }

    pub(super) fn on_get(&mut self, source: usize, get: Token, address: u64, len: usize) -> Option<()> {
        let reply = Op::new(Action::Send, Step::Stream, source, self.exposed(address, len)?, None);
        let id = self.ops.insert(Op { holder: Holder::Nobody, partner: get, ..reply });
        self.submit(id);
        Some(())
    }
}
