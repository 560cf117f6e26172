//! The loops of loops.c on spmd. Change both together.
//!
//! `make compare` builds this as a user's crate, on this checkout and on any other, so it keeps to
//! the calls of the latest release. Usage: loops heap|buffer LOOP:BYTES...

mod applications;
mod steps;
mod timing;

use std::error::Error;
use std::process::ExitCode;

use spmd::Reduction::{Max, Sum};
use spmd::{Result, World};

use crate::timing::Timer;

const WINDOW: usize = 64;

fn main() -> ExitCode {
    spmd::run(|world| -> std::result::Result<(), Box<dyn Error>> {
        let line =
            std::env::var_os("COMPARE_LINE").map(|path| timing::map_line(path.as_ref())).transpose()?;
        let is_buffer = std::env::args().nth(1).is_some_and(|memory| memory == "buffer");
        for word in std::env::args().skip(2) {
            let (name, bytes) = word.split_once(':').ok_or("expected a loop, a colon and bytes")?;
            let timer = Timer { world, line, name, bytes: bytes.parse()? };
            let len = timer.bytes / size_of::<f64>()
                * if name == "step_halo" { steps::FACES } else { world.size() };
            let outcome = if is_buffer {
                time(&timer, &mut world.buffer(len)?, &mut world.buffer(len)?)
            } else {
                time(&timer, &mut vec![1.0; len], &mut vec![1.0; len])
            };
            outcome.ok_or(format!("no loop is called {name}"))??;
        }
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
