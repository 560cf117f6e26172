//! Put and get need nothing from their target, nor a receive from a sender in a scope.

use spmd::{Reduction, Result};

use super::{Case, case};
use crate::context::{Context, Routes};
use crate::memory::{Memory, Private, contents};
use crate::outside::sleep_until;
use crate::pattern::assert_same;
use crate::sizes::{LONG, PER_PROTOCOL};

pub const CASES: &[Case] = &[
    case!(target_sleeps_outside_the_runtime)
        .only_if(|cx| cx.size >= 2 && !matches!(cx.options.routes, Routes::Mpi | Routes::Rationed)),
    case!(sender_sleeps_outside_the_runtime).only_if(|cx| {
        let is_allowed = cx.me != 1 || cx.world.receives_alone_from(0);
        cx.size >= 2 && matches!(cx.world.allreduce_one(Reduction::Min, u8::from(is_allowed)), Ok(1))
    }),
];

/// Origins start once rank 0 has left the runtime, and it comes back only when they have finished.
fn target_sleeps_outside_the_runtime(cx: &Context) -> Result<()> {
    let (world, pattern) = (cx.world, cx.fresh_pattern());
    let (flags, mut data) = (world.region::<u8>(cx.size)?, world.region(LONG * cx.size)?);
    let part = |rank: usize| rank * LONG..(rank + 1) * LONG;
    // A first contact in a lazy job does need the target.
    world.put(flags.at(0).slice(cx.me..), &[0])?;
    data.exclusive(|bytes| pattern.fill(&mut bytes[part(0)]))?;

    if cx.me == 0 {
        flags.local().store(0, 1);
        let all_done = || !contents(flags.local()).contains(&0);
        sleep_until("all puts and gets finish without their target", all_done);
        for origin in cx.others() {
            let found = contents(data.local().slice(part(origin)));
            pattern.of(origin).check(&found, "a put to a sleeping rank");
        }
    } else {
        let mut asleep = [0];
        while asleep == [0] {
            world.get(flags.at(0), &mut asleep)?;
            std::thread::yield_now();
        }
        let (theirs, mine) = (data.at(0), data.at(0).slice(part(cx.me)));
        for memory in Memory::PRIVATE {
            let mut near = Private::new(world, memory, LONG)?;
            for len in PER_PROTOCOL {
                world.get(theirs, &mut near[..len])?;
                pattern.check(&near[..len], "a get from a sleeping rank");
                let passing = cx.fresh_pattern().of(cx.me);
                passing.fill(&mut near[..len]);
                world.put(mine, &near[..len])?;
                near[..len].fill(0);
                world.get(mine, &mut near[..len])?;
                passing.check(&near[..len], "a put to a sleeping rank, read back");
            }
        }
        // More than any queue holds, so nothing may wait for credit from the target.
        let lasting = pattern.of(cx.me).bytes(LONG);
        let (sent, rest) = lasting.split_at(8 * cx.by_effort(100, 600, 10_000));
        world.put(mine.slice(sent.len()..), rest)?;
        let mut fetched = vec![0; sent.len()];
        world.scope(|scope| {
            for (index, (out, back)) in sent.chunks(8).zip(fetched.chunks_mut(8)).enumerate() {
                scope.put(mine.slice(8 * index..), out);
                scope.get(theirs.slice(8 * index..), back);
            }
            Ok(())
        })?;
        assert_same(&fetched, &pattern.bytes(sent.len()), "gets from a sleeping rank");
        world.put(flags.at(0).slice(cx.me..), &[1])?;
    }
    flags.free()?;
    data.free()
}

fn sender_sleeps_outside_the_runtime(cx: &Context) -> Result<()> {
    let (world, pattern, len) = (cx.world, cx.fresh_pattern(), 4 << 20);
    let (received, data) = (world.region::<usize>(1)?, pattern.bytes(len));
    for (count, memory) in (1..).zip(Memory::PRIVATE) {
        if cx.me == 0 {
            world.scope(|scope| {
                let send = scope.send(1, 0, &data);
                // It polls until the receive has matched, and leaves while a stream would be under way.
                while world.try_probe(1, 1)?.is_none() && !send.is_done() {}
                sleep_until("the receive finishes without its sender", || received.local().load(0) == count);
                Ok(())
            })?;
            world.recv::<u8>(1, 1, &mut [])?;
        } else if cx.me == 1 {
            let mut near = Private::new(world, memory, len)?;
            world.probe(0, 0)?;
            world.scope(|scope| {
                scope.recv(0, 0, &mut near);
                world.send::<u8>(0, 1, &[])
            })?;
            pattern.check(&near, "a message from a sleeping rank");
            world.put(received.at(0), &[count])?;
        }
    }
    received.free()
}
