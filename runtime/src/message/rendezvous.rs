//! How a long message moves once a receive has matched it.

use super::Engine;
use super::ops::{OpId, Step};
use super::packet::{Kind, UNMAPPED, words};
use crate::memory::Span;
use crate::transport::{Access, Far, Packet, Rdma, Route};

/// Below this, a direct write saves less than its extra packet costs.
const WRITE_FROM: usize = 8 << 10;

#[derive(Clone, Copy)]
pub struct Offer {
    pub send: OpId,
    pub len: usize,
    pub offset: u64,
}

/// The part of a shared copy that falls to `rank`. It depends on the ranks and not on who sends,
/// so data that goes back and forth stays in the cache of the core that copies it.
fn half(span: Span, rank: usize, other: usize) -> Span {
    let middle = span.len / 2 / 64 * 64;
    if rank < other { span.part(0, middle) } else { span.part(middle, usize::MAX) }
}

impl Engine {
    pub(super) fn accept(&mut self, id: OpId, offer: Offer) {
        let op = &mut self.ops[id];
        let (source, into) = (op.peer as usize, op.local.part(0, offer.len));
        let reply = |kind: Kind| kind.header(offer.send, into.len as u64);
        if into.len == 0 {
            self.ops.finish(id);
            return self.control(source, reply(Kind::Done), &[]);
        }
        let direct = match self.links.routes[source] {
            Route::Shm(neighbour) if offer.offset != UNMAPPED => {
                return self.copy_out(id, offer, into, neighbour as usize);
            }
            _ if into.len < WRITE_FROM || source == self.rank => None,
            Route::Shm(_) => self.arena.offset_of(into).map(|offset| (offset, 0)),
            Route::Verbs => {
                op.pinned = self.links.verbs().pin_lent(into, Access::RemoteWrite, op.scope);
                op.pinned.as_ref().map(|pinned| (into.start as u64, pinned.remote_key()))
            }
            Route::Mpi => None,
        };
        match direct {
            Some((place, key)) => self.control(source, reply(Kind::WriteTo), &[id.into(), place, key.into()]),
            None => self.control(source, reply(Kind::Stream), &[id.into()]),
        }
    }

    /// Copies a message out of the sender's arena. If the sender can reach the receive's memory
    /// too, it is offered half of the work; whoever is free first does that half.
    fn copy_out(&mut self, id: OpId, offer: Offer, into: Span, neighbour: usize) {
        let (me, source) = (self.rank, self.ops[id].peer as usize);
        let from = self.links.shm.map(neighbour, offer.offset, into.len);
        let ticket = self.links.shm.next_ticket(neighbour);
        let header = Kind::Share.header(offer.send, into.len as u64);
        let shared = self
            .arena
            .offset_of(into)
            .is_some_and(|offset| self.try_control(source, header, &[id.into(), offset, ticket]));
        // SAFETY: the sender lends its memory until it is told `Done`, and the receive's is lent too.
        let copy_half = |rank, other| unsafe { half(into, rank, other).fill_from(half(from, rank, other)) };
        copy_half(me, source);
        if !shared || self.links.shm.claim(neighbour, ticket, true) {
            copy_half(source, me);
            self.ops.finish(id);
        }
        self.control(source, Kind::Done.header(offer.send, 0), &[]);
    }

    /// # Safety
    /// The packet's payload is valid.
    pub(super) unsafe fn on_acceptance(&mut self, kind: Kind, packet: &Packet) {
        // SAFETY: the caller's promise.
        let [receive, place, key_or_ticket] = unsafe { words(packet.payload) };
        let (id, to) = (packet.header.id, packet.source);
        let op = &mut self.ops[id];
        (op.local.len, op.partner, op.step) = (packet.header.word as usize, receive as OpId, Step::Waiting);
        let (data, done) = (op.local, Kind::Done.header(op.partner, 0));
        match (kind, self.links.routes[to]) {
            (Kind::Share, Route::Shm(neighbour)) => {
                if self.links.shm.claim(neighbour as usize, key_or_ticket, false) {
                    let into = self.links.shm.map(neighbour as usize, place, data.len);
                    // SAFETY: having lost the claim, the receiver lends its memory until `Done`.
                    unsafe { half(into, self.rank, to).fill_from(half(data, self.rank, to)) };
                    self.control(to, done, &[]);
                }
            }
            (Kind::WriteTo, Route::Shm(neighbour)) => {
                // SAFETY: the receiver lends its memory until `Done`.
                unsafe { self.links.shm.map(neighbour as usize, place, data.len).fill_from(data) };
                self.ops.finish(id);
                self.control(to, done, &[]);
            }
            (Kind::WriteTo, _) => {
                op.far = Far { address: place, key: key_or_ticket as u32 };
                op.pinned = self.links.verbs().pin_lent(data, Access::LocalRead, op.scope);
                op.step = Step::Rdma(Rdma::Deliver);
                self.submit(id);
            }
            _ => {
                op.step = Step::Stream;
                self.submit(id);
            }
        }
    }
}
