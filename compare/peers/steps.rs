//! The steps of an application: each writes what it sends, and reads what it gets.
//! steps.h has the same on MPI. Change both together.

use std::hint::black_box;

use spmd::{Reduction, Result};

use crate::timing::Timer;

pub const FACES: usize = 6;

#[inline(never)]
fn write(data: &mut [f64]) {
    data.fill(black_box(1.0));
}

#[inline(never)]
fn read(data: &[f64]) -> Result<()> {
    black_box(data.iter().fold(0, |bits, value| bits ^ value.to_bits()));
    Ok(())
}

/// `None` if there is no such step.
pub fn time(timer: &Timer, out: &mut [f64], into: &mut [f64]) -> Option<Result<()>> {
    let (world, count) = (timer.world, timer.bytes / size_of::<f64>());
    let (rank, peer) = (world.rank(), world.rank() ^ 1);
    Some(match timer.name {
        "step_pingpong" => timer.time_each(2, || {
            for sender in 0..2 {
                if rank == sender {
                    write(&mut out[..count]);
                    world.send(peer, 0, &out[..count])?;
                } else {
                    world.recv(peer, 0, &mut out[..count])?;
                    read(&out[..count])?;
                }
            }
            Ok(())
        }),
        "step_sendrecv" => timer.time(|| {
            write(&mut out[..count]);
            world.sendrecv(peer, &out[..count], peer, &mut into[..count], 0)?;
            read(&into[..count])
        }),
        "step_halo" => timer.time(|| {
            write(out);
            world.scope(|scope| {
                into.chunks_mut(count).zip(0..).for_each(|(face, tag)| _ = scope.recv(peer, tag, face));
                out.chunks(count).zip(0..).for_each(|(face, tag)| _ = scope.send(peer, tag, face));
                Ok(())
            })?;
            read(into)
        }),
        "step_alltoall" => timer.time(|| {
            write(out);
            world.alltoall(out, into)?;
            read(into)
        }),
        "step_allgather" => timer.time(|| {
            write(&mut out[..count]);
            world.allgather(&out[..count], into)?;
            read(into)
        }),
        "step_allreduce" => timer.time(|| {
            write(&mut out[..count]);
            world.allreduce(Reduction::Sum, &mut out[..count])?;
            read(&out[..count])
        }),
        // The roots take turns, or one would run ahead.
        "step_broadcast" => timer.time_each(2, || {
            for root in 0..2 {
                if rank == root {
                    write(&mut out[..count]);
                }
                world.broadcast(root, &mut out[..count])?;
                if rank != root {
                    read(&out[..count])?;
                }
            }
            Ok(())
        }),
        _ => return None,
    })
}
