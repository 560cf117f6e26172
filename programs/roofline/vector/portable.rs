//! Plain arrays, which the compiler maps to whatever every CPU of the target has.

use std::array::from_fn;
use std::ops::{Add, Mul};

use super::FEW_CHAINS;
use super::loops::{self, Doubles, Loop, Vector};

pub fn run(call: Loop) -> f64 {
    // SAFETY: arrays need no instruction set.
    unsafe { loops::run::<[f32; 4], [f64; 2], FEW_CHAINS>(call) }
}

impl<T, const N: usize> Vector for [T; N]
where
    T: Copy + From<u8> + Into<f64> + Add<Output = T> + Mul<Output = T>,
{
    type Lane = T;

    #[inline(always)]
    unsafe fn splat(value: T) -> Self {
        [value; N]
    }

    // Not fused: without the instruction that would be a library call.
    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        from_fn(|i| self[i] * factor[i] + addend[i])
    }

    // The chain must be a factor, or the product would be computed once, outside the loop.
    #[inline(always)]
    unsafe fn peak_step(chain: Self, one: Self, other: Self) -> Self {
        // SAFETY: arrays need no instruction set.
        unsafe { chain.mul_add(one, other) }
    }
}

impl Doubles for [f64; 2] {
    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        from_fn(|i| self[i] + other[i])
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        from_fn(|i| self[i] * other[i])
    }

    #[inline(always)]
    unsafe fn xor(self, other: Self) -> Self {
        from_fn(|i| f64::from_bits(self[i].to_bits() ^ other[i].to_bits()))
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut f64) {
        // SAFETY: the caller's.
        unsafe { self.store(to) }
    }
}
