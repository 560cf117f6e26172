//! Every byte of a put or get arrives, and no other byte changes.

use memmap2::MmapMut;
use spmd::{Remote, Result, Shared, World};

use super::{Case, case};
use crate::context::Context;
use crate::layout::{self, Batch};
use crate::memory::{Memory, Private, contents};
use crate::pattern::assert_same;
use crate::sizes::{self, LONG, PER_PROTOCOL};

pub const CASES: &[Case] = &[
    case!(every_size),
    case!(every_memory_and_handle),
    case!(to_oneself),
    case!(from_read_only_memory),
    case!(source_is_free_after_a_put),
    case!(many_gets_into_one_place),
];

#[derive(Clone, Copy, Debug)]
enum Handle {
    Blocking,
    Explicit,
    Implicit,
}

const HANDLES: [Handle; 3] = [Handle::Blocking, Handle::Explicit, Handle::Implicit];

/// The memory on the caller's side, and the form in which the call gets it.
#[derive(Clone, Copy, Debug)]
enum Near {
    Slice(Memory),
    View(Memory),
}

const NEAR_SIDES: [Near; 5] = [
    Near::Slice(Memory::Heap),
    Near::Slice(Memory::Buffer),
    Near::View(Memory::Heap),
    Near::View(Memory::Buffer),
    Near::View(Memory::Region),
];

fn every_size(cx: &Context) -> Result<()> {
    let sizes = cx.by_effort(sizes::edges(), sizes::word_edges(), sizes::dense());
    let handles = cx.by_effort(&[Handle::Implicit][..], &[Handle::Implicit], &HANDLES[..2]);
    put_and_get(cx, 1, Near::Slice(Memory::Heap), handles, &sizes)
}

fn every_memory_and_handle(cx: &Context) -> Result<()> {
    let sizes = cx.by_effort(PER_PROTOCOL.into(), PER_PROTOCOL.into(), sizes::edges());
    for (number, near) in NEAR_SIDES.into_iter().enumerate() {
        let handles = cx.by_effort(&HANDLES[number % 3..][..1], &HANDLES, &HANDLES);
        put_and_get(cx, 1, near, handles, &sizes)?;
    }
    Ok(())
}

fn to_oneself(cx: &Context) -> Result<()> {
    put_and_get(cx, 0, Near::Slice(Memory::Heap), &HANDLES[..2], &PER_PROTOCOL)?;
    put_and_get(cx, 0, Near::View(Memory::Region), &HANDLES[2..], &PER_PROTOCOL)
}

/// A NIC refuses to register such memory for writing.
fn from_read_only_memory(cx: &Context) -> Result<()> {
    for batch in layout::batches(&PER_PROTOCOL) {
        let (pattern, far) = (cx.fresh_pattern(), cx.world.region(batch.len)?);
        let mut source = MmapMut::map_anon(batch.len).unwrap();
        pattern.of(cx.me).fill(&mut source);
        let source = source.make_read_only().unwrap();
        let outcome = batch.outcome(pattern.of(cx.previous));
        far.local().write(&outcome.before());
        cx.world.barrier()?;
        put_slices(cx.world, Handle::Blocking, &batch, far.at(cx.next), &source)?;
        cx.world.barrier()?;
        outcome.check(&contents(far.local()), "a put from read-only memory");
        far.free()?;
    }
    Ok(())
}

fn source_is_free_after_a_put(cx: &Context) -> Result<()> {
    let far = cx.world.region(LONG)?;
    for memory in Memory::PRIVATE {
        let mut source = Private::new(cx.world, memory, LONG)?;
        for len in PER_PROTOCOL {
            let pattern = cx.fresh_pattern();
            pattern.of(cx.me).fill(&mut source[..len]);
            cx.world.put(far.at(cx.next), &source[..len])?;
            source[..len].fill(0);
            cx.world.barrier()?;
            let found = contents(far.local().slice(..len));
            pattern.of(cx.previous).check(&found, "a put whose source was then cleared");
            cx.world.barrier()?;
        }
    }
    far.free()
}

fn many_gets_into_one_place(cx: &Context) -> Result<()> {
    let (pattern, mut far) = (cx.fresh_pattern(), cx.world.region(5000)?);
    far.exclusive(|bytes| pattern.of(cx.me).fill(bytes))?;
    let mut target = vec![0; far.len()];
    let view = Shared::from_mut(&mut target);
    cx.world.scope(|scope| {
        for _ in 0..cx.by_effort(50, 200, 1000) {
            scope.get_shared(far.at(cx.next), view);
        }
        Ok(())
    })?;
    assert_same(&target, &pattern.of(cx.next).bytes(far.len()), "overlapping gets");
    far.free()
}

/// Every rank puts to, then gets from, the rank `distance` above it.
fn put_and_get(cx: &Context, distance: usize, near: Near, handles: &[Handle], sizes: &[usize]) -> Result<()> {
    let world = cx.world;
    let above = (cx.me + distance) % cx.size;
    let below = (cx.me + cx.size - distance) % cx.size;
    let batches = layout::batches(sizes);
    let len = layout::longest(&batches);
    let region = world.region::<u8>(2 * len)?;
    let (remote, far) = (region.at(above).slice(..len), region.local().slice(..len));
    let (Near::Slice(memory) | Near::View(memory)) = near;
    let private = (memory != Memory::Region).then(|| Private::new(world, memory, len));
    let mut private = private.transpose()?;

    for batch in &batches {
        for &handle in handles {
            // Fills the near side with `start`, puts or gets, and returns what it then holds.
            let mut transfer = |put: bool, start: Vec<u8>| {
                let slice = private.as_mut().map(|bytes| &mut bytes[..batch.len]);
                let view = match (near, slice) {
                    (Near::Slice(_), Some(slice)) => {
                        slice.copy_from_slice(&start);
                        match put {
                            true => put_slices(world, handle, batch, remote, slice)?,
                            false => get_slices(world, handle, batch, remote, slice)?,
                        }
                        return Ok::<_, spmd::Error>(slice.to_vec());
                    }
                    (_, Some(slice)) => Shared::from_mut(slice),
                    (_, None) => region.local().slice(len..len + batch.len),
                };
                view.write(&start);
                transfer_views(world, handle, batch, remote, view, put)?;
                Ok(contents(view))
            };
            let far = far.slice(..batch.len);

            let pattern = cx.fresh_pattern();
            let outcome = batch.outcome(pattern.of(below));
            far.write(&outcome.before());
            world.barrier()?;
            let source = transfer(true, pattern.of(cx.me).bytes(batch.len))?;
            world.barrier()?;
            outcome.check(&contents(far), &format!("{handle:?} put from {near:?}"));
            pattern.of(cx.me).check(&source, "the source of a put");

            let pattern = cx.fresh_pattern();
            let outcome = batch.outcome(pattern.of(above));
            far.write(&pattern.of(cx.me).bytes(batch.len));
            world.barrier()?;
            let target = transfer(false, outcome.before())?;
            outcome.check(&target, &format!("{handle:?} get into {near:?}"));
            world.barrier()?;
            pattern.of(cx.me).check(&contents(far), "the source of a get");
        }
    }
    region.free()
}

fn put_slices(
    world: &World,
    handle: Handle,
    batch: &Batch,
    remote: Remote<'_, u8>,
    block: &[u8],
) -> Result<()> {
    world.scope(|scope| {
        let mut kept = Vec::new();
        for slot in &batch.slots {
            let (to, data) = (remote.slice(slot.target.clone()), &block[slot.source.clone()]);
            match handle {
                Handle::Blocking => world.put(to, data)?,
                Handle::Explicit => kept.push(scope.put(to, data)),
                Handle::Implicit => _ = scope.put(to, data),
            }
        }
        kept.into_iter().rev().try_for_each(|put| put.wait())
    })
}

fn get_slices(
    world: &World,
    handle: Handle,
    batch: &Batch,
    remote: Remote<'_, u8>,
    block: &mut [u8],
) -> Result<()> {
    world.scope(|scope| {
        let mut kept = Vec::new();
        for (slot, into) in batch.slots.iter().zip(batch.targets(block)) {
            let from = remote.slice(slot.source.clone());
            match handle {
                Handle::Blocking => world.get(from, into)?,
                Handle::Explicit => kept.push(scope.get(from, into)),
                Handle::Implicit => _ = scope.get(from, into),
            }
        }
        kept.into_iter().rev().try_for_each(|get| get.wait().map(drop))
    })
}

fn transfer_views(
    world: &World,
    handle: Handle,
    batch: &Batch,
    remote: Remote<'_, u8>,
    block: Shared<'_, u8>,
    put: bool,
) -> Result<()> {
    world.scope(|scope| {
        let mut kept = Vec::new();
        for slot in &batch.slots {
            let (source, target) = (slot.source.clone(), slot.target.clone());
            let (far, near) = if put { (target, source) } else { (source, target) };
            let (far, near) = (remote.slice(far), block.slice(near));
            match (handle, put) {
                (Handle::Blocking, true) => world.put_shared(far, near)?,
                (Handle::Blocking, false) => world.get_shared(far, near)?,
                (Handle::Explicit, true) => kept.push(scope.put_shared(far, near)),
                (Handle::Explicit, false) => kept.push(scope.get_shared(far, near)),
                (Handle::Implicit, true) => _ = scope.put_shared(far, near),
                (Handle::Implicit, false) => _ = scope.get_shared(far, near),
            }
        }
        kept.into_iter().rev().try_for_each(|pending| pending.wait())
    })
}
