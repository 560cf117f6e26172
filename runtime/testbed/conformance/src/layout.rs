//! Many transfers laid out in one block of memory, with guard bytes around each.
//!
//! One synchronisation and one comparison then check them all.

use std::ops::Range;

use crate::pattern::{Pattern, first_difference};

const GUARD: usize = 64;
const BATCH_BYTES: usize = 2 << 20;
const BATCH_SLOTS: usize = 200;

// The counts are coprime, so successive transfers go through every combination.
const SOURCE_SKEWS: [usize; 7] = [0, 1, 3, 8, 17, 32, 63];
const TARGET_SKEWS: [usize; 5] = [0, 1, 7, 16, 61];

/// Where one transfer starts from and where it lands.
pub struct Slot {
    pub source: Range<usize>,
    pub target: Range<usize>,
}

pub struct Batch {
    pub slots: Vec<Slot>,
    /// The length of the source block and of the target block.
    pub len: usize,
}

pub fn batches(sizes: &[usize]) -> Vec<Batch> {
    let mut batches: Vec<Batch> = Vec::new();
    for (number, &size) in sizes.iter().enumerate() {
        let has_room = |b: &Batch| b.len + size <= BATCH_BYTES && b.slots.len() < BATCH_SLOTS;
        if !batches.last().is_some_and(has_room) {
            let slots = Vec::new();
            batches.push(Batch { slots, len: GUARD });
        }
        let batch = batches.last_mut().expect("one was just added");
        let place = |skews: &[usize]| {
            let start = batch.len + skews[number % skews.len()];
            start..start + size
        };
        let (source, target) = (place(&SOURCE_SKEWS), place(&TARGET_SKEWS));
        batch.len = (source.end.max(target.end) + GUARD).next_multiple_of(GUARD);
        batch.slots.push(Slot { source, target });
    }
    batches
}

pub fn longest(batches: &[Batch]) -> usize {
    batches.iter().map(|batch| batch.len).max().unwrap_or(0)
}

impl Batch {
    /// What the target block must hold after the transfers from a block filled with `source`.
    pub fn outcome(&self, source: Pattern) -> Outcome<'_> {
        let mut after = source.of(0).bytes(self.len);
        let source = source.bytes(self.len);
        for slot in &self.slots {
            after[slot.target.clone()].copy_from_slice(&source[slot.source.clone()]);
        }
        Outcome { batch: self, after }
    }

    /// The place of each transfer in the target block.
    pub fn targets<'a>(&self, mut block: &'a mut [u8]) -> Vec<&'a mut [u8]> {
        let mut consumed = 0;
        let cut = |slot: &Slot| {
            let piece = block.split_off_mut(..slot.target.end - consumed);
            let piece = &mut piece.expect("the block is long enough")[slot.target.start - consumed..];
            consumed = slot.target.end;
            piece
        };
        self.slots.iter().map(cut).collect()
    }
}

pub struct Outcome<'b> {
    batch: &'b Batch,
    after: Vec<u8>,
}

impl Outcome<'_> {
    /// A target block in which every byte still to be written is wrong.
    pub fn before(&self) -> Vec<u8> {
        let mut block = self.after.clone();
        for target in self.batch.targets(&mut block) {
            target.iter_mut().for_each(|byte| *byte = !*byte);
        }
        block
    }

    #[track_caller]
    pub fn check(&self, block: &[u8], what: &str) {
        let Some(at) = first_difference(block, &self.after) else {
            return;
        };
        let slots = self.batch.slots.iter().map(|slot| &slot.target);
        let distance = |t: &&Range<usize>| t.start.saturating_sub(at) + at.saturating_sub(t.end);
        let target = slots.min_by_key(distance).expect("no batch is empty");
        let kind = if target.contains(&at) { "payload" } else { "guard" };
        panic!(
            "{what}, {} bytes to offset {}: the {kind} byte at {at} is {:#04x}, not {:#04x}",
            target.len(),
            target.start,
            block[at],
            self.after[at]
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_after_copying(extra: isize) {
        let (batch, pattern) = (&batches(&[100])[0], Pattern::new(1));
        let (outcome, slot) = (batch.outcome(pattern), &batch.slots[0]);
        let (source, mut target) = (pattern.bytes(batch.len), outcome.before());
        let len = slot.source.len().wrapping_add_signed(extra);
        target[slot.target.start..][..len].copy_from_slice(&source[slot.source.start..][..len]);
        outcome.check(&target, "copy");
    }

    #[test]
    #[should_panic(expected = "payload byte at 163")]
    fn a_byte_too_few_shows() {
        check_after_copying(-1);
    }

    #[test]
    #[should_panic(expected = "guard byte at 164")]
    fn a_byte_too_many_shows() {
        check_after_copying(1);
    }
}
