//! Lengths and offsets that do not fit in 32 bits. Two ranks need 13 GiB between them.

use spmd::Result;

use super::{Case, case};
use crate::context::Context;

pub const CASES: &[Case] = &[
    case!(message).on_request().only_if(|cx| cx.size == 2),
    case!(put_and_get).on_request().only_if(|cx| cx.size == 2),
];

const LEN: usize = (4 << 30) + 4099;

fn message(cx: &Context) -> Result<()> {
    let pattern = cx.fresh_pattern();
    if cx.me == 0 {
        return cx.world.send(1, 0, &pattern.bytes(LEN));
    }
    assert_eq!(cx.world.probe(0, 0)?.bytes, LEN);
    let mut target = vec![0; LEN + 1];
    assert_eq!(cx.world.recv(0, 0, &mut target)?.bytes, LEN);
    pattern.check(&target[..LEN], "a huge message");
    assert_eq!(target[LEN], 0);
    Ok(())
}

fn put_and_get(cx: &Context) -> Result<()> {
    let (pattern, mut region) = (cx.fresh_pattern(), cx.world.region(LEN + 1)?);
    if cx.me == 0 {
        let mut near = pattern.bytes(LEN);
        cx.world.put(region.at(1), &near)?;
        let mut end = [0; 100];
        cx.world.get(region.at(1).slice(LEN - 100..), &mut end)?;
        assert_eq!(end, near[LEN - 100..]);
        near.fill(0);
        cx.world.get(region.at(1), &mut near)?;
        pattern.check(&near, "a huge get");
    }
    region.exclusive(|bytes| {
        if cx.me == 1 {
            pattern.check(&bytes[..LEN], "a huge put");
            assert_eq!(bytes[LEN], 0);
        }
    })?;
    region.free()
}
