//! Messages, put and get, written once above the links.
//!
//! The [`Engine`] hands each packet to one of its parts. A span that it is given stays lent until
//! its operation has finished.

pub mod census;
mod element;
mod envelope;
mod journal;
mod matching;
mod op;
mod ops;
mod puts;
#[cfg(test)]
mod tests;
mod transfers;
mod watchdog;
mod wire;

use std::collections::VecDeque;
use std::time::Duration;

pub use element::{Element, plain_name, with_fixed_width, wrong_type};
pub use envelope::{Context, Envelope, Pattern, Status, Tag};
pub use journal::{CallWords, Journal};
pub use op::{Action, Op, OpId, ScopeId};
pub use ops::Ops;
pub use puts::Epoch;
pub use transfers::{Sender, Transfers, Way, run_atomic};
pub use watchdog::{Awaited, Backoff};
pub use wire::Control;

use self::census::Census;
use self::journal::Journals;
use self::matching::{Body, Matching};
use self::transfers::Rendezvous;
use self::watchdog::Watchdog;
use self::wire::{Eager, Fragment};
use crate::memory::{Owned, Source, Span};
use crate::placement::Placement;
use crate::transport::{Event, Links, Packet, Watched};
use crate::{Result, job};

/// Payloads up to this size fit a descriptor, so they are counted and not weighed.
const TINY: usize = 40;

pub struct Engine {
    pub transfers: Transfers,
    matching: Matching,
    pub journals: Journals,
    pub watchdog: Watchdog,
    census: Census,
    /// `Published` and `Taken` packets, for the layer above.
    pub notices: VecDeque<Control>,
}

impl Engine {
    pub fn new(placement: &Placement, links: Links, timeout: Option<Duration>) -> Self {
        Self {
            transfers: Transfers::new(placement.rank(), placement.size(), links),
            matching: Matching::new(placement.size()),
            journals: Journals::default(),
            watchdog: Watchdog::new(placement, timeout),
            census: Census::new(placement.rank(), placement.size()),
            notices: VecDeque::new(),
        }
    }

    pub fn ops(&mut self) -> &mut Ops {
        &mut self.transfers.ops
    }

    pub fn links(&mut self) -> &mut Links {
        &mut self.transfers.links
    }

    /// `None` means that the send has already finished.
    #[inline(always)]
    pub fn send(
        &mut self,
        to: usize,
        envelope: Envelope,
        data: Source<'static>,
        sender: Sender,
    ) -> Option<OpId> {
        if data.len() <= TINY && self.transfers.try_send_packet(to, envelope, data) {
            return None;
        }
        self.start_send(to, envelope, data, sender)
    }

    #[inline(never)]
    fn start_send(
        &mut self,
        to: usize,
        envelope: Envelope,
        data: Source<'static>,
        sender: Sender,
    ) -> Option<OpId> {
        if to != self.transfers.rank {
            return self.transfers.send(to, envelope, data, sender);
        }
        // This rank can't post the receive while it waits for its own send.
        self.matching.on_eager(&mut self.transfers, to, Eager { envelope, len: data.len() }, data);
        None
    }

    #[inline(always)]
    pub fn receive(
        &mut self,
        pattern: Pattern,
        element: Element,
        into: Span<'static>,
        scope: Option<ScopeId>,
    ) -> OpId {
        self.matching.receive(&mut self.transfers, pattern, element, into, scope)
    }

    /// A send that frees its data when it finishes.
    pub fn send_owned(
        &mut self,
        to: usize,
        envelope: Envelope,
        mut memory: Box<dyn Owned>,
        scope: ScopeId,
    ) -> Option<OpId> {
        // SAFETY: the bytes stay on the heap, untouched, until the send has finished.
        let data = unsafe { memory.span().lend() }.source();
        if to == self.transfers.rank {
            // It is copied at once.
            return self.start_send(to, envelope, data, Sender::Waits);
        }
        Some(self.transfers.send_owned(to, envelope, data, memory, scope))
    }

    /// A receive that sizes its memory once it has matched.
    pub fn receive_owned(
        &mut self,
        pattern: Pattern,
        element: Element,
        memory: Box<dyn Owned>,
        scope: ScopeId,
    ) -> OpId {
        self.matching.receive_owned(&mut self.transfers, pattern, element, memory, scope)
    }

    /// Looks so often for a message that needs no receive to be posted. See [`Matching::watch`].
    #[inline(always)]
    pub fn watch(
        &mut self,
        (pattern, element): (Pattern, Element),
        room: usize,
        looks: usize,
        take: impl FnOnce(Status, Source),
    ) -> Watched {
        let watched = self.matching.watch(&mut self.transfers, (pattern, element), room, looks, take);
        self.watchdog.has_worked |= watched == Watched::Taken;
        watched
    }

    pub fn probe(&mut self, pattern: Pattern) -> Option<Status> {
        let status = self.matching.probe(pattern)?;
        Some(status.in_elements_of(self.transfers.elements.size_of(status.element)))
    }

    /// Finishes a receive with nothing, unless a message has matched it.
    pub fn cancel(&mut self, id: OpId) -> bool {
        let was_unmatched = self.matching.unpost(&self.transfers.ops, id);
        if was_unmatched {
            self.ops().finish(id);
        }
        was_unmatched
    }

    /// Withdraws the scope's unmatched receives and sends.
    pub fn withdraw_scope(&mut self, scope: ScopeId) {
        for id in Vec::from_iter(self.ops().unfinished_in(scope)) {
            self.cancel(id);
        }
        self.transfers.withdraw_sends(scope);
    }

    /// Ends the innermost scope, whose operations have finished, with its first unclaimed error.
    #[inline]
    pub fn close_scope(&mut self, scope: ScopeId) -> Result<()> {
        self.links().end_scope(scope);
        self.ops().close_scope(scope)
    }

    /// Handles at most one arrival, so that a wait ends before it takes in messages whose receives
    /// are about to be posted. Tells whether any work was done.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let has_worked =
            self.links().poll().is_some_and(|event| self.dispatch(event)) | self.transfers.drain();
        self.watchdog.has_worked |= has_worked;
        has_worked
    }

    /// Tells whether the event was work.
    #[inline(always)]
    fn dispatch(&mut self, event: Event) -> bool {
        let Self { transfers, matching, .. } = self;
        match event {
            Event::Packet(packet) => {
                let Some(eager) = Eager::decode(packet.header) else { return self.dispatch_other(&packet) };
                matching.on_eager(transfers, packet.source, eager, packet.payload);
                transfers.links.release(&packet);
                if transfers.ops.in_a_scope() && eager.len <= TINY {
                    matching.receive_run(transfers, packet.source, eager.envelope.context());
                }
            }
            Event::Completed { operation, old } => transfers.on_completed(operation, old),
            Event::Advanced => {}
        }
        true
    }

    #[inline(never)]
    fn dispatch_other(&mut self, packet: &Packet) -> bool {
        // Acting on such a packet would corrupt memory.
        let is_work = self.handle(packet).unwrap_or_else(|| {
            job::abort(format_args!(
                "a packet of kind {} from rank {} over {} is damaged, late or repeated. This is a \
                 fault of the device or its driver: update them, or use another transport.",
                packet.header.kind,
                packet.source,
                self.links().transport_to(packet.source)
            ))
        });
        self.links().release(packet);
        // Before the next request, or peers that spin on a word could keep this rank's waits from ending.
        while self.transfers.runs_atomics_for(packet.source) {
            self.links().poll_nic().map(|event| self.dispatch(event));
            self.transfers.drain();
        }
        is_work
    }

    /// `None` if the packet makes no sense, or names an operation or memory that is not there.
    fn handle(&mut self, &Packet { source, header, payload }: &Packet) -> Option<bool> {
        let Self { transfers, matching, .. } = self;
        match Fragment::decode(header) {
            Some(Fragment::More) => matching.on_more(transfers, source, payload)?,
            Some(Fragment::Data(token)) => transfers.on_data(source, token, payload)?,
            Some(Fragment::Put { address, is_last }) => {
                transfers.on_put(source, address, is_last, payload)?
            }
            Some(Fragment::Requests) => transfers.on_requests(source, payload)?,
            Some(Fragment::Answers) => transfers.on_answers(source, payload)?,
            Some(Fragment::Name(element)) => transfers.elements.on_name(element, payload),
            None => {
                let control = Control::decode(header, payload)?;
                self.on_control(source, control)?;
                self.watchdog.had_ping = control.is_ping();
                self.links().in_flight += i64::from(control.is_ping());
                return Some(!control.is_ping());
            }
        }
        Some(true)
    }

    fn on_control(&mut self, source: usize, control: Control) -> Option<()> {
        let Self { transfers, matching, journals, watchdog, census, notices } = self;
        match control {
            Control::Ready { tag, element, send, len, from } => {
                let body = Body::Rendezvous(Rendezvous { send, len, from });
                matching.on_message(transfers, source, Envelope { tag, element }, body)
            }
            Control::Clear { send, receive, len, to } => {
                transfers.on_clear(source, send, receive, len, to)?
            }
            Control::Withdraw { context, send } => matching.on_withdraw(transfers, source, context, send),
            Control::Done { op } => transfers.on_done(source, op)?,
            Control::Credit { bytes, tiny } => transfers.on_credit(source, bytes, tiny),
            Control::PutFrom { put, address, len, from } => {
                transfers.on_put_from(source, put, address, len, from)?
            }
            Control::PutDone {} => transfers.on_put_done(source)?,
            Control::Get { get, address, len, to } => transfers.on_get(source, get, address, len, to)?,
            Control::Fence { op } => transfers.answer(source, op),
            Control::Published { .. } | Control::Taken { .. } => notices.push_back(control),
            Control::Called { team, sequence, entry } => {
                journals.on_called(transfers, source, team, sequence, entry)
            }
            Control::CalledAt { text } => journals.on_called_at(source, &text),
            Control::TeamEnded { team, digest } => journals.on_team_ended(transfers, source, team, digest),
            Control::Ping {} => watchdog.on_ping(transfers, source),
            Control::Pong { has_ended, idle_micros } => watchdog.on_pong(source, has_ended, idle_micros),
            Control::Census { is_last } => census.on_census(transfers, is_last),
            Control::Counted { in_flight, is_still } => census.on_counted(in_flight, is_still)?,
        }
        Some(())
    }
}
