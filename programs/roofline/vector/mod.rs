//! The instruction sets, chosen when the program runs.

#![allow(unsafe_code)]

/// Implements methods of [`loops::Vector`] or [`loops::Doubles`], each by one expression.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($arguments:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name($($arguments)*) $(-> $result)? {
            // SAFETY: the caller vouches for the instruction set and for any pointer.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "aarch64")]
mod arm;
mod loops;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use clap::ValueEnum;

pub use loops::{GRAIN, Loop, MATRIX_GRAIN};

/// Independent multiply-adds that hide the latency and fit in 16 registers, or in 32.
const FEW_CHAINS: usize = 12;
const MANY_CHAINS: usize = 24;

/// An instruction set, widest first: the values of `--vector`.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum InstructionSet {
    /// x86-64 with AVX-512 F and DQ
    #[strum(to_string = "AVX-512")]
    Avx512,
    /// x86-64 with AVX2 and FMA
    Avx2,
    /// 64-bit Arm
    Neon,
    /// Any CPU, without fused multiply-adds or non-temporal stores
    #[strum(to_string = "portable")]
    Portable,
}

/// The loops in an instruction set that this CPU has.
#[derive(Clone, Copy)]
pub struct Vectors {
    pub set: InstructionSet,
    pub bits: usize,
    chains: usize,
    run: unsafe fn(Loop) -> f64,
}

impl Vectors {
    /// All that this CPU has, widest first.
    pub fn available() -> impl Iterator<Item = Self> {
        InstructionSet::value_variants().iter().filter_map(|&set| Self::new(set))
    }

    fn new(set: InstructionSet) -> Option<Self> {
        let (bits, chains, run): (_, _, unsafe fn(Loop) -> f64) = match set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 if x86::has_avx512() => (512, MANY_CHAINS, x86::run_avx512),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 if x86::has_avx2() => (256, FEW_CHAINS, x86::run_avx2),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => (128, MANY_CHAINS, arm::run),
            InstructionSet::Portable => (128, FEW_CHAINS, portable::run),
            _ => return None,
        };
        Some(Self { set, bits, chains, run })
    }

    pub fn run(&self, call: Loop) -> f64 {
        // SAFETY: `new` has found the instruction set.
        unsafe { (self.run)(call) }
    }

    /// The multiply-adds in one call of a peak loop on lanes of `lane_bits`.
    pub fn peak_multiply_adds(&self, lane_bits: usize) -> usize {
        loops::PEAK_STEPS * self.chains * self.bits / lane_bits
    }
}
