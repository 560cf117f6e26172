//! Short puts, gets and atomics that their target's CPU runs. Many share a packet, and so do their answers.
//!
//! A request is a [`Head`] and its operands, in whole words. Answers are a stream of words in the same
//! order: a get's bytes, an atomic's old value, or a zero for a put.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use bytemuck::{Pod, Zeroable};

use super::Transfers;
use crate::memory::Source;
use crate::protocol::op::Holder;
use crate::protocol::wire::Fragment;
use crate::protocol::{Action, Op, OpId};
use crate::transport::{Atomic, AtomicKind, RemoteAddress, Request};

/// Two such requests fit the shortest packet of any link.
pub const LONGEST_PACKED: usize = 96;
/// Beyond this an MPI may send a packet only once its receiver has asked for it.
const LONGEST_PACKET: usize = 3 << 10;
/// Behind so many unanswered requests, a scope's further ones wait for the next poll or a full packet.
const UNPACKED: usize = 2;
/// The target's answers to so many fit a link that this rank does not poll.
const UNANSWERED_SIGNALS: usize = 16;
const WORD: usize = size_of::<u64>();

const PUT: u32 = 0;
const GET: u32 = 1;
/// The kinds of atomic follow those.
const ATOMICS: [AtomicKind; 3] = [AtomicKind::Add, AtomicKind::Swap, AtomicKind::CompareSwap];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    address: u64,
    kind: u32,
    /// The bytes that follow, or that a get asks for.
    len: u32,
}

/// Both directions between this rank and a peer.
#[derive(Default)]
pub struct Packing {
    /// The next packet.
    requests: Vec<u64>,
    unanswered: VecDeque<OpId>,
    answers: Vec<u64>,
    /// The atomics that this rank's NIC is running for the peer, each with the place of its answer.
    running: VecDeque<(OpId, usize)>,
}

impl Packing {
    pub fn has_unsent(&self) -> bool {
        !(self.requests.is_empty() && self.answers.is_empty())
    }

    #[inline]
    fn push(&mut self, id: OpId, address: u64, request: Request) {
        let (kind, len, operands) = match &request {
            Request::Atomic(Atomic { kind, operands }) => {
                let operands = Source::of(&operands[..if *kind == AtomicKind::CompareSwap { 2 } else { 1 }]);
                (GET + 1 + *kind as u32, operands.len(), operands)
            }
            Request::Put(data) | Request::Deliver(data) => (PUT, data.len(), *data),
            Request::Get(into) | Request::Fetch(into) => (GET, into.len(), Source::EMPTY),
        };
        self.requests.extend(bytemuck::cast::<_, [u64; 2]>(Head { address, kind, len: len as u32 }));
        push_words(&mut self.requests, operands);
        self.unanswered.push_back(id);
    }
}

#[inline]
fn push_words(words: &mut Vec<u64>, bytes: Source) {
    words.extend(bytes.pieces(WORD).map(Source::read::<u64>));
}

/// Returns the word's old value.
#[inline]
pub fn run_atomic(Atomic { kind, operands: [first, second] }: Atomic, word: &AtomicU64) -> u64 {
    match kind {
        AtomicKind::Add => word.fetch_add(first, SeqCst),
        AtomicKind::Swap => word.swap(first, SeqCst),
        AtomicKind::CompareSwap => {
            word.compare_exchange(first, second, SeqCst, SeqCst).unwrap_or_else(|old| old)
        }
    }
}

impl Transfers {
    /// Whether the next packet has room for two requests, if need be after the present one has left.
    fn make_room(&mut self, to: usize) -> bool {
        let room = self.links.fragment(to, 0).min(LONGEST_PACKET) - 2 * (size_of::<Head>() + LONGEST_PACKED);
        self.peers.get(to).packing.requests.len() * WORD <= room || self.post_requests(to)
    }

    /// Tells whether there was room.
    pub(super) fn try_pack(&mut self, to: usize, id: OpId, address: u64, request: Request) -> bool {
        if !self.make_room(to) {
            return false;
        }
        let packing = &mut self.peers.get(to).packing;
        packing.push(id, address, request);
        let may_wait = self.ops[id].scope.is_some() && packing.unanswered.len() > UNPACKED;
        if may_wait || !self.post_requests(to) {
            self.backlogged(to);
        }
        true
    }

    /// Packs a put and then an add of 1 to `flag`, if the target's CPU runs both. Nobody waits for them:
    /// they count as finished, but not yet flushed.
    pub fn try_signal(
        &mut self,
        to: usize,
        remote: RemoteAddress,
        data: Source,
        flag: RemoteAddress,
    ) -> bool {
        let needs_a_nic = self.links.abilities(to).reaches_regions || self.links.has_atomics();
        if data.len() > LONGEST_PACKED || needs_a_nic || !self.make_room(to) {
            return false;
        }
        let add = Request::Atomic(Atomic { kind: AtomicKind::Add, operands: [1, 0] });
        // SAFETY: packing copies the bytes.
        let put = Request::Put(unsafe { data.lend() });
        for (address, request) in [(remote.address, put), (flag.address, add)] {
            let op = Op::new(Action::Put { epoch: self.ops.puts.start() }, Some(to), None);
            let id = self.ops.insert(Op { holder: Holder::Nobody, ..op });
            self.peers.get(to).packing.push(id, address, request);
            self.latest_signal = Some((to, id));
        }
        if !self.post_requests(to) {
            self.backlogged(to);
        }
        true
    }

    /// Whether the latest signal has left, and its target can answer all without this rank's help.
    pub fn has_signalled(&mut self, to: usize) -> bool {
        let Packing { requests, unanswered, .. } = &self.peers.get(to).packing;
        requests.is_empty() && unanswered.len() <= 2 * UNANSWERED_SIGNALS
    }

    /// Tells whether it sent any.
    pub(super) fn post_requests(&mut self, to: usize) -> bool {
        let requests = &mut self.peers.get(to).packing.requests;
        // No packet may pass the transfers that a link has taken.
        self.links.end_batch();
        let is_sent = !requests.is_empty()
            && self.links.try_send(to, Fragment::Requests.header(), Source::of(requests));
        if is_sent {
            requests.clear();
        }
        is_sent
    }

    /// Tells whether it sent any.
    pub(super) fn post_answers(&mut self, to: usize) -> bool {
        let Packing { answers, running, .. } = &mut self.peers.get(to).packing;
        while let Some(&(id, place)) = running.front().filter(|&&(id, _)| self.ops.is_finished(id)) {
            answers[place] = self.ops.old_value(id);
            self.ops.detach(id);
            running.pop_front();
        }
        let (known, mut sent) = (running.front().map_or(answers.len(), |&(_, place)| place), 0);
        for words in answers[..known].chunks(self.links.fragment(to, 0) / WORD) {
            if !self.links.try_send(to, Fragment::Answers.header(), Source::of(words)) {
                break;
            }
            sent += words.len();
        }
        answers.drain(..sent);
        running.iter_mut().for_each(|(_, place)| *place -= sent);
        self.replies_queued -= sent;
        sent > 0
    }

    pub(in crate::protocol) fn on_requests(&mut self, source: usize, mut rest: Source) -> Option<()> {
        let before = self.peers.get(source).packing.answers.len();
        while !rest.is_empty() {
            let Head { address, kind, len } = rest.read();
            let carried = if kind == GET { 0 } else { len as usize };
            let operands =
                Some(rest.after(size_of::<Head>()).part(0, carried)).filter(|it| it.len() == carried)?;
            let memory = self.links.in_region(address, if kind > GET { WORD } else { len as usize })?;
            let answers = &mut self.peers.get(source).packing.answers;
            match kind {
                PUT => {
                    memory.store_release(operands);
                    answers.push(0);
                }
                GET => push_words(answers, memory.source()),
                _ => {
                    let kind = *ATOMICS.get((kind - GET - 1) as usize)?;
                    self.serve_atomic(
                        source,
                        address,
                        memory.word()?,
                        Atomic { kind, operands: operands.read() },
                    )?;
                }
            }
            rest = rest.after(size_of::<Head>() + carried.next_multiple_of(WORD));
        }
        self.replies_queued += self.peers.get(source).packing.answers.len() - before;
        self.post_answers(source);
        if self.peers.get(source).packing.has_unsent() {
            self.backlogged(source);
        }
        Some(())
    }

    /// Where NICs run the job's atomics, this rank's does so for a peer that has no connection to it.
    fn serve_atomic(&mut self, source: usize, address: u64, word: &AtomicU64, atomic: Atomic) -> Option<()> {
        let id = match self.links.has_atomics() {
            true if atomic.kind == AtomicKind::Swap => return None,
            true => Some(self.atomic(self.rank, self.links.with_key(address)?, atomic, None)),
            false => None,
        };
        let Packing { answers, running, .. } = &mut self.peers.get(source).packing;
        running.extend(id.map(|id| (id, answers.len())));
        answers.push(if id.is_some() { 0 } else { run_atomic(atomic, word) });
        Some(())
    }

    pub fn runs_atomics_for(&mut self, peer: usize) -> bool {
        self.links.has_atomics() && !self.peers.get(peer).packing.running.is_empty()
    }

    pub(in crate::protocol) fn on_answers(&mut self, source: usize, payload: Source) -> Option<()> {
        for word in payload.pieces(WORD) {
            let unanswered = &mut self.peers.get(source).packing.unanswered;
            let id = *unanswered.front()?;
            if let Action::Get { rest } = &mut self.ops[id].action {
                rest.fill_from(word);
                *rest = rest.after(WORD);
                if !rest.is_empty() {
                    continue;
                }
            }
            unanswered.pop_front();
            self.latest_signal.take_if(|&mut (_, signal)| signal == id);
            self.on_completed(id, word.read());
        }
        Some(())
    }
}
