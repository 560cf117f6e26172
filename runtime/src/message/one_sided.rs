//! Put and get between ranks that share no memory: by RDMA, or else served by the target.

use super::Engine;
use super::ops::{Action, NOBODY, Op, OpId, ScopeId, Step};
use super::packet::{Kind, words};
use crate::memory::Span;
use crate::transport::{Access, Far, Packet, Rdma, Route};

impl Engine {
    /// # Safety
    /// See the module. `data` is not empty, and fits the region memory at `far`.
    #[inline(always)]
    pub unsafe fn put(&mut self, to: usize, far: Far, data: Span, scope: Option<ScopeId>) -> OpId {
        let id = self.ops.insert(Op::new(Action::Put, Step::Waiting, to, data, scope));
        // It may pass what is queued, since unfinished operations have no order.
        let verbs = self.links.verbs.as_mut().filter(|_| self.links.routes[to] == Route::Verbs);
        // SAFETY: the caller's promise.
        if !verbs.is_some_and(|verbs| unsafe { verbs.try_inline_put(to, data, far, id) }) {
            self.queue_put(id, far);
        }
        id
    }

    #[inline(never)]
    fn queue_put(&mut self, id: OpId, far: Far) {
        let op = &mut self.ops[id];
        (op.far, op.step) = (far, Step::PutPackets);
        if self.links.routes[op.peer as usize] == Route::Verbs {
            op.step = Step::Rdma(Rdma::Put);
            op.pinned = self.links.verbs().pin_lent(op.local, Access::LocalRead, op.scope);
        }
        self.submit(id);
    }

    /// # Safety
    /// As for [`Self::put`].
    pub unsafe fn get(&mut self, from: usize, far: Far, into: Span, scope: Option<ScopeId>) -> OpId {
        let op = Op { far, total: into.len, ..Op::new(Action::Get, Step::Waiting, from, into, scope) };
        if self.links.routes[from] == Route::Verbs {
            let pinned = self.links.verbs().pin_lent(into, Access::LocalWrite, scope);
            let id = self.ops.insert(Op { step: Step::Rdma(Rdma::Get), pinned, ..op });
            self.submit(id);
            id
        } else {
            let id = self.ops.insert(op);
            self.control(from, Kind::Get.header(id, far.address), &[into.len as u64]);
            id
        }
    }

    /// # Safety
    /// The packet's payload is valid.
    pub(super) unsafe fn on_put(&mut self, packet: &Packet) {
        let into = Span { start: packet.header.word as *mut u8, len: packet.payload.len };
        // SAFETY: the origin checked the bounds, and a region is freed only when no rank uses it.
        unsafe { into.fill_from(packet.payload) };
        if packet.header.id != NOBODY {
            self.control(packet.source, Kind::Done.header(packet.header.id, 0), &[]);
        }
    }

    /// # Safety
    /// The packet's payload is valid.
    pub(super) unsafe fn on_get(&mut self, packet: &Packet) {
        // SAFETY: the caller's promise. The region outlives the get, as for a put.
        let [len, ..] = unsafe { words(packet.payload) };
        let data = Span { start: packet.header.word as *mut u8, len: len as usize };
        let reply = Op::new(Action::Send, Step::Stream, packet.source, data, None);
        let id = self.ops.insert(Op { detached: true, partner: packet.header.id, ..reply });
        self.submit(id);
    }
}
