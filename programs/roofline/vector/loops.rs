//! The timed loops, written once for any vector type.
//!
//! All are inlined into callers that enable the instruction set. They contain no closures, which
//! would be compiled without it.

use std::hint::black_box;
use std::marker::PhantomData;

use crate::work::{Kernel, Operation, SCALE};

/// Array lengths are multiples of this: one unrolled step of the widest vectors.
pub const GRAIN: usize = UNROLL * MAX_LANES;
/// Matrix orders are multiples of this: the width of a tile of the widest vectors.
pub const MATRIX_GRAIN: usize = TILE_VECTORS * MAX_LANES;
/// Multiply-adds on each lane of each chain, in one call of `peak`.
pub const PEAK_STEPS: usize = 1 << 14;

const MAX_LANES: usize = 8;
/// Enough independent sums for two units with a latency of four cycles.
const UNROLL: usize = 8;
const TILE_ROWS: usize = 4;
const TILE_VECTORS: usize = 2;
/// The side of the block of the right-hand matrix that stays in cache.
const BLOCK: usize = 64;

/// A register of floating-point lanes.
///
/// Every method is unsafe because the CPU must have the type's instruction set. A pointer must be
/// valid for one vector.
pub trait Vector: Copy {
    type Lane: Copy + From<u8> + Into<f64>;
    const LANES: usize = size_of::<Self>() / size_of::<Self::Lane>();

    unsafe fn splat(value: Self::Lane) -> Self;
    /// `self * factor + addend`
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// Adds 1 to `chain` by a multiply-add, given two vectors of ones. Arm accumulates only into
    /// the addend.
    #[inline(always)]
    unsafe fn peak_step(chain: Self, one: Self, other: Self) -> Self {
        // SAFETY: the caller's.
        unsafe { one.mul_add(other, chain) }
    }

    #[inline(always)]
    fn lanes(&self) -> &[Self::Lane] {
        // SAFETY: a vector is nothing but its lanes.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), Self::LANES) }
    }
}

/// What the loops over arrays need besides.
pub trait Doubles: Vector<Lane = f64> {
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn xor(self, other: Self) -> Self;
    /// A store past the caches. `to` must be aligned to the vector.
    unsafe fn stream(self, to: *mut f64);
    /// Waits for such stores.
    unsafe fn finish_streams() {}

    #[inline(always)]
    unsafe fn load(from: *const f64) -> Self {
        // SAFETY: the caller's.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f64) {
        // SAFETY: the caller's.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }
}

/// One call of a loop: what it writes, and the one or two arrays of `len` elements that it reads.
pub struct Loop<'a> {
    pub operation: Operation,
    pub to: &'a mut [f64],
    pub from: &'a [f64],
    pub len: usize,
}

/// Runs `call` on vectors `S` and `D`, with `CHAINS` independent multiply-adds for the peaks.
/// A peak returns the multiply-adds that it made, counted by the arithmetic itself, and a load the
/// exclusive or of all bits. Loops without a result return 0.
///
/// # Safety
/// The CPU must have the instruction set of `S` and `D`.
#[inline(always)]
pub unsafe fn run<S: Vector, D: Doubles, const CHAINS: usize>(call: Loop) -> f64 {
    // SAFETY: the caller vouches for the instruction set.
    let (singles, loops) = unsafe { (Loops::<S>::new(), Loops::<D>::new()) };
    let Loop { operation, to, from, len } = call;
    match operation {
        Operation::PeakF32 => return singles.peak::<CHAINS>(),
        Operation::PeakF64 => return loops.peak::<CHAINS>(),
        Operation::Load => return loops.load(&from[..len]),
        Operation::Store => loops.store::<false>(to, from[0]),
        Operation::StoreNt => loops.store::<true>(to, from[0]),
        Operation::Copy { streaming: false } => loops.copy::<false>(to, from),
        Operation::Copy { streaming: true } => loops.copy::<true>(to, from),
        Operation::Kernel(Kernel::Sum) => return loops.sum(&from[..len]),
        Operation::Kernel(Kernel::Dot) => return loops.dot(&from[..len], &from[len..]),
        Operation::Kernel(Kernel::Triad) => loops.triad(to, from, &from[len..], SCALE),
        Operation::Kernel(Kernel::Stencil) => loops.stencil(to, from),
        Operation::Kernel(Kernel::Matmul) => loops.matmul(to, from, &from[len..], len.isqrt()),
    }
    0.0
}

/// Proof that the CPU has the instruction set of `V`, on which all unsafe blocks below rely.
struct Loops<V>(PhantomData<V>);

/// Runs `$body` with `$at` at each vector of `$len` elements, and `$slot` its place in the step.
macro_rules! each_vector {
    ($len:expr, |$at:ident, $slot:ident| $body:expr) => {
        assert!($len.is_multiple_of(GRAIN));
        for step in 0..$len / (UNROLL * V::LANES) {
            for $slot in 0..UNROLL {
                let $at = (step * UNROLL + $slot) * V::LANES;
                $body;
            }
        }
    };
}

impl<V: Vector> Loops<V> {
    unsafe fn new() -> Self {
        Self(PhantomData)
    }

    #[inline(always)]
    fn peak<const CHAINS: usize>(&self) -> f64 {
        // SAFETY: no memory is involved.
        unsafe {
            // Hidden values keep the optimiser from merging the chains or dropping the product.
            let (one, other) = (V::splat(black_box(1.into())), V::splat(black_box(1.into())));
            let mut chains = black_box([V::splat(0.into()); CHAINS]);
            for _ in 0..PEAK_STEPS {
                for chain in &mut chains {
                    *chain = V::peak_step(*chain, one, other);
                }
            }
            black_box(chains).iter().flat_map(V::lanes).copied().map(Into::<f64>::into).sum()
        }
    }
}

impl<V: Doubles> Loops<V> {
    /// Exclusive or, because some cores can load more vectors in a cycle than they can add.
    #[inline(always)]
    fn load(&self, from: &[f64]) -> f64 {
        // SAFETY: the vectors lie within `from`.
        unsafe {
            let mut parts = [V::splat(0.0); UNROLL];
            each_vector!(from.len(), |at, i| parts[i] = parts[i].xor(V::load(from.as_ptr().add(at))));
            let mut all = parts[0];
            for &part in &parts[1..] {
                all = all.xor(part);
            }
            f64::from_bits(all.lanes().iter().copied().map(f64::to_bits).fold(0, std::ops::BitXor::bitxor))
        }
    }

    #[inline(always)]
    fn store<const STREAMING: bool>(&self, to: &mut [f64], value: f64) {
        assert!(to.as_ptr().cast::<V>().is_aligned());
        // SAFETY: the vectors lie within `to`, and are aligned.
        unsafe {
            let value = V::splat(value);
            each_vector!(to.len(), |at, _slot| Self::put::<STREAMING>(value, to.as_mut_ptr().add(at)));
            if STREAMING {
                V::finish_streams();
            }
        }
    }

    #[inline(always)]
    fn copy<const STREAMING: bool>(&self, to: &mut [f64], from: &[f64]) {
        assert!(to.as_ptr().cast::<V>().is_aligned() && from.len() >= to.len());
        // SAFETY: the vectors lie within both arrays, and are aligned in `to`.
        unsafe {
            each_vector!(to.len(), |at, _slot| {
                Self::put::<STREAMING>(V::load(from.as_ptr().add(at)), to.as_mut_ptr().add(at))
            });
            if STREAMING {
                V::finish_streams();
            }
        }
    }

    #[inline(always)]
    unsafe fn put<const STREAMING: bool>(value: V, to: *mut f64) {
        // SAFETY: the caller's.
        unsafe { if STREAMING { value.stream(to) } else { value.store(to) } }
    }

    #[inline(always)]
    fn triad(&self, a: &mut [f64], b: &[f64], c: &[f64], scale: f64) {
        assert!(b.len() >= a.len() && c.len() >= a.len());
        // SAFETY: the vectors lie within all three arrays.
        unsafe {
            let scale = V::splat(scale);
            each_vector!(a.len(), |at, _slot| {
                let (b, c) = (V::load(b.as_ptr().add(at)), V::load(c.as_ptr().add(at)));
                c.mul_add(scale, b).store(a.as_mut_ptr().add(at))
            });
        }
    }

    #[inline(always)]
    fn sum(&self, from: &[f64]) -> f64 {
        // SAFETY: the vectors lie within `from`.
        unsafe {
            let mut parts = [V::splat(0.0); UNROLL];
            each_vector!(from.len(), |at, i| parts[i] = parts[i].add(V::load(from.as_ptr().add(at))));
            self.total(parts)
        }
    }

    #[inline(always)]
    fn dot(&self, a: &[f64], b: &[f64]) -> f64 {
        assert!(b.len() >= a.len());
        // SAFETY: the vectors lie within both arrays.
        unsafe {
            let mut parts = [V::splat(0.0); UNROLL];
            each_vector!(a.len(), |at, i| {
                parts[i] = V::load(a.as_ptr().add(at)).mul_add(V::load(b.as_ptr().add(at)), parts[i])
            });
            self.total(parts)
        }
    }

    #[inline(always)]
    fn total(&self, [a, b, c, d, e, f, g, h]: [V; UNROLL]) -> f64 {
        // SAFETY: no memory is involved.
        let all = unsafe { a.add(b).add(c.add(d)).add(e.add(f).add(g.add(h))) };
        all.lanes().iter().sum()
    }

    #[inline(always)]
    fn stencil(&self, to: &mut [f64], from: &[f64]) {
        assert!(from.len() >= to.len() + 2);
        // SAFETY: the vectors lie within `to`, and at most two elements further in `from`.
        unsafe {
            let (quarter, half) = (V::splat(0.25), V::splat(0.5));
            each_vector!(to.len(), |at, _slot| {
                let left = from.as_ptr().add(at);
                let (sides, middle) = (V::load(left).add(V::load(left.add(2))), V::load(left.add(1)));
                sides.mul_add(quarter, middle.mul(half)).store(to.as_mut_ptr().add(at))
            });
        }
    }

    #[inline(always)]
    fn matmul(&self, c: &mut [f64], a: &[f64], b: &[f64], order: usize) {
        assert!(order.is_multiple_of(MATRIX_GRAIN));
        assert!(order.checked_mul(order).is_some_and(|cells| cells <= a.len().min(b.len()).min(c.len())));
        for first_k in (0..order).step_by(BLOCK) {
            let depth = BLOCK.min(order - first_k);
            for first_column in (0..order).step_by(BLOCK) {
                let columns = first_column..order.min(first_column + BLOCK);
                for row in (0..order).step_by(TILE_ROWS) {
                    for column in columns.clone().step_by(TILE_VECTORS * V::LANES) {
                        // SAFETY: whole tiles fill the matrices, and `depth` stops at their edge.
                        unsafe {
                            let c = c.as_mut_ptr().add(row * order + column);
                            let a = a.as_ptr().add(row * order + first_k);
                            let b = b.as_ptr().add(first_k * order + column);
                            Self::tile(c, a, b, order, depth, first_k > 0);
                        }
                    }
                }
            }
        }
    }

    /// One tile of `c`, held in registers over `depth` columns of `a` and rows of `b`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn tile(c: *mut f64, a: *const f64, b: *const f64, order: usize, depth: usize, begun: bool) {
        // SAFETY: the caller vouches that the tile and its operands lie within the matrices.
        unsafe {
            let mut tile = [[V::splat(0.0); TILE_VECTORS]; TILE_ROWS];
            for k in 0..depth {
                for i in 0..TILE_ROWS {
                    let factor = V::splat(*a.add(i * order + k));
                    for j in 0..TILE_VECTORS {
                        tile[i][j] = V::load(b.add(k * order + j * V::LANES)).mul_add(factor, tile[i][j]);
                    }
                }
            }
            for i in 0..TILE_ROWS {
                for j in 0..TILE_VECTORS {
                    let place = c.add(i * order + j * V::LANES);
                    let sum = if begun { tile[i][j].add(V::load(place)) } else { tile[i][j] };
                    sum.store(place);
                }
            }
        }
    }
}
