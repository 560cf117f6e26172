//! Takes an algorithm's steps at once.
//!
//! The sender cuts its data into pieces, each a message. On shared memory a piece is one packet,
//! which the receiver copies or combines straight out of the ring. An empty one stands for a refusal.

use super::Scratch;
use super::select::NETWORK_SEGMENT;
use super::steps::{Merge, Steps, whole_elements};
use crate::job;
use crate::memory::{self, Span};
use crate::progress::Runtime;
use crate::protocol::{Awaited, Context, Envelope, OpId, Pattern, Status, Wanted, Watched};
use crate::transport::Route;

/// A step looks into its ring so often between two tries to send.
const PEEKS: usize = 256;
/// After so many such looks, or turns on a CPU, it posts its receive and serves other peers too.
const PATIENCE: usize = 128;

/// Some rank's arguments did not fit, and no data came from it.
pub struct Refused;

/// How a reduction merges.
#[derive(Clone, Copy)]
pub struct Combiner<'a> {
    /// In bytes.
    pub element: usize,
    /// Takes the new bytes and the old: whole elements, valid, equally long and apart.
    pub combine: &'a dyn Fn(Span, Span, Merge),
}

pub struct Executor<'a> {
    runtime: &'a mut Runtime,
    scratch: &'a mut Scratch,
    tag: u64,
    combiner: Option<Combiner<'a>>,
    blocks_taken: usize,
    /// This rank, or one that it has heard from, has no data to give.
    refused: bool,
}

/// What is left of one direction of a step.
struct Flow {
    peer: usize,
    rest: Span,
    op: Option<OpId>,
}

impl Flow {
    #[inline(always)]
    fn is_ready(&self) -> bool {
        self.op.is_none() && self.rest.len > 0
    }

    #[inline(always)]
    fn is_done(&self) -> bool {
        self.op.is_none() && self.rest.len == 0
    }
}

/// How the data of one send is cut.
#[derive(Clone, Copy)]
struct Cut {
    piece: usize,
    /// The most that one packet holds.
    packet: usize,
}

/// The status of one of the runtime's own messages, which always fit.
#[inline(always)]
pub fn status_of(outcome: crate::error::Result<Status>) -> Status {
    outcome.unwrap_or_else(|error| job::abort(error))
}

fn grown(block: &mut Vec<u8>, len: usize) -> Span {
    if block.len() < len {
        *block = memory::or_abort(memory::zeroed(len), "a collective");
    }
    Span { start: block.as_mut_ptr(), len }
}

/// # Safety
/// Both spans are valid and apart, and `into` may be written.
#[inline(always)]
unsafe fn merge_with(combiner: Option<Combiner>, from: Span, into: Span, merge: Merge) {
    match combiner.filter(|_| merge != Merge::Replace) {
        Some(combiner) => (combiner.combine)(from, into.part(0, from.len), merge),
        // SAFETY: the caller's promise.
        None => unsafe { into.fill_from(from) },
    }
}

impl<'a> Executor<'a> {
    /// # Safety
    /// The spans that `algorithm` names are valid, and free of references where it writes.
    #[inline(always)]
    pub unsafe fn run<R>(
        runtime: &'a mut Runtime,
        scratch: &'a mut Scratch,
        tag: u64,
        combiner: Option<Combiner<'a>>,
        algorithm: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let mut executor = Self { runtime, scratch, tag, combiner, blocks_taken: 0, refused: false };
        let result = algorithm(&mut executor);
        executor.settle();
        executor.runtime.send_replies();
        if executor.refused {
            executor.scratch.blocks.clear();
        }
        result
    }

    /// The caller's memory, or else a refusal, which takes the same steps on memory of its own.
    #[inline]
    pub fn given(&mut self, memory: Option<Span>, len: usize) -> Span {
        self.refused |= memory.is_none();
        memory.unwrap_or_else(|| self.scratch(len))
    }

    #[inline]
    pub fn outcome(&self) -> Result<(), Refused> {
        if self.refused { Err(Refused) } else { Ok(()) }
    }

    #[inline(always)]
    fn envelope(&self) -> Envelope {
        Envelope::of_collective(self.tag, self.scratch.element)
    }

    #[inline(always)]
    fn cut(&mut self, to: usize, data: Span) -> Cut {
        let engine = self.runtime.engine();
        let (packet, by_ring) = (engine.fragment(to, data.len), matches!(engine.route(to), Route::Shm(_)));
        let piece = match self.combiner {
            _ if data.len <= packet => data.len,
            Some(Combiner { element, .. }) => {
                whole_elements(if by_ring { packet } else { NETWORK_SEGMENT }, element)
            }
            None if by_ring && !engine.moves_directly(data) => packet,
            None => data.len,
        };
        Cut { piece, packet }
    }

    /// Sends the next piece, if it is one packet and can go now.
    #[inline(always)]
    fn push(&mut self, out: &mut Flow, cut: Cut) -> bool {
        let (piece, envelope) = (out.rest.part(0, cut.piece), self.envelope());
        // SAFETY: the promise made to `run`, and the piece fits.
        let sent = piece.len <= cut.packet
            && unsafe { self.runtime.engine().try_send_packet(out.peer, envelope, piece) };
        if sent {
            out.rest = out.rest.after(piece.len);
        }
        sent
    }

    #[inline(always)]
    fn pull(&mut self, from: &mut Flow, merge: Merge, peeks: usize) -> Watched {
        let (combiner, into) = (self.combiner, from.rest);
        // SAFETY: the promise made to `run`; a packet holds still until it is released.
        let take = |piece| unsafe { merge_with(combiner, piece, into, merge) };
        let Envelope { context, tag, element } = self.envelope();
        let wanted = Wanted { context, tag: Some(tag), element, room: into.len };
        let watched = self.runtime.engine().watch(from.peer, wanted, peeks, take);
        if let Watched::Taken(_, len) = watched {
            self.arrived(from, len);
        }
        watched
    }

    #[inline(always)]
    fn arrived(&mut self, from: &mut Flow, len: usize) {
        self.refused |= len == 0;
        from.rest = if len == 0 { Span::EMPTY } else { from.rest.after(len) };
    }

    fn start_send(&mut self, to: usize, data: Span) -> Option<OpId> {
        let envelope = self.envelope();
        // SAFETY: the promise made to `run`, which waits for the send.
        unsafe { self.runtime.engine().send(to, envelope, data, None) }
    }

    fn complete(&mut self, op: OpId) -> Status {
        status_of(self.runtime.complete(op))
    }

    /// Moves a piece in at least one direction by the general path, during which all peers are served.
    #[inline(never)]
    fn wait(&mut self, out: &mut Flow, cut: Cut, from: &mut Flow, merge: Merge) {
        let combining = self.combiner.filter(|_| merge != Merge::Replace);
        let landing = combining.map_or(from.rest, |Combiner { element, .. }| {
            grown(&mut self.scratch.landing, from.rest.len.min(NETWORK_SEGMENT.max(element)))
        });
        let (pattern, element) = (Pattern::exact(from.peer, self.tag), self.scratch.element);
        if from.is_ready() && out.is_done() {
            // SAFETY: the promise made to `run`.
            let received = unsafe { self.runtime.receive(Context::COLLECTIVE, pattern, element, landing) };
            return self.landed(from, landing, status_of(received), merge);
        }
        if from.is_ready() {
            // SAFETY: the promise made to `run`; the step ends after the receive.
            from.op = Some(unsafe {
                self.runtime.engine().receive(Context::COLLECTIVE, pattern, element, landing, None)
            });
        }
        if out.is_ready() {
            out.op = self.start_send(out.peer, out.rest.part(0, cut.piece));
            out.rest = out.rest.after(cut.piece);
            if out.is_ready() {
                return;
            }
        }
        let ops = [from.op, out.op];
        let Some(awaited) = from.op.or(out.op) else { return };
        let any_finished =
            |runtime: &mut Runtime| ops.iter().flatten().any(|&op| runtime.ops().is_finished(op));
        self.runtime.wait_until(Awaited::Op(awaited), any_finished);
        if let Some(send) = out.op.take_if(|&mut op| self.runtime.ops().is_finished(op)) {
            self.complete(send);
        }
        if let Some(receive) = from.op.take_if(|&mut op| self.runtime.ops().is_finished(op)) {
            let status = self.complete(receive);
            self.landed(from, landing, status, merge);
        }
    }

    #[inline(always)]
    fn landed(&mut self, from: &mut Flow, landing: Span, status: Status, merge: Merge) {
        self.scratch.element = self.scratch.element.or(status.element);
        let piece = landing.part(0, status.bytes);
        if piece.start != from.rest.start {
            self.merge(piece, from.rest, merge);
        }
        self.arrived(from, piece.len);
    }

    #[inline(never)]
    fn stream(&mut self, mut out: Flow, cut: Cut, mut from: Flow, merge: Merge) {
        if out.rest.overlaps(from.rest) {
            while out.is_ready() && self.push(&mut out, cut) {}
            let aside = grown(&mut self.scratch.aside, out.rest.len);
            self.copy(std::mem::replace(&mut out.rest, aside), aside);
        }
        let both_ways = out.rest.len.min(from.rest.len);
        if self.combiner.is_none() && self.runtime.engine().swaps_by_reading(out.peer, both_ways) {
            let (block, envelope) = (std::mem::replace(&mut out.rest, Span::EMPTY), self.envelope());
            // SAFETY: the promise made to `run`; the step ends after the send.
            out.op = Some(unsafe { self.runtime.engine().offer(out.peer, envelope, block) });
        }
        let oversubscribed = self.runtime.engine().is_oversubscribed();
        let by_ring =
            cut.piece <= cut.packet && matches!(self.runtime.engine().route(out.peer), Route::Shm(_));
        let mut looks = 0;
        while !(out.is_done() && from.is_done()) {
            let pushed = out.is_ready() && self.push(&mut out, cut);
            let peeks = if oversubscribed || (pushed && out.is_ready()) { 1 } else { PEEKS };
            let watched = match from.op {
                None if from.rest.len > 0 => self.pull(&mut from, merge, peeks),
                None => Watched::Nothing,
                Some(_) => Watched::Other,
            };
            let may_watch = watched == Watched::Nothing && out.op.is_none() && (by_ring || out.is_done());
            if may_watch && pushed || matches!(watched, Watched::Taken(..)) {
                looks = 0;
            } else if may_watch && looks < PATIENCE {
                looks += 1;
                // The credit for the next piece may be waiting.
                if !(out.is_ready() && self.runtime.progress()) && oversubscribed {
                    std::thread::yield_now();
                }
            } else {
                self.wait(&mut out, cut, &mut from, merge);
            }
        }
    }
}

impl Steps for Executor<'_> {
    #[inline(always)]
    fn exchange(&mut self, (to, mut data): (usize, Span), (from, into): (usize, Span), merge: Merge) {
        if self.refused {
            self.post(to, std::mem::replace(&mut data, Span::EMPTY));
        }
        let (mut out, mut from) =
            (Flow { peer: to, rest: data, op: None }, Flow { peer: from, rest: into, op: None });
        let cut = if data.len > 0 { self.cut(to, data) } else { Cut { piece: 0, packet: 0 } };
        // Most steps are one packet each way.
        if (out.is_done() || (self.push(&mut out, cut) && out.is_done())) && from.is_ready() {
            let peeks = if self.runtime.engine().is_oversubscribed() { 1 } else { PEEKS };
            self.pull(&mut from, merge, peeks);
        }
        if !(out.is_done() && from.is_done()) {
            self.stream(out, cut, from, merge);
        }
    }

    #[inline]
    fn post(&mut self, to: usize, data: Span) {
        if data.len == 0 {
            return;
        }
        let (mut out, cut) = (Flow { peer: to, rest: data, op: None }, self.cut(to, data));
        while !self.refused && self.push(&mut out, cut) {
            if out.is_done() {
                return;
            }
        }
        let send = self.start_send(to, if self.refused { Span::EMPTY } else { out.rest });
        self.scratch.posted.extend(send);
    }

    #[inline(always)]
    fn settle(&mut self) {
        while let Some(send) = self.scratch.posted.pop() {
            self.complete(send);
        }
    }

    #[inline(always)]
    fn merge(&mut self, from: Span, into: Span, merge: Merge) {
        // SAFETY: the promise made to `run`.
        unsafe { merge_with(self.combiner, from, into, merge) }
    }

    fn scratch(&mut self, bytes: usize) -> Span {
        let blocks = &mut self.scratch.blocks;
        self.blocks_taken += 1;
        blocks.resize(blocks.len().max(self.blocks_taken), Vec::new());
        grown(&mut blocks[self.blocks_taken - 1], bytes)
    }
}
