//! Memory that other processes and network NICs can reach.

mod arena;
mod copy;
mod growth;
mod limits;
mod mapping;
mod peer_arena;
mod process;
mod shared;
mod window;

use std::sync::atomic::{Ordering, fence};

pub use arena::Arena;
pub use copy::{IS_AMD, copy, copy_streaming};
pub use growth::{or_abort, reserve, reserve_one, zeroed};
pub use limits::{ByteCount, available_memory, check_room, explain_descriptor, resource_limit};
pub use peer_arena::PeerArena;
pub use process::{Introduction, Process};
pub use rustix::param::page_size;
pub use shared::Shared;
pub(crate) use shared::bounds;

/// Bytes lent to the runtime. Whoever makes one keeps them valid until the operation finishes.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: *mut u8,
    pub len: usize,
}

impl Span {
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), len: 0 };

    /// For reading only.
    #[inline]
    pub fn of<T>(data: &[T]) -> Self {
        Self { start: data.as_ptr().cast_mut().cast(), len: size_of_val(data) }
    }

    #[inline]
    pub fn of_mut<T>(data: &mut [T]) -> Self {
        Self { len: size_of_val(data), start: data.as_mut_ptr().cast() }
    }

    /// At most `len` bytes from `offset` on.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        let len = len.min(self.len.saturating_sub(offset));
        Self { start: self.start.wrapping_add(offset), len }
    }

    /// The bytes from `offset` on.
    #[inline]
    pub fn after(self, offset: usize) -> Self {
        self.part(offset, usize::MAX)
    }

    #[inline]
    pub fn overlaps(self, other: Span) -> bool {
        let (one, two) = (self.start as usize, other.start as usize);
        one < two + other.len && two < one + self.len
    }

    /// Stores as much of `source` as fits.
    ///
    /// # Safety
    /// Both spans are still valid, and this one may be written.
    #[inline(always)]
    pub unsafe fn fill_from(self, source: Span) {
        // SAFETY: the length fits both, and the caller vouches for the rest.
        unsafe { copy(source.start, self.start, self.len.min(source.len)) }
    }

    /// [`Self::fill_from`] for memory that peers poll: whoever sees these bytes also sees all that
    /// this rank wrote before. The fence is free on x86-64, and needed on aarch64.
    ///
    /// # Safety
    /// As for [`Self::fill_from`].
    #[inline(always)]
    pub unsafe fn store_release(self, source: Span) {
        fence(Ordering::Release);
        // SAFETY: the caller's promise.
        unsafe { self.fill_from(source) }
    }

    /// The reading counterpart of [`Self::store_release`].
    ///
    /// # Safety
    /// As for [`Self::fill_from`].
    #[inline(always)]
    pub unsafe fn load_acquire(self, source: Span) {
        // SAFETY: the caller's promise.
        unsafe { self.fill_from(source) };
        fence(Ordering::Acquire);
    }
}
