//! The steps that combine the ranks' values, and their serial references.

use std::fmt::Debug;

use spmd::Reduction::{self, And, Max, Min, Or, Product, Sum, Xor};
use spmd::{Number, Result, cast_slice};

use super::step::{Call, Reducing, Step};
use crate::pattern::Pattern;
use crate::teams::Ranks;

/// A number with a reference for each reduction. No sample is zero or NaN, so equal floats have
/// equal bits.
pub trait Sample: Number + Debug {
    const REDUCTIONS: &[Reduction];
    /// Floats whose sums and products show how they were paired.
    fn inexact(word: u64) -> Self;
    /// Floats whose sums and products are the same in any order.
    fn exact(word: u64) -> Self;
    fn combine(reduction: Reduction, first: Self, second: Self) -> Self;
    fn identity(reduction: Reduction) -> Self;
}

macro_rules! integers {
    ($($number:ty)*) => {$(
        impl Sample for $number {
            const REDUCTIONS: &[Reduction] = &[Sum, Product, Min, Max, And, Or, Xor];
            fn inexact(word: u64) -> Self {
                word as Self
            }
            fn exact(word: u64) -> Self {
                word as Self | 1
            }
            fn combine(reduction: Reduction, first: Self, second: Self) -> Self {
                match reduction {
                    Sum => first.wrapping_add(second),
                    Product => first.wrapping_mul(second),
                    Min => first.min(second),
                    Max => first.max(second),
                    And => first & second,
                    Or => first | second,
                    _ => first ^ second,
                }
            }
            fn identity(reduction: Reduction) -> Self {
                [0, 1, Self::MAX, Self::MIN, !0, 0, 0][reduction as usize]
            }
        }
    )*};
}
integers!(u8 i16 u32 i64);

macro_rules! floats {
    ($($number:ty)*) => {$(
        impl Sample for $number {
            const REDUCTIONS: &[Reduction] = &[Sum, Product, Min, Max];
            fn inexact(word: u64) -> Self {
                Self::exact(word) * (1.0 + word as Self / u64::MAX as Self)
            }
            fn exact(word: u64) -> Self {
                [0.5, -0.5, 1.0, -1.0, 2.0, -2.0][(word % 6) as usize]
            }
            fn combine(reduction: Reduction, first: Self, second: Self) -> Self {
                match reduction {
                    Sum => first + second,
                    Product => first * second,
                    Min => first.min(second),
                    _ => first.max(second),
                }
            }
            fn identity(reduction: Reduction) -> Self {
                [0.0, 1.0, Self::INFINITY, Self::NEG_INFINITY][reduction as usize]
            }
        }
    )*};
}
floats!(f32 f64);

pub fn values<T>(pattern: Pattern, len: usize, sample: impl Fn(u64) -> T) -> Vec<T> {
    Vec::from_iter((0..len).map(|index| sample(pattern.word(index))))
}

fn combined<T: Sample>(reduction: Reduction, mut first: Vec<T>, second: &[T]) -> Vec<T> {
    first.iter_mut().zip(second).for_each(|(first, &second)| *first = T::combine(reduction, *first, second));
    first
}

/// The pairing of `allreduce`: the first ranks pair off until a power of two is left, and then
/// neighbours pair up until one is.
pub fn paired<T: Sample>(reduction: Reduction, size: usize, of_rank: impl Fn(usize) -> Vec<T>) -> Vec<T> {
    let mut level = Vec::from_iter((0..size).map(&of_rank));
    for place in 0..size - (1 << size.ilog2()) {
        let second = level.remove(place + 1);
        level[place] = combined(reduction, level[place].clone(), &second);
    }
    while level.len() > 1 {
        level = level.chunks(2).map(|pair| combined(reduction, pair[0].clone(), &pair[1])).collect();
    }
    level.remove(0)
}

pub fn take<T: Sample>(ranks: &Ranks, step: &Step) -> Result<()> {
    let Call::Reduction(call) = step.call else { unreachable!("the step is a reduction") };
    let (me, size, (root, named_root)) = (ranks.me, ranks.size, step.roots(ranks));
    // Sums are the most used, and for floats the most delicate.
    let reduction = *T::REDUCTIONS.get(step.number % (2 * T::REDUCTIONS.len())).unwrap_or(&Sum);
    let named = if step.is_refused { Xor } else { reduction };
    // The pairing of floats is promised only for these.
    let is_paired = matches!(call, Reducing::Allreduce | Reducing::InScope | Reducing::Reduce);
    let len = step.len;
    let block =
        |from, to| values(ranks.pattern.of(from).of(to), len, if is_paired { T::inexact } else { T::exact });
    let of_all = |to| paired(reduction, size, |from| block(from, to));
    let of_the_first = |count| {
        (0..count)
            .fold(vec![T::identity(reduction); len], |sum, from| combined(reduction, sum, &block(from, 0)))
    };
    let mut data = step.place::<T>(ranks, cast_slice(&block(me, 0)))?;
    let expected = match call {
        Reducing::Allreduce => ranks.team.allreduce(named, &mut data).map(|()| of_all(0)),
        Reducing::InScope => {
            ranks.team.scope(|scope| scope.allreduce(named, &mut data).wait().map(|_| of_all(0)))
        }
        Reducing::Reduce => ranks
            .team
            .reduce(named_root, reduction, &mut data)
            .map(|()| if me == root { of_all(0) } else { block(me, 0) }),
        Reducing::ReduceScatter => {
            let all =
                step.place::<T>(ranks, cast_slice(&Vec::from_iter((0..size).flat_map(|to| block(me, to)))))?;
            ranks.team.reduce_scatter(named, &all, &mut data).map(|()| of_all(me))
        }
        Reducing::Scan => ranks.team.scan(named, &mut data).map(|()| of_the_first(me + 1)),
        Reducing::Exscan => ranks.team.exscan(named, &mut data).map(|()| of_the_first(me)),
    }?;
    step.check(&data, &expected);
    Ok(())
}

pub fn with_own_operation(ranks: &Ranks, step: &Step) -> Result<()> {
    /// Triangular matrices, which don't commute. Their 24 bytes don't divide a power of two.
    fn multiply([a, b, c]: [u64; 3], [d, e, f]: [u64; 3]) -> [u64; 3] {
        [a.wrapping_mul(d), a.wrapping_mul(e).wrapping_add(b.wrapping_mul(f)), c.wrapping_mul(f)]
    }
    let matrix = |word: u64| [word | 1, word >> 7, word >> 13 | 1];
    let of_rank = |rank| values(ranks.pattern.of(rank), step.len.min(12_000), matrix);
    let mut data = step.place(ranks, cast_slice(&of_rank(ranks.me)))?;
    ranks.team.allreduce_with(&mut data, multiply)?;
    let expected = (1..ranks.size).fold(of_rank(0), |product, rank| {
        product.into_iter().zip(of_rank(rank)).map(|(left, right)| multiply(left, right)).collect()
    });
    step.check(&data, &expected);
    Ok(())
}

pub fn exact_sum(ranks: &Ranks, step: &Step) -> Result<()> {
    // The large terms cancel, and only the least float of all tips the rest over halfway.
    let mut terms = vec![1.0, f64::EPSILON / 2.0, f64::from_bits(1), f64::MAX, -f64::MAX];
    let large = values(ranks.pattern, 40, |word| f64::from_bits(word % f64::MAX.to_bits()));
    terms.extend(large.iter().flat_map(|&term| [term, -term]));
    let mut random = fastrand::Rng::with_seed(ranks.pattern.word(0));
    random.shuffle(&mut terms);
    // In a team of three or more, the last rank has none.
    terms.retain(|_| random.usize(..ranks.size - usize::from(ranks.size > 2)) == ranks.me);
    step.check(&[ranks.team.exact_sum(&terms)?], &[1.0 + f64::EPSILON]);
    Ok(())
}
