//! A receiver gives back the room that its messages took.

use spmd::Result;

use super::{Case, case};
use crate::context::Context;
use crate::outside::sleep_until;
use crate::sizes::EAGER_BUDGET;

/// For routes on which a put needs no help from its target.
pub const CASES: &[Case] =
    &[case!(return_when_the_message_came_first).on_request().only_if(|cx| cx.size >= 2)];

/// Rank 0 stays outside the runtime until a batch is sent, so each receive finds its message on the
/// link. A sender that has run out of credit waits for a receive, and never finishes the batch.
fn return_when_the_message_came_first(cx: &Context) -> Result<()> {
    const LEN: usize = 900;
    const BATCH: usize = 12;
    let (world, pattern, sent) = (cx.world, cx.fresh_pattern(), cx.world.region::<usize>(1)?);
    let mut found = [0; LEN];
    for round in 1..=2 * EAGER_BUDGET / (BATCH * LEN) {
        let pattern = pattern.of(round);
        if cx.me == cx.last {
            (0..BATCH).try_for_each(|_| world.send(0, 0, &pattern.bytes(LEN)))?;
            world.put(sent.at(0), &[round])?;
            world.recv::<u8>(0, 0, &mut [])?;
        } else if cx.me == 0 {
            sleep_until("short sends finish without their receives", || sent.local().load(0) == round);
            for _ in 0..BATCH {
                world.recv(cx.last, 0, &mut found)?;
                pattern.check(&found, "a message that came first");
            }
            world.send::<u8>(cx.last, 0, &[])?;
        }
    }
    sent.free()
}
