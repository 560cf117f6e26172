//! The library's examples and a histogram, with the clock around their communication.
//! applications.h has the same on MPI. Change both together.

#[allow(dead_code)]
#[path = "../../runtime/examples/breadth_first.rs"]
mod breadth_first;
#[allow(dead_code)]
#[path = "../../runtime/examples/jacobi.rs"]
mod jacobi;
#[allow(dead_code)]
#[path = "../../runtime/examples/sample_sort.rs"]
mod sample_sort;

use std::hint::black_box;
use std::time::Instant;

use spmd::{Result, World};
use spmd_bench::Samples;

/// The histogram's bins on each rank.
const BINS: usize = 1 << 16;

/// `None` if there is no such application. `words` is the width of a row, or the keys of a rank.
pub fn time(world: &World, name: &str, rounds: u64, words: usize) -> Result<Option<Samples>> {
    let (mut samples, keys) = (Samples::default(), sample_sort::keys(world.rank(), words));
    // The first round warms up. `work` is called untimed to prepare each, and then timed.
    let mut repeat = |work: &mut dyn FnMut(bool) -> Result<()>| {
        (0..=rounds).try_for_each(|round| {
            work(false)?;
            world.barrier()?;
            let start = Instant::now();
            work(true).map(|()| {
                if round > 0 {
                    samples.add(start.elapsed(), 1)
                }
            })
        })
    };
    match name {
        "jacobi" => {
            for round in 0..=rounds {
                jacobi::solve(jacobi::band(world, words - 2), words, |grid, change| {
                    // Or the wait for the slower rank's computing would count.
                    world.barrier()?;
                    let start = Instant::now();
                    jacobi::settle(world, grid, words, change).inspect(|_| {
                        if round > 0 {
                            samples.add(start.elapsed(), 1)
                        }
                    })
                })?;
            }
        }
        "sample_sort" => {
            let (mut keys, mut run) = (Vec::from_iter(keys), Vec::new());
            keys.sort_unstable();
            repeat(&mut |is_timed| match is_timed {
                true => sample_sort::redistribute(world, &keys, &mut run),
                // As the sorts before and after would, this leaves both in this core's cache.
                false => {
                    keys.iter_mut().chain(&mut run).for_each(|key| *key = black_box(*key));
                    Ok(())
                }
            })?
        }
        "breadth_first" => {
            let graph = breadth_first::block(world);
            repeat(&mut |is_timed| {
                if is_timed {
                    breadth_first::search(world, &graph).map(|levels| _ = black_box(levels))
                } else {
                    Ok(())
                }
            })?
        }
        "histogram" => {
            let keys = Vec::from_iter(keys.map(|key| (key >> 32) as usize % (world.size() * BINS)));
            let mut counts = Box::new([0u64; BINS]);
            let items = || keys.iter().map(|&key| (key / BINS, key));
            repeat(&mut |is_timed| {
                if is_timed { world.exchange(items(), |_, key, _| counts[key % BINS] += 1) } else { Ok(()) }
            })?;
            black_box(counts);
        }
        _ => return Ok(None),
    }
    Ok(Some(samples))
}
