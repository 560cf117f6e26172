//! How a long message moves once a receive has matched it.

use super::Engine;
use super::ops::{Action, OpId, Step, Token};
use super::wire::Control;
use crate::memory::Span;
use crate::transport::{Access, Network, Rdma, RemoteAddress, Route};

/// Below this, a direct write saves less than its extra packet costs.
const WRITE_FROM: usize = 8 << 10;

#[derive(Clone, Copy)]
pub struct Rendezvous {
    pub send: Token,
    pub len: usize,
    pub offset: Option<u64>,
}

/// The part of a shared copy that falls to `rank`. It depends on the ranks and not on who sends,
/// so data that goes back and forth stays in the cache of the core that copies it.
fn half(span: Span, rank: usize, other: usize) -> Span {
    let middle = span.len / 2 / 64 * 64;
    if rank < other { span.part(0, middle) } else { span.part(middle, usize::MAX) }
}

impl Engine {
    pub(super) fn accept(&mut self, id: OpId, rendezvous: Rendezvous) {
        let (send, receive) = (rendezvous.send, self.ops.token(id));
        let op = &mut self.ops[id];
        let (source, into) = (op.peer as usize, op.local.part(0, rendezvous.len));
        if into.len == 0 {
            self.ops.finish(id);
            return self.control(source, Control::Done { op: send });
        }
        if let (Route::Shm(neighbour), Some(offset)) = (self.links.route(source), rendezvous.offset)
            && let Some(from) = self.links.shm().map(neighbour as usize, offset, into.len)
        {
            return self.copy_out(id, send, from, neighbour as usize);
        }
        let direct = match self.links.route(source) {
            _ if into.len < WRITE_FROM || source == self.rank => None,
            Route::Shm(_) => self.arena.offset_of(into).map(|offset| (offset, 0)),
            Route::Rdma => {
                op.mr = self.links.nic().register_lent(into, Access::RemoteWrite, op.scope);
                op.mr.as_ref().map(|mr| (into.start as u64, mr.rkey))
            }
            Route::Mpi => None,
        };
        match direct {
            Some((place, rkey)) => {
                self.control(source, Control::WriteTo { send, receive, len: into.len, place, rkey })
            }
            None => self.control(source, Control::Stream { send, receive, len: into.len }),
        }
    }

    /// Copies a message out of the sender's arena. If the sender can reach the receive's memory
    /// too, it is offered half of the work; whoever is free first does that half.
    fn copy_out(&mut self, id: OpId, send: Token, from: Span, neighbour: usize) {
        let (me, source, into) =
            (self.rank, self.ops[id].peer as usize, self.ops[id].local.part(0, from.len));
        let (receive, ticket) = (self.ops.token(id), self.links.shm().next_ticket(neighbour));
        let share = |offset| Control::Share { send, receive, len: into.len, offset, ticket };
        let shared = self.arena.offset_of(into).is_some_and(|offset| self.try_control(source, share(offset)));
        // SAFETY: the sender lends its memory until it is told `Done`, and the receive's is lent too.
        let copy_half = |rank, other| unsafe { half(into, rank, other).fill_from(half(from, rank, other)) };
        copy_half(me, source);
        if !shared || self.links.shm().claim(neighbour, ticket, true) {
            copy_half(source, me);
            self.ops.finish(id);
        }
        self.control(source, Control::Done { op: send });
    }

    /// The send of which `receive` wants `len` bytes.
    pub(super) fn accepted(
        &mut self,
        source: usize,
        send: Token,
        receive: Token,
        len: usize,
    ) -> Option<OpId> {
        let id = self.ops.named(send, source, &[Action::Send])?;
        let op = Some(&mut self.ops[id]).filter(|op| op.step == Step::Unmatched && len <= op.local.len)?;
        (op.local.len, op.partner, op.step) = (len, receive, Step::Waiting);
        Some(id)
    }

    pub(super) fn stream(&mut self, id: OpId) {
        self.ops[id].step = Step::Stream;
        self.submit(id);
    }

    pub(super) fn write_to(&mut self, id: OpId, place: u64, rkey: u32) {
        let op = &mut self.ops[id];
        let (to, data, receive) = (op.peer as usize, op.local, op.partner);
        if let Route::Shm(neighbour) = self.links.route(to) {
            let Some(into) = self.links.shm().map(neighbour as usize, place, data.len) else {
                return self.stream(id);
            };
            // SAFETY: the receiver lends its memory until `Done`.
            unsafe { into.fill_from(data) };
            self.ops.finish(id);
            return self.control(to, Control::Done { op: receive });
        }
        op.remote = RemoteAddress { address: place, rkey };
        op.mr = self.links.nic().register_lent(data, Access::LocalRead, op.scope);
        op.step = Step::Rdma(Rdma::Deliver);
        self.submit(id);
    }

    pub(super) fn share(&mut self, id: OpId, offset: u64, ticket: u64) -> Option<()> {
        let op = &self.ops[id];
        let (to, data, receive) = (op.peer as usize, op.local, op.partner);
        let Route::Shm(neighbour) = self.links.route(to) else { return None };
        if let Some(into) = self.links.shm().claim_and_map(neighbour as usize, ticket, offset, data.len) {
            // SAFETY: having lost the claim, the receiver lends its memory until `Done`.
            unsafe { half(into, self.rank, to).fill_from(half(data, self.rank, to)) };
            self.control(to, Control::Done { op: receive });
        }
        Some(())
    }
}
