//! AVX2 and AVX-512.

use std::arch::x86_64::*;

use super::loops::{self, Doubles, Loop, Vector};
use super::{FEW_CHAINS, MANY_CHAINS};

pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

pub fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512dq")
}

#[target_feature(enable = "avx2,fma")]
pub fn run_avx2(call: Loop) -> f64 {
    // SAFETY: this function has the features.
    unsafe { loops::run::<__m256, __m256d, FEW_CHAINS>(call) }
}

#[target_feature(enable = "avx512f,avx512dq")]
pub fn run_avx512(call: Loop) -> f64 {
    // SAFETY: this function has the features.
    unsafe { loops::run::<__m512, __m512d, MANY_CHAINS>(call) }
}

impl Vector for __m256 {
    type Lane = f32;
    intrinsics! {
        fn splat(value: f32) -> Self = _mm256_set1_ps(value);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm256_fmadd_ps(self, factor, addend);
    }
}

impl Vector for __m256d {
    type Lane = f64;
    intrinsics! {
        fn splat(value: f64) -> Self = _mm256_set1_pd(value);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm256_fmadd_pd(self, factor, addend);
    }
}

impl Doubles for __m256d {
    intrinsics! {
        fn add(self, other: Self) -> Self = _mm256_add_pd(self, other);
        fn mul(self, other: Self) -> Self = _mm256_mul_pd(self, other);
        fn xor(self, other: Self) -> Self = _mm256_xor_pd(self, other);
        fn stream(self, to: *mut f64) = _mm256_stream_pd(to, self);
        fn finish_streams() = _mm_sfence();
    }
}

impl Vector for __m512 {
    type Lane = f32;
    intrinsics! {
        fn splat(value: f32) -> Self = _mm512_set1_ps(value);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm512_fmadd_ps(self, factor, addend);
    }
}

impl Vector for __m512d {
    type Lane = f64;
    intrinsics! {
        fn splat(value: f64) -> Self = _mm512_set1_pd(value);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm512_fmadd_pd(self, factor, addend);
    }
}

impl Doubles for __m512d {
    intrinsics! {
        fn add(self, other: Self) -> Self = _mm512_add_pd(self, other);
        fn mul(self, other: Self) -> Self = _mm512_mul_pd(self, other);
        fn xor(self, other: Self) -> Self = _mm512_xor_pd(self, other);
        fn stream(self, to: *mut f64) = _mm512_stream_pd(to, self);
        fn finish_streams() = _mm_sfence();
    }
}
