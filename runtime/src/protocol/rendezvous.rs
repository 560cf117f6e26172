//! How a long message moves once a receive has matched it.

use std::time::{Duration, Instant};

use super::Engine;
use super::ops::{Action, OpId, Step, Token};
use super::wire::Control;
use crate::memory::Span;
use crate::transport::{Access, Network, Rdma, RemoteAddress, Route};

/// Below this, a direct write saves less than its extra packet costs.
const WRITE_FROM: usize = 8 << 10;
/// Several round trips between two cores, and little beside the copy of a long message.
const OFFER_STANDS: Duration = Duration::from_micros(3);

#[derive(Clone, Copy)]
pub struct Rendezvous {
    pub send: Token,
    pub len: usize,
    pub origin: Origin,
}

/// Where a receiver could get at the message by itself.
#[derive(Clone, Copy)]
pub enum Origin {
    Hidden,
    /// A place in the sender's arena.
    Arena(u64),
    /// An address in the sender's process.
    Process(u64),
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
        let op = &self.ops[id];
        let (source, into) = (op.peer as usize, op.local.part(0, rendezvous.len));
        if into.len == 0 {
            self.ops.finish(id);
            return self.control(source, Control::Done { op: send });
        }
        if let (Route::Shm(neighbour), Origin::Arena(offset)) = (self.links.route(source), rendezvous.origin)
            && let Some(from) = self.links.shm().map(neighbour as usize, offset, into.len)
        {
            return self.copy_out(id, send, from, neighbour as usize);
        }
        if let (Route::Shm(neighbour), Origin::Process(address)) =
            (self.links.route(source), rendezvous.origin)
            && self.offer_or_read(id, rendezvous, address, neighbour as usize)
        {
            return;
        }
        let op = &mut self.ops[id];
        let direct = match self.links.route(source) {
            _ if into.len < WRITE_FROM => None,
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

    /// A sender that is waiting moves the message faster than the kernel would, so it is asked
    /// first. If it does not answer, the receiver reads its memory. Tells whether either was done.
    fn offer_or_read(
        &mut self,
        id: OpId,
        Rendezvous { send, len, .. }: Rendezvous,
        address: u64,
        neighbour: usize,
    ) -> bool {
        if !self.links.shm().may_read(neighbour) {
            return false;
        }
        let (source, into) = (self.ops[id].peer as usize, self.ops[id].local.part(0, len));
        let (receive, ticket) = (self.ops.token(id), self.links.shm().next_ticket(neighbour));
        let offer =
            Control::Offer { send, receive, len: into.len, place: self.arena.offset_of(into), ticket };
        if !self.is_oversubscribed() && self.try_control(source, offer) {
            let (shm, asked) = (self.links.shm(), Instant::now());
            while shm.next_ticket(neighbour) == ticket && asked.elapsed() < OFFER_STANDS {}
            if !shm.claim(neighbour, ticket, true) {
                return true;
            }
        }
        // SAFETY: the receive's memory is lent until it finishes.
        let has_read = unsafe { self.links.shm().read(neighbour, address, into) };
        if has_read {
            self.ops.finish(id);
            self.control(source, Control::Done { op: send });
        }
        has_read
    }

    /// A sender that may leave halfway must not take the work.
    pub(super) fn claims_offer(&mut self, source: usize, send: Token, ticket: u64) -> Option<bool> {
        let Route::Shm(neighbour) = self.links.route(source) else { return None };
        let id = self.ops.named(send, source, &[Action::Send])?;
        Some(self.ops.stays_for(id) && self.links.shm().claim(neighbour as usize, ticket, false))
    }

    /// Whether a long message from that rank's ordinary memory can arrive while it computes.
    pub fn receives_alone(&mut self, source: usize) -> bool {
        matches!(self.links.route(source), Route::Shm(neighbour) if self.links.shm().is_readable(neighbour as usize))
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
