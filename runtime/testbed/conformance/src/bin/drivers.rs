//! Small jobs that show how the runtime gets on with a driver.

#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use spmd::{Result, World};

/// Rank 0 prints its device, and then all ranks do one of these.
#[derive(Parser)]
enum Work {
    /// Every rank puts short slices to every other, and sends it messages
    AllPairs,
    /// Two ranks exchange 150 messages, and then rank 1 waits for rank 0 until this file exists
    PingPong { go: PathBuf },
    /// Rank 0 puts to the same words again and again
    Overwrite,
    /// Rank 0 sends rank 1 5 MiB of ordinary memory so many times
    LongMessages { count: u8 },
}

fn main() -> ExitCode {
    let work = Work::parse();
    spmd::run(|world| {
        if let (0, Some(port)) = (world.rank(), world.rdma_port()) {
            println!("device {}", port.device);
        }
        match work {
            Work::AllPairs => all_pairs(world),
            Work::PingPong { ref go } => ping_pong(world, go),
            Work::Overwrite => overwrite(world),
            Work::LongMessages { count } => long_messages(world, count),
        }
    })
}

fn all_pairs(world: &World) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    let inbox = world.region::<u8>(64)?;
    for (distance, len) in (1..size).flat_map(|distance| (1..=64).map(move |len| (distance, len))) {
        let (to, from) = ((me + distance) % size, (me + size - distance) % size);
        let (data, mut heard) = (vec![len as u8; len], vec![0; len]);
        world.put(inbox.at(to).slice(..len), &data)?;
        world.send(to, 0, &data)?;
        world.recv(from, 0, &mut heard)?;
        assert_eq!((&heard, inbox.local().load(len - 1)), (&data, len as u8));
        world.barrier()?;
    }
    Ok(())
}

fn ping_pong(world: &World, go: &Path) -> Result<()> {
    let peer = 1 - world.rank();
    for turn in 0..300 {
        if turn % 2 == peer {
            world.recv(peer, 0, &mut [0u8])?;
        } else {
            world.send(peer, 0, &[0u8])?;
        }
    }
    while world.rank() == 0 && !go.exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
    world.barrier()
}

fn overwrite(world: &World) -> Result<()> {
    let words = world.region::<u64>(64)?;
    if world.rank() == 0 {
        for word in 0..words.len() {
            (1..=3).try_for_each(|value| world.put(words.at(1).slice(word..=word), &[value]))?;
        }
    }
    world.barrier()?;
    assert!(world.rank() != 1 || (0..words.len()).all(|word| words.local().load(word) == 3));
    Ok(())
}

fn long_messages(world: &World, count: u8) -> Result<()> {
    for round in 1..=count {
        let (sent, mut heard) = (vec![round; 5 << 20], vec![0; 5 << 20]);
        if world.rank() == 0 {
            world.send(1, 0, &sent)?;
        } else {
            world.recv(0, 0, &mut heard)?;
            assert!(heard == sent);
        }
    }
    Ok(())
}
