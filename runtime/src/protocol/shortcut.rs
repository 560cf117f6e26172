//! Receiving straight off a link. These do what the general path would, for the cases
//! where its bookkeeping would cost as much as the message does.

use super::ops::OpId;
use super::wire::Eager;
use super::{Context, Engine, Pattern, Status, TINY, Tag};
use crate::memory::Span;
use crate::transport::{Event, Header, Network, Packet, Route};

/// About a microsecond, during which nothing else is served.
const PEEKS: usize = 2048;
/// About a round trip of a fast network.
const POLLS: usize = 256;

/// What watching a ring brought.
#[derive(Clone, Copy, PartialEq)]
pub enum Watched {
    /// A message, with its tag and length.
    Taken(u64, usize),
    Nothing,
    /// Only a posted receive can get further.
    Other,
}

/// The tag of a packet that is a whole message, and one that the receive accepts.
#[inline(always)]
fn fitting(header: Header, payload: Span, context: Context, tag: Option<u64>, room: usize) -> Option<u64> {
    let found = Eager::whole(header, payload, context)?;
    (tag.is_none_or(|tag| tag == found) && payload.len <= room).then_some(found)
}

impl Engine {
    /// Looks into a ring up to `peeks` times for a message of one packet that no other receive could
    /// claim, and shows it to `take` where it lies. No receive is posted at all.
    #[inline(always)]
    pub fn watch(
        &mut self,
        context: Context,
        (source, tag): (usize, Option<u64>),
        room: usize,
        peeks: usize,
        take: impl FnOnce(Span),
    ) -> Watched {
        let Route::Shm(neighbour) = self.links.route(source) else { return Watched::Other };
        if !(self.backlog.is_empty() && self.mailboxes.of(context).is_quiet(source)) {
            return Watched::Other;
        }
        let mut ring = self.links.shm().incoming(neighbour as usize);
        let Some((header, payload)) = (0..peeks).find_map(|_| ring.peek()) else { return Watched::Nothing };
        let Some(tag) = fitting(header, payload, context, tag, room) else { return Watched::Other };
        take(payload);
        ring.release(payload);
        self.note_taken(source, payload.len);
        Watched::Taken(tag, payload.len)
    }

    #[inline(always)]
    fn note_taken(&mut self, source: usize, bytes: usize) {
        self.liveness.worked = true;
        self.repay(source, bytes, 1);
    }

    #[inline(always)]
    pub fn is_oversubscribed(&self) -> bool {
        self.liveness.oversubscribed
    }

    /// How often to look before a receive is posted. On a shared core, looking keeps the sender waiting.
    #[inline(always)]
    fn patience(&self, most: usize) -> usize {
        if self.liveness.oversubscribed { 1 } else { most }
    }

    /// Watches briefly for a short message. If none comes, the receive is posted, and is the error.
    ///
    /// # Safety
    /// See the module.
    #[inline(always)]
    pub unsafe fn receive_at_once(
        &mut self,
        context: Context,
        pattern: Pattern,
        into: Span,
    ) -> Result<Status, OpId> {
        let mut event = None;
        match pattern.source.map(|source| (source, self.links.route(source))) {
            Some((source, Route::Shm(_))) => {
                let peeks = self.patience(PEEKS);
                // SAFETY: the caller's promise.
                let take = |payload| unsafe { into.fill_from(payload) };
                if let Watched::Taken(tag, bytes) =
                    self.watch(context, (source, pattern.tag), into.len, peeks, take)
                {
                    return Ok(Status { source, tag: tag as Tag, bytes });
                }
            }
            _ if !self.backlog.is_empty() => {}
            Some((source, _)) if !self.mailboxes.of(context).is_quiet(source) => {}
            Some((source, Route::Rdma)) => {
                // The poll stays inlined, and the packet in registers.
                let nic = self.links.nic();
                for left in (0..POLLS).rev() {
                    match nic.poll() {
                        None if left > 0 && !self.liveness.oversubscribed => continue,
                        Some(Event::Packet(packet @ Packet { header, payload, .. })) => {
                            if packet.source == source
                                && let Some(tag) = fitting(header, payload, context, pattern.tag, into.len)
                            {
                                // SAFETY: the caller's promise; the payload is released only afterwards.
                                unsafe { into.fill_from(payload) };
                                nic.release(source);
                                self.note_taken(source, payload.len);
                                return Ok(Status { source, tag: tag as Tag, bytes: payload.len });
                            }
                            event = Some(Event::Packet(packet));
                        }
                        other => event = other,
                    }
                    break;
                }
            }
            Some((_, Route::Mpi)) => event = self.poll_mpi_briefly(),
            None if !self.mailboxes.of(context).has_no_messages() => {}
            _ => event = (0..self.patience(POLLS)).find_map(|_| self.links.poll()),
        }
        if let Some(Event::Packet(packet @ Packet { source, header, payload })) = event
            && pattern
                .source
                .map_or_else(|| self.mailboxes.of(context).is_quiet(source), |wanted| wanted == source)
            && let Some(tag) = fitting(header, payload, context, pattern.tag, into.len)
        {
            // SAFETY: the caller's promise; the payload is released only afterwards.
            unsafe { into.fill_from(payload) };
            self.links.release(&packet);
            self.note_taken(source, payload.len);
            return Ok(Status { source, tag: tag as Tag, bytes: payload.len });
        }
        // SAFETY: the caller's promise.
        Err(unsafe { self.post_then_dispatch(context, pattern, into, event) })
    }

    /// Inlined, this loop would take registers from the other routes.
    #[inline(never)]
    fn poll_mpi_briefly(&mut self) -> Option<Event> {
        for _ in 0..self.patience(POLLS) {
            if let Some(event) = self.links.poll_for_mpi_route() {
                return Some(event);
            }
        }
        None
    }

    /// In this order, so that the start of a long message is not first set aside.
    #[inline(never)]
    unsafe fn post_then_dispatch(
        &mut self,
        context: Context,
        pattern: Pattern,
        into: Span,
        event: Option<Event>,
    ) -> OpId {
        // SAFETY: the caller's promise.
        let id = unsafe { self.receive(context, pattern, into, None) };
        self.liveness.worked |= event.is_some_and(|event| self.dispatch(event));
        id
    }

    /// Takes the run of tiny messages at the head of a ring that meet their receives in order.
    #[inline(never)]
    pub(super) fn receive_run(&mut self, source: usize, neighbour: usize) {
        let receives = self.mailboxes.of(Context::WORLD).sole_receives(source);
        let Some(receives) = receives.filter(|_| self.types.is_none()) else { return };
        let mut ring = self.links.shm().incoming(neighbour);
        let mut count = 0;
        while !receives.is_empty()
            && let Some((header, payload)) = ring.peek()
            && let Some(tag) = Eager::whole(header, payload, Context::WORLD)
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
