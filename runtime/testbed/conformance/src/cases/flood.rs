//! Far more operations than any queue holds, in bounded memory.
//!
//! Memory that earlier cases freed can hide growth, so these are strictest in a job of their own.

use spmd::{Result, Tag};

use super::{Case, case};
use crate::context::Context;
use crate::outside::{await_signal, signal};

pub const CASES: &[Case] = &[
    case!(long_messages_to_a_sleeper).on_request().only_if(|cx| cx.size >= 2),
    case!(short_messages_to_a_sleeper).on_request().only_if(|cx| cx.size >= 2),
    case!(puts).on_request(),
    case!(gets).on_request(),
    case!(receives_then_sends).on_request(),
];

const DESCRIPTOR_BYTES: usize = 256;
/// Rings and staging areas become resident as they are first used.
const FIXED_BYTES: usize = 16 << 20;

fn status_bytes(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    value.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// Runs `body`, which may cost a descriptor for each of its operations but no copy of a payload.
fn in_bounded_memory(operations: usize, body: impl FnOnce() -> Result<()>) -> Result<()> {
    std::fs::write("/proc/self/clear_refs", "5").expect("resetting the peak of resident memory");
    let before = status_bytes("VmRSS:");
    body()?;
    let growth = status_bytes("VmHWM:").saturating_sub(before);
    let allowed = FIXED_BYTES + operations * DESCRIPTOR_BYTES;
    assert!(growth <= allowed, "{operations} operations took {growth} bytes, over {allowed}");
    Ok(())
}

/// One word for each of this rank's share of the operations. Two ranks each post the full number.
fn words(cx: &Context, rank: usize) -> Vec<u64> {
    let count = cx.options.flood * 2 / cx.size.max(2);
    (0..count as u64).map(|index| (rank as u64 + 1) << 40 | index).collect()
}

fn puts(cx: &Context) -> Result<()> {
    let source = words(cx, cx.me);
    let mut region = cx.world.region::<u64>(source.len())?;
    // The target's pages count as this rank's once it has touched them.
    cx.world.put(region.at(cx.next), &vec![1; source.len()])?;
    cx.world.barrier()?;
    in_bounded_memory(source.len(), || {
        cx.world.scope(|scope| {
            for (index, word) in source.chunks(1).enumerate() {
                scope.put(region.at(cx.next).slice(index..), word);
            }
            Ok(())
        })
    })?;
    region.exclusive(|found| assert!(found == words(cx, cx.previous), "a put was lost"))?;
    region.free()
}

/// With explicit handles, all of them kept.
fn gets(cx: &Context) -> Result<()> {
    let expected = words(cx, cx.next);
    let mut region = cx.world.region(expected.len())?;
    region.exclusive(|mine| mine.copy_from_slice(&words(cx, cx.me)))?;
    let mut target = vec![1; expected.len()];
    in_bounded_memory(expected.len(), || {
        cx.world.scope(|scope| {
            let post = |(index, word)| scope.get(region.at(cx.next).slice(index..), word);
            let handles = Vec::from_iter(target.chunks_mut(1).enumerate().map(post));
            for (handle, expected) in handles.into_iter().zip(expected.chunks(1)) {
                assert_eq!(handle.wait()?, expected);
            }
            Ok(())
        })
    })?;
    region.free()
}

fn receives_then_sends(cx: &Context) -> Result<()> {
    let source = words(cx, cx.me);
    let mut target = vec![1; source.len()];
    in_bounded_memory(2 * source.len(), || {
        cx.world.scope(|scope| {
            for word in target.chunks_mut(1) {
                scope.recv(cx.previous, 0, word);
            }
            for word in source.chunks(1) {
                scope.send(cx.next, 0, word);
            }
            Ok(())
        })
    })?;
    assert!(target == words(cx, cx.previous), "a message was lost or overtaken");
    Ok(())
}

fn short_messages_to_a_sleeper(cx: &Context) -> Result<()> {
    flood_a_sleeper(cx, cx.options.flood, 8)
}

/// The payloads come to at least twice the memory allowed.
fn long_messages_to_a_sleeper(cx: &Context) -> Result<()> {
    flood_a_sleeper(cx, (cx.options.flood / 64).max(2400), 15_000)
}

/// Rank 0 stays outside the runtime until everything is posted, so no post may wait for it. It then
/// asks for each sender's last message first, so that all the others reach it unexpected.
fn flood_a_sleeper(cx: &Context, total: usize, len: usize) -> Result<()> {
    const LAST: Tag = 1;
    let (world, pattern, each) = (cx.world, cx.fresh_pattern(), total / (cx.size - 1));
    let posted = |rank: usize| cx.options.scratch.join(format!("posted-{len}-{rank}"));
    // Message number n is the window that starts at byte n.
    let stream = |rank: usize| pattern.of(rank).bytes(each + len);
    if cx.me != 0 {
        let stream = stream(cx.me);
        await_signal(&posted(0));
        return in_bounded_memory(each, || {
            world.scope(|scope| {
                for message in stream.windows(len).take(each) {
                    scope.send(0, 0, message);
                }
                scope.send::<u8>(0, LAST, &[]);
                signal(&posted(cx.me));
                Ok(())
            })
        });
    }
    let streams = Vec::from_iter((0..cx.size).map(stream));
    let mut target = vec![0u8; len];
    in_bounded_memory(total, || {
        signal(&posted(0));
        cx.others().for_each(|sender| await_signal(&posted(sender)));
        for sender in cx.others() {
            world.recv::<u8>(sender, LAST, &mut [])?;
        }
        let mut heard = vec![0; cx.size];
        for _ in 0..each * (cx.size - 1) {
            let sender = world.recv(None, 0, &mut target)?.source;
            let number = heard[sender];
            assert!(target == streams[sender][number..][..len], "message {number} of rank {sender}");
            heard[sender] += 1;
        }
        Ok(())
    })
}
