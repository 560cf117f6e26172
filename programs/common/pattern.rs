//! Proof that an operation moved its data: the source is filled with a fresh pattern, the target
//! with its opposite, and after the operation the target must hold the pattern.

use serde::{Deserialize, Serialize};
use spmd::Shared;

const CHUNK: usize = 4096;

/// Memory that a [`Pattern`] can work on: a slice, or this rank's part of a region.
pub trait Bytes<'a> {
    /// The same bytes as a view.
    fn view(self) -> Shared<'a, u8>;
}

impl<'a> Bytes<'a> for Shared<'a, u8> {
    fn view(self) -> Self {
        self
    }
}

impl<'a> Bytes<'a> for &'a mut [u8] {
    fn view(self) -> Shared<'a, u8> {
        Shared::from_mut(self)
    }
}

/// Bytes that differ by measurement, rank and offset. See
/// [`Bench::fresh_pattern`](crate::Bench::fresh_pattern).
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    pub(crate) serial: u64,
    pub(crate) origin: usize,
}

impl Pattern {
    /// The same measurement's pattern for data from another rank.
    #[must_use]
    pub fn from_rank(self, origin: usize) -> Self {
        Self { origin, ..self }
    }

    /// Writes the pattern into a source.
    pub fn fill<'a>(self, source: impl Bytes<'a>) {
        self.write(source.view(), 0);
    }

    /// Makes every byte of a target differ from the pattern, so that even one lost byte shows.
    pub fn spoil<'a>(self, target: impl Bytes<'a>) {
        self.write(target.view(), 0xff);
    }

    /// The first byte of a target that differs from the pattern.
    pub fn check<'a>(self, target: impl Bytes<'a>) -> Option<Mismatch> {
        let target = target.view();
        let mut found = [0; CHUNK];
        self.chunks(target.len()).find_map(|(start, expected)| {
            let found = &mut found[..expected.len()];
            target.slice(start..).read(found);
            let at = found.iter().zip(&expected).position(|(a, b)| a != b)?;
            Some(Mismatch {
                origin: self.origin,
                offset: start + at,
                expected: expected[at],
                found: found[at],
            })
        })
    }

    /// A number in place of bytes, for data that is computed and not copied.
    pub fn number(self) -> u64 {
        self.stream().u64(..)
    }

    fn stream(self) -> fastrand::Rng {
        fastrand::Rng::with_seed((self.serial << 32) ^ self.origin as u64)
    }

    fn write(self, memory: Shared<u8>, flipped_bits: u8) {
        for (start, mut chunk) in self.chunks(memory.len()) {
            chunk.iter_mut().for_each(|byte| *byte ^= flipped_bits);
            memory.slice(start..).write(&chunk);
        }
    }

    /// The first `len` bytes, in pieces with their offsets.
    fn chunks(self, len: usize) -> impl Iterator<Item = (usize, Vec<u8>)> {
        let mut stream = self.stream();
        (0..len).step_by(CHUNK).map(move |start| {
            let mut chunk = vec![0; CHUNK];
            stream.fill(&mut chunk);
            chunk.truncate(len - start);
            (start, chunk)
        })
    }
}

/// A byte that arrived wrong, or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
    pub(crate) origin: usize,
    pub(crate) offset: usize,
    pub(crate) expected: u8,
    pub(crate) found: u8,
}

impl Mismatch {
    /// The first wrong byte of a number that was computed, not copied, with data from `origin`.
    pub fn in_number(origin: usize, expected: u64, found: u64) -> Option<Self> {
        let (expected, found) = (expected.to_ne_bytes(), found.to_ne_bytes());
        let offset = found.iter().zip(&expected).position(|(a, b)| a != b)?;
        Some(Self { origin, offset, expected: expected[offset], found: found[offset] })
    }

    /// For a number that lies `bytes` into an array.
    pub fn after(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// What the checks of all ranks found. See [`Bench::verdict`](crate::Bench::verdict).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    /// Each with the rank that found it.
    pub(crate) mismatches: Vec<(usize, Mismatch)>,
}

impl Verdict {
    /// Whether any rank found a wrong byte.
    pub fn has_mismatch(&self) -> bool {
        !self.mismatches.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATTERN: Pattern = Pattern { serial: 1, origin: 0 };

    fn filled(pattern: Pattern, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        pattern.fill(&mut bytes[..]);
        bytes
    }

    #[test]
    fn any_lost_byte_is_found() {
        for len in [1, 9, CHUNK, 2 * CHUNK + 1] {
            let mut spoiled = vec![0; len];
            PATTERN.spoil(&mut spoiled[..]);
            assert_eq!(PATTERN.check(&mut filled(PATTERN, len)[..]), None);
            for lost in [0, len / 2, len - 1] {
                let mut bytes = filled(PATTERN, len);
                bytes[lost] = spoiled[lost];
                assert_eq!(PATTERN.check(&mut bytes[..]).unwrap().offset, lost);
            }
        }
    }

    #[test]
    fn a_wrong_number_is_found() {
        assert_eq!(Mismatch::in_number(0, 7, 7), None);
        let found = u64::from_ne_bytes([0, 0, 9, 0, 0, 0, 0, 0]);
        let expected = Mismatch { origin: 1, offset: 2, expected: 0, found: 9 };
        assert_eq!(Mismatch::in_number(1, 0, found), Some(expected));
        assert_eq!(expected.after(16), Mismatch { offset: 18, ..expected });
    }

    #[test]
    fn stale_foreign_and_shifted_data_is_found() {
        for (serial, origin) in [(2, 0), (1, 1)] {
            let mut other = filled(Pattern { serial, origin }, 8);
            assert!(PATTERN.check(&mut other[..]).is_some());
        }
        for shift in [1, 8, 256, CHUNK] {
            let mut bytes = filled(PATTERN, shift + 8);
            assert!(PATTERN.check(&mut bytes[shift..]).is_some());
        }
    }
}
