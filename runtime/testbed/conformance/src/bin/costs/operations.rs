//! The small operations, between two ranks. Each is on 8 bytes, and a collective on 1 KiB too.

use std::path::Path;

use clap::ValueEnum;
use spmd::{Reduction, Region, Result, World};

use crate::{figure, memory};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Operation {
    PingPong,
    /// A ping-pong whose messages arrive before their receives
    Unexpected,
    ScopedMessages,
    Put,
    Get,
    ScopedPutAndGet,
    Barrier,
    Broadcast,
    Allreduce,
    AllreduceWith,
    Reduce,
    ReduceScatter,
    /// And exscan
    Scan,
    /// And scatter
    Gather,
    Allgather,
    Alltoall,
}

impl Operation {
    pub fn run(self, world: &World, region: &Region<u64>, count: usize) -> Result<()> {
        assert_eq!(world.size(), 2, "this measurement needs two ranks");
        let (first, peer) = (world.rank() == 0, 1 - world.rank());
        for round in 0..count as u64 {
            let (out, mut back) = ([round], [0u64]);
            match self {
                Self::PingPong | Self::Unexpected => {
                    if first {
                        world.send(peer, 0, &out)?;
                    }
                    if matches!(self, Self::Unexpected) {
                        world.probe(peer, 0)?;
                    }
                    world.recv(peer, 0, &mut back)?;
                    if !first {
                        world.send(peer, 0, &out)?;
                    }
                    assert_eq!(back, out);
                }
                Self::ScopedMessages => {
                    world.scope(|scope| {
                        scope.recv(peer, 0, &mut back);
                        scope.send(peer, 0, &out);
                        Ok(())
                    })?;
                    assert_eq!(back, out);
                }
                Self::Put if first => world.put(region.at(peer), &out)?,
                Self::Get if first => world.get(region.at(peer), &mut back)?,
                Self::ScopedPutAndGet if first => world.scope(|scope| {
                    scope.put(region.at(peer), &out);
                    scope.get(region.at(peer).slice(1..), &mut back);
                    Ok(())
                })?,
                Self::Put | Self::Get | Self::ScopedPutAndGet => {}
                Self::Barrier => world.barrier()?,
                _ => self.run_collective(world, round)?,
            }
        }
        Ok(())
    }

    fn run_collective(self, world: &World, round: u64) -> Result<()> {
        const WORDS: usize = 128;
        // Every root meets every length.
        let (len, root) = ([1, WORDS][round as usize % 2], round as usize / 2 % 2);
        let (out, mut back) = ([round; 2 * WORDS], [round; 2 * WORDS]);
        match self {
            Self::Broadcast => world.broadcast(root, &mut back[..len]),
            Self::Allreduce => world.allreduce(Reduction::Sum, &mut back[..len]),
            Self::AllreduceWith => world.allreduce_with(&mut back[..len], u64::max),
            Self::Reduce => world.reduce(root, Reduction::Sum, &mut back[..len]),
            Self::ReduceScatter => world.reduce_scatter(Reduction::Sum, &out[..2 * len], &mut back[..len]),
            Self::Scan => {
                world.scan(Reduction::Sum, &mut back[..len])?;
                world.exscan(Reduction::Sum, &mut back[..len])
            }
            Self::Gather => {
                world.gather(root, &out[..len], &mut back[..2 * len])?;
                world.scatter(root, &out[..2 * len], &mut back[..len])
            }
            Self::Allgather => world.allgather(&out[..len], &mut back[..2 * len]),
            Self::Alltoall => world.alltoall(&out[..2 * len], &mut back[..2 * len]),
            _ => unreachable!("{self:?} is not a collective with data"),
        }
    }
}

pub fn repeat(world: &World, operation: Operation, count: usize) -> Result<()> {
    let region = world.region(2)?;
    operation.run(world, &region, count)?;
    region.free()
}

pub fn collective(world: &World, name: &str, bytes: usize, count: usize) -> Result<()> {
    let mut mine = vec![1f64; bytes / size_of::<f64>()];
    let blocks = if name == "allreduce" { 0 } else { world.size() * mine.len() };
    let (me, counts) = (world.rank(), vec![mine.len(); world.size()]);
    let block = |from: usize, to: usize| std::iter::repeat_n((from * world.size() + to) as f64, counts[0]);
    let out = Vec::from_iter((0..world.size()).flat_map(|to| block(me, to)).take(blocks));
    let mut all = vec![0f64; blocks];
    (0..count).try_for_each(|_| match name {
        "barrier" => world.barrier(),
        "allreduce" => world.allreduce(Reduction::Sum, &mut mine),
        "allgather" => world.allgather(&mine, &mut all),
        "alltoall" => world.alltoall(&out, &mut all),
        "alltoallv" => world.alltoallv(&out, &counts, &mut all).map(drop),
        _ => panic!("no collective is called {name}"),
    })?;
    let expected = (0..world.size()).flat_map(|from| block(from, me));
    assert!(!name.starts_with("alltoall") || expected.eq(all), "wrong data");
    Ok(())
}

/// Calls `observe` with the work of each operation in turn, `batches` times after a warm-up.
fn in_batches(
    world: &World,
    (batches, count): (usize, usize),
    observe: impl Fn(Operation, &dyn Fn() -> Result<()>) -> Result<()>,
) -> Result<()> {
    let region = world.region(2)?;
    for &operation in Operation::value_variants() {
        let work = || operation.run(world, &region, count);
        work()?;
        for _ in 0..batches {
            world.barrier()?;
            observe(operation, &work)?;
        }
    }
    region.free()
}

pub fn count_allocations(world: &World, count: usize) -> Result<()> {
    in_batches(world, (4, count), |operation, work| {
        let before = memory::allocations();
        work()?;
        let made = memory::allocations() - before;
        figure(&format!("{operation:?}/{}", world.rank()), made);
        Ok(())
    })
}

/// A mark is a look at a file that does not exist, whose name shows in the trace.
pub fn mark_for_strace(world: &World, count: usize) -> Result<()> {
    in_batches(world, (10, count), |operation, work| {
        let begin = format!("costs-begin:{operation:?}/{}", world.rank());
        _ = Path::new(&begin).exists();
        work()?;
        _ = Path::new("costs-end").exists();
        Ok(())
    })
}
