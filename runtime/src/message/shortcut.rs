//! Receiving straight off a neighbour's ring. These do what the general path would, for the cases
//! where its bookkeeping would cost as much as the message does.

use super::packet::Kind;
use super::{Context, Engine, Pattern, Status, TINY, Tag};
use crate::memory::Span;
use crate::transport::{Header, Route};

/// About a microsecond, during which nothing else is served.
const PEEKS: usize = 2048;

#[inline(always)]
fn is_whole_message(header: Header, payload: Span, context: Context) -> bool {
    header.kind == Kind::Eager as u16 && header.context == context as u16 && header.id as usize == payload.len
}

impl Engine {
    /// Watches one ring briefly for a short message that no other receive could claim, and takes it
    /// without posting a receive at all.
    ///
    /// # Safety
    /// `into` may be written during the call.
    #[inline(always)]
    pub unsafe fn receive_at_once(
        &mut self,
        context: Context,
        pattern: Pattern,
        into: Span,
    ) -> Option<Status> {
        let (source, tag) = (pattern.source?, pattern.tag?);
        let Route::Shm(neighbour) = self.links.routes[source] else { return None };
        if !(self.backlog.is_empty() && self.mailboxes[context as usize].is_quiet(source)) {
            return None;
        }
        let mut ring = self.links.shm.incoming(neighbour as usize);
        let peeks = if self.liveness.crowded { 1 } else { PEEKS };
        let (header, payload) = (0..peeks).find_map(|_| ring.peek())?;
        if !(is_whole_message(header, payload, context) && header.word == tag && payload.len <= into.len) {
            return None;
        }
        // SAFETY: the caller's promise; the payload is released only afterwards.
        unsafe { into.fill_from(payload) };
        ring.release(payload);
        self.liveness.worked = true;
        if payload.len > TINY {
            self.repay(source, payload.len);
        }
        Some(Status { source, tag: tag as Tag, bytes: payload.len })
    }

    /// Takes the run of tiny messages at the head of a ring that meet their receives in order.
    #[inline(never)]
    pub(super) fn receive_run(&mut self, source: usize, neighbour: usize) {
        let Some(receives) = self.mailboxes[Context::User as usize].sole_receives(source) else { return };
        let mut ring = self.links.shm.incoming(neighbour);
        while !receives.is_empty()
            && let Some((header, payload)) = ring.peek()
            && is_whole_message(header, payload, Context::User)
            && payload.len <= TINY
            && let Some(receive) = receives.take_front(header.word)
        {
            let op = &mut self.ops[receive.value];
            op.total = payload.len;
            // SAFETY: the receive's memory is lent until it finishes.
            unsafe { op.local.fill_from(payload) };
            ring.release(payload);
            self.ops.finish(receive.value);
        }
    }
}
