//! What synchronising makes visible.

use spmd::{Plan, Result, Topology};

use super::{Case, case};
use crate::context::Context;
use crate::memory::contents;
use crate::sizes::{LONG, PER_PROTOCOL};

pub const CASES: &[Case] = &[
    case!(barrier_waits_for_all),
    case!(target_sees_a_put_after_a_message).only_if(|cx| cx.size >= 2),
    case!(third_rank_sees_a_put_after_a_message).only_if(|cx| cx.size >= 3),
    case!(third_rank_sees_a_signal_after_a_message).only_if(|cx| cx.size >= 3),
    case!(third_rank_sees_a_put_after_a_barrier),
    case!(third_rank_sees_a_put_after_a_publish).only_if(|cx| cx.size >= 3),
    case!(third_rank_sees_a_put_after_its_signal).only_if(|cx| cx.size >= 3),
];

/// A different rank dawdles each time. No rank may leave before it came, or get two rounds ahead.
fn barrier_waits_for_all(cx: &Context) -> Result<()> {
    let rounds = cx.world.region::<usize>(cx.size)?;
    for round in 1..=cx.by_effort(10, 30, 1000) {
        if round <= 10 && round % cx.size == cx.me {
            std::thread::sleep(std::time::Duration::from_millis(3));
        }
        for peer in 0..cx.size {
            cx.world.put(rounds.at(peer).slice(cx.me..), &[round])?;
        }
        cx.world.barrier()?;
        for peer in 0..cx.size {
            assert_eq!(rounds.local().load(peer), round, "the round of rank {peer}");
        }
        cx.world.barrier()?;
    }
    rounds.free()
}

fn target_sees_a_put_after_a_message(cx: &Context) -> Result<()> {
    for _ in 0..cx.by_effort(1, 1, 10) {
        put_then_tell(cx, [0, cx.last, cx.last])?;
    }
    Ok(())
}

/// On mixed routes the put, the message and the get take different ways.
fn third_rank_sees_a_put_after_a_message(cx: &Context) -> Result<()> {
    let (a, b, c) = (0, 1, cx.last);
    let casts = [[c, a, b], [a, b, c], [a, c, b], [b, a, c], [b, c, a], [c, b, a]];
    let casts = &casts[..cx.by_effort(3, 6, 6)];
    casts.iter().try_for_each(|&cast| put_then_tell(cx, cast))
}

fn put_then_tell(cx: &Context, [writer, owner, reader]: [usize; 3]) -> Result<()> {
    let (world, region) = (cx.world, cx.world.region(LONG)?);
    for len in PER_PROTOCOL {
        let pattern = cx.fresh_pattern();
        if cx.me == writer {
            world.put(region.at(owner), &pattern.bytes(len))?;
            world.send::<u8>(reader, 0, &[])?;
            world.recv::<u8>(reader, 0, &mut [])?;
        } else if cx.me == reader {
            let mut found = vec![0; len];
            world.recv::<u8>(writer, 0, &mut [])?;
            match reader == owner {
                true => region.local().read(&mut found),
                false => world.get(region.at(owner), &mut found)?,
            }
            pattern.check(&found, &format!("rank {writer}'s put to rank {owner}"));
            world.send::<u8>(writer, 0, &[])?;
        }
    }
    region.free()
}

/// The target has much to take in first, so a get that did not wait for the signal could pass it.
fn third_rank_sees_a_signal_after_a_message(cx: &Context) -> Result<()> {
    let (world, words) = (cx.world, cx.world.region::<u64>(2)?);
    for round in 1..=cx.by_effort(3, 5, 20) {
        if cx.me == 0 {
            (0..round * 20).try_for_each(|_| {
                world.put_signal(words.at(cx.last), &[round], words.at(cx.last).slice(1..))
            })?;
            world.send::<u8>(1, 0, &[])?;
        } else if cx.me == 1 {
            let mut found = [0; 2];
            world.recv::<u8>(0, 0, &mut [])?;
            world.get(words.at(cx.last), &mut found)?;
            assert_eq!(found, [round, 10 * round * (round + 1)]);
        } else {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        world.barrier()?;
    }
    words.free()
}

fn third_rank_sees_a_put_after_a_barrier(cx: &Context) -> Result<()> {
    let (world, region) = (cx.world, cx.world.region(LONG)?);
    for len in PER_PROTOCOL {
        let (pattern, mut found) = (cx.fresh_pattern(), vec![0; len]);
        world.put(region.at(cx.next), &pattern.of(cx.next).bytes(len))?;
        world.barrier()?;
        world.get(region.at(cx.previous), &mut found)?;
        pattern.of(cx.previous).check(&found, "another rank's put");
        pattern.of(cx.me).check(&contents(region.local().slice(..len)), "a put to this rank");
        world.barrier()?;
    }
    region.free()
}

/// The message runs along the ranks, so it never follows the put on its connection.
fn third_rank_sees_a_put_after_a_publish(cx: &Context) -> Result<()> {
    let (world, region) = (cx.world, cx.world.region(LONG)?);
    for len in PER_PROTOCOL {
        let (pattern, mut found) = (cx.fresh_pattern(), vec![0; len]);
        if cx.me == 0 {
            world.put(region.at(cx.last), &pattern.bytes(len))?;
            world.publish_with(&[len], Plan::new(Topology::Linear))?;
        }
        world.next_published()?;
        if cx.me == 1 {
            world.get(region.at(cx.last), &mut found)?;
            pattern.check(&found, "a put before a publish");
        }
        // Rank 0 must not flush the put by entering the barrier before it has been read.
        match cx.me {
            0 => _ = world.recv::<u8>(1, 0, &mut [])?,
            1 => world.send::<u8>(0, 0, &[])?,
            _ => {}
        }
        world.barrier()?;
    }
    region.free()
}

/// The data goes to one rank and the flag to another. Gets keep the way to the data busy, so a
/// signal that did not wait would come first.
fn third_rank_sees_a_put_after_its_signal(cx: &Context) -> Result<()> {
    let (world, region, flag) = (cx.world, cx.world.region(LONG)?, cx.world.region::<u64>(1)?);
    let (ballast, mut fetched) = (world.region::<u8>(LONG)?, vec![0; 2 * LONG]);
    for (count, len) in (1..).zip([8, 4099, LONG]) {
        let (pattern, mut found) = (cx.fresh_pattern(), vec![0; len]);
        if cx.me == 0 {
            let data = pattern.bytes(len);
            world.scope(|scope| {
                for part in fetched.chunks_mut(LONG) {
                    scope.get(ballast.at(cx.last), part);
                }
                world.put_signal(region.at(cx.last), &data, flag.at(1))
            })?;
        } else if cx.me == 1 {
            world.wait_signal(flag.local(), count)?;
            world.get(region.at(cx.last), &mut found)?;
            pattern.check(&found, "a put whose flag is on another rank");
        }
        world.barrier()?;
    }
    region.free().and(flag.free()).and(ballast.free())
}
