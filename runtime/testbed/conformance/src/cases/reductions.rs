//! allreduce, gather and allgather.

use spmd::{ErrorKind, Reduction, Result};

use super::{Case, case};
use crate::context::Context;
use crate::pattern::assert_same;

pub const CASES: &[Case] = &[
    case!(integers),
    case!(floats_agree_to_the_bit),
    case!(nans_agree_to_the_bit),
    case!(negative_zero_is_the_lesser),
    case!(gathers),
];

fn integers(cx: &Context) -> Result<()> {
    type Combine = fn(i64, i64) -> i64;
    let reductions: [(Reduction, Combine); 4] = [
        (Reduction::Sum, i64::wrapping_add),
        (Reduction::Product, i64::wrapping_mul),
        (Reduction::Min, i64::min),
        (Reduction::Max, i64::max),
    ];
    for ((reduction, combine), len) in
        reductions.into_iter().zip([cx.by_effort(16_385, 40_000, 40_000), 100, 1, 7])
    {
        let pattern = cx.fresh_pattern();
        let value = |rank: usize, index: usize| pattern.of(rank).word(index) as i64 | 1;
        let mut data = Vec::from_iter((0..len).map(|index| value(cx.me, index)));
        cx.world.allreduce(reduction, &mut data)?;
        let expected = (0..len).flat_map(|index| (0..cx.size).map(|rank| value(rank, index)).reduce(combine));
        assert!(data.into_iter().eq(expected), "{reduction:?}");
    }
    cx.world.allreduce::<u8>(Reduction::Sum, &mut [])
}

fn floats_agree_to_the_bit(cx: &Context) -> Result<()> {
    let share = |rank: usize| 1.0 / (rank + 3) as f64;
    let zero = if cx.me.is_multiple_of(2) { 0.0 } else { -0.0 };
    let (mut sum, mut least) = ([share(cx.me)], [zero, if cx.me == cx.last { f64::NAN } else { 1.0 }]);
    cx.world.allreduce(Reduction::Sum, &mut sum)?;
    cx.world.allreduce(Reduction::Min, &mut least)?;
    assert!((sum[0] - (0..cx.size).map(share).sum::<f64>()).abs() < 1e-12);
    assert!(least[0] == 0.0 && least[1].is_nan());
    let mine = [sum[0], least[0]].map(f64::to_bits);
    let mut all = vec![[0; 2]; cx.size];
    cx.world.allgather(&[mine], &mut all)?;
    assert_eq!(all, vec![mine; cx.size]);
    Ok(())
}

fn nans_agree_to_the_bit(cx: &Context) -> Result<()> {
    let nan = f64::from_bits(f64::NAN.to_bits() | (cx.me as u64) << 63 | cx.me as u64);
    for reduction in [Reduction::Sum, Reduction::Product, Reduction::Min, Reduction::Max] {
        let mut nans = [nan; 37];
        cx.world.allreduce(reduction, &mut nans)?;
        assert_eq!(nans.map(f64::to_bits), [f64::NAN.to_bits(); 37], "{reduction:?}");
    }
    Ok(())
}

fn negative_zero_is_the_lesser(cx: &Context) -> Result<()> {
    for (reduction, winner) in [(Reduction::Min, -0.0f32), (Reduction::Max, 0.0)] {
        // Each rank holds the winner in some places, and there are enough for the vector loop.
        let zero = |index: usize| if index % cx.size == cx.me { winner } else { -winner };
        let mut zeros = Vec::from_iter((0..100).map(zero));
        cx.world.allreduce(reduction, &mut zeros)?;
        assert!(zeros.iter().all(|zero| zero.to_bits() == winner.to_bits()), "{reduction:?}: {zeros:?}");
        let found = cx.world.allreduce_one(reduction, f64::from(zero(cx.last)))?;
        assert_eq!(found.to_bits(), f64::from(winner).to_bits(), "{reduction:?}");
    }
    Ok(())
}

fn gathers(cx: &Context) -> Result<()> {
    for len in [0, 13, cx.by_effort(5_000, 70_000, 300_000)] {
        let pattern = cx.fresh_pattern();
        let mine = pattern.of(cx.me).bytes(len);
        let expected = Vec::from_iter((0..cx.size).flat_map(|rank| pattern.of(rank).bytes(len)));
        let mut all = vec![0; expected.len()];
        cx.world.allgather(&mine, &mut all)?;
        assert_same(&all, &expected, "allgather");
        for root in (0..cx.size).filter(|&root| len < 100 || root == cx.last) {
            let mut all = vec![0; if cx.me == root { expected.len() } else { 0 }];
            cx.world.gather(root, &mine, &mut all)?;
            assert_same(&all, &expected[..all.len()], "gather");
        }
    }
    let too_long = cx.world.allgather(&[0u8], &mut vec![0; cx.size + 1]);
    assert_eq!(too_long.unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}
