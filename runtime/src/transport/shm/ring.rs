//! The protocol of a ring with one writer and one reader, apart from the memory it runs on.
//!
//! A record takes one or more cells. The first word of its first cell, the mark, is stored last and
//! holds the record's position and length, so the reader polls the very line that brings the data.
//! A record that passes the end of the ring runs on into spare cells; it never wraps.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

/// Set in every mark, so that zeroed memory holds none.
const PRESENT: u64 = 1 << 31;

pub trait RingMemory {
    /// The number of cells, a power of two.
    fn cells(&self) -> u64;
    fn load_mark(&self, cell: usize, order: Ordering) -> u64;
    fn store_mark(&self, cell: usize, mark: u64, order: Ordering);
    fn load_released(&self, order: Ordering) -> u64;
    fn store_released(&self, position: u64, order: Ordering);

    #[inline]
    fn cell_at(&self, position: u64) -> usize {
        (position & (self.cells() - 1)) as usize
    }
}

pub struct Writer<M> {
    pub memory: M,
    position: u64,
    /// The reader's position when last looked at: about once a lap.
    released: u64,
    /// Cells before this position may begin with old payload, which could pass for a mark.
    dirty_until: u64,
}

impl<M: RingMemory> Writer<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, position: 0, released: 0, dirty_until: 0 }
    }

    /// Where the latest record ends.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether the reader is done with the records before a position.
    pub fn is_released(&mut self, position: u64) -> bool {
        if self.released < position {
            self.released = self.memory.load_released(Acquire);
        }
        self.released >= position
    }

    /// Has `fill` write a record of `cells` cells, given the first, unless the ring is too full.
    #[inline(always)]
    pub fn try_write(&mut self, cells: u64, len: usize, fill: impl FnOnce(&M, usize)) -> bool {
        let (memory, next) = (&self.memory, self.position + cells);
        // The cell after the record must be free too, to be wiped.
        if next - self.released >= memory.cells() {
            self.released = memory.load_released(Acquire);
            if next - self.released >= memory.cells() {
                return false;
            }
        }
        if next < self.dirty_until {
            memory.store_mark(memory.cell_at(next), 0, Relaxed);
        }
        if cells > 1 {
            self.dirty_until = next + memory.cells();
        }
        let cell = memory.cell_at(self.position);
        fill(memory, cell);
        memory.store_mark(cell, self.position << 32 | PRESENT | len as u64, Release);
        self.position = next;
        true
    }
}

pub struct Reader<M> {
    pub memory: M,
    position: u64,
}

impl<M: RingMemory> Reader<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, position: 0 }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// The first cell and the length of the next record.
    #[inline]
    pub fn peek(&self) -> Option<(usize, usize)> {
        let cell = self.memory.cell_at(self.position);
        let len = self.memory.load_mark(cell, Acquire) ^ (self.position << 32 | PRESENT);
        (len < PRESENT).then_some((cell, len as usize))
    }

    #[inline]
    pub fn release(&mut self, cells: u64) {
        self.position += cells;
        self.memory.store_released(self.position, Release);
    }
}

#[cfg(test)]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;
    use loom::sync::atomic::AtomicU64;

    use super::*;

    const CELLS: u64 = 4;

    struct Model {
        cells: Vec<(AtomicU64, UnsafeCell<usize>)>,
        released: AtomicU64,
    }

    impl RingMemory for Arc<Model> {
        fn cells(&self) -> u64 {
            CELLS
        }
        fn load_mark(&self, cell: usize, order: Ordering) -> u64 {
            self.cells[cell].0.load(order)
        }
        fn store_mark(&self, cell: usize, mark: u64, order: Ordering) {
            self.cells[cell].0.store(mark, order);
        }
        fn load_released(&self, order: Ordering) -> u64 {
            self.released.load(order)
        }
        fn store_released(&self, position: u64, order: Ordering) {
            self.released.store(position, order);
        }
    }

    fn write_all(mut writer: Writer<Arc<Model>>, records: &[usize]) {
        for (index, &cells) in records.iter().enumerate() {
            let position = writer.position;
            let fill = |memory: &Arc<Model>, first: usize| {
                for step in 0..cells {
                    let (mark, data) = &memory.cells[first + step];
                    // SAFETY: loom fails the test if this races.
                    data.with_mut(|data| unsafe { *data = index });
                    if step > 0 {
                        // The worst payload: exactly the mark expected there on the next lap.
                        mark.store((position + step as u64 + CELLS) << 32 | PRESENT | 9, Relaxed);
                    }
                }
            };
            while !writer.try_write(cells as u64, cells, fill) {
                loom::thread::yield_now();
            }
        }
    }

    #[test]
    fn loom_finds_no_race_loss_or_forged_record() {
        const RUNS: [&[usize]; 3] = [&[2, 1, 2, 1], &[3, 2, 1], &[1, 1, 1, 1, 1]];
        for records in RUNS {
            let mut model = loom::model::Builder::new();
            model.preemption_bound = Some(3);
            model.check(move || {
                let cells = (0..CELLS + 2).map(|_| (AtomicU64::new(0), UnsafeCell::new(99))).collect();
                let memory = Arc::new(Model { cells, released: AtomicU64::new(0) });
                let mut reader = Reader::new(memory.clone());
                let writer = loom::thread::spawn(move || write_all(Writer::new(memory), records));
                for (index, &cells) in records.iter().enumerate() {
                    let (first, len) = loop {
                        match reader.peek() {
                            Some(record) => break record,
                            None => loom::thread::yield_now(),
                        }
                    };
                    assert_eq!(len, cells);
                    for (_, data) in &reader.memory.cells[first..first + cells] {
                        // SAFETY: loom fails the test if this races.
                        assert_eq!(data.with(|data| unsafe { *data }), index);
                    }
                    reader.release(cells as u64);
                }
                writer.join().unwrap();
                assert_eq!(reader.peek(), None);
            });
        }
    }
}
