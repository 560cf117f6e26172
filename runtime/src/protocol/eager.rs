//! How a message leaves.

use super::ops::{Action, Op, OpId, ScopeId, Step};
use super::outbox::try_send_control;
use super::wire::{Control, Eager};
use super::{Engine, Envelope, TINY};
use crate::memory::{IS_AMD, Span};
use crate::transport::Route;

/// Longer messages wait for their receive, so that they need not be kept there.
const EAGER_LIMIT: usize = 128 << 10;
const _: () = assert!(EAGER_LIMIT <= Eager::LONGEST);
/// From here a message in a region or buffer is worth the round trip that lets it move directly.
const DIRECT_FROM: usize = 16 << 10;

impl Engine {
    /// `None` means that the send has already finished.
    ///
    /// # Safety
    /// See the module.
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        to: usize,
        envelope: Envelope,
        data: Span,
        scope: Option<ScopeId>,
    ) -> Option<OpId> {
        // SAFETY: the caller's promise; a tiny payload fits any link.
        if data.len <= TINY && unsafe { self.try_send_packet(to, envelope, data) } {
            return None;
        }
        // SAFETY: the caller's promise.
        unsafe { self.queue_send(to, envelope, data, scope) }
    }

    /// Sends a message in one packet, unless it would have to wait.
    ///
    /// # Safety
    /// `data` is valid and no longer than a [fragment](Self::fragment).
    #[inline(always)]
    pub unsafe fn try_send_packet(&mut self, to: usize, envelope: Envelope, data: Span) -> bool {
        let (peer, header) = (self.peers.get(to), Eager { envelope, len: data.len }.header());
        let is_next = peer.outbox.packets.is_empty() && peer.names_sent == self.elements.name_count();
        let may_go = is_next && peer.credits.cover(data.len);
        // SAFETY: the caller's promise.
        let sent = may_go && unsafe { self.links.try_send(to, header, data) };
        if sent {
            peer.credits.spend(data.len);
        }
        sent
    }

    /// The payload of each packet of a transfer of `total` bytes.
    #[inline]
    pub fn fragment(&mut self, to: usize, total: usize) -> usize {
        self.links.fragment(to, total)
    }

    /// Whether a peer could take these bytes from where they are, and that would pay.
    #[inline]
    pub fn moves_directly(&self, data: Span) -> bool {
        data.len >= DIRECT_FROM && self.arena.offset_of(data).is_some()
    }

    /// Whether two ranks that are both busy with a long block should each read the other's. That is
    /// one copy for a core and not two, but AMD's cores are faster through a ring all the same.
    pub fn swaps_by_reading(&mut self, peer: usize, len: usize) -> bool {
        len > EAGER_LIMIT && !*IS_AMD && peer != self.rank && self.receives_alone(peer)
    }

    #[inline(never)]
    unsafe fn queue_send(
        &mut self,
        to: usize,
        envelope: Envelope,
        data: Span,
        scope: Option<ScopeId>,
    ) -> Option<OpId> {
        if to == self.rank {
            // SAFETY: the caller's promise. This rank can't post the receive while it waits for its own send.
            unsafe { self.on_eager(to, Eager { envelope, len: data.len }, data) };
            return None;
        }
        let is_short = data.len < DIRECT_FROM && data.len <= self.fragment(to, data.len);
        // SAFETY: the caller's promise, and it fits.
        if is_short && unsafe { self.try_send_packet(to, envelope, data) } {
            return None;
        }
        // SAFETY: the caller's promise. In a scope the sender may be away when the receive matches.
        Some(unsafe { self.submit_send(to, envelope, data, scope, scope.is_some()) })
    }

    /// Sends a block of a collective for its receiver to read. See [`Self::swaps_by_reading`].
    ///
    /// # Safety
    /// See the module.
    pub unsafe fn offer(&mut self, to: usize, envelope: Envelope, data: Span) -> OpId {
        // SAFETY: the caller's promise.
        unsafe { self.submit_send(to, envelope, data, None, true) }
    }

    #[inline(always)]
    unsafe fn submit_send(
        &mut self,
        to: usize,
        Envelope { context, tag, element }: Envelope,
        data: Span,
        scope: Option<ScopeId>,
        is_offered: bool,
    ) -> OpId {
        let op = Op::new(Action::Send, Step::Announce, to, data, scope);
        let id = self.ops.insert(Op { context, tag, element, is_offered, ..op });
        self.submit(id);
        id
    }

    /// Sends a message's first packet, if the link has room.
    pub(super) fn announce(&mut self, id: OpId) -> bool {
        if !self.send_names(self.ops[id].peer as usize) {
            return false;
        }
        let op = &mut self.ops[id];
        let (to, data, envelope, is_offered) = (op.peer as usize, op.local, op.envelope(), op.is_offered);
        let peer = self.peers.get(to);
        let may_go_directly = data.len >= DIRECT_FROM && self.links.route(to) != Route::Mpi;
        let offset = may_go_directly.then(|| self.arena.offset_of(data)).flatten();
        let is_eager = offset.is_none() && data.len <= EAGER_LIMIT && peer.credits.cover(data.len);
        if self.links.goes_in_bulk(to, data.len, id) {
            return self.announce_bulk(id, is_eager);
        }
        if is_eager {
            let first = data.part(0, self.links.fragment(to, data.len));
            let header = Eager { envelope, len: data.len }.header();
            // SAFETY: the memory is lent until the send finishes, and the piece fits the link.
            if !unsafe { self.links.try_send(to, header, first) } {
                return false;
            }
            peer.credits.spend(data.len);
            (op.step, op.moved) = (Step::EagerRest, first.len);
        } else {
            let (send, len, address) = (self.ops.token(id), data.len, data.start as u64);
            let by_ring = may_go_directly && matches!(self.links.route(to), Route::Shm(_));
            let (holds, tag) = ((envelope.context, envelope.element), envelope.tag);
            let ready = match offset {
                None if is_offered && by_ring => Control::ReadyToRead { holds, tag, send, len, address },
                _ => Control::ReadyToSend { holds, tag, send, len, offset },
            };
            if !try_send_control(&mut self.links, to, ready) {
                return false;
            }
            self.ops[id].step = Step::Unmatched;
        }
        true
    }
}
