//! What the random program leaves out of the collectives: refusals, long leads, and several at once.

use std::fmt::Debug;

use spmd::Reduction::{And, Or, Sum, Xor};
use spmd::{ErrorKind, Result};

use super::random::{Sample, paired, values};
use super::{Case, case};
use crate::context::Context;
use crate::teams::in_each;

pub const CASES: &[Case] = &[
    case!(every_reduction),
    case!(one_misfit_is_an_error_on_all),
    case!(a_root_runs_ahead),
    case!(in_a_scope),
];

#[track_caller]
fn assert_invalid<T: Debug>(outcome: Result<T>) {
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

fn every_reduction(cx: &Context) -> Result<()> {
    let (world, pattern) = (cx.world, cx.fresh_pattern());
    for &reduction in i16::REDUCTIONS {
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
    let infinity = if cx.me == cx.last { f64::NEG_INFINITY } else { f64::MAX };
    assert_eq!(cx.world.exact_sum(&[infinity])?, f64::NEG_INFINITY);
    Ok(())
}

fn one_misfit_is_an_error_on_all(cx: &Context) -> Result<()> {
    in_each(cx, |ranks| {
        if !ranks.is_the_world() && cx.by_effort(ranks.name != "a half", false, false) {
            return Ok(());
        }
        // An empty block sends nothing that could carry the error.
        let lengths = [24, 8193, 1, 1024, 1025, 8192, 16_384, 16_385, 70_001];
        lengths.into_iter().take(cx.by_effort(2, usize::MAX, usize::MAX)).try_for_each(|each| {
            let (size, root) = (ranks.size, ranks.pattern.word(each) as usize % ranks.size);
            let is_culprit = ranks.me == root;
            let (fitting, mut mine) = (vec![1u8; size * each], vec![0; each]);
            let mut odd = vec![1u8; size * each + usize::from(is_culprit)];
            assert_invalid(ranks.team.scatter(root, &odd, &mut mine));
            assert_invalid(ranks.team.reduce_scatter(Sum, &odd, &mut mine));
            assert_invalid(ranks.team.alltoall(&odd, &mut fitting.clone()));
            assert_invalid(ranks.team.alltoallv(&odd, &vec![each; size], &mut Vec::new()));
            assert_invalid(ranks.team.alltoall(&fitting, &mut odd));
            assert_invalid(ranks.team.allgather(&mine, &mut odd));
            assert_eq!(ranks.team.gather(root, &mine, &mut odd).is_err(), is_culprit);
            let mut counts = vec![each; size];
            match ranks.pattern.word(each + 1) % 3 {
                _ if !is_culprit => {}
                0 => counts.push(0),
                1 => counts.clear(),
                _ => counts.fill(usize::MAX),
            }
            assert_invalid(ranks.team.alltoallv(&fitting, &counts, &mut Vec::new()));
            assert_eq!(
                ranks.team.scatter(size, &fitting, &mut mine).unwrap_err().kind(),
                ErrorKind::NoSuchRank
            );

            ranks.team.reduce_scatter(Sum, &fitting, &mut mine)?;
            assert!(mine == vec![size as u8; each], "reduce_scatter after errors");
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
