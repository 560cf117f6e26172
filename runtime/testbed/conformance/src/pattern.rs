//! Payloads that any rank can compute, in which a lost, stale or shifted byte shows.

/// An endless sequence of bytes that does not repeat.
#[derive(Clone, Copy)]
pub struct Pattern(u64);

/// How much is compared at a time, so that checking gigabytes needs no second copy of them.
const BLOCK: usize = 64 << 10;

fn scramble(x: u64) -> u64 {
    let x = (x ^ (x >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    x ^ (x >> 29)
}

impl Pattern {
    pub fn new(seed: u64) -> Self {
        Self(scramble(scramble(!seed)))
    }

    /// An unrelated pattern for each rank, message or round.
    pub fn of(self, key: usize) -> Self {
        Self::new(self.word(key))
    }

    pub fn word(self, index: usize) -> u64 {
        scramble(self.0.wrapping_add(index as u64))
    }

    pub fn bytes(self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.fill(&mut bytes);
        bytes
    }

    pub fn fill(self, bytes: &mut [u8]) {
        self.fill_from_word(0, bytes);
    }

    fn fill_from_word(self, first: usize, bytes: &mut [u8]) {
        let (words, tail) = bytes.as_chunks_mut::<8>();
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.word(first + index).to_le_bytes();
        }
        tail.copy_from_slice(&self.word(first + words.len()).to_le_bytes()[..tail.len()]);
    }

    /// Panics unless `found` is the start of this pattern.
    #[track_caller]
    pub fn check(self, found: &[u8], what: &str) {
        let mut expected = vec![0; found.len().min(BLOCK)];
        for (number, block) in found.chunks(BLOCK).enumerate() {
            let expected = &mut expected[..block.len()];
            self.fill_from_word(number * BLOCK / 8, expected);
            if let Some(at) = first_difference(block, expected) {
                let (wrong, right) = (block[at], expected[at]);
                let (at, len) = (number * BLOCK + at, found.len());
                panic!("{what}: byte {at} of {len} is {wrong:#04x}, not {right:#04x}");
            }
        }
    }
}

pub fn first_difference(found: &[u8], expected: &[u8]) -> Option<usize> {
    assert_eq!(found.len(), expected.len());
    if found == expected {
        return None;
    }
    found.iter().zip(expected).position(|(a, b)| a != b)
}

/// `assert_eq!` without megabytes of output.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8], what: &str) {
    if let Some(at) = first_difference(found, expected) {
        let (len, found, expected) = (found.len(), found[at], expected[at]);
        panic!("{what}: byte {at} of {len} is {found:#04x}, not {expected:#04x}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "byte 131074 of 131075 is ")]
    fn one_wrong_bit_at_the_very_end_shows() {
        let pattern = Pattern::new(1);
        let mut bytes = pattern.bytes(2 * BLOCK + 3);
        bytes[2 * BLOCK + 2] ^= 1;
        pattern.check(&bytes, "payload");
    }
}
