//! The first operation between two ranks, which connects them in a lazy job.

use spmd::Result;

use super::{Case, case};
use crate::context::Context;

pub const CASES: &[Case] = &[case!(all_pairs_at_once)];

/// Both ends of every pair start together, with every combination of put, get and send.
fn all_pairs_at_once(cx: &Context) -> Result<()> {
    let (world, me, size) = (cx.world, cx.me, cx.size);
    let pattern = cx.fresh_pattern();
    let word = |from: usize, to: usize| pattern.of(from).word(to);
    let outgoing = Vec::from_iter((0..size).map(|to| word(me, to)));
    let incoming = Vec::from_iter((0..size).map(|from| word(from, me)));
    let (mut fetched, mut received) = (vec![0u64; size], vec![0u64; size]);

    let (inbox, mut outbox) = (world.region::<u64>(size)?, world.region::<u64>(size)?);
    outbox.exclusive(|words| words.copy_from_slice(&outgoing))?;
    world.scope(|scope| {
        let places = fetched.chunks_mut(1).zip(received.chunks_mut(1));
        for (peer, (fetched, received)) in places.enumerate() {
            let data = &outgoing[peer..=peer];
            let mut fetched = Some(fetched);
            for turn in 0..3 {
                match (turn + me + peer / 2) % 3 {
                    0 => _ = scope.put(inbox.at(peer).slice(me..), data),
                    1 => _ = scope.send(peer, 0, data),
                    _ => _ = scope.get(outbox.at(peer).slice(me..), fetched.take().unwrap()),
                }
            }
            scope.recv(peer, 0, received);
        }
        Ok(())
    })?;
    world.barrier()?;

    let mut stored = vec![0; size];
    inbox.local().read(&mut stored);
    assert_eq!(stored, incoming, "puts");
    assert_eq!(fetched, incoming, "gets");
    assert_eq!(received, incoming, "messages");
    inbox.free()?;
    outbox.free()
}
