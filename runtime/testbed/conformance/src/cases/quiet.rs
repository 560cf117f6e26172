//! When puts are in their target's memory.

use spmd::{Region, Result};

use super::{Case, case};
use crate::context::Context;
use crate::memory::contents;
use crate::sizes::LONG;

pub const CASES: &[Case] =
    &[case!(orders_puts_to_different_ranks).only_if(|cx| cx.size >= 3), case!(barrier_completes_open_puts)];

fn await_flag(cx: &Context, flag: &Region<usize>, value: usize) -> Result<()> {
    while flag.local().load(0) != value {
        cx.world.progress()?;
    }
    Ok(())
}

/// Nothing but `quiet` keeps the flag at rank 1 behind the data at the last rank.
fn orders_puts_to_different_ranks(cx: &Context) -> Result<()> {
    let (world, data, flag) = (cx.world, cx.world.region(1)?, cx.world.region(1)?);
    for round in 1..=cx.by_effort(60, 200, 200) {
        let word = [round];
        if cx.me == 0 {
            world.scope(|scope| {
                match round % 2 {
                    0 => world.put(data.at(cx.last), &word)?,
                    _ => drop(scope.put(data.at(cx.last), &word)),
                }
                world.quiet()?;
                world.put(flag.at(1), &word)
            })?;
            world.recv::<u8>(1, 0, &mut [])?;
        } else if cx.me == 1 {
            let mut found = [0];
            await_flag(cx, &flag, round)?;
            world.get(data.at(cx.last), &mut found)?;
            assert_eq!(found, word, "the flag overtook the data");
            world.send::<u8>(0, 0, &[])?;
        }
    }
    data.free()?;
    flag.free()
}

fn barrier_completes_open_puts(cx: &Context) -> Result<()> {
    let (pattern, region) = (cx.fresh_pattern(), cx.world.region(LONG)?);
    let source = pattern.of(cx.me).bytes(LONG);
    cx.world.scope(|scope| {
        for (index, piece) in source.chunks(1000).enumerate().rev() {
            scope.put(region.at(cx.next).slice(index * 1000..), piece);
        }
        cx.world.barrier()?;
        pattern.of(cx.previous).check(&contents(region.local()), "puts of an open scope");
        Ok(())
    })?;
    region.free()
}
