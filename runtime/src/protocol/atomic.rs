//! Atomics on a word of a region.
//!
//! A NIC's atomics are not atomic against a CPU's, so a job uses one or the other for every rank:
//! the target's NIC if all ranks have one that can and some need it, else a CPU of the target's host.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::Engine;
use super::ops::{Action, Op, OpId, Step, Token};
use super::wire::Control;
use crate::memory::Span;
use crate::transport::{Rdma, RemoteAddress};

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

impl Engine {
    /// Whether atomics go through the target's NIC, from its neighbours and itself too.
    #[inline(always)]
    pub fn nic_atomics(&self) -> bool {
        self.links.nic_atomics()
    }

    /// The word's old value will replace the first operand. A NIC can't swap.
    ///
    /// # Safety
    /// See the module. `remote` is a word of a region.
    pub unsafe fn atomic(&mut self, to: usize, remote: RemoteAddress, atomic: *mut Atomic) -> OpId {
        // SAFETY: the caller lends it.
        let (Atomic { kind, operands: [first, second] }, start) =
            unsafe { (*atomic, &raw mut (*atomic).operands) };
        let local = Span { start: start.cast(), len: size_of::<[u64; 2]>() };
        let id = self.ops.insert(Op { remote, ..Op::new(Action::Atomic, Step::Waiting, to, local, None) });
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

    pub(super) fn on_atomic(
        &mut self,
        source: usize,
        token: Token,
        address: u64,
        atomic: Atomic,
    ) -> Option<()> {
        let word = self.exposed(address, size_of::<u64>()).filter(|_| address.is_multiple_of(8))?;
        // SAFETY: the word is exposed and aligned.
        let old = unsafe { atomic.on_cpu(word.start) };
        self.control(source, Control::AtomicDone { atomic: token, old });
        Some(())
    }

    pub(super) fn on_atomic_done(&mut self, source: usize, token: Token, old: u64) -> Option<()> {
        let id = self.ops.named(token, source, &[Action::Atomic])?;
        // SAFETY: the operands are lent until the atomic finishes.
        unsafe { self.ops[id].local.fill_from(Span::of(&[old])) };
        self.ops.finish(id);
        Some(())
    }
}
