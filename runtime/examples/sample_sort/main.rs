//! Sorts keys that are spread over the ranks, so that each rank ends with a run of the result.
//! Regular samples of each rank's keys decide where the runs begin.

#![forbid(unsafe_code)]

mod sort;

use sort::{keys, redistribute};
use spmd::{Result, World};

// With this, a large `Vec` travels in one copy on a host, and in none on verbs.
#[global_allocator]
static HEAP: spmd::Heap = spmd::Heap::new();

const KEYS_PER_RANK: usize = 100_000;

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
