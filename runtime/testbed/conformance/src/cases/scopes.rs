//! Waiting: for one operation, any, all, or by leaving the scope.

use std::mem::forget;

use spmd::{ErrorKind, Result, Shared, Tag};

use super::messages::assert_status;
use super::{Case, case};
use crate::context::Context;
use crate::memory::contents;
use crate::sizes::{LONG, PER_PROTOCOL};

pub const CASES: &[Case] = &[
    case!(wait_returns_the_data),
    case!(polling_makes_progress),
    case!(wait_any_takes_what_is_done),
    case!(wait_all_covers_every_handle),
    case!(many_receives_share_one_view),
    case!(forgotten_handles_finish),
    case!(forgotten_handles_leave_their_errors),
    case!(inner_scope_waits_only_for_its_own),
    case!(outer_scope_is_usable_from_an_inner),
    case!(unclaimed_error_leaves_by_the_scope),
    case!(every_receive_from_itself_is_refused),
    case!(failed_body_gives_the_memory_back),
    case!(failed_bodies_withdraw_their_sends).only_if(|cx| cx.size > 1),
];

fn wait_returns_the_data(cx: &Context) -> Result<()> {
    let (pattern, mut region) = (cx.fresh_pattern(), cx.world.region(LONG)?);
    region.exclusive(|bytes| pattern.of(cx.me).fill(bytes))?;
    let mut targets = PER_PROTOCOL.map(|len| vec![0; len]);
    cx.world.scope(|scope| {
        let gets = targets.each_mut().map(|into| scope.get(region.at(cx.next), into));
        for (get, len) in gets.into_iter().zip(PER_PROTOCOL).rev() {
            let fetched = get.wait()?;
            assert_eq!(fetched.len(), len);
            pattern.of(cx.next).check(fetched, "a get that was waited for");
        }
        Ok(())
    })?;
    region.free()
}

fn polling_makes_progress(cx: &Context) -> Result<()> {
    let (pattern, region) = (cx.fresh_pattern(), cx.world.region(LONG)?);
    let (source, mut target) = (pattern.of(cx.me).bytes(LONG), vec![0; LONG]);
    cx.world.scope(|scope| {
        let receive = scope.recv(cx.previous, 0, &mut target);
        let send = scope.send(cx.next, 0, &source);
        let put = scope.put(region.at(cx.next), &source);
        while !(receive.is_done() && send.is_done() && put.is_done()) {
            std::thread::yield_now();
        }
        pattern.of(cx.previous).check(receive.wait()?.1, "a polled receive");
        cx.world.barrier()?;
        pattern.of(cx.previous).check(&contents(region.local()), "a polled put");
        Ok(())
    })?;
    region.free()
}

/// Only one message is sent at a time, so waiting for any other would hang.
fn wait_any_takes_what_is_done(cx: &Context) -> Result<()> {
    let mut words = [0usize; 4];
    cx.world.scope(|scope| {
        let post = |(tag, word)| Some(scope.recv(cx.previous, tag, word));
        let mut receives = Vec::from_iter((0..Tag::MAX).zip(words.chunks_mut(1)).map(post));
        for chosen in [2, 0, 3, 1] {
            cx.world.barrier()?;
            cx.world.send(cx.next, chosen as Tag, &[chosen + 100])?;
            let (index, (status, word)) = scope.wait_any(&mut receives)?.expect("some are left");
            assert_eq!((index, word[0]), (chosen, chosen + 100));
            assert_status(status, cx.previous, chosen as Tag, size_of::<usize>());
            assert!(receives[chosen].is_none());
        }
        assert!(scope.wait_any(&mut receives)?.is_none());
        assert!(scope.wait_any::<()>(&mut [])?.is_none());
        Ok(())
    })
}

fn wait_all_covers_every_handle(cx: &Context) -> Result<()> {
    let (pattern, mut region) = (cx.fresh_pattern(), cx.world.region(LONG)?);
    region.exclusive(|bytes| pattern.of(cx.me).fill(bytes))?;
    let source = pattern.of(cx.me).bytes(LONG);
    let (mut fetched, mut received) = (vec![0; LONG], vec![0; LONG]);
    let fetched = Shared::from_mut(&mut fetched);
    cx.world.scope(|scope| {
        scope.wait_all()?;
        let kept = scope.recv(cx.previous, 0, &mut received);
        scope.send(cx.next, 0, &source);
        scope.get_shared(region.at(cx.next), fetched);
        scope.wait_all()?;
        pattern.of(cx.next).check(&contents(fetched), "an ignored get");
        assert!(kept.is_done());
        pattern.of(cx.previous).check(kept.wait()?.1, "a kept receive");
        Ok(())
    })?;
    region.free()
}

fn many_receives_share_one_view(cx: &Context) -> Result<()> {
    for bytes in PER_PROTOCOL {
        let (pattern, mut received) = (cx.fresh_pattern(), vec![0; bytes]);
        let (source, view) = (pattern.of(cx.me).bytes(bytes), Shared::from_mut(&mut received));
        cx.world.scope(|scope| {
            let receives = [(); 3].map(|()| scope.recv_shared(cx.previous, 0, view));
            (0..3).for_each(|_| drop(scope.send(cx.next, 0, &source)));
            receives
                .into_iter()
                .try_for_each(|receive| receive.wait().map(|status| assert_eq!(status.bytes, bytes)))
        })?;
        pattern.of(cx.previous).check(&received, "receives into one view");
    }
    Ok(())
}

#[allow(clippy::forget_non_drop, reason = "holds whether or not a handle has a destructor")]
fn forgotten_handles_finish(cx: &Context) -> Result<()> {
    let (pattern, mut region) = (cx.fresh_pattern(), cx.world.region(2 * LONG)?);
    region.exclusive(|bytes| pattern.of(cx.me).fill(&mut bytes[..LONG]))?;
    let mut source = pattern.of(cx.me).bytes(LONG);
    let (mut fetched, mut received) = (vec![0; LONG], vec![0; LONG]);
    cx.world.scope(|scope| {
        forget(scope.send(cx.next, 0, &source));
        forget(scope.put(region.at(cx.next).slice(LONG..), &source));
        forget(scope.get(region.at(cx.next), &mut fetched));
        forget(scope.recv(cx.previous, 0, &mut received));
        Ok(())
    })?;
    source.fill(0);
    std::hint::black_box(&source);
    pattern.of(cx.next).check(&fetched, "a forgotten get");
    pattern.of(cx.previous).check(&received, "a forgotten receive");
    region.exclusive(|bytes| pattern.of(cx.previous).check(&bytes[LONG..], "a forgotten put"))?;
    region.free()
}

fn forgotten_handles_leave_their_errors(cx: &Context) -> Result<()> {
    let mut too_short = [0u8];
    let truncated = cx.world.scope(|scope| {
        forget(scope.recv(cx.previous, 0, &mut too_short));
        cx.world.send(cx.next, 0, &[1u8, 2])
    });
    assert_eq!(truncated.map_err(|error| error.kind()), Err(ErrorKind::Truncated));
    let refused = cx.world.scope(|scope| {
        forget(scope.send::<u8>(cx.size, 0, &[]));
        Ok(())
    });
    assert_eq!(refused.map_err(|error| error.kind()), Err(ErrorKind::NoSuchRank));
    Ok(())
}

fn inner_scope_waits_only_for_its_own(cx: &Context) -> Result<()> {
    let (mut outer_word, mut inner_word) = ([0u8], [0u8]);
    cx.world.scope(|outer| {
        let unmatched = outer.recv(cx.previous, 1, &mut outer_word);
        cx.world.scope(|inner| {
            inner.recv(cx.previous, 2, &mut inner_word);
            inner.send(cx.next, 2, &[22u8]);
            inner.wait_all()
        })?;
        assert_eq!(inner_word, [22]);
        assert!(!unmatched.is_done());
        cx.world.barrier()?;
        cx.world.send(cx.next, 1, &[11u8])
    })?;
    assert_eq!(outer_word, [11]);
    Ok(())
}

/// An operation belongs to the scope that it was posted on, not to the innermost. It outlives the
/// inner scope, though both were lent the same memory.
fn outer_scope_is_usable_from_an_inner(cx: &Context) -> Result<()> {
    let pattern = cx.fresh_pattern();
    let source = &pattern.of(cx.me).bytes(LONG);
    let (mut first, mut second) = (vec![0; LONG], vec![0; LONG]);
    cx.world.scope(|outer| {
        cx.world.scope(|inner| {
            inner.send(cx.next, 1, source);
            outer.send(cx.next, 2, source);
            inner.recv(cx.previous, 1, &mut first);
            Ok(())
        })?;
        cx.world.barrier()?;
        cx.world.recv(cx.previous, 2, &mut second)
    })?;
    pattern.of(cx.previous).check(&first, "the inner scope's message");
    pattern.of(cx.previous).check(&second, "the outer scope's message");
    Ok(())
}

fn unclaimed_error_leaves_by_the_scope(cx: &Context) -> Result<()> {
    let (mut too_short, mut fitting) = ([0u8], [0u8; 2]);
    let outcome = cx.world.scope(|scope| {
        scope.recv(cx.previous, 0, &mut too_short);
        scope.recv(cx.previous, 0, &mut fitting);
        scope.send(cx.next, 0, &[1u8, 2]);
        scope.send(cx.next, 0, &[3u8, 4]);
        Ok(())
    });
    assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::Truncated));
    assert_eq!((too_short, fitting), ([1], [3, 4]));
    Ok(())
}

/// Receives that nothing matched are cancelled, and the rest finishes.
fn failed_body_gives_the_memory_back(cx: &Context) -> Result<()> {
    let (pattern, mut region) = (cx.fresh_pattern(), cx.world.region(5000)?);
    region.exclusive(|bytes| pattern.of(cx.me).fill(bytes))?;
    let (mut fetched, mut abandoned, mut later) = ([0; 5000], [0u8], [0u8]);
    let outcome = cx.world.scope(|scope| {
        scope.recv(cx.previous, 0, &mut abandoned);
        scope.get(region.at(cx.next), &mut fetched);
        cx.world.send::<u8>(cx.size, 0, &[])
    });
    assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::NoSuchRank));
    pattern.of(cx.next).check(&fetched, "a get in a scope that failed");
    cx.world.barrier()?;
    cx.world.scope(|scope| {
        scope.send(cx.next, 0, &[5u8]);
        cx.world.recv(cx.previous, 0, &mut later)
    })?;
    assert_eq!((abandoned, later), ([0], [5]));
    region.free()
}

/// All ranks fail with long sends that nothing has matched. Those of the outer scope stay.
fn failed_bodies_withdraw_their_sends(cx: &Context) -> Result<()> {
    let (world, pattern) = (cx.world, cx.fresh_pattern());
    let (withdrawn, mut found) = (vec![0u8; LONG], vec![0; LONG]);
    let (in_buffer, kept) = (world.buffer::<u8>(LONG)?, pattern.of(cx.me).bytes(LONG));
    world.scope(|outer| {
        outer.send(cx.next, 0, &kept);
        let outcome = world.scope(|inner| {
            // More than a small link has room to announce.
            for _ in 0..cx.by_effort(2, 20, 100) {
                inner.send(cx.next, 0, &withdrawn);
                inner.send(cx.next, 1, &in_buffer);
            }
            world.send::<u8>(cx.size, 0, &[])
        });
        assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::NoSuchRank));
        world.barrier()?;
        world.recv(cx.previous, None, &mut found)
    })?;
    pattern.of(cx.previous).check(&found, "the message that was not withdrawn");
    Ok(())
}

fn every_receive_from_itself_is_refused(cx: &Context) -> Result<()> {
    let outcome = cx.world.scope(|scope| {
        (0..3).for_each(|_| _ = scope.recv_vec::<u8>(cx.me, 0));
        Ok(())
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Deadlock);
    Ok(())
}
