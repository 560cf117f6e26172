//! Transfers that the port can only just carry in one piece, and those that it can't.

use spmd::Result;

use super::{Case, case};
use crate::context::Context;
use crate::layout;
use crate::memory::{Memory, Private, contents};

pub const CASES: &[Case] = &[case!(either_side_of_the_message_limit).on_request().only_if(|cx| cx.size >= 2)];

/// Only rank 0 and the last rank take part, because these sizes are slow on an emulated link.
fn either_side_of_the_message_limit(cx: &Context) -> Result<()> {
    let (world, limit) = (cx.world, cx.options.message_limit);
    let (sender, receiver) = (cx.me == 0, cx.me == cx.last);
    let all = [limit + 1, limit, limit - 1, 2 * limit + 1];
    for memory in Memory::PRIVATE {
        let fewer = if memory == Memory::Heap { 3 } else { 1 };
        let batches = layout::batches(&all[..cx.by_effort(1, fewer, 4)]);
        let len = layout::longest(&batches);
        let (region, mut near) = (world.region(len)?, Private::new(world, memory, len)?);
        for batch in &batches {
            let (pattern, near) = (cx.fresh_pattern(), &mut near[..batch.len]);
            let (outcome, far) = (batch.outcome(pattern), region.local().slice(..batch.len));
            if sender {
                pattern.fill(near);
                far.write(near);
                world.barrier()?;
                for slot in &batch.slots {
                    let data = &near[slot.source.clone()];
                    world.put(region.at(cx.last).slice(slot.target.clone()), data)?;
                    world.send(cx.last, 0, data)?;
                }
            } else if receiver {
                let before = outcome.before();
                near.copy_from_slice(&before);
                far.write(&before);
                world.barrier()?;
                for target in batch.targets(near) {
                    assert_eq!(world.recv(0, 0, target)?.bytes, target.len());
                }
                outcome.check(near, &format!("message in {memory:?}"));
                outcome.check(&contents(far), &format!("put from {memory:?}"));
                near.copy_from_slice(&before);
                for (slot, target) in batch.slots.iter().zip(batch.targets(near)) {
                    world.get(region.at(0).slice(slot.source.clone()), target)?;
                }
                outcome.check(near, &format!("get into {memory:?}"));
            } else {
                world.barrier()?;
            }
            world.barrier()?;
        }
        region.free()?;
    }
    Ok(())
}
