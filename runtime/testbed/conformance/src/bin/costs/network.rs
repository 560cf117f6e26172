//! Traffic between ranks 0 and 1 whose cost the model of a NIC counts.

use std::thread::sleep;
use std::time::Duration;

use clap::ValueEnum;
use spmd::{Result, World};

#[derive(Clone, Copy, ValueEnum)]
pub enum Traffic {
    Send,
    /// Each put in a scope of its own
    Scopes,
    Put,
    Get,
    /// A scope of 64 puts
    Window,
    /// Ranks 1 to `count` in turn send to rank 0, which seldom polls for the last
    Stream,
    /// Every rank has `count` items of 8 bytes for random ranks
    Exchange,
    /// All wait for rank 0, which sleeps for `count` milliseconds
    SlowWait,
}

pub fn run(world: &World, traffic: Traffic, bytes: usize, count: usize) -> Result<()> {
    let (me, region, mut data) = (
        world.rank(),
        world.region::<u8>(if matches!(traffic, Traffic::Stream) { 1 } else { bytes })?,
        vec![1u8; bytes],
    );
    // One message can be over in two polls, before its window has grown.
    let repeats = if matches!(traffic, Traffic::Stream) { 4 } else { 0 };
    for round in (1..=count).chain(std::iter::repeat_n(count, repeats)) {
        match (traffic, me) {
            (Traffic::Send, 0) => world.send(1, 0, &data)?,
            (Traffic::Send, 1) => _ = world.recv(0, 0, &mut data)?,
            (Traffic::Put, 0) => world.put(region.at(1), &data)?,
            (Traffic::Scopes, 0) => world.scope(|scope| scope.put(region.at(1), &data).wait())?,
            (Traffic::Get, 0) => world.get(region.at(1), &mut data)?,
            (Traffic::Window, 0) => world.scope(|scope| {
                (0..64).for_each(|_| _ = scope.put(region.at(1), &data));
                Ok(())
            })?,
            (Traffic::Stream, 0) => world.scope(|scope| {
                let receive = scope.recv(round, 0, &mut data);
                while round == count && !receive.is_done() {
                    sleep(Duration::from_millis(100));
                }
                Ok(())
            })?,
            (Traffic::Stream, _) if me == round => world.send(0, 0, &data)?,
            (Traffic::SlowWait, 0) if round == 1 => sleep(Duration::from_millis(count as u64)),
            (Traffic::Exchange, _) if round == 1 => {
                let mut random = fastrand::Rng::with_seed(me as u64);
                world.exchange((0..count).map(|item| (random.usize(..world.size()), item)), |_, _, _| ())?
            }
            _ => {}
        }
    }
    world.barrier()
}
