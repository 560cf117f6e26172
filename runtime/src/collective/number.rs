//! The types that reductions work on, and the loops that combine them.

use bytemuck::Pod;

use crate::memory::{Source, Span};
use crate::schedule::{Kernel, Merge};
use crate::{Error, ErrorKind, Result};

/// How [`Team::allreduce`](crate::Team::allreduce) and its like combine values. Integers wrap. A NaN
/// on any rank gives the type's own `NAN`, and -0 is less than +0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// The bits that all have. For integers.
    And,
    /// The bits that any has. For integers.
    Or,
    /// The bits that an odd number have. For integers.
    Xor,
}

impl Reduction {
    pub(super) const ALL: [Self; 7] =
        [Self::Sum, Self::Product, Self::Min, Self::Max, Self::And, Self::Or, Self::Xor];

    #[inline(always)]
    #[track_caller]
    pub(crate) fn check<T: Number>(self) -> Result<()> {
        if T::IS_INTEGER || !matches!(self, Self::And | Self::Or | Self::Xor) {
            return Ok(());
        }
        let message = format_args!("{self:?} combines the bits of integers, and {} is not one", T::NAME);
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }

    /// What leaves any value as it is.
    pub(super) fn identity<T: Number>(self) -> T {
        let [zero, one, greatest, least, all_bits] = T::IDENTITIES;
        match self {
            Self::Sum | Self::Or | Self::Xor => zero,
            Self::Product => one,
            Self::Min => greatest,
            Self::Max => least,
            Self::And => all_bits,
        }
    }
}

/// The integer and floating-point types. It can't be implemented outside this crate.
pub trait Number: Pod + sealed::Arithmetic {}

mod sealed {
    pub trait Arithmetic: Sized {
        /// The type's name in at most eight bytes, for ranks to compare.
        const NAME: &str;
        const IS_INTEGER: bool;
        const IDENTITIES: [Self; 5];
        fn plus(self, other: Self) -> Self;
        fn times(self, other: Self) -> Self;
        fn least(self, other: Self) -> Self;
        fn greatest(self, other: Self) -> Self;
        /// Which NaN an operation yields depends on the CPU and on the compiler's order of operands.
        fn canonical(self) -> Self;
    }
}

macro_rules! numbers {
    ($is_integer:literal, $identities:expr, $plus:path, $times:path, $least:expr, $greatest:expr, $canonical:expr; $($number:ty)*) => {$(
        impl Number for $number {}
        impl sealed::Arithmetic for $number {
            const NAME: &str = stringify!($number);
            const IS_INTEGER: bool = $is_integer;
            const IDENTITIES: [Self; 5] = $identities;
            #[inline]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            #[inline]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
            #[inline]
            fn least(self, other: Self) -> Self {
                ($least)(self, other)
            }
            #[inline]
            fn greatest(self, other: Self) -> Self {
                ($greatest)(self, other)
            }
            #[inline]
            fn canonical(self) -> Self {
                ($canonical)(self)
            }
        }
    )*};
}

numbers!(true, [0, 1, Self::MAX, Self::MIN, !0], Self::wrapping_add, Self::wrapping_mul,
    Ord::min, Ord::max, std::convert::identity; u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
numbers!(false, [0.0, 1.0, Self::INFINITY, Self::NEG_INFINITY, 0.0], std::ops::Add::add, std::ops::Mul::mul,
    // Where neither is less, the two choices differ. Their joint bits keep a NaN, and the sign of -0.
    |a: Self, b: Self| Self::from_bits(if a < b { a } else { b }.to_bits() | if b < a { b } else { a }.to_bits()),
    |a: Self, b: Self| -(-a).least(-b),
    |x: Self| if x.is_nan() { Self::NAN } else { x }; f32 f64);

/// The operator is chosen here, outside a loop that vectorises. With one NaN every reduction commutes, to the bit.
#[inline]
pub fn kernel<T: Number>(reduction: Reduction) -> Kernel {
    match reduction {
        Reduction::Sum => |new, old| combine(new, old, |a: T, b| a.plus(b).canonical()),
        Reduction::Product => |new, old| combine(new, old, |a: T, b| a.times(b).canonical()),
        Reduction::Min => |new, old| combine(new, old, |a: T, b| a.least(b).canonical()),
        Reduction::Max => |new, old| combine(new, old, |a: T, b| a.greatest(b).canonical()),
        Reduction::And => |new, old| combine(new, old, |a: u8, b| a & b),
        Reduction::Or => |new, old| combine(new, old, |a: u8, b| a | b),
        Reduction::Xor => |new, old| combine(new, old, |a: u8, b| a ^ b),
    }
}

#[inline]
pub fn in_order<T: Pod>(new: Source, old: Span, merge: Merge, operation: impl Fn(T, T) -> T) {
    match merge {
        Merge::Before => combine(new, old, |old, new| operation(new, old)),
        _ => combine(new, old, operation),
    }
}

/// A piece lies wherever its packet does.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

#[inline(always)]
fn combine<T: Pod>(new: Source, old: Span, operation: impl Fn(T, T) -> T) {
    #[inline(always)]
    fn each<T: Pod>(new: &[Unaligned<T>], old: &mut [Unaligned<T>], operation: impl Fn(T, T) -> T) {
        old.iter_mut().zip(new).for_each(|(old, new)| old.0 = operation(old.0, new.0));
    }
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn each_wide<T: Pod>(new: &[Unaligned<T>], old: &mut [Unaligned<T>], operation: impl Fn(T, T) -> T) {
        each(new, old, operation)
    }
    assert!(!new.overlaps(old));
    let elements =
        |span: Source| std::ptr::slice_from_raw_parts_mut(span.start().cast(), span.len() / size_of::<T>());
    // SAFETY: the spans are apart, any bytes make a `T`, and what a collective combines is not a region's, so
    // no peer writes it meanwhile.
    let (new, old) = unsafe { (&*elements(new), &mut *elements(old.source())) };
    #[cfg(target_arch = "x86_64")]
    if size_of_val(new) >= 128 && is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has the feature.
        return unsafe { each_wide(new, old, operation) };
    }
    each(new, old, operation)
}
