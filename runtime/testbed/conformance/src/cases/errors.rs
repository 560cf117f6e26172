//! A bad argument gives an error, moves nothing and leaves the job usable.

use std::ops::Bound;

use spmd::{ErrorKind, Remote, Result, Shared, World};

use super::{Case, case};
use crate::context::Context;

pub const CASES: &[Case] = &[case!(no_such_rank), case!(out_of_bounds), case!(too_much_memory)];

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind) {
    assert_eq!(outcome.err().map(|error| error.kind()), Some(kind));
}

/// Tries every form of put and get of two words.
fn assert_unreachable(world: &World, remote: Remote<'_, u64>, kind: ErrorKind) -> Result<()> {
    let (mut words, mut more) = ([7u64; 2], [7u64; 2]);
    assert_fails(world.put(remote, &words), kind);
    assert_fails(world.get(remote, &mut words), kind);
    let view = Shared::from_mut(&mut words);
    assert_fails(world.put_shared(remote, view), kind);
    assert_fails(world.get_shared(remote, view), kind);
    // An error that `wait` claimed does not come back at the end of the scope.
    world.scope(|scope| {
        assert_fails(scope.put(remote, &[7, 7]).wait(), kind);
        assert_fails(scope.get(remote, &mut more).wait(), kind);
        assert_fails(scope.put_shared(remote, view).wait(), kind);
        assert_fails(scope.get_shared(remote, view).wait(), kind);
        Ok(())
    })?;
    let ignored = world.scope(|scope| {
        scope.put(remote, &[7, 7]);
        Ok(())
    });
    assert_fails(ignored, kind);
    assert_eq!([words, more], [[7; 2]; 2]);
    Ok(())
}

fn no_such_rank(cx: &Context) -> Result<()> {
    let (world, kind) = (cx.world, ErrorKind::NoSuchRank);
    let region = world.region::<u64>(2)?;
    // The middle one is rank 0 when cut to 32 bits.
    for rank in [cx.size, 1 << 32, usize::MAX] {
        assert_unreachable(world, region.at(rank), kind)?;
        let mut word = [0u8];
        assert_fails(world.send(rank, 0, &word), kind);
        assert_fails(world.recv(rank, 0, &mut word), kind);
        assert_fails(world.probe(rank, 0), kind);
        assert_fails(world.try_probe(rank, 0), kind);
        world.scope(|scope| {
            assert_fails(scope.send(rank, 0, &[0u8]).wait(), kind);
            assert_fails(scope.recv(rank, 0, &mut word).wait(), kind);
            Ok(())
        })?;
    }
    let message = world.send::<u8>(4242, 0, &[]).unwrap_err().to_string();
    assert!(message.contains("4242"), "the rank is not named: {message}");
    region.free()
}

fn out_of_bounds(cx: &Context) -> Result<()> {
    let mut region = cx.world.region::<u64>(8)?;
    let whole = region.at(cx.next);
    // This offset is 0 again once it is multiplied by the size of an element.
    let wraps = 1 << 61;
    for remote in [
        whole.slice(7..),
        whole.slice(..1),
        whole.slice(7..9),
        whole.slice(9..),
        whole.slice((Bound::Included(5), Bound::Excluded(2))),
        whole.slice(..=usize::MAX),
        whole.slice(wraps..wraps + 2),
        whole.slice(2..4).slice(1..3),
        whole.slice(..100).slice(..2),
    ] {
        assert_unreachable(cx.world, remote, ErrorKind::OutOfBounds)?;
    }
    cx.world.put(whole.slice(8..), &[])?;
    region.exclusive(|words| assert_eq!(words, [0; 8]))?;
    region.free()
}

fn too_much_memory(cx: &Context) -> Result<()> {
    let petabyte = 1 << 50;
    assert_fails(cx.world.buffer::<u8>(petabyte), ErrorKind::Memory);
    assert_fails(cx.world.region::<u8>(petabyte), ErrorKind::Memory);
    for overflowing in [(1 << 61) + 1, usize::MAX] {
        assert!(cx.world.buffer::<u64>(overflowing).is_err());
        assert!(cx.world.region::<u64>(overflowing).is_err());
    }
    cx.world.region::<u8>(1)?.free()
}
