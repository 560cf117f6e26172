//! Callgrind counts what runs inside the functions whose names start with `measured_`.

use std::path::Path;
use std::time::Duration;

use spmd::{Region, Result, Scope, World};
use spmd_conformance::outside::{await_signal, signal};

use crate::operations::Operation;

/// Long enough for the model to complete a message that has been sent.
const FLIGHT: Duration = Duration::from_millis(10);

#[inline(never)]
fn measured_put<'s>(scope: &'s Scope<'s, '_>, region: &'s Region<u64>, peer: usize, data: &'s [u64; 1]) {
    scope.put(region.at(peer), data);
}

#[inline(never)]
fn measured_send(world: &World, peer: usize, data: &[u64; 1]) -> Result<()> {
    world.send(peer, 0, data)
}

#[inline(never)]
fn measured_receive(world: &World, peer: usize, into: &mut [u64; 1]) -> Result<()> {
    world.recv(peer, 0, into).map(drop)
}

/// Calls each measured function `rounds` times in the whole job.
pub fn run(world: &World, rounds: usize, scratch: &Path) -> Result<()> {
    let region = world.region(2)?;
    for warm_up in [Operation::ScopedPutAndGet, Operation::PingPong] {
        warm_up.run(world, &region, 20)?;
    }
    // Flushes the warm-up's puts, which each send would otherwise look at.
    world.barrier()?;
    let peer = 1 - world.rank();
    // The receiver stays outside the runtime until the message is in its completion queue. So the
    // receive is posted first, and its first poll finds the message.
    for round in 0..rounds {
        let (sent, mut data) = (scratch.join(format!("sent-{round}")), [round as u64]);
        if round % 2 == world.rank() {
            measured_send(world, peer, &data)?;
            signal(&sent);
        } else {
            await_signal(&sent);
            std::thread::sleep(FLIGHT);
            data = [u64::MAX];
            measured_receive(world, peer, &mut data)?;
            assert_eq!(data, [round as u64]);
        }
    }
    world.barrier()?;
    for round in (0..rounds as u64).filter(|_| world.rank() == 0) {
        let data = [round];
        world.scope(|scope| {
            measured_put(scope, &region, peer, &data);
            Ok(())
        })?;
    }
    region.free()
}
