//! Receiving straight off a link. These do what the general path would, for the cases
//! where its bookkeeping would cost as much as the message does.

use super::wire::Eager;
use super::{Context, Engine, Pattern, Status, TINY, Tag};
use crate::memory::Span;
use crate::transport::{Event, Header, Network, Route};

/// About a microsecond, during which nothing else is served.
const PEEKS: usize = 2048;
/// About a round trip of a fast network.
const NIC_POLLS: usize = 256;

impl Engine {
    /// Watches one link briefly for a short message that no other receive could claim, and takes it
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
        if !(self.backlog.is_empty() && self.mailboxes[context as usize].is_quiet(source)) {
            return None;
        }
        let fits = |header: Header, payload: Span| {
            Eager::whole(header, payload, context) == Some(tag) && payload.len <= into.len
        };
        let oversubscribed = self.liveness.oversubscribed;
        let bytes = match self.links.route(source) {
            Route::Shm(neighbour) => {
                let mut ring = self.links.shm().incoming(neighbour as usize);
                let next = (0..if oversubscribed { 1 } else { PEEKS }).find_map(|_| ring.peek());
                let (_, payload) = next.filter(|&(header, payload)| fits(header, payload))?;
                // SAFETY: the caller's promise; the payload is released only afterwards.
                unsafe { into.fill_from(payload) };
                ring.release(payload);
                payload.len
            }
            Route::Rdma => {
                let nic = self.links.nic();
                let mut polls = if oversubscribed { 1 } else { NIC_POLLS };
                let event = loop {
                    polls = polls.checked_sub(1)?;
                    if let Some(event) = nic.poll() {
                        break event;
                    }
                };
                match event {
                    Event::Packet(packet)
                        if packet.source == source && fits(packet.header, packet.payload) =>
                    {
                        // SAFETY: as above.
                        unsafe { into.fill_from(packet.payload) };
                        nic.release(&packet);
                        packet.payload.len
                    }
                    other => {
                        self.dispatch_other(other);
                        return None;
                    }
                }
            }
            Route::Mpi => return None,
        };
        self.liveness.worked = true;
        self.repay(source, bytes, 1);
        Some(Status { source, tag: tag as Tag, bytes })
    }

    #[cold]
    fn dispatch_other(&mut self, event: Event) {
        self.liveness.worked |= self.dispatch(event);
    }

    /// Takes the run of tiny messages at the head of a ring that meet their receives in order.
    #[inline(never)]
    pub(super) fn receive_run(&mut self, source: usize, neighbour: usize) {
        let Some(receives) = self.mailboxes[Context::User as usize].sole_receives(source) else { return };
        let mut ring = self.links.shm().incoming(neighbour);
        let mut count = 0;
        while !receives.is_empty()
            && let Some((header, payload)) = ring.peek()
            && let Some(tag) = Eager::whole(header, payload, Context::User)
            && payload.len <= TINY
            && let Some(receive) = receives.take_front(tag)
        {
            let op = &mut self.ops[receive.value];
            op.total = payload.len;
            // SAFETY: the receive's memory is lent until it finishes.
            unsafe { op.local.fill_from(payload) };
            ring.release(payload);
            self.ops.finish(receive.value);
            count += 1;
        }
        self.repay(source, TINY, count);
    }
}
