//! Sorts keys that are spread over the ranks, so that each rank ends with a run of the result.
//! Regular samples of each rank's keys decide where the runs begin.

#![forbid(unsafe_code)]

use spmd::{Result, World};

const KEYS_PER_RANK: usize = 100_000;
const SAMPLES_PER_RANK: usize = 64;

pub(crate) fn keys(rank: usize, count: usize) -> impl Iterator<Item = u64> {
    let scramble = |x: u64| (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (rank * count..(rank + 1) * count).map(move |index| scramble(scramble(index as u64)))
}

/// Sends each of this rank's sorted keys to the rank whose run it falls in.
pub(crate) fn redistribute(world: &World, sorted: &[u64], run: &mut Vec<u64>) -> Result<()> {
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

fn sample_sort(world: &World) -> Result<()> {
    let (mut mine, mut run, mut all) =
        (Vec::from_iter(keys(world.rank(), KEYS_PER_RANK)), Vec::new(), Vec::new());
    mine.sort_unstable();
    redistribute(world, &mine, &mut run)?;
    // This sort merges the parts, which are sorted already.
    run.sort();

    let lengths = world.gatherv(0, &run, &mut all)?;
    if world.rank() == 0 {
        let mut serial = Vec::from_iter(keys(0, world.size() * KEYS_PER_RANK));
        serial.sort_unstable();
        assert!(all == serial, "the serial result differs");
        println!("{} keys in runs of {lengths:?}, the same as the serial result", all.len());
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    spmd::run(sample_sort)
}

#[test]
fn gives_the_serial_result() {
    spmd::test(&[1, 2, 5], sample_sort);
}
