//! How the time to match grows with the queues. Rank 0 prints nanoseconds for each receive.

use std::time::{Duration, Instant};

use spmd::{Result, Tag, World};

use crate::figure;

const TRIES: usize = 25;
const WORD: [u64; 1] = [7];

fn report(world: &World, name: &str, time: Duration, receives: usize) {
    if world.rank() == 0 {
        figure(name, time.as_nanos() as f64 / receives as f64);
    }
}

/// Rank 1's messages are received while rank 2's wait, through all the tries.
pub fn bystanders(world: &World) -> Result<()> {
    const RECEIVES: usize = 1000;
    const WANTED: Tag = 0;
    const UNWANTED: Tag = 1;
    assert_eq!(world.size(), 3, "this measurement needs three ranks");
    let on = |rank: usize, count: usize| 0..if world.rank() == rank { count } else { 0 };
    for (name, source) in [("named", Some(1)), ("any", None)] {
        for waiting in [10, 10_000] {
            world.scope(|scope| {
                on(2, waiting).for_each(|_| _ = scope.send(0, UNWANTED, &WORD));
                for _ in 0..TRIES {
                    on(1, RECEIVES).try_for_each(|_| world.send(0, WANTED, &WORD))?;
                    // Among three ranks, a barrier's packets follow the messages on both links.
                    world.barrier()?;
                    let start = Instant::now();
                    on(0, RECEIVES).try_for_each(|_| world.recv(source, WANTED, &mut [0u64]).map(drop))?;
                    report(world, &format!("{name}/{waiting}"), start.elapsed(), RECEIVES);
                    world.barrier()?;
                }
                on(0, waiting).try_for_each(|_| world.recv(2, UNWANTED, &mut [0u64]).map(drop))
            })?;
            world.barrier()?;
        }
    }
    Ok(())
}

pub fn outstanding(world: &World) -> Result<()> {
    assert_eq!(world.size(), 2, "this measurement needs two ranks");
    for (first, receives_first) in [("receives", true), ("sends", false)] {
        for (order, reversed) in [("in-order", false), ("reversed", true)] {
            for count in [1000, 10_000] {
                for _ in 0..TRIES {
                    let time = exchange(world, count, receives_first, reversed)?;
                    report(world, &format!("{first}-{order}/{count}"), time, count);
                }
            }
        }
    }
    Ok(())
}

/// Times `count` messages with distinct tags. One side starts all its operations before the other.
fn exchange(world: &World, count: usize, receives_first: bool, reversed: bool) -> Result<Duration> {
    let sent = Vec::from_iter(0..count as u64);
    let mut received = vec![u64::MAX; count];
    let goes_first = receives_first == (world.rank() == 0);
    world.barrier()?;
    let start = Instant::now();
    world.scope(|scope| {
        if !goes_first {
            world.barrier()?;
        }
        if world.rank() == 1 {
            sent.chunks(1).enumerate().for_each(|(tag, word)| _ = scope.send(0, tag as Tag, word));
        } else {
            let places = received.chunks_mut(1).enumerate();
            let post = |(tag, place)| _ = scope.recv(1, tag as Tag, place);
            if reversed { places.rev().for_each(post) } else { places.for_each(post) }
        }
        if goes_first {
            world.barrier()?;
        }
        Ok(())
    })?;
    let time = start.elapsed();
    assert!(world.rank() == 1 || received == sent, "a message went to the wrong receive");
    Ok(time)
}

/// Times `wait_any` on receives that finish one at a time, in a scattered order.
pub fn draining(world: &World) -> Result<()> {
    for count in [5000, 50_000].into_iter().flat_map(|count| [count; 5]) {
        let (me, mut words) = (world.rank(), vec![0u64; count]);
        let start = Instant::now();
        world.scope(|scope| {
            let post = |(tag, word)| Some(scope.recv(me, tag, word));
            let mut receives = Vec::from_iter((0..Tag::MAX).zip(words.chunks_mut(1)).map(post));
            (0..count).try_for_each(|number| {
                world.send(me, (number * 7919 % count) as Tag, &WORD)?;
                scope.wait_any(&mut receives).map(drop)
            })
        })?;
        report(world, &format!("wait-any/{count}"), start.elapsed(), count);
    }
    Ok(())
}

/// Rank 1 waits in a scope for long enough to ask itself what for. One receive stays open throughout.
pub fn after_burst(world: &World) -> Result<()> {
    const WORK: std::time::Duration = std::time::Duration::from_millis(3);
    let (me, peer, mut last) = (world.rank(), 1 - world.rank(), [0u8]);
    world.scope(|outer| {
        outer.recv(peer, 2, &mut last);
        for burst in [1, 1_000_000] {
            let mut bytes = vec![0u8; burst];
            world.scope(|scope| {
                bytes.chunks_mut(1).for_each(|byte| drop(scope.recv(me, 0, byte)));
                (0..burst).try_for_each(|_| world.send(me, 0, &[1u8]))
            })?;
            for _ in 0..20 {
                world.barrier()?;
                let start = Instant::now();
                while me == 0 && start.elapsed() < WORK {}
                world.scope(|scope| {
                    scope.recv(peer, 1, &mut bytes);
                    world.send(peer, 1, &[1u8])
                })?;
                world.barrier()?;
                if me == 0 {
                    figure(&format!("step/{burst}"), start.elapsed().as_nanos());
                }
            }
        }
        world.send(peer, 2, &[1u8])
    })
}
