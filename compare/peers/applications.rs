//! The library's examples and a histogram, with the clock around their communication.
//! applications.h has the same on MPI. Change both together.

#[path = "../../runtime/examples/breadth_first/search.rs"]
mod breadth_first;
#[path = "../../runtime/examples/jacobi/solver.rs"]
mod jacobi;
#[path = "../../runtime/examples/sample_sort/sort.rs"]
mod sample_sort;

use std::hint::black_box;
use std::time::{Duration, Instant};

use spmd::Result;

use crate::timing::Timer;

/// The histogram's bins on each rank.
const BINS: usize = 1 << 16;

/// `None` if there is no such application. The size is the width of a row, or the keys of a rank.
pub fn time(timer: &Timer) -> Option<Result<()>> {
    let (world, words) = (timer.world, timer.bytes / size_of::<u64>());
    let keys = sample_sort::keys(world.rank(), words);
    Some(match timer.name {
        "jacobi" => timer.sample(|solves| {
            let (mut spent, mut iterations) = (Duration::ZERO, 0);
            for _ in 0..solves {
                jacobi::solve(jacobi::band(world, words - 2), words, |grid, change| {
                    // Or the wait for the slower rank's computing would count.
                    world.barrier()?;
                    let start = Instant::now();
                    let change = jacobi::settle(world, grid, words, change);
                    (spent, iterations) = (spent + start.elapsed(), iterations + 1);
                    change
                })?;
            }
            Ok(spent.as_nanos() as f64 / f64::from(iterations))
        }),
        "sample_sort" => {
            let mut keys = Vec::from_iter(keys);
            keys.sort_unstable();
            // As the sorts before and after would, this leaves both in this core's cache.
            let touch = |(keys, run): &mut (Vec<u64>, Vec<u64>)| {
                keys.iter_mut().chain(run).for_each(|key| *key = black_box(*key))
            };
            repeat(timer, (keys, Vec::new()), touch, |(keys, run)| {
                sample_sort::redistribute(world, keys, run)
            })
        }
        "breadth_first" => {
            let search =
                |graph: &mut Vec<_>| breadth_first::search(world, graph).map(|levels| _ = black_box(levels));
            repeat(timer, breadth_first::block(world), |_| (), search)
        }
        "histogram" => {
            let keys = Vec::from_iter(keys.map(|key| (key >> 32) as usize % (world.size() * BINS)));
            let items = || keys.iter().map(|&key| (key / BINS, key));
            let count =
                |counts: &mut Box<[u64; BINS]>| world.exchange(items(), |_, key, _| counts[key % BINS] += 1);
            repeat(timer, Box::new([0; BINS]), |counts| _ = black_box(counts), count)
        }
        _ => return None,
    })
}

/// Times `work` from a barrier, and not what prepares it.
fn repeat<S>(
    timer: &Timer,
    mut state: S,
    prepare: impl Fn(&mut S),
    work: impl Fn(&mut S) -> Result<()>,
) -> Result<()> {
    timer.sample(|rounds| {
        let mut spent = Duration::ZERO;
        for _ in 0..rounds {
            prepare(&mut state);
            timer.world.barrier()?;
            let start = Instant::now();
            work(&mut state)?;
            spent += start.elapsed();
        }
        Ok(spent.as_nanos() as f64 / rounds as f64)
    })
}
