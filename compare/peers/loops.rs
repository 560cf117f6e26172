//! The loops of loops.c on spmd. Change both together.

#![forbid(unsafe_code)]

mod applications;

use std::hint::black_box;
use std::process::ExitCode;

use bytemuck::cast_slice_mut;
use spmd::Reduction::{Max, Sum};
use spmd::World;
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Error, Measurement, Program, Result, Samples, Timing, control};

/// Times the loops in which applications spend their time, for `make compare`.
#[derive(clap::Parser)]
struct Args {
    rounds: u64,
    #[arg(value_name = "LOOP:BYTES", value_parser = named_size)]
    loops: Vec<(String, usize)>,
}

fn named_size(text: &str) -> std::result::Result<(String, usize), &'static str> {
    let parsed = text.split_once(':').and_then(|(name, bytes)| Some((name.into(), bytes.parse().ok()?)));
    parsed.ok_or("expected a loop, a colon and bytes")
}

fn main() -> ExitCode {
    spmd_bench::run(Program::new("loops", &[]), |bench, args: Args| {
        let world = bench.world();
        let room = world.size() * args.loops.iter().map(|(_, bytes)| *bytes).max().unwrap_or(0);
        let (mut out, mut into) = (bench.allocate(Memory::Heap, room)?, bench.allocate(Memory::Heap, room)?);
        bench.start(args.loops.len())?;
        for (name, bytes) in &args.loops {
            let [out, into] =
                [&mut out, &mut into].map(|all| cast_slice_mut(&mut all[..world.size() * bytes]));
            let timing = time(bench, name, args.rounds, out, into)?;

            let timing = control::decide(world, timing, Timing::slowest)?.filter(|_| world.rank() == 0);
            bench.record(timing.map(|timing| Measurement::new(name, *bytes, timing).collective()))?;
        }
        Ok(())
    })
}

fn time(bench: &mut Bench, name: &str, rounds: u64, all: &mut [f64], into: &mut [f64]) -> Result<Timing> {
    let world = bench.world();
    let (count, peer) = (all.len() / world.size(), world.rank() ^ 1);
    let (counts, mut sized) = (vec![count; world.size()], Vec::new());
    let one = &mut all[..count];
    match name {
        "allreduce" => bench.time(rounds, || world.allreduce(Sum, one)),
        "allreduce_max_i32" => bench.time(rounds, || world.allreduce::<i32>(Max, cast_slice_mut(one))),
        "reduce" => bench.time(rounds, || world.reduce(0, Sum, one)),
        "scan" => bench.time(rounds, || world.scan(Sum, one)),
        "exact_sum" => bench.time(rounds, || world.exact_sum(one).map(drop)),
        "allgather" => bench.time(rounds, || world.allgather(one, into)),
        "scatter" => bench.time(rounds, || world.scatter(0, all, &mut into[..count])),
        "alltoall" => bench.time(rounds, || world.alltoall(all, into)),
        "alltoallv" => bench.time(rounds, || world.alltoallv(all, &counts, &mut sized).map(drop)),
        "broadcast_barrier" => bench.time(rounds, || world.broadcast(0, one).and_then(|()| world.barrier())),
        "gather_barrier" => bench.time(rounds, || world.gather(0, one, into).and_then(|()| world.barrier())),
        "round_trip_named" => bench.time(rounds, || round_trip(world, Some(peer), one)),
        "round_trip_any" => bench.time(rounds, || round_trip(world, None, one)),
        "scope" => bench.time(rounds, || {
            world.scope(|scope| {
                scope.recv(peer, 0, &mut into[..count]);
                scope.send(peer, 0, one);
                Ok(())
            })
        }),
        // These have no peer in loops.c.
        "scope_add" => {
            let region = world.region::<u64>(count)?;
            let add_all = || {
                world.scope(|scope| {
                    (0..count).for_each(|at| _ = scope.add(region.at(peer).slice(at..), 1));
                    Ok(())
                })
            };
            Ok(bench.time(rounds, add_all)?.per(count as u64))
        }
        "sum_of_slice" => bench.time(rounds, || sum(count, |at| one[at])),
        "sum_of_region" => {
            let region = world.region::<f64>(count)?;
            let view = region.local();
            bench.time(rounds, || sum(count, |at| view.load(at)))
        }
        "scale_slice" => bench.time(rounds, || {
            let (from, to) = black_box((&*one, &mut *into));
            (0..count).for_each(|at| to[at] = 0.5 * from[at]);
            spmd::Result::Ok(())
        }),
        "scale_region" => {
            let region = world.region::<f64>(2 * count)?;
            let views = (region.local().slice(..count), region.local().slice(count..));
            bench.time(rounds, || {
                let (from, to) = black_box(views);
                (0..count).for_each(|at| to.store(at, 0.5 * from.load(at)));
                spmd::Result::Ok(())
            })
        }
        _ => {
            let samples = applications::time(world, name, rounds, count)?;
            samples.and_then(Samples::timing).ok_or(Error::Usage(format!("no loop is called {name}")))
        }
    }
}

#[inline(always)]
fn sum(count: usize, element: impl Fn(usize) -> f64) -> spmd::Result<()> {
    black_box((0..black_box(count)).map(element).sum::<f64>());
    Ok(())
}

#[inline(always)]
fn round_trip(world: &World, from: Option<usize>, data: &mut [f64]) -> spmd::Result<()> {
    if world.rank() == 1 {
        world.recv(from, 0, data)?;
    }
    world.send(world.rank() ^ 1, 0, data)?;
    if world.rank() == 0 {
        world.recv(from, 0, data)?;
    }
    Ok(())
}
