//! Atomics on a word of a region.
//!
//! A card's atomics are not atomic against a CPU's, so a job uses one or the other for every rank:
//! the target's card if all ranks have one that can and some need it, else a CPU of the target's host.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::Engine;
use super::ops::{Action, Op, OpId, Step};
use super::packet::{Kind, words};
use crate::memory::Span;
use crate::transport::{Far, Packet, Rdma};

#[derive(Clone, Copy)]
pub enum Atomic {
    Add(u64),
    Swap(u64),
    CompareSwap(u64, u64),
}

impl Atomic {
    /// # Safety
    /// `word` points at a live, aligned `u64` that no reference uses.
    #[inline]
    pub unsafe fn on_cpu(self, word: *mut u8) -> u64 {
        // SAFETY: the caller's promise.
        let word = unsafe { AtomicU64::from_ptr(word.cast()) };
        match self {
            Self::Add(value) => word.fetch_add(value, SeqCst),
            Self::Swap(value) => word.swap(value, SeqCst),
            Self::CompareSwap(expected, new) => {
                word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
            }
        }
    }

    fn encode(self) -> [u64; 3] {
        match self {
            Self::Add(value) => [value, 0, 0],
            Self::Swap(value) => [value, 0, 1],
            Self::CompareSwap(expected, new) => [expected, new, 2],
        }
    }

    fn decode([first, second, kind]: [u64; 3]) -> Self {
        [Self::Add(first), Self::Swap(first), Self::CompareSwap(first, second)][kind as usize]
    }
}

impl Engine {
    /// The word's old value will replace the first of `scratch`. A card can't swap.
    ///
    /// # Safety
    /// See the module. `far` is a word of a region.
    pub unsafe fn atomic(&mut self, to: usize, far: Far, operation: Atomic, scratch: *mut [u64; 3]) -> OpId {
        let request = operation.encode();
        // SAFETY: the caller lends it.
        unsafe { scratch.write(request) };
        let local = Span { start: scratch.cast(), len: size_of::<[u64; 2]>() };
        let op =
            Op { far, total: size_of::<u64>(), ..Op::new(Action::Atomic, Step::Waiting, to, local, None) };
        if self.links.card_atomics {
            let kind = if matches!(operation, Atomic::Add(_)) { Rdma::FetchAdd } else { Rdma::CompareSwap };
            let id = self.ops.insert(Op { step: Step::Rdma(kind), ..op });
            self.submit(id);
            id
        } else {
            let id = self.ops.insert(op);
            self.control(to, Kind::Atomic.header(id, far.address), &request);
            id
        }
    }

    /// # Safety
    /// The packet's payload is valid.
    pub(super) unsafe fn on_atomic(&mut self, packet: &Packet) {
        // SAFETY: the origin checked the word, and a region is freed only when no rank uses it.
        let old = unsafe { Atomic::decode(words(packet.payload)).on_cpu(packet.header.word as *mut u8) };
        self.control(packet.source, Kind::Data.header(packet.header.id, 0), &[old]);
    }
}
