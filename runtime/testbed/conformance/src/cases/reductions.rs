//! The floats that make reductions delicate: zeros and NaNs.

use spmd::{Reduction, Result};

use super::{Case, case};
use crate::context::Context;

pub const CASES: &[Case] =
    &[case!(floats_agree_to_the_bit), case!(nans_agree_to_the_bit), case!(negative_zero_is_the_lesser)];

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
