//! Each collective against a serial reference, on the whole job and on random teams.

use std::fmt::Debug;
use std::ops::DerefMut;

use spmd::Reduction::{self, And, Max, Min, Or, Product, Sum, Xor};
use spmd::{ErrorKind, Number, Pod, Result};

use super::{Case, case};
use crate::context::Context;
use crate::pattern::Pattern;
use crate::sizes;
use crate::teams::{Ranks, in_each, on};

pub const CASES: &[Case] = &[
    case!(numbers),
    case!(every_reduction),
    case!(own_operation_keeps_rank_order),
    case!(exact_sum_rounds_once),
    case!(even_blocks),
    case!(uneven_blocks),
    case!(one_misfit_is_an_error_on_all),
    case!(a_root_runs_ahead),
    case!(in_a_scope),
];

const REDUCTIONS: [Reduction; 7] = [Sum, Product, Min, Max, And, Or, Xor];

/// One try of some calls. All members have the same.
struct Round<'a> {
    ranks: &'a Ranks<'a>,
    bytes: usize,
    root: usize,
    pattern: Pattern,
}

/// The whole job tries either side of where the algorithm changes, and teams try random lengths.
fn rounds<'a>(ranks: &'a Ranks, longest: usize) -> impl Iterator<Item = Round<'a>> {
    let (cx, mut random) = (ranks.cx, fastrand::Rng::with_seed(ranks.pattern.word(0)));
    let changes = [0, 8, 1024, 1025, 8192, 8193, 16_384, 16_385, 70_001, longest];
    let mut lengths = match ranks.team {
        None => cx.by_effort(&[0, 24, 8193][..], &changes, &changes).to_vec(),
        Some(_) => Vec::new(),
    };
    let mut edges = sizes::edges();
    edges.retain(|&bytes| bytes <= cx.by_effort(2049, 32_769, longest));
    lengths.extend((0..cx.by_effort(1, 4, 30)).map(|_| edges[random.usize(..edges.len())]));
    lengths.into_iter().enumerate().map(move |(number, bytes)| Round {
        ranks,
        bytes,
        root: random.usize(..ranks.size),
        pattern: ranks.pattern.of(number),
    })
}

impl<'a> Round<'a> {
    fn len<T>(&self) -> usize {
        self.bytes.div_ceil(size_of::<T>())
    }

    /// A copy in the heap or in a `Buffer`. Ranks choose differently.
    fn place<T: Pod>(&self, values: &[T]) -> Result<Box<dyn DerefMut<Target = [T]> + 'a>> {
        if !self.pattern.word(self.ranks.me + values.len()).is_multiple_of(3) {
            return Ok(Box::new(values.to_vec()));
        }
        let mut buffer = self.ranks.cx.world.buffer(values.len())?;
        buffer.copy_from_slice(values);
        Ok(Box::new(buffer))
    }

    #[track_caller]
    fn check<T: PartialEq + Debug>(&self, call: &str, found: &[T], expected: &[T]) {
        let (Ranks { name, me, size, .. }, bytes, root) = (self.ranks, self.bytes, self.root);
        let what = || format!("{call} of {bytes} bytes, root {root}, on rank {me} of {size} in {name}");
        assert_eq!(found.len(), expected.len(), "{}", what());
        if found != expected {
            let at = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
            panic!("{}: element {at} is {:?}, not {:?}", what(), found[at], expected[at]);
        }
    }
}

/// A number with a reference for each reduction. No sample is zero or NaN, so equal floats have
/// equal bits.
trait Sample: Number + Debug {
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
            const REDUCTIONS: &[Reduction] = &REDUCTIONS;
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

fn values<T>(pattern: Pattern, len: usize, sample: impl Fn(u64) -> T) -> Vec<T> {
    Vec::from_iter((0..len).map(|index| sample(pattern.word(index))))
}

fn combined<T: Sample>(reduction: Reduction, mut first: Vec<T>, second: &[T]) -> Vec<T> {
    first.iter_mut().zip(second).for_each(|(first, &second)| *first = T::combine(reduction, *first, second));
    first
}

/// The pairing that `allreduce` promises to keep: the ranks beyond a power of two join the first
/// ones, and then neighbours pair up until one is left.
fn paired<T: Sample>(reduction: Reduction, size: usize, of_rank: impl Fn(usize) -> Vec<T>) -> Vec<T> {
    let seats = 1 << size.ilog2();
    let mut level = Vec::from_iter((0..seats).map(&of_rank));
    for rank in seats..size {
        level[rank - seats] = combined(reduction, of_rank(rank - seats), &of_rank(rank));
    }
    while level.len() > 1 {
        level = level.chunks(2).map(|pair| combined(reduction, pair[0].clone(), &pair[1])).collect();
    }
    level.remove(0)
}

fn reduce_in_every_way<T: Sample>(round: &Round, reduction: Reduction) -> Result<()> {
    let (ranks, len, root) = (round.ranks, round.len::<T>(), round.root);
    let check = |call: &str, found: &[T], expected: &[T]| {
        round.check(&format!("{call} ({reduction:?} of {})", std::any::type_name::<T>()), found, expected)
    };
    let inexact = |rank| values(round.pattern.of(rank), len, T::inexact);
    let (mine, expected) = (inexact(ranks.me), paired(reduction, ranks.size, inexact));
    let mut data = round.place(&mine)?;
    on!(ranks.allreduce(reduction, &mut data))?;
    check("allreduce", &data, &expected);
    data.copy_from_slice(&mine);
    on!(ranks.reduce(root, reduction, &mut data))?;
    check("reduce", &data, if ranks.me == root { &expected } else { &mine });
    if let Some(&value) = mine.first() {
        check("allreduce_one", &[on!(ranks.allreduce_one(reduction, value))?], &expected[..1]);
    }

    let exact = |rank, len| values(round.pattern.of(rank), len, T::exact);
    let identity = |len| vec![T::identity(reduction); len];
    let before = (0..ranks.me).fold(identity(len), |sum, rank| combined(reduction, sum, &exact(rank, len)));
    let mine = exact(ranks.me, len);
    data.copy_from_slice(&mine);
    on!(ranks.exscan(reduction, &mut data))?;
    check("exscan", &data, &before);
    data.copy_from_slice(&mine);
    on!(ranks.scan(reduction, &mut data))?;
    check("scan", &data, &combined(reduction, before, &mine));

    let each = len.div_ceil(ranks.size);
    let block = |from: usize, to: usize| exact(from * ranks.size + to, each);
    let all = round.place(&Vec::from_iter((0..ranks.size).flat_map(|to| block(ranks.me, to))))?;
    on!(ranks.reduce_scatter(reduction, &all, &mut data[..each]))?;
    let expected = paired(reduction, ranks.size, |from| block(from, ranks.me));
    check("reduce_scatter", &data[..each], &expected);
    Ok(())
}

fn numbers(cx: &Context) -> Result<()> {
    fn with<T: Sample>(round: &Round) -> Result<()> {
        reduce_in_every_way::<T>(round, T::REDUCTIONS[round.pattern.word(1) as usize % T::REDUCTIONS.len()])
    }
    fn float_sum(round: &Round) -> Result<()> {
        reduce_in_every_way::<f64>(round, Sum)
    }
    let types = [with::<u8>, with::<i16>, with::<u32>, with::<i64>, with::<f32>, with::<f64>];
    // More than one segment of a reduction, which also makes a scan a chain.
    let longest = cx.size.min(5) * (128 << 10) + 4099;
    in_each(cx, |ranks| {
        rounds(ranks, longest).try_for_each(|round| match round.pattern.word(0) as usize % 8 {
            choice if choice < types.len() && round.bytes < longest => types[choice](&round),
            _ => float_sum(&round),
        })
    })
}

#[track_caller]
fn assert_invalid<T: Debug>(outcome: Result<T>) {
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

fn every_reduction(cx: &Context) -> Result<()> {
    let (world, pattern) = (cx.world, cx.fresh_pattern());
    for reduction in REDUCTIONS {
        let of_rank = |rank| values(pattern.of(rank), 70, i16::inexact);
        let mut data = of_rank(cx.me);
        world.allreduce(reduction, &mut data)?;
        assert_eq!(data, paired(reduction, cx.size, of_rank), "{reduction:?}");
        world.exscan(reduction, &mut data)?;
        assert!(cx.me > 0 || data == [i16::identity(reduction); 70], "the identity of {reduction:?}");
    }
    for reduction in [And, Or, Xor] {
        assert_invalid(world.allreduce(reduction, &mut [1f64]));
        assert_invalid(world.allreduce_one(reduction, 1f32));
        assert_invalid(world.reduce(0, reduction, &mut [1f64]));
        assert_invalid(world.reduce_scatter(reduction, &vec![1f32; cx.size], &mut [0.0]));
        assert_invalid(world.scan(reduction, &mut [1f64]));
        assert_invalid(world.exscan(reduction, &mut [1f32]));
        let mut data = [1f64];
        assert_invalid(world.scope(|scope| scope.allreduce(reduction, &mut data).wait().map(drop)));
    }
    Ok(())
}

fn own_operation_keeps_rank_order(cx: &Context) -> Result<()> {
    /// Triangular matrices, which don't commute. Their 24 bytes don't divide a power of two.
    fn multiply([a, b, c]: [u64; 3], [d, e, f]: [u64; 3]) -> [u64; 3] {
        [a.wrapping_mul(d), a.wrapping_mul(e).wrapping_add(b.wrapping_mul(f)), c.wrapping_mul(f)]
    }
    in_each(cx, |ranks| {
        rounds(ranks, sizes::LONG).try_for_each(|round| {
            let matrix = |word: u64| [word | 1, word >> 7, word >> 13 | 1];
            let of_rank = |rank| values(round.pattern.of(rank), round.len::<[u64; 3]>(), matrix);
            let mut data = round.place(&of_rank(ranks.me))?;
            on!(ranks.allreduce_with(&mut data, multiply))?;
            let expected = (1..ranks.size).fold(of_rank(0), |product, rank| {
                product.into_iter().zip(of_rank(rank)).map(|(left, right)| multiply(left, right)).collect()
            });
            round.check("allreduce_with", &data, &expected);
            Ok(())
        })
    })
}

fn exact_sum_rounds_once(cx: &Context) -> Result<()> {
    in_each(cx, |ranks| {
        // The large terms cancel, and only the least float of all tips the rest over halfway.
        let mut terms = vec![1.0, f64::EPSILON / 2.0, f64::from_bits(1), f64::MAX, -f64::MAX];
        let large = values(ranks.pattern, 40, |word| f64::from_bits(word % f64::MAX.to_bits()));
        terms.extend(large.iter().flat_map(|&term| [term, -term]));
        let mut random = fastrand::Rng::with_seed(ranks.pattern.word(0));
        random.shuffle(&mut terms);
        // In a team of three or more, the last rank has none.
        terms.retain(|_| random.usize(..ranks.size - usize::from(ranks.size > 2)) == ranks.me);
        assert_eq!(on!(ranks.exact_sum(&terms))?, 1.0 + f64::EPSILON, "in {}", ranks.name);
        Ok(())
    })?;
    let infinity = if cx.me == cx.last { f64::NEG_INFINITY } else { f64::MAX };
    assert_eq!(cx.world.exact_sum(&[infinity])?, f64::NEG_INFINITY);
    Ok(())
}

/// Three bytes, so that elements straddle packets.
type Triple = [u8; 3];

fn triple(word: u64) -> Triple {
    [word as u8, (word >> 8) as u8, (word >> 16) as u8]
}

fn even_blocks(cx: &Context) -> Result<()> {
    in_each(cx, |ranks| {
        rounds(ranks, sizes::LONG).try_for_each(|round| {
            let (me, root, everyone) = (ranks.me, round.root, 0..ranks.size);
            let block = |from, to| round.pattern.of(from).of(to).bytes(round.bytes);
            let sent = round.place(&Vec::from_iter(everyone.clone().map(|to| block(me, to))).concat())?;
            let to = |rank| Vec::from_iter(everyone.clone().map(|from| block(from, rank))).concat();

            let mut all = round.place(&vec![0; sent.len()])?;
            on!(ranks.alltoall(&sent, &mut all))?;
            round.check("alltoall", &all, &to(me));
            on!(ranks.allgather(&sent[..round.bytes], &mut all))?;
            round.check("allgather", &all, &to(0));
            on!(ranks.gather(root, &block(me, ranks.size), &mut all))?;
            round.check("gather", &all, &to(if me == root { ranks.size } else { 0 }));

            let mut mine = round.place(&vec![0; round.bytes])?;
            on!(ranks.scatter(root, if me == root { &sent } else { &[] }, &mut mine))?;
            round.check("scatter", &mine, &block(root, me));
            on!(ranks.broadcast(root, &mut mine))?;
            round.check("broadcast", &mine, &block(root, root));
            Ok(())
        })
    })
}

fn uneven_blocks(cx: &Context) -> Result<()> {
    in_each(cx, |ranks| {
        rounds(ranks, sizes::LONG).try_for_each(|round| {
            let (me, root, everyone, len) = (ranks.me, round.root, 0..ranks.size, round.len::<Triple>());
            let count = |from, to| {
                let word = round.pattern.of(from).word(to) as usize;
                [0, 1, len, (word >> 8) % (len + 1)][word % 4].min(len)
            };
            let block = |from, to| values(round.pattern.of(from).of(to), count(from, to), triple);
            let check = |call, counts: Vec<usize>, all: &[Triple], to| {
                round.check(call, &counts, &Vec::from_iter(everyone.clone().map(|from| count(from, to))));
                round.check(call, all, &Vec::from_iter(everyone.clone().flat_map(|from| block(from, to))));
            };

            // Each call finds the vector with another length than it needs.
            let mut all = vec![[7; 3]; 5];
            let sent = round.place(&Vec::from_iter(everyone.clone().flat_map(|to| block(me, to))))?;
            let counts = Vec::from_iter(everyone.clone().map(|to| count(me, to)));
            check("alltoallv", on!(ranks.alltoallv(&sent, &counts, &mut all))?, &all, me);
            let mine = round.place(&block(me, ranks.size))?;
            check("allgatherv", on!(ranks.allgatherv(&mine, &mut all))?, &all, ranks.size);
            let before = all.clone();
            let counts = on!(ranks.gatherv(root, &block(me, root), &mut all))?;
            if me == root {
                check("gatherv", counts, &all, root);
            } else {
                assert!(counts.is_empty() && all == before, "gatherv touched a rank that is not its root");
            }
            Ok(())
        })
    })
}

fn one_misfit_is_an_error_on_all(cx: &Context) -> Result<()> {
    in_each(cx, |ranks| {
        if ranks.team.is_some() && cx.by_effort(ranks.name != "a half", false, false) {
            return Ok(());
        }
        // An empty block sends nothing that could carry the error.
        rounds(ranks, 70_001).filter(|round| round.bytes > 0).try_for_each(|round| {
            let (size, each, is_culprit) = (ranks.size, round.bytes, ranks.me == round.root);
            let (fitting, mut mine) = (vec![1u8; size * each], vec![0; each]);
            let mut odd = vec![1u8; size * each + usize::from(is_culprit)];
            assert_invalid(on!(ranks.scatter(round.root, &odd, &mut mine)));
            assert_invalid(on!(ranks.reduce_scatter(Sum, &odd, &mut mine)));
            assert_invalid(on!(ranks.alltoall(&odd, &mut fitting.clone())));
            assert_invalid(on!(ranks.alltoallv(&odd, &vec![each; size], &mut Vec::new())));
            assert_invalid(on!(ranks.alltoall(&fitting, &mut odd)));
            assert_invalid(on!(ranks.allgather(&mine, &mut odd)));
            assert_eq!(on!(ranks.gather(round.root, &mine, &mut odd)).is_err(), is_culprit);
            let mut counts = vec![each; size];
            match round.pattern.word(0) % 3 {
                _ if !is_culprit => {}
                0 => counts.push(0),
                1 => counts.clear(),
                _ => counts.fill(usize::MAX),
            }
            assert_invalid(on!(ranks.alltoallv(&fitting, &counts, &mut Vec::new())));
            assert_eq!(
                on!(ranks.scatter(size, &fitting, &mut mine)).unwrap_err().kind(),
                ErrorKind::NoSuchRank
            );

            on!(ranks.reduce_scatter(Sum, &fitting, &mut mine))?;
            round.check("reduce_scatter after errors", &mine, &vec![size as u8; each]);
            Ok(())
        })
    })
}

/// More calls than the runtime remembers, and none of them need hold the root back.
fn a_root_runs_ahead(cx: &Context) -> Result<()> {
    let pattern = cx.fresh_pattern();
    for number in 0..cx.by_effort(310, 700, 3000) {
        let mut word = [if cx.me == cx.last { pattern.word(number) } else { 0 }];
        cx.world.broadcast(cx.last, &mut word)?;
        assert_eq!(word, [pattern.word(number)], "broadcast {number}");
    }
    Ok(())
}

fn in_a_scope(cx: &Context) -> Result<()> {
    let (world, pattern) = (cx.world, cx.fresh_pattern());
    let lens = [1, 0, cx.by_effort(1025, 40_000, 100_000), 1, 128, 129];
    let of_rank = |call: usize, rank| values(pattern.of(call).of(rank), lens[call], f64::inexact);
    let expected = |call| paired(Sum, cx.size, |rank| of_rank(call, rank));
    let mut data = Vec::from_iter((0..lens.len()).map(|call| of_rank(call, cx.me)));
    let (region, token) = (world.region::<u64>(1)?, [pattern.word(cx.me)]);
    world.scope(|scope| {
        scope.put(region.at(cx.next), &token);
        let (barrier, mut pending) = (scope.barrier(), Vec::new());
        for (call, data) in data.iter_mut().enumerate() {
            pending.push((call, scope.allreduce(Sum, data)));
            if call % 2 == 1 {
                assert_eq!(world.allreduce_one(Sum, call)?, call * cx.size);
            }
        }
        barrier.wait()?;
        assert_eq!(region.local().load(0), pattern.word(cx.previous), "a put before the barrier");
        // Each rank waits in an order of its own, and leaves two to the scope.
        fastrand::Rng::with_seed(pattern.word(cx.me)).shuffle(&mut pending);
        for (call, pending) in pending.into_iter().skip(2) {
            assert!(pending.wait()? == expected(call), "allreduce {call}");
        }
        Ok(())
    })?;
    for (call, data) in data.into_iter().enumerate() {
        assert!(data == expected(call), "allreduce {call}, after the scope");
    }

    // The last rank joins only once rank 0 has seen that the barrier waits.
    world.scope(|scope| {
        if cx.me == cx.last && cx.size > 1 {
            world.recv::<u8>(0, 0, &mut [])?;
        }
        let barrier = scope.barrier();
        if cx.me == 0 && cx.size > 1 {
            assert!((0..20).all(|_| !barrier.is_done()), "a barrier finished without the last rank");
            world.send::<u8>(cx.last, 0, &[])?;
        }
        barrier.wait()
    })?;
    region.free()
}
