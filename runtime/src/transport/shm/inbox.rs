//! The layout of a rank's inbox: a flag and a doorbell, a ring for each neighbour, and the rank's [spill](super::spill).
//!
//! ```text
//! ring:  0 released position (reader writes) | 128 halves claimed, and copied; is polled | 256 cells ... | spare cells
//! cell:  0 mark | 8 header | 24 payload of up to 40 bytes; a longer one starts in the next cell
//! ```
//!
//! Words of different writers are 128 bytes apart, because CPUs fetch lines in pairs.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use super::ring::RingMemory;
use crate::memory::Span;
use crate::transport::Header;

/// The first words of an inbox. Each bit of the last ones stands for a writer that has rung.
const AWAITS_ITS_SENDS_AT: usize = 0;
const HAS_RUNG_AT: usize = 1;
const RINGERS_AT: usize = 2;
const BITS: usize = u32::BITS as usize;

const CELL: usize = 64;
const HEADER_AT: usize = 8;
const PAYLOAD_AT: usize = HEADER_AT + size_of::<Header>();
const CLAIM_AT: usize = 128;
const CELLS_AT: usize = 256;

/// What the rings of one inbox may take together, unless that would make them too short to stream.
const RING_BUDGET: usize = 3 << 20;
/// Streaming is fastest when a lap has pushed the old lines out of the cores' own caches.
pub const LONGEST_RING: usize = 1 << 20;
/// Such a ring streams almost as fast, and takes less of the caches than a spill.
const LONG_RING: usize = LONGEST_RING / 4;
const SMALLEST_RING: usize = 32 << 10;
const PAYLOADS_PER_RING: usize = 8;
/// Shorter rings take payloads of this size, which mostly travel through the spill.
pub const SPILLED_PAYLOAD: usize = 16 << 10;

const _: () = assert!(SPILLED_PAYLOAD + 2 * CELL <= SMALLEST_RING);

#[derive(Clone, Copy)]
pub struct Layout {
    neighbours: usize,
    ring_bytes: usize,
}

impl Layout {
    pub fn new(neighbours: usize) -> Self {
        let share = (RING_BUDGET / neighbours).clamp(SMALLEST_RING, LONGEST_RING);
        Self { neighbours, ring_bytes: 1 << share.ilog2() }
    }

    pub fn has_spill(self) -> bool {
        self.ring_bytes < LONG_RING
    }

    pub fn largest_payload(self) -> usize {
        SPILLED_PAYLOAD.max(self.ring_bytes / PAYLOADS_PER_RING)
    }

    fn words(self) -> usize {
        RINGERS_AT + self.neighbours.div_ceil(BITS)
    }

    fn ring_offset(self, writer: usize) -> usize {
        let words = (self.words() * size_of::<u32>()).next_multiple_of(CELLS_AT);
        words + writer * (CELLS_AT + self.ring_bytes + self.largest_payload())
    }

    pub fn bytes(self) -> usize {
        self.ring_offset(self.neighbours) + if self.has_spill() { LONGEST_RING } else { 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Inbox {
    start: *mut u8,
    layout: Layout,
}

impl Inbox {
    /// `memory` began zeroed, and outlives the inbox and its rings.
    pub fn new(memory: Span<'static>, layout: Layout) -> Self {
        assert!(memory.len() >= layout.bytes());
        Self { start: memory.start(), layout }
    }

    #[inline]
    fn word(&self, index: usize) -> &AtomicU32 {
        assert!(index < self.layout.words());
        // SAFETY: the layout has room for these words, and all access to them is atomic.
        unsafe { AtomicU32::from_ptr(self.start.cast::<u32>().add(index)) }
    }

    /// Tells the owner to start polling this writer's ring. Untouched rings cost no memory.
    #[cold]
    pub fn ring_bell(&self, writer: usize) {
        self.word(RINGERS_AT + writer / BITS).fetch_or(1 << (writer % BITS), Ordering::Release);
        self.word(HAS_RUNG_AT).swap(1, Ordering::Release);
    }

    #[inline]
    pub fn has_rung(&self) -> bool {
        self.word(HAS_RUNG_AT).load(Ordering::Relaxed) != 0
    }

    /// Shows each writer that has rung since the last call.
    pub fn answer_bell(&self, mut found: impl FnMut(usize)) {
        self.word(HAS_RUNG_AT).swap(0, Ordering::Acquire);
        for index in 0..self.layout.words() - RINGERS_AT {
            let mut bits = self.word(RINGERS_AT + index).swap(0, Ordering::Acquire);
            while bits != 0 {
                found(index * BITS + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }

    /// The owner writes it, and its neighbours read it.
    pub fn spill(&self) -> Span<'static> {
        let start = self.layout.ring_offset(self.layout.neighbours);
        // SAFETY: the rest of the inbox.
        unsafe { Span::from_raw(self.start.add(start), self.layout.bytes() - start) }
    }

    /// Whether the owner stays in the runtime until the messages that it has exposed have moved.
    pub fn awaits_its_sends(&self) -> bool {
        self.word(AWAITS_ITS_SENDS_AT).load(Ordering::Relaxed) != 0
    }

    /// The packet that announces a later message orders the clearing.
    pub fn set_awaits_its_sends(&self, awaits: bool) {
        self.word(AWAITS_ITS_SENDS_AT).store(awaits.into(), Ordering::Relaxed);
    }

    pub fn ring(&self, writer: usize) -> Ring {
        assert!(writer < self.layout.neighbours);
        let start = self.start.wrapping_add(self.layout.ring_offset(writer));
        Ring { start, cells: (self.layout.ring_bytes / CELL) as u64 }
    }
}

#[derive(Clone, Copy)]
pub struct Ring {
    start: *mut u8,
    cells: u64,
}

impl Ring {
    #[inline]
    pub fn cells_for(len: usize) -> u64 {
        if len <= CELL - PAYLOAD_AT { 1 } else { 1 + len.div_ceil(CELL) as u64 }
    }

    #[inline]
    pub fn load_header(&self, cell: usize) -> Header {
        let at = CELLS_AT + cell * CELL + HEADER_AT;
        bytemuck::cast([self.word(at).load(Ordering::Relaxed), self.word(at + 8).load(Ordering::Relaxed)])
    }

    #[inline]
    pub fn store_header(&self, cell: usize, header: Header) {
        let (at, [first, second]) =
            (CELLS_AT + cell * CELL + HEADER_AT, bytemuck::cast::<_, [u64; 2]>(header));
        self.word(at).store(first, Ordering::Relaxed);
        self.word(at + 8).store(second, Ordering::Relaxed);
    }

    #[inline]
    pub fn payload(&self, cell: usize, len: usize) -> Span<'static> {
        let within = if len <= CELL - PAYLOAD_AT { PAYLOAD_AT } else { CELL };
        assert!(len <= SPILLED_PAYLOAD || len <= self.cells as usize * CELL / PAYLOADS_PER_RING);
        // SAFETY: the spare cells after the ring hold the largest payload, wherever it starts.
        unsafe { Span::from_raw(self.start.add(CELLS_AT + cell * CELL + within), len) }
    }

    /// A host of few ranks can afford to take its page faults before the first message.
    pub fn touch_if_long(&self) {
        if self.cells as usize * CELL >= LONG_RING {
            for cell in (0..self.cells as usize).step_by(4096 / CELL) {
                std::hint::black_box(self.load_mark(cell, Ordering::Relaxed));
            }
        }
    }

    /// The number of the latest offer that either end has claimed.
    pub fn claimed(&self) -> &AtomicU64 {
        self.word(CLAIM_AT)
    }

    /// The number of the latest offer whose half the writer has copied.
    pub fn copied(&self) -> &AtomicU64 {
        self.word(CLAIM_AT + 8)
    }

    /// Not zero while the reader polls this ring, or has been asked to.
    #[inline]
    pub fn is_polled(&self) -> &AtomicU64 {
        self.word(CLAIM_AT + 16)
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass aligned offsets inside the ring, which the inbox keeps mapped.
        unsafe { AtomicU64::from_ptr(self.start.add(offset).cast()) }
    }
}

impl RingMemory for Ring {
    fn cells(&self) -> u64 {
        self.cells
    }

    #[inline]
    fn load_mark(&self, cell: usize, order: Ordering) -> u64 {
        self.word(CELLS_AT + cell * CELL).load(order)
    }

    #[inline]
    fn store_mark(&self, cell: usize, mark: u64, order: Ordering) {
        self.word(CELLS_AT + cell * CELL).store(mark, order);
    }

    #[inline]
    fn load_released(&self, order: Ordering) -> u64 {
        self.word(0).load(order)
    }

    #[inline]
    fn store_released(&self, position: u64, order: Ordering) {
        self.word(0).store(position, order);
    }
}
