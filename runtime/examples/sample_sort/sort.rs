//! The keys, and how they get to their ranks.

use spmd::{Result, World};

const SAMPLES_PER_RANK: usize = 64;

pub fn keys(rank: usize, count: usize) -> impl Iterator<Item = u64> {
    let scramble = |x: u64| (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (rank * count..(rank + 1) * count).map(move |index| scramble(scramble(index as u64)))
}

/// Sends each of this rank's sorted keys to the rank whose run it falls in.
pub fn redistribute(world: &World, sorted: &[u64], run: &mut Vec<u64>) -> Result<()> {
    let mine = Vec::from_iter(sorted.iter().copied().step_by(sorted.len() / SAMPLES_PER_RANK + 1));
    let (ranks, mut samples) = (world.size(), Vec::new());
    world.allgatherv(&mine, &mut samples)?;
    samples.sort_unstable();
    let start = |rank: usize| match samples.get(rank * samples.len() / ranks) {
        Some(&splitter) => sorted.partition_point(|&key| key < splitter),
        None => sorted.len(),
    };
    let counts = Vec::from_iter((0..ranks).map(|rank| start(rank + 1) - start(rank)));
    world.alltoallv(sorted, &counts, run).map(drop)
}
