//! Takes an algorithm's steps at once.
//!
//! The sender cuts its data into pieces, each a message. On shared memory a piece is one packet,
//! which the receiver copies or combines straight out of the ring. An empty one stands for a refusal.

use std::cell::Cell;
use std::marker::PhantomData;

use super::Scratch;
use super::group::whole_elements;
use super::select::{NETWORK_SEGMENT, POSTED_BLOCK};
use crate::job;
use crate::memory::{self, Source, Span};
use crate::progress::Runtime;
use crate::protocol::{Awaited, Envelope, OpId, Pattern, Sender, Status, Way};
use crate::schedule::{Kernel, Merge, Steps};
use crate::transport::Watched;

/// A step looks for its next piece so often between two tries to send.
const LOOKS: usize = 256;
/// After so many such watches, or turns on a CPU, it posts its receive and serves other peers too.
const WATCHES: usize = 128;

/// Some rank's arguments did not fit, and no data came from it.
pub struct Refused;

/// How a reduction merges.
#[derive(Clone, Copy)]
pub struct Combiner<'a> {
    /// In bytes.
    pub element: usize,
    pub combine: Combine<'a>,
}

/// Takes the new bytes and the old: whole elements, equally long and apart.
#[derive(Clone, Copy)]
pub enum Combine<'a> {
    Numbers(Kernel),
    With(&'a dyn Fn(Source, Span, Merge)),
}

pub struct Executor<'a> {
    runtime: &'a mut Runtime,
    scratch: &'a mut Scratch,
    tag: u64,
    combiner: Option<Combiner<'a>>,
    blocks_taken: usize,
    /// Where the posted receive of the current step stores its piece.
    incoming: Span<'a>,
    /// This rank, or one that it has heard from, has no data to give.
    is_refused: bool,
    /// Invariant, so that every span outlives the run.
    borrows: PhantomData<Cell<&'a ()>>,
}

/// What is left of one direction of a step.
struct Flow<S> {
    peer: usize,
    rest: S,
    op: Option<OpId>,
}

type Outflow<'a> = Flow<Source<'a>>;
type Inflow<'a> = Flow<Span<'a>>;

impl<'a, Access> Flow<Span<'a, Access>> {
    fn new((peer, rest): (usize, Span<'a, Access>)) -> Self {
        Self { peer, rest, op: None }
    }

    fn is_ready(&self) -> bool {
        self.op.is_none() && !self.rest.is_empty()
    }

    fn is_done(&self) -> bool {
        self.op.is_none() && self.rest.is_empty()
    }
}

/// How the data of one send is cut.
#[derive(Clone, Copy)]
struct Cut {
    piece: usize,
    /// The most that one packet holds.
    packet: usize,
    sender: Sender,
}

fn grown<'a>(block: &mut Vec<u8>, len: usize) -> Span<'a> {
    if block.len() < len {
        *block = memory::or_abort(memory::zeroed(len), "a collective");
    }
    // SAFETY: a block of the scratch is not touched again before the steps that use it have finished.
    unsafe { Span::of_mut(&mut block[..len]).lend() }
}

#[inline(always)]
fn merge_with(combiner: Option<Combiner>, from: Source, into: Span, merge: Merge) {
    let into = into.part(0, from.len());
    match combiner.filter(|_| merge != Merge::Replace).map(|combiner| combiner.combine) {
        Some(Combine::Numbers(kernel)) => kernel(from, into),
        Some(Combine::With(combine)) => combine(from, into, merge),
        None => into.fill_from(from),
    }
}

impl<'a> Executor<'a> {
    #[inline]
    pub fn run<R>(
        runtime: &'a mut Runtime,
        scratch: &'a mut Scratch,
        tag: u64,
        combiner: Option<Combiner<'a>>,
        algorithm: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let mut executor = Self {
            runtime,
            scratch,
            tag,
            combiner,
            blocks_taken: 0,
            incoming: Span::EMPTY,
            is_refused: false,
            borrows: PhantomData,
        };
        let result = algorithm(&mut executor);
        executor.settle();
        executor.runtime.send_replies();
        if executor.is_refused {
            executor.scratch.blocks.clear();
        }
        result
    }

    /// The caller's memory, or else a refusal, which takes the same steps on memory of its own.
    #[inline]
    pub fn given<S: From<Span<'a>>>(&mut self, memory: Option<S>, len: usize) -> S {
        self.is_refused |= memory.is_none();
        memory.unwrap_or_else(|| self.scratch(len).into())
    }

    #[inline]
    pub fn outcome(&self) -> Result<(), Refused> {
        if self.is_refused { Err(Refused) } else { Ok(()) }
    }

    #[inline]
    fn envelope(&self) -> Envelope {
        Envelope::of_collective(self.tag, self.scratch.element)
    }

    fn cut(&mut self, to: usize, data: Source, sender: Sender) -> Cut {
        let transfers = &mut self.runtime.engine.transfers;
        let packet = transfers.links.fragment(to, data.len());
        let piece = match (self.combiner, transfers.links.abilities(to).shares_memory) {
            _ if data.len() <= packet => data.len(),
            (Some(Combiner { element, .. }), true) => whole_elements(packet, element),
            (Some(Combiner { element, .. }), false) => whole_elements(NETWORK_SEGMENT, element),
            (None, true) if transfers.way(to, data, sender) == Way::Eager => packet,
            (None, _) => data.len(),
        };
        Cut { piece, packet, sender }
    }

    /// Sends data that is one packet of a stream of `total` bytes, if it can go now.
    #[inline(always)]
    fn try_packet(&mut self, to: usize, data: Source, total: usize) -> bool {
        let (envelope, transfers) = (self.envelope(), &mut self.runtime.engine.transfers);
        !self.is_refused
            && data.len() <= transfers.links.fragment(to, total)
            && transfers.try_send_packet(to, envelope, data)
    }

    /// Sends the next piece, if it is one packet and can go now.
    fn push(&mut self, out: &mut Outflow, cut: Cut) -> bool {
        let (piece, envelope) = (out.rest.part(0, cut.piece), self.envelope());
        let is_sent = piece.len() <= cut.packet
            && self.runtime.engine.transfers.try_send_packet(out.peer, envelope, piece);
        if is_sent {
            out.rest = out.rest.after(piece.len());
        }
        is_sent
    }

    /// Takes the next piece, if it is one packet and comes soon.
    #[inline(always)]
    fn pull(&mut self, from: &mut Inflow, merge: Merge, looks: usize) -> Watched {
        let (combiner, into, envelope, mut len) = (self.combiner, from.rest, self.envelope(), 0);
        let wanted = (Pattern::of_collective(from.peer, envelope), envelope.element);
        let watched = self.runtime.engine.watch(
            wanted,
            into.len(),
            looks.min(self.runtime.engine.watchdog.most_looks),
            #[inline(always)]
            |_, piece| {
                merge_with(combiner, piece, into, merge);
                len = piece.len();
            },
        );
        if watched == Watched::Taken {
            self.arrived(from, len);
        }
        watched
    }

    #[inline]
    fn arrived(&mut self, from: &mut Inflow, len: usize) {
        self.is_refused |= len == 0;
        from.rest = if len == 0 { Span::EMPTY } else { from.rest.after(len) };
    }

    #[inline(never)]
    fn start_send(&mut self, to: usize, data: Source<'a>, sender: Sender) -> Option<OpId> {
        let envelope = self.envelope();
        // SAFETY: a step waits for its send, and the run for all that are posted.
        self.runtime.engine.send(to, envelope, unsafe { data.lend() }, sender)
    }

    fn start_receive(&mut self, from: usize, into: Span<'a>) -> OpId {
        let envelope = self.envelope();
        // SAFETY: a step waits for its receive, and an algorithm for all that it expects.
        self.runtime.engine.receive(
            Pattern::of_collective(from, envelope),
            envelope.element,
            unsafe { into.lend() },
            None,
        )
    }

    /// Only a receive of the wrong type can fail, and then peers count on data that is lost.
    fn complete(&mut self, op: OpId) -> Status {
        let status = self.runtime.complete(op).unwrap_or_else(|error| {
            let watchdog = &self.runtime.engine.watchdog;
            job::abort(format_args!("in {} at {}, {}", watchdog.collective.1, watchdog.site, error.message()))
        });
        self.scratch.element = self.scratch.element.or(status.element);
        status
    }

    /// Moves a piece in at least one direction by the general path, during which all peers are served.
    #[inline(never)]
    fn wait(&mut self, out: &mut Outflow<'a>, cut: Cut, from: &mut Inflow<'a>, merge: Merge) {
        if from.is_ready() {
            let combining = self.combiner.filter(|_| merge != Merge::Replace);
            let room =
                combining.map(|Combiner { element, .. }| from.rest.len().min(NETWORK_SEGMENT.max(element)));
            self.incoming = room.map_or(from.rest, |room| grown(&mut self.scratch.incoming, room));
            from.op = Some(self.start_receive(from.peer, self.incoming));
        }
        if out.is_ready() {
            out.op = self.start_send(out.peer, out.rest.part(0, cut.piece), cut.sender);
            out.rest = out.rest.after(cut.piece);
            if out.is_ready() {
                return;
            }
        }
        let ops = [from.op, out.op];
        let Some(awaited) = from.op.or(out.op) else { return };
        self.runtime.wait_until(Awaited::Op(awaited), |runtime| {
            ops.iter().flatten().any(|&op| runtime.ops().is_finished(op))
        });
        if let Some(send) = out.op.take_if(|&mut op| self.runtime.ops().is_finished(op)) {
            self.complete(send);
        }
        if let Some(receive) = from.op.take_if(|&mut op| self.runtime.ops().is_finished(op)) {
            let len = self.complete(receive).bytes;
            let piece = self.incoming.part(0, len);
            if piece.start() != from.rest.start() {
                self.merge(piece.source(), from.rest, merge);
            }
            self.arrived(from, len);
        }
    }

    #[inline(never)]
    fn stream(&mut self, mut out: Outflow<'a>, mut from: Inflow<'a>, merge: Merge) {
        let sender = if from.rest.len() > out.rest.len() / 2 { Sender::Swaps } else { Sender::Waits };
        let cut = self.cut(out.peer, out.rest, sender);
        if out.rest.overlaps(from.rest) {
            while out.is_ready() && self.push(&mut out, cut) {}
            let aside = grown(&mut self.scratch.aside, out.rest.len());
            self.copy(std::mem::replace(&mut out.rest, aside.source()), aside);
        }
        let mut watches = 0;
        while !(out.is_done() && from.is_done()) {
            let is_pushed = out.is_ready() && self.push(&mut out, cut);
            // The peer may be watching too, so what can leave now must not wait behind a long watch.
            let can_send = out.is_ready() && (is_pushed || cut.piece > cut.packet);
            let watched = match from.op {
                None if from.rest.is_empty() => Watched::Nothing,
                None => self.pull(&mut from, merge, if can_send { 1 } else { LOOKS }),
                Some(_) => Watched::Other,
            };
            let may_watch =
                watched == Watched::Nothing && (out.is_done() || out.is_ready() && cut.piece <= cut.packet);
            if may_watch && is_pushed || watched == Watched::Taken {
                watches = 0;
            } else if may_watch && watches < WATCHES {
                watches += 1;
                // The credit for the next piece may be waiting.
                if !(out.is_ready() && self.runtime.progress()) && self.runtime.engine.watchdog.yields {
                    std::thread::yield_now();
                }
            } else {
                self.wait(&mut out, cut, &mut from, merge);
            }
        }
    }
}

impl<'a> Steps<'a> for Executor<'a> {
    fn exchange(&mut self, (to, data): (usize, Source<'a>), (from, into): (usize, Span<'a>), merge: Merge) {
        // Most steps are one packet each way.
        if data.is_empty() || self.try_packet(to, data, data.len()) {
            self.receive(from, into, merge)
        } else if self.is_refused {
            self.post(to, data);
            self.receive(from, into, merge)
        } else {
            self.stream(Flow::new((to, data)), Flow::new((from, into)), merge)
        }
    }

    #[inline(never)]
    fn receive(&mut self, peer: usize, into: Span<'a>, merge: Merge) {
        let mut from = Flow::new((peer, into));
        if from.is_ready() && (self.pull(&mut from, merge, LOOKS) != Watched::Taken || from.is_ready()) {
            self.stream(Flow::new((peer, Source::EMPTY)), from, merge);
        }
    }

    fn post(&mut self, to: usize, data: Source<'a>) {
        if !(data.is_empty() || data.len() <= POSTED_BLOCK && self.try_packet(to, data, usize::MAX)) {
            let send = self.start_send(to, if self.is_refused { Source::EMPTY } else { data }, Sender::Waits);
            self.scratch.posted.extend(send);
        }
    }

    #[inline]
    fn settle(&mut self) {
        while let Some(send) = self.scratch.posted.pop() {
            self.complete(send);
        }
    }

    fn expect(&mut self, from: usize, into: Span<'a>) {
        let receive = self.start_receive(from, into);
        self.scratch.expected.push_back(receive);
    }

    fn await_expected(&mut self) {
        if let Some(receive) = self.scratch.expected.pop_front() {
            self.complete(receive);
        }
    }

    #[inline]
    fn merge(&mut self, from: Source<'a>, into: Span<'a>, merge: Merge) {
        if merge == Merge::Replace && from.len() >= memory::UNCACHED_FROM {
            return memory::copy_streaming(from, into.part(0, from.len()));
        }
        merge_with(self.combiner, from, into, merge)
    }

    fn scratch(&mut self, bytes: usize) -> Span<'a> {
        let blocks = &mut self.scratch.blocks;
        self.blocks_taken += 1;
        blocks.resize(blocks.len().max(self.blocks_taken), Vec::new());
        grown(&mut blocks[self.blocks_taken - 1], bytes)
    }
}
