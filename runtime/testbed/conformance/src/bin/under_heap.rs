//! Programs whose allocator is `spmd::Heap`.

#![forbid(unsafe_code)]

#[path = "costs/network.rs"]
mod network;

use std::error::Error;
use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use spmd::World;
use spmd_conformance::{Options, cases};

#[global_allocator]
static HEAP: spmd::Heap = spmd::Heap::new();

const MIB: usize = 1 << 20;

#[derive(Parser)]
enum Program {
    /// Runs conformance cases
    Conform(Options),
    /// Makes traffic for the NIC to count
    Network { traffic: network::Traffic, bytes: usize, count: usize },
    /// Sends ever longer vectors, which another thread frees
    Replace,
    /// Sends a vector for which the file of shared memory has no room
    FileSize,
}

fn swap(world: &World, data: &[u8]) -> spmd::Result<Vec<u8>> {
    let (peer, mut into) = (world.rank() ^ 1, vec![0; data.len()]);
    world.sendrecv(peer, data, peer, &mut into, 0)?;
    assert!(into == data);
    Ok(into)
}

fn replace(world: &World) -> spmd::Result<()> {
    for round in 1..=8 {
        let data = vec![round as u8; round * MIB / 4];
        let vectors = [swap(world, &data)?, data];
        std::thread::scope(|scope| {
            scope.spawn(|| {
                drop(vectors);
                // This takes the place of all freed blocks.
                drop(std::hint::black_box(Vec::<u8>::with_capacity(128 * MIB)));
            });
        });
    }
    Ok(())
}

fn exceed_the_file_size(world: &World) -> spmd::Result<()> {
    let limit = Rlimit { current: Some(64 << 20), ..getrlimit(Resource::Fsize) };
    setrlimit(Resource::Fsize, limit).expect("a limit can be lowered");
    let vectors = Vec::from_iter((0..16).map(|_| vec![3; 4 * MIB]));
    swap(world, &vectors[15])?;
    // The heap has left room for this.
    world.region::<u8>(8 * MIB)?.free()
}

fn main() -> ExitCode {
    let (program, early, mut late) = (Program::parse(), vec![5; MIB], Vec::new());
    let code = spmd::run(|world| -> Result<(), Box<dyn Error>> {
        match &program {
            Program::Conform(options) => cases::run(world, options)?,
            Program::Network { traffic, bytes, count } => network::run(world, *traffic, *bytes, *count)?,
            Program::Replace => replace(world).and_then(|()| swap(world, &early)).map(|data| late = data)?,
            Program::FileSize => exceed_the_file_size(world)?,
        }
        Ok(())
    });
    assert!(late.is_empty() || late == early, "the job took its memory with it");
    code
}
