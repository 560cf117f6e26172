//! NEON.

use std::arch::aarch64::*;
use std::arch::asm;

use super::MANY_CHAINS;
use super::loops::{self, Doubles, Loop, Vector};

pub fn run(call: Loop) -> f64 {
    // SAFETY: Linux on 64-bit Arm requires NEON.
    unsafe { loops::run::<float32x4_t, float64x2_t, MANY_CHAINS>(call) }
}

impl Vector for float32x4_t {
    type Lane = f32;
    intrinsics! {
        fn splat(value: f32) -> Self = vdupq_n_f32(value);
        fn mul_add(self, factor: Self, addend: Self) -> Self = vfmaq_f32(addend, self, factor);
    }
}

impl Vector for float64x2_t {
    type Lane = f64;
    intrinsics! {
        fn splat(value: f64) -> Self = vdupq_n_f64(value);
        fn mul_add(self, factor: Self, addend: Self) -> Self = vfmaq_f64(addend, self, factor);
    }
}

impl Doubles for float64x2_t {
    intrinsics! {
        fn add(self, other: Self) -> Self = vaddq_f64(self, other);
        fn mul(self, other: Self) -> Self = vmulq_f64(self, other);
        fn xor(self, other: Self) -> Self =
            vreinterpretq_f64_u64(veorq_u64(vreinterpretq_u64_f64(self), vreinterpretq_u64_f64(other)));
        // The non-temporal store takes a pair of registers, and has no intrinsic.
        fn stream(self, to: *mut f64) = asm!(
            "stnp {:d}, {:d}, [{}]",
            in(vreg) vget_low_f64(self), in(vreg) vget_high_f64(self), in(reg) to,
            options(nostack, preserves_flags),
        );
    }
}
