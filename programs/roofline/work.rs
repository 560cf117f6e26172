//! What is timed: its arrays, its operations and bytes by formula, and the check of its result.

use serde::{Deserialize, Serialize};

use crate::vector::{GRAIN, Loop, MATRIX_GRAIN, Vectors};

const WORD: usize = size_of::<f64>();
/// Arrays of whole pages start alike within a page, so no load is mistaken for a recent store.
const PAGE_WORDS: usize = 4096 / WORD;
/// The triad's factor.
pub const SCALE: f64 = 3.0;
/// The smallest size that holds three arrays.
pub const MIN_SIZE: usize = 4096;
/// What the arrays may need beyond their size: the stencil's edge, or the smallest matrices.
pub const SLACK_BYTES: usize = 4096;

/// A computation to place under the roofs: the values of `--kernel`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Kernel {
    /// The sum of an array
    Sum,
    /// The dot product of two arrays
    Dot,
    /// a = b + 3c
    Triad,
    /// A three-point stencil
    Stencil,
    /// A blocked product of square matrices
    Matmul,
}

/// A loop that measures a roof, or a kernel.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    PeakF32,
    PeakF64,
    Load,
    Store,
    /// With non-temporal stores.
    StoreNt,
    Copy {
        streaming: bool,
    },
    #[strum(transparent)]
    Kernel(Kernel),
}

impl Operation {
    /// The loops that measure a bandwidth. In memory, copy uses non-temporal stores.
    pub fn bandwidths(in_memory: bool) -> [Self; 5] {
        [
            Self::Load,
            Self::Store,
            Self::StoreNt,
            Self::Copy { streaming: in_memory },
            Self::Kernel(Kernel::Triad),
        ]
    }

    /// How many arrays it writes, and how many it reads.
    fn arrays(self) -> (usize, usize) {
        match self {
            Self::PeakF32 | Self::PeakF64 => (0, 0),
            Self::Load | Self::Kernel(Kernel::Sum) => (0, 1),
            Self::Kernel(Kernel::Dot) => (0, 2),
            Self::Store | Self::StoreNt => (1, 0),
            Self::Copy { .. } | Self::Kernel(Kernel::Stencil) => (1, 1),
            Self::Kernel(Kernel::Triad | Kernel::Matmul) => (1, 2),
        }
    }
}

/// The first value of a result that is not what it should be.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Wrong {
    pub index: usize,
    /// As bits, because JSON has no NaN.
    pub found: u64,
    pub expected: u64,
}

/// One rank's part of an operation. Its arrays lie at the start of an arena, the output first.
#[derive(Clone, Copy)]
pub struct Work {
    pub operation: Operation,
    vectors: Vectors,
    /// Elements in each array.
    len: usize,
}

impl Work {
    /// With arrays that together take about `size` bytes.
    pub fn new(operation: Operation, size: usize, vectors: Vectors) -> Self {
        let (written, read) = operation.arrays();
        let room = (size / WORD).checked_div(written + read).unwrap_or(0);
        let len = match operation {
            Operation::Kernel(Kernel::Matmul) => ((room.isqrt() / MATRIX_GRAIN).max(1) * MATRIX_GRAIN).pow(2),
            _ if room >= 8 * PAGE_WORDS => room - room % PAGE_WORDS,
            _ => room - room % GRAIN,
        };
        Self { operation, vectors, len }
    }

    /// The working set, which is also the least traffic: each array is read or written once.
    pub fn bytes(&self) -> usize {
        let (written, read) = self.operation.arrays();
        (written + read) * self.len * WORD
    }

    /// A multiply-add counts as two.
    pub fn flops(&self) -> usize {
        match self.operation {
            Operation::PeakF32 => 2 * self.vectors.peak_multiply_adds(32),
            Operation::PeakF64 => 2 * self.vectors.peak_multiply_adds(64),
            Operation::Load | Operation::Store | Operation::StoreNt | Operation::Copy { .. } => 0,
            Operation::Kernel(Kernel::Sum) => self.len,
            Operation::Kernel(Kernel::Dot | Kernel::Triad) => 2 * self.len,
            Operation::Kernel(Kernel::Stencil) => 4 * self.len,
            Operation::Kernel(Kernel::Matmul) => 2 * self.len * self.len.isqrt(),
        }
    }

    /// Fills the inputs with small whole numbers, so that results are exact in any order of
    /// summation, and the output with what no result can be.
    pub fn fill(&self, arena: &mut [f64], seed: u64) {
        let (output, inputs) = self.split(arena);
        output.fill(f64::NAN);
        let mut random = fastrand::Rng::with_seed(seed);
        for chunk in inputs.chunks_mut(WORD) {
            let bytes = random.u64(..).to_le_bytes();
            chunk.iter_mut().zip(bytes).for_each(|(value, byte)| *value = f64::from(byte) + 1.0);
        }
    }

    fn split<'a>(&self, arena: &'a mut [f64]) -> (&'a mut [f64], &'a mut [f64]) {
        let (written, read) = self.operation.arrays();
        // Two more for the stencil's edge. The first is also the value that a store writes.
        arena[..(written + read) * self.len + 2].split_at_mut(written * self.len)
    }

    #[inline]
    pub fn run(&self, arena: &mut [f64]) -> f64 {
        let (to, from) = self.split(arena);
        self.vectors.run(Loop { operation: self.operation, to, from, len: self.len })
    }

    /// Compares the output, or what [`run`](Self::run) `returned`, with plain scalar code.
    pub fn check(&self, arena: &mut [f64], returned: f64) -> Option<Wrong> {
        let (len, (to, from)) = (self.len, self.split(arena));
        let value = |expected: f64| first_wrong(&[returned], |_| expected);
        match self.operation {
            Operation::PeakF32 | Operation::PeakF64 => value((self.flops() / 2) as f64),
            Operation::Load => value(f64::from_bits(from[..len].iter().fold(0, |all, x| all ^ x.to_bits()))),
            Operation::Store | Operation::StoreNt => first_wrong(to, |_| from[0]),
            Operation::Copy { .. } => first_wrong(to, |i| from[i]),
            Operation::Kernel(Kernel::Sum) => value(from[..len].iter().sum()),
            Operation::Kernel(Kernel::Dot) => value(dot(&from[..len], &from[len..])),
            Operation::Kernel(Kernel::Triad) => first_wrong(to, |i| from[i] + SCALE * from[len + i]),
            Operation::Kernel(Kernel::Stencil) => {
                first_wrong(to, |i| (from[i] + from[i + 2]) / 4.0 + from[i + 1] / 2.0)
            }
            Operation::Kernel(Kernel::Matmul) => {
                // Freivalds's check, C x = A (B x), spares a second product.
                let x = Vec::from_iter((0..len.isqrt()).map(|i| (i % 13 + 1) as f64));
                let times = |matrix: &[f64], x: &[f64]| {
                    Vec::from_iter(matrix[..len].chunks(x.len()).map(|row| dot(row, x)))
                };
                let expected = times(from, &times(&from[len..], &x));
                first_wrong(&times(to, &x), |i| expected[i])
            }
        }
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn first_wrong(found: &[f64], expected: impl Fn(usize) -> f64) -> Option<Wrong> {
    let pair = |(index, found): (usize, &f64)| Wrong {
        index,
        found: found.to_bits(),
        expected: expected(index).to_bits(),
    };
    found.iter().enumerate().map(pair).find(|pair| pair.found != pair.expected)
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    fn operations() -> impl Iterator<Item = Operation> {
        let kernels = Kernel::value_variants().iter().map(|&kernel| Operation::Kernel(kernel));
        let bandwidths = [false, true].into_iter().flat_map(Operation::bandwidths);
        kernels.chain(bandwidths).chain([Operation::PeakF32, Operation::PeakF64])
    }

    #[test]
    fn every_instruction_set_computes_every_operation_and_one_wrong_value_shows() {
        // The larger matrices have several blocks, the last of them partial.
        for size in [MIN_SIZE, 5000, 16 << 10, 500_001] {
            let mut padded = vec![0.0; (size + SLACK_BYTES) / WORD + 8];
            let start = padded.as_ptr().align_offset(64);
            let arena = &mut padded[start..][..(size + SLACK_BYTES) / WORD];
            for vectors in Vectors::available() {
                for operation in operations() {
                    let (work, case) = (Work::new(operation, size, vectors), (vectors.set, operation, size));
                    work.fill(arena, size as u64);
                    assert!(work.check(arena, f64::NAN).is_some(), "{case:?}");
                    work.run(arena);
                    let returned = work.run(arena);
                    assert!(work.check(arena, returned).is_none(), "{case:?}");
                    if let Some(last) = work.split(arena).0.last_mut() {
                        *last += 1.0;
                    }
                    assert!(work.check(arena, returned.next_up()).is_some(), "{case:?}");
                }
            }
        }
    }

    #[test]
    fn work_follows_the_formulas() {
        let vectors = Vectors::available().next().unwrap();
        for (kernel, flops) in [
            (Kernel::Sum, 3072),
            (Kernel::Dot, 3072),
            (Kernel::Triad, 2048),
            (Kernel::Stencil, 6144),
            (Kernel::Matmul, 2 * 32 * 32 * 32),
        ] {
            let work = Work::new(Operation::Kernel(kernel), 24 << 10, vectors);
            assert_eq!((work.bytes(), work.flops()), (24 << 10, flops), "{kernel:?}");
        }
    }
}
