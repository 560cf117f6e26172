//! Receiving straight off a link. These do what the general path would, for the cases
//! where its bookkeeping would cost as much as the message does.

use super::ops::OpId;
use super::wire::Eager;
use super::{Context, Element, Engine, Pattern, Status, TINY, Tag};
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

/// What a receive accepts of its source.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub context: Context,
    pub tag: Option<u64>,
    pub element: Element,
    /// In bytes.
    pub room: usize,
}

impl Wanted {
    /// The tag of a packet that is a whole message, and one that the receive accepts.
    #[inline(always)]
    fn tag_of(self, header: Header, payload: Span) -> Option<u64> {
        let found = Eager::whole(header, payload, self.context, self.element)?;
        (self.tag.is_none_or(|tag| tag == found) && payload.len <= self.room).then_some(found)
    }
}

impl Engine {
    /// Looks into a ring up to `peeks` times for a message of one packet that no other receive could
    /// claim, and shows it to `take` where it lies. No receive is posted at all.
    #[inline(always)]
    pub fn watch(&mut self, source: usize, wanted: Wanted, peeks: usize, take: impl FnOnce(Span)) -> Watched {
        let Route::Shm(neighbour) = self.links.route(source) else { return Watched::Other };
        if !(self.backlog.is_empty() && self.mailboxes.of(wanted.context).is_quiet(source)) {
            return Watched::Other;
        }
        let mut ring = self.links.shm().incoming(neighbour as usize);
        let Some((header, payload)) = (0..peeks).find_map(|_| ring.peek()) else { return Watched::Nothing };
        let Some(tag) = wanted.tag_of(header, payload) else { return Watched::Other };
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
        element: Element,
        into: Span,
    ) -> Result<Status, OpId> {
        let (wanted, mut event) = (Wanted { context, tag: pattern.tag, element, room: into.len }, None);
        match pattern.source.map(|source| (source, self.links.route(source))) {
            Some((source, Route::Shm(_))) => {
                let peeks = self.patience(PEEKS);
                // SAFETY: the caller's promise.
                let take = |payload| unsafe { into.fill_from(payload) };
                if let Watched::Taken(tag, bytes) = self.watch(source, wanted, peeks, take) {
                    return Ok(Status { source, tag: tag as Tag, bytes, element });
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
                                && let Some(tag) = wanted.tag_of(header, payload)
                            {
                                // SAFETY: the caller's promise; the payload is released only afterwards.
                                unsafe { into.fill_from(payload) };
                                nic.release(source);
                                self.note_taken(source, payload.len);
                                return Ok(Status { source, tag: tag as Tag, bytes: payload.len, element });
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
                .map_or_else(|| self.mailboxes.of(context).is_quiet(source), |named| named == source)
            && let Some(tag) = wanted.tag_of(header, payload)
        {
            // SAFETY: the caller's promise; the payload is released only afterwards.
            unsafe { into.fill_from(payload) };
            self.links.release(&packet);
            self.note_taken(source, payload.len);
            return Ok(Status { source, tag: tag as Tag, bytes: payload.len, element });
        }
        // SAFETY: the caller's promise.
        Err(unsafe { self.post_then_dispatch(context, pattern, element, into, event) })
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
        element: Element,
        into: Span,
        event: Option<Event>,
    ) -> OpId {
        // SAFETY: the caller's promise.
        let id = unsafe { self.receive(context, pattern, element, into, None) };
        self.liveness.worked |= event.is_some_and(|event| self.dispatch(event));
        id
    }

    /// Takes the run of tiny messages at the head of a ring that meet their receives in order.
    #[inline(never)]
    pub(super) fn receive_run(&mut self, source: usize, neighbour: usize) {
        let Some(receives) = self.mailboxes.of(Context::WORLD).sole_receives(source) else { return };
        let mut ring = self.links.shm().incoming(neighbour);
        let mut count = 0;
        while let Some(receive) = receives.front()
            && let Some((header, payload)) = ring.peek()
            && let (id, op) = (receive.value, &mut self.ops[receive.value])
            && Eager::whole(header, payload, Context::WORLD, op.element) == Some(receive.tag)
            && payload.len <= TINY
        {
            op.total = payload.len;
            // SAFETY: the receive's memory is lent until it finishes.
            unsafe { op.local.fill_from(payload) };
            ring.release(payload);
            receives.take_front(receive.tag);
            self.ops.finish(id);
            count += 1;
        }
        self.repay(source, TINY, count);
    }
}
