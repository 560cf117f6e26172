//! The pieces in which neighbours map an arena, and how they learn that one has been freed.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use super::mapping::{Mapping, Pages};
use super::page_size;

/// Smaller blocks share a window, since a process may have only so many mappings.
const SMALLEST: usize = 2 << 20;
const OFFSET_BITS: u32 = 48;
const FRACTION_BITS: u32 = 10;
pub const LARGEST_FILE: u64 = 1 << OFFSET_BITS;

/// The range of an arena's file that a neighbour maps to reach a block.
///
/// One word, called a place, names both a byte and its window: the byte's offset in the file, above
/// that the share of its room that the window fills, and above that the room's logarithm. A room is
/// a power of two and starts at a multiple of itself. A window goes by the place of its first byte.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window(u64);

impl Window {
    pub fn around_block(offset: u64, len: usize) -> Self {
        let len = len.max(SMALLEST) as u64;
        let room = len.next_power_of_two();
        let fraction = len.div_ceil(room >> FRACTION_BITS) - 1;
        Self::of((u64::from(room.ilog2()) << FRACTION_BITS | fraction) << OFFSET_BITS | offset).0
    }

    /// Also returns how far into the window the place is.
    #[inline]
    pub fn of(place: u64) -> (Self, usize) {
        let within = place & (Self(place).room() - 1);
        (Self(place - within), within as usize)
    }

    pub fn place(self, offset: u64) -> u64 {
        self.0 | offset
    }

    pub fn offset(self) -> u64 {
        self.0 % LARGEST_FILE
    }

    pub fn len(self) -> usize {
        let fraction = (self.0 >> OFFSET_BITS) % (1 << FRACTION_BITS);
        ((fraction + 1) * (self.room() >> FRACTION_BITS)) as usize
    }

    fn room(self) -> u64 {
        1 << (self.0 >> (OFFSET_BITS + FRACTION_BITS))
    }
}

/// With the count they fill the smallest page.
const LOGGED: u64 = 511;

/// The first page of an arena: how many windows have lost their last block, and the latest of them.
///
/// Only address space depends on it. A window that stays mapped still shows the file as it is.
pub struct FreeLog(Mapping);

impl FreeLog {
    pub fn map(file: &File) -> Result<Self, String> {
        Mapping::new(file, 0, page_size(), Pages::OnFirstTouch).map(Self)
    }

    #[inline]
    fn word(&self, index: u64) -> &AtomicU64 {
        // SAFETY: no index passes `LOGGED`, so the word is in the page, and all access to it is atomic.
        unsafe { AtomicU64::from_ptr(self.0.span().start().cast::<u64>().add(index as usize)) }
    }

    #[inline]
    pub fn count(&self) -> u64 {
        self.word(0).load(Ordering::Acquire)
    }

    /// For the arena's owner.
    pub fn push(&self, window: Window) {
        let count = self.count();
        self.word(1 + count % LOGGED).store(window.0, Ordering::Release);
        self.word(0).store(count + 1, Ordering::Release);
    }

    /// An entry below the count, unless a later one may have replaced it.
    pub fn get(&self, number: u64) -> Option<Window> {
        let window = Window(self.word(1 + number % LOGGED).load(Ordering::Relaxed));
        fence(Ordering::Acquire);
        (self.count() - number < LOGGED).then_some(window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_leads_to_a_window_that_just_holds_its_block() {
        for len in [4096, 1 << 20, SMALLEST, SMALLEST + 4096, 97 << 20, 1 << 30, (5 << 40) + 4096] {
            let offset = 3 * len.next_power_of_two() as u64;
            let (window, last) = (Window::around_block(offset, len), offset + len as u64 - 1);
            let (found, within) = Window::of(window.place(last));
            assert!(found == window && window.offset() + within as u64 == last);
            assert!(within < window.len() && window.len() <= SMALLEST.max(len + len / 500));
        }
    }
}
