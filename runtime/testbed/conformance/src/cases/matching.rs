//! Which receive gets which message.

use spmd::{ErrorKind, Result, Tag};

use super::messages::assert_status;
use super::{Case, case};
use crate::context::Context;
use crate::memory::{Memory, Private};
use crate::pattern::assert_same;
use crate::sizes::{EAGER_BUDGET, LONG, PER_PROTOCOL};

pub const CASES: &[Case] = &[
    case!(tags_select),
    case!(sources_select),
    case!(order_holds_across_protocols),
    case!(earliest_receive_wins),
    case!(wildcards_keep_each_senders_order),
    case!(backlog_blocks_no_other_tag),
    case!(probe_consumes_nothing),
    case!(cancel_before_a_match),
    case!(cancel_after_a_match),
    case!(cancel_in_a_race),
    case!(short_message_leaves_the_rest),
    case!(long_message_is_truncated),
];

fn tags_select(cx: &Context) -> Result<()> {
    let tags = [0, 1, 1 << 15, 1 << 16, 1 << 31, Tag::MAX - 1, Tag::MAX];
    cx.world.scope(|scope| {
        for tag in tags.chunks(1) {
            scope.send(cx.next, tag[0], tag);
        }
        for &tag in tags.iter().rev() {
            let mut word = [!tag];
            assert_status(cx.world.recv(cx.previous, tag, &mut word)?, cx.previous, tag, 4);
            assert_eq!(word, [tag]);
        }
        Ok(())
    })
}

fn sources_select(cx: &Context) -> Result<()> {
    let mine = [cx.me];
    cx.world.scope(|scope| {
        for peer in 0..cx.size {
            scope.send(peer, cx.me as Tag, &mine);
        }
        for peer in (0..cx.size).rev() {
            let mut word = [usize::MAX];
            let status = cx.world.recv(peer, None, &mut word)?;
            assert_status(status, peer, peer as Tag, size_of::<usize>());
            assert_eq!(word, [peer]);
        }
        Ok(())
    })
}

/// A short message must not overtake a long one.
fn order_holds_across_protocols(cx: &Context) -> Result<()> {
    let pattern = cx.fresh_pattern();
    let lengths = [LONG, 1, 33_001, 0, 4099, 40, LONG, 41, 1001, 8];
    let message = |(number, &len)| pattern.of(cx.me).of(number).bytes(len);
    let messages = Vec::from_iter(lengths.iter().enumerate().map(message));
    let mut target = vec![0; LONG];
    cx.world.scope(|scope| {
        for message in &messages {
            scope.send(cx.next, 7, message);
        }
        for (number, len) in lengths.into_iter().enumerate() {
            let from = (number % 2 == 0).then_some(cx.previous);
            let tag = (number % 3 == 0).then_some(7);
            assert_status(cx.world.recv(from, tag, &mut target)?, cx.previous, 7, len);
            pattern.of(cx.previous).of(number).check(&target[..len], "a message in order");
        }
        Ok(())
    })
}

/// A receive gains nothing by being more exact, or less so.
fn earliest_receive_wins(cx: &Context) -> Result<()> {
    let from = Some(cx.previous);
    let mut filters = [(None, None), (from, Some(7)), (None, Some(7)), (from, None)];
    for _ in 0..filters.len() {
        let mut words = [0u32; 4];
        cx.world.scope(|scope| {
            for ((from, tag), word) in filters.into_iter().zip(words.chunks_mut(1)) {
                scope.recv(from, tag, word);
            }
            cx.world.barrier()?;
            (1..=4u32).try_for_each(|word| cx.world.send(cx.next, 7, &[word]))
        })?;
        assert_eq!(words, [1, 2, 3, 4], "receives {filters:?}");
        filters.rotate_left(1);
    }
    Ok(())
}

fn wildcards_keep_each_senders_order(cx: &Context) -> Result<()> {
    let (pattern, count) = (cx.fresh_pattern(), cx.by_effort(20, 100, 2000));
    let length = |number: usize| [8, 0, 300, 5000][number % 4];
    let message = |number| pattern.of(cx.me).of(number).bytes(length(number));
    let messages = Vec::from_iter((0..count).map(message));
    cx.world.scope(|scope| {
        for (tag, message) in (0..).zip(&messages) {
            scope.send(0, tag, message);
        }
        if cx.me == 0 {
            let (mut heard, mut target) = (vec![0; cx.size], [0; 5000]);
            for _ in 0..count * cx.size {
                let status = cx.world.recv(None, None, &mut target)?;
                let (source, number) = (status.source, heard[status.source]);
                assert_status(status, source, number as Tag, length(number));
                pattern.of(source).of(number).check(&target[..length(number)], "any source");
                heard[source] += 1;
            }
            assert_eq!(heard, vec![count; cx.size]);
        }
        Ok(())
    })
}

/// Flow control holds back payloads, but neither later messages nor collectives.
fn backlog_blocks_no_other_tag(cx: &Context) -> Result<()> {
    const LEN: usize = 20_000;
    let (pattern, total) = (cx.fresh_pattern(), (EAGER_BUDGET * 3 / 2).next_multiple_of(LEN));
    let (source, mut target) = (pattern.of(cx.me).bytes(total), vec![0; total]);
    cx.world.scope(|scope| {
        for message in source.chunks(LEN) {
            scope.send(cx.next, 1, message);
        }
        scope.send(cx.next, 2, &[42u8]);
        cx.world.barrier()?;
        let mut urgent = [0u8];
        cx.world.recv(cx.previous, 2, &mut urgent)?;
        assert_eq!(urgent, [42]);
        for message in target.chunks_mut(LEN) {
            scope.recv(cx.previous, 1, message);
        }
        Ok(())
    })?;
    pattern.of(cx.previous).check(&target, "the backlog");
    Ok(())
}

fn probe_consumes_nothing(cx: &Context) -> Result<()> {
    let world = cx.world;
    for len in PER_PROTOCOL {
        assert!(world.try_probe(None, None)?.is_none());
        world.barrier()?;
        let pattern = cx.fresh_pattern();
        let (source, mut target) = (pattern.of(cx.me).bytes(len), vec![0; len]);
        world.scope(|scope| {
            scope.send(cx.next, 5, &source);
            // Polling alone has to make progress.
            while len % 2 == 1 && world.try_probe(cx.previous, 5)?.is_none() {
                std::thread::yield_now();
            }
            assert_status(world.probe(None, None)?, cx.previous, 5, len);
            assert_status(world.probe(cx.previous, 5)?, cx.previous, 5, len);
            assert_status(world.try_probe(None, 5)?.unwrap(), cx.previous, 5, len);
            assert!(world.try_probe(None, 6)?.is_none());
            assert_eq!(world.try_probe(cx.me, None)?.is_some(), cx.size == 1);
            world.recv(cx.previous, 5, &mut target)
        })?;
        pattern.of(cx.previous).check(&target, "a probed message");
    }
    Ok(())
}

fn cancel_before_a_match(cx: &Context) -> Result<()> {
    let [mut first, mut second, mut third] = [[0u64]; 3];
    cx.world.scope(|scope| {
        scope.recv(cx.previous, 3, &mut first);
        let doomed = scope.recv(None, 3, &mut second);
        scope.recv(cx.previous, 3, &mut third);
        assert!(!doomed.is_done());
        let (status, returned) = doomed.cancel()?;
        assert!(status.is_none());
        returned[0] = 99;
        cx.world.barrier()?;
        cx.world.send(cx.next, 3, &[1u64])?;
        cx.world.send(cx.next, 3, &[2u64])
    })?;
    assert_eq!([first, second, third], [[1], [99], [2]]);
    Ok(())
}

/// The second message proves that the first has matched, though its bytes may be under way.
fn cancel_after_a_match(cx: &Context) -> Result<()> {
    for len in PER_PROTOCOL {
        let pattern = cx.fresh_pattern();
        let (source, mut target) = (pattern.of(cx.me).bytes(len), vec![0; len]);
        cx.world.scope(|scope| {
            let receive = scope.recv(cx.previous, None, &mut target);
            scope.send(cx.next, 1, &source);
            scope.send::<u8>(cx.next, 2, &[]);
            cx.world.recv::<u8>(cx.previous, 2, &mut [])?;
            let (status, target) = receive.cancel()?;
            assert_status(status.expect("it had matched"), cx.previous, 1, len);
            pattern.of(cx.previous).check(target, "a receive cancelled too late");
            Ok(())
        })?;
    }
    Ok(())
}

/// Whichever wins, the message arrives exactly once.
fn cancel_in_a_race(cx: &Context) -> Result<()> {
    for round in 0..cx.by_effort(8, 16, 400) {
        let (pattern, len) = (cx.fresh_pattern(), PER_PROTOCOL[round % PER_PROTOCOL.len()]);
        let (source, mut target) = (pattern.of(cx.me).bytes(len), vec![0; len]);
        cx.world.scope(|scope| {
            let receive = scope.recv(cx.previous, round as Tag, &mut target);
            scope.send(cx.next, round as Tag, &source);
            (0..round % 5).try_for_each(|_| cx.world.progress())?;
            let (status, target) = receive.cancel()?;
            if status.is_none() {
                assert!(target.iter().all(|&byte| byte == 0), "cancelled, yet written");
                cx.world.recv(cx.previous, round as Tag, target)?;
            }
            pattern.of(cx.previous).check(target, "a message that raced a cancel");
            Ok(())
        })?;
    }
    Ok(())
}

fn short_message_leaves_the_rest(cx: &Context) -> Result<()> {
    for len in PER_PROTOCOL {
        let pattern = cx.fresh_pattern();
        let (source, mut target) = (pattern.of(cx.me).bytes(len), pattern.bytes(LONG + 100));
        let mut expected = target.clone();
        pattern.of(cx.previous).fill(&mut expected[..len]);
        cx.world.scope(|scope| {
            scope.send(cx.next, 0, &source);
            let (status, whole) = scope.recv(cx.previous, 0, &mut target).wait()?;
            assert_status(status, cx.previous, 0, len);
            assert_same(whole, &expected, "a roomy receive");
            Ok(())
        })?;
    }
    Ok(())
}

/// The receiver gets the first part and an error. The sender and later messages are unaffected.
fn long_message_is_truncated(cx: &Context) -> Result<()> {
    let world = cx.world;
    let cuts = [(1, 0), (41, 40), (33_001, 5001), (LONG, 0), (LONG, 7), (LONG, LONG - 1)];
    for (memory, early) in Memory::PRIVATE.into_iter().flat_map(|m| [(m, true), (m, false)]) {
        let mut source = Private::new(world, memory, LONG)?;
        let mut target = Private::new(world, memory, LONG + 64)?;
        for (len, room) in cuts {
            let (pattern, target) = (cx.fresh_pattern(), &mut target[..len + 64]);
            pattern.of(cx.me).fill(&mut source[..len]);
            pattern.fill(target);
            let mut expected = target.to_vec();
            pattern.of(cx.previous).fill(&mut expected[..room]);
            let error = world.scope(|scope| {
                if early {
                    let receive = scope.recv(cx.previous, 0, &mut target[..room]);
                    world.barrier()?;
                    world.send(cx.next, 0, &source[..len])?;
                    Ok(receive.wait().err())
                } else {
                    scope.send(cx.next, 0, &source[..len]);
                    world.probe(cx.previous, 0)?;
                    Ok(world.recv(cx.previous, 0, &mut target[..room]).err())
                }
            })?;
            assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Truncated));
            assert_same(target, &expected, &format!("{len} bytes into {room} of {memory:?}"));
        }
    }
    Ok(())
}
