//! How a message leaves.

use super::ops::{Action, Op, OpId, ScopeId, Step};
use super::packet::{Kind, UNMAPPED};
use super::{Context, Engine, TINY};
use crate::memory::Span;
use crate::transport::{Header, Route};

/// Longer messages wait for their receive, so that they need not be kept there.
const EAGER_LIMIT: usize = 128 << 10;
/// From here a message in a region or buffer is worth the round trip that lets it move directly.
const DIRECT_FROM: usize = 16 << 10;

fn message_header(kind: Kind, context: Context, id: u32, tag: u64) -> Header {
    Header { context: context as u16, ..kind.header(id, tag) }
}

impl Engine {
    /// `None` means that the send has already finished.
    ///
    /// # Safety
    /// See the module.
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        context: Context,
        to: usize,
        tag: u64,
        data: Span,
        scope: Option<ScopeId>,
    ) -> Option<OpId> {
        if data.len <= TINY && self.peers.get(to).outbox.packets.is_empty() {
            let header = message_header(Kind::Eager, context, data.len as u32, tag);
            // SAFETY: the caller's promise; a tiny payload fits any link.
            if unsafe { self.links.try_send(to, header, data) } {
                return None;
            }
        }
        Some(self.queue_send(context, to, tag, data, scope))
    }

    #[inline(never)]
    fn queue_send(
        &mut self,
        context: Context,
        to: usize,
        tag: u64,
        data: Span,
        scope: Option<ScopeId>,
    ) -> OpId {
        let id =
            self.ops.insert(Op { context, tag, ..Op::new(Action::Send, Step::Announce, to, data, scope) });
        self.submit(id);
        id
    }

    /// Sends a message's first packet, if the link has room.
    pub(super) fn announce(&mut self, id: OpId) -> bool {
        let op = &mut self.ops[id];
        let (to, data) = (op.peer as usize, op.local);
        let peer = self.peers.get(to);
        let may_go_directly =
            data.len >= DIRECT_FROM && to != self.rank && self.links.routes[to] != Route::Mpi;
        let offset = may_go_directly.then(|| self.arena.offset_of(data)).flatten();
        let charge = if data.len <= TINY { 0 } else { data.len };
        if offset.is_none() && data.len <= EAGER_LIMIT && peer.eager_lent + charge <= self.eager_budget {
            let first = data.part(0, self.links.fragment(to, data.len));
            let header = message_header(Kind::Eager, op.context, data.len as u32, op.tag);
            // SAFETY: the memory is lent until the send finishes, and the piece fits the link.
            if !unsafe { self.links.try_send(to, header, first) } {
                return false;
            }
            peer.eager_lent += charge;
            (op.step, op.moved) = (Step::EagerRest, first.len);
        } else {
            let words = [data.len as u64, offset.unwrap_or(UNMAPPED)];
            let header = message_header(Kind::Offer, op.context, id, op.tag);
            // SAFETY: two words fit any link.
            if !unsafe { self.links.try_send(to, header, Span::of(&words)) } {
                return false;
            }
            op.step = Step::Unmatched;
        }
        true
    }
}
