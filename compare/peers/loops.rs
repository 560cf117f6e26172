//! The loops of loops.c on spmd. Change both together.
//!
//! `make compare` builds this as a user's crate, on this checkout and on any other, so it keeps to
//! the calls of the latest release. Usage: loops vec|buffer LOOP:BYTES...

mod applications;
mod bystanders;
mod steps;
mod timing;

use std::error::Error;
use std::hint::black_box;
use std::process::ExitCode;

use spmd::Reduction::{Max, Sum};
use spmd::{Result, World};

use crate::timing::Timer;

#[cfg(feature = "heap")]
#[global_allocator]
static HEAP: spmd::Heap = spmd::Heap::new();

const WINDOW: usize = 64;
const ONE_SIDED_WINDOW: usize = 1024;

fn main() -> ExitCode {
    spmd::run(|world| -> std::result::Result<(), Box<dyn Error>> {
        let page =
            std::env::var_os("COMPARE_PAGE").map(|path| timing::map_page(path.as_ref())).transpose()?;
        let is_buffer = std::env::args().nth(1).is_some_and(|memory| memory == "buffer");
        page.map(|page| bystanders::settle(world, page)).transpose()?;
        let ranks = if page.is_some() { 2 } else { world.size() };
        for word in std::env::args().skip(2).filter(|_| world.rank() < ranks) {
            let (name, bytes) = word.split_once(':').ok_or("expected a loop, a colon and bytes")?;
            let timer = Timer { world, page, name, bytes: bytes.parse()? };
            let len = timer.bytes / size_of::<f64>() * if name == "step_halo" { steps::FACES } else { ranks };
            let outcome = if is_buffer {
                time(&timer, &mut world.buffer(len)?, &mut world.buffer(len)?)
            } else {
                time(&timer, &mut vec![1.0; len], &mut vec![1.0; len])
            };
            outcome.ok_or(format!("no loop is called {name}"))??;
        }
        page.into_iter().for_each(bystanders::wake);
        Ok(())
    })
}

/// `None` if there is no such loop.
fn time(timer: &Timer, all: &mut [f64], into: &mut [f64]) -> Option<Result<()>> {
    let (world, count) = (timer.world, timer.bytes / size_of::<f64>());
    let (is_first, peer) = (world.rank() == 0, world.rank() ^ 1);
    let (counts, mut sized) = (vec![count; world.size()], Vec::new());
    let one = &mut all[..count];
    Some(match timer.name {
        "barrier" => timer.time(|| world.barrier()),
        "allreduce" => timer.time(|| world.allreduce(Sum, one)),
        "allreduce_max_i32" => timer.time(|| world.allreduce::<i32>(Max, bytemuck::cast_slice_mut(one))),
        "reduce" => timer.time(|| world.reduce(0, Sum, one)),
        "scan" => timer.time(|| world.scan(Sum, one)),
        "allgather" => timer.time(|| world.allgather(one, into)),
        "scatter" => timer.time(|| world.scatter(0, all, &mut into[..count])),
        "alltoall" => timer.time(|| world.alltoall(all, into)),
        "alltoallv" => timer.time(|| world.alltoallv(all, &counts, &mut sized)),
        "broadcast_barrier" => timer.time(|| world.broadcast(0, one).and_then(|()| world.barrier())),
        "gather_barrier" => timer.time(|| world.gather(0, one, into).and_then(|()| world.barrier())),
        "pingpong" => timer.time_each(2, || round_trip(world, Some(peer), one)),
        "pingpong_any" => timer.time_each(2, || round_trip(world, None, one)),
        "scope" => timer.time(|| {
            world.scope(|scope| {
                scope.recv(peer, 0, &mut into[..count]);
                scope.send(peer, 0, one);
                Ok(())
            })
        }),
        "window" => time_windows(timer, one, is_first, !is_first),
        "two_way" => time_windows(timer, one, true, true),
        "put_quiet" => world.region::<f64>(count).and_then(|region| {
            timer.time(|| {
                if is_first { world.put(region.at(1), one).and_then(|()| world.quiet()) } else { Ok(()) }
            })
        }),
        "signal" | "gets" | "adds" => time_one_sided(timer, one),
        "poll" => timer.time(|| world.progress()),
        "lookup" => {
            let mut random = 1u64;
            timer.time(|| {
                // Each address depends on the value before, so no two reads overlap.
                random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
                random = random.wrapping_add(one[(random >> 32) as usize % count].to_bits());
                Ok(black_box(random))
            })
        }
        "allocate" => timer.time(|| {
            let mut block = Vec::with_capacity(black_box(count));
            block.resize(count, black_box(1.0));
            Ok(black_box(block))
        }),
        _ => return steps::time(timer, all, into).or_else(|| applications::time(timer)),
    })
}

#[inline(always)]
fn round_trip(world: &World, from: Option<usize>, data: &mut [f64]) -> Result<()> {
    if world.rank() == 1 {
        world.recv(from, 0, data)?;
    }
    world.send(world.rank() ^ 1, 0, data)?;
    if world.rank() == 0 {
        world.recv(from, 0, data)?;
    }
    Ok(())
}

/// Each receive has a place of its own. A rank that only receives answers each window.
fn time_windows(timer: &Timer, data: &[f64], sends: bool, receives: bool) -> Result<()> {
    let (world, mut places) = (timer.world, vec![1.0; WINDOW * data.len()]);
    let peer = world.rank() ^ 1;
    timer.time_each(if sends && receives { 2 * WINDOW } else { WINDOW }, || {
        world.scope(|scope| {
            if receives {
                places.chunks_mut(data.len()).for_each(|place| _ = scope.recv(peer, 0, place));
            }
            if sends {
                (0..WINDOW).for_each(|_| _ = scope.send(peer, 0, data));
            }
            Ok(())
        })?;
        match (sends, receives) {
            (false, _) => world.send::<f64>(peer, 1, &[]),
            (_, false) => world.recv::<f64>(peer, 1, &mut []).map(drop),
            _ => Ok(()),
        }
    })
}

/// A ping-pong of signals, or scopes in which rank 0 gets or adds word after word.
fn time_one_sided(timer: &Timer, data: &[f64]) -> Result<()> {
    let (world, mut signals, mut copies) = (timer.world, 0, [0; ONE_SIDED_WINDOW]);
    let (inbox, words) = (world.region::<f64>(data.len())?, world.region::<u64>(ONE_SIDED_WINDOW)?);
    let (rank, peer) = (world.rank(), world.rank() ^ 1);
    if timer.name == "signal" {
        return timer.time_each(2, || {
            signals += 1;
            if rank == 1 {
                world.wait_signal(words.local(), signals)?;
            }
            world.put_signal(inbox.at(peer), data, words.at(peer))?;
            world.wait_signal(words.local(), signals)
        });
    }
    let is_get = timer.name == "gets";
    timer.time_each(ONE_SIDED_WINDOW, || {
        world.scope(|scope| {
            for (index, copy) in copies.chunks_mut(1).enumerate().filter(|_| rank == 0) {
                let word = words.at(peer).slice(index..);
                if is_get { _ = scope.get(word, copy) } else { _ = scope.add(word, 1) }
            }
            Ok(())
        })?;
        world.barrier()
    })
}
