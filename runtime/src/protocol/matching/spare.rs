//! Memory for early messages, kept so that short ones allocate nothing in steady state.

use crate::memory;

/// As many as the collectives by which one rank may be ahead of another.
const COUNT: usize = 128;
const LONGEST: usize = 8 << 10;

#[derive(Default)]
pub struct Spare(Vec<Vec<u8>>);

impl Spare {
    /// One of twice the size would let a flood take more than its credit stands for.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let fitting = self.0.iter().rposition(|bytes| (len..2 * len).contains(&bytes.capacity()));
        let mut bytes = fitting.map_or_else(Vec::new, |index| self.0.remove(index));
        memory::or_abort(memory::reserve(&mut bytes, len), "a message that came before its receive");
        bytes
    }

    pub fn give(&mut self, mut bytes: Vec<u8>) {
        if bytes.capacity() <= LONGEST {
            bytes.clear();
            self.0.drain(..self.0.len().saturating_sub(COUNT - 1));
            self.0.push(bytes);
        }
    }
}
