//! Atomics on a word of a region.
//!
//! A NIC's atomics are not atomic against a CPU's, so a job uses one or the other for every rank:
//! the target's NIC if all ranks have one that can and some need it, else a CPU of the target's host.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use smallvec::SmallVec;

use super::Engine;
use super::ops::{Action, Op, OpId, ScopeId, Step, Token};
use super::wire::{Control, Fragment};
use crate::memory::Span;
use crate::transport::{Rdma, RemoteAddress};

/// An address and a value.
type Add = [u64; 2];
/// Also how many atomics a rank starts between two polls.
pub const ADDS_PER_PACKET: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Contiguous)]
#[repr(u8)]
pub enum AtomicKind {
    Add,
    Swap,
    CompareSwap,
}

#[derive(Clone, Copy)]
pub struct Atomic {
    pub kind: AtomicKind,
    /// Only a compare-and-swap has a second one: the new value.
    pub operands: [u64; 2],
}

impl Atomic {
    #[inline(always)]
    pub fn add(value: u64) -> Self {
        Self { kind: AtomicKind::Add, operands: [value, 0] }
    }

    /// # Safety
    /// `word` points at a live, aligned `u64` that no reference uses.
    #[inline]
    pub unsafe fn on_cpu(self, word: *mut u8) -> u64 {
        // SAFETY: the caller's promise.
        let word = unsafe { AtomicU64::from_ptr(word.cast()) };
        let [first, second] = self.operands;
        match self.kind {
            AtomicKind::Add => word.fetch_add(first, SeqCst),
            AtomicKind::Swap => word.swap(first, SeqCst),
            AtomicKind::CompareSwap => {
                word.compare_exchange(first, second, SeqCst, SeqCst).unwrap_or_else(|old| old)
            }
        }
    }
}

/// For each operation's id, a place that never moves. The old value replaces the first operand.
#[derive(Default)]
pub struct Operands(Vec<Rc<Cell<[u64; 2]>>>);

impl Operands {
    fn store(&mut self, id: OpId, operands: [u64; 2]) -> Span {
        self.0.resize_with(self.0.len().max(id as usize + 1), Rc::default);
        let place = &self.0[id as usize];
        place.set(operands);
        Span { start: place.as_ptr().cast(), len: size_of_val(&operands) }
    }
}

impl Engine {
    /// Whether atomics go through the target's NIC, from its neighbours and itself too.
    #[inline(always)]
    pub fn nic_atomics(&self) -> bool {
        self.links.nic_atomics()
    }

    /// `remote` is a word of a region. A NIC can't swap.
    pub fn atomic(
        &mut self,
        to: usize,
        remote: RemoteAddress,
        atomic: Atomic,
        scope: Option<ScopeId>,
    ) -> OpId {
        let id =
            self.ops.insert(Op { remote, ..Op::new(Action::Atomic, Step::Waiting, to, Span::EMPTY, scope) });
        let Atomic { kind, operands: [first, second] } = atomic;
        self.ops[id].local = self.operands.store(id, atomic.operands);
        if self.links.nic_atomics() {
            self.ops[id].step =
                Step::Rdma(if kind == AtomicKind::Add { Rdma::FetchAdd } else { Rdma::CompareSwap });
            self.submit(id);
        } else {
            let atomic = self.ops.token(id);
            self.control(to, Control::Atomic { atomic, address: remote.address, kind, first, second });
        }
        id
    }

    /// Where an atomic leaves the word's old value, until another takes its id.
    pub fn old_value(&self, id: OpId) -> *mut u64 {
        self.ops[id].local.start.cast()
    }

    /// An add whose old value nobody wants. Where a CPU serves it, it shares a packet with others.
    pub fn add(&mut self, to: usize, remote: RemoteAddress, value: u64, scope: ScopeId) -> OpId {
        if self.links.nic_atomics() {
            return self.atomic(to, remote, Atomic::add(value), Some(scope));
        }
        let op = Op::new(Action::Atomic, Step::Waiting, to, Span::EMPTY, Some(scope));
        let id = self.ops.insert(Op { remote, tag: value, ..op });
        self.backlogged_outbox(to).adds.push_back(id);
        id
    }

    /// Sends a packet of queued adds, if there are any and the link has room.
    pub(super) fn post_adds(&mut self, to: usize) -> bool {
        let peer = self.peers.get(to);
        if peer.outbox.adds.is_empty() {
            return false;
        }
        let room = self.links.fragment(to, 0) / size_of::<Add>();
        let add = |&id: &OpId| [self.ops[id].remote.address, self.ops[id].tag];
        let adds: SmallVec<[Add; ADDS_PER_PACKET]> =
            peer.outbox.adds.iter().take(room.min(ADDS_PER_PACKET)).map(add).collect();
        // SAFETY: the adds are alive for the call, and fit the link.
        let sent = unsafe { self.links.try_send(to, Fragment::Adds.header(), Span::of(&adds)) };
        if sent {
            peer.puts.extend(peer.outbox.adds.drain(..adds.len()));
        }
        sent
    }

    /// # Safety
    /// `payload` is valid.
    pub(super) unsafe fn on_adds(&mut self, source: usize, payload: Span) -> Option<()> {
        let count = payload.len / size_of::<Add>();
        for index in 0..count {
            // SAFETY: the add lies inside the payload.
            let [address, value] = unsafe { payload.start.cast::<Add>().add(index).read_unaligned() };
            self.serve_atomic(address, Atomic::add(value))?;
        }
        self.control(source, Control::PutsDone { count });
        Some(())
    }

    fn serve_atomic(&self, address: u64, atomic: Atomic) -> Option<u64> {
        let word = self.exposed(address, size_of::<u64>()).filter(|_| address.is_multiple_of(8))?;
        // SAFETY: the word is exposed and aligned.
        Some(unsafe { atomic.on_cpu(word.start) })
    }

    pub(super) fn on_atomic(
        &mut self,
        source: usize,
        token: Token,
        address: u64,
        atomic: Atomic,
    ) -> Option<()> {
        let old = self.serve_atomic(address, atomic)?;
        self.control(source, Control::AtomicDone { atomic: token, old });
        Some(())
    }

    pub(super) fn on_atomic_done(&mut self, source: usize, token: Token, old: u64) -> Option<()> {
        let id = self.ops.named(token, source, &[Action::Atomic])?;
        // SAFETY: the operands last as long as the engine.
        unsafe { self.ops[id].local.fill_from(Span::of(&[old])) };
        self.ops.finish(id);
        Some(())
    }
}
