//! Every byte of a message arrives, and no other byte changes.

use memmap2::MmapMut;
use spmd::{Result, Status, Tag};

use super::{Case, case};
use crate::context::Context;
use crate::layout::{self, Batch};
use crate::memory::{Memory, with_slices};
use crate::sizes::{self, LONG, PER_PROTOCOL};

pub const CASES: &[Case] = &[
    case!(every_size),
    case!(every_memory),
    case!(to_oneself),
    case!(from_read_only_memory),
    case!(one_source_to_all),
];

const READY: Tag = Tag::MAX;
const HEAP: (Memory, Memory) = (Memory::Heap, Memory::Heap);

/// When receives are posted, relative to the arrival of their messages.
#[derive(Clone, Copy, Debug)]
enum Receive {
    Early,
    Late,
}

/// Whom this rank sends to and receives from.
#[derive(Clone, Copy)]
struct Peers {
    to: usize,
    from: usize,
}

fn ring(cx: &Context) -> Peers {
    let (to, from) = (cx.next, cx.previous);
    Peers { to, from }
}

fn every_size(cx: &Context) -> Result<()> {
    let sizes = cx.by_effort(sizes::edges(), sizes::word_edges(), sizes::dense());
    exchange(cx, ring(cx), HEAP, &sizes)
}

fn every_memory(cx: &Context) -> Result<()> {
    let sizes = cx.by_effort(PER_PROTOCOL.into(), PER_PROTOCOL.into(), sizes::edges());
    for source in Memory::ALL {
        for target in Memory::ALL {
            exchange(cx, ring(cx), (source, target), &sizes)?;
        }
    }
    Ok(())
}

fn to_oneself(cx: &Context) -> Result<()> {
    let (to, from) = (cx.me, cx.me);
    for memory in Memory::ALL {
        exchange(cx, Peers { to, from }, (memory, memory), &PER_PROTOCOL)?;
    }
    Ok(())
}

/// A NIC refuses to register such memory for writing.
fn from_read_only_memory(cx: &Context) -> Result<()> {
    for batch in layout::batches(&PER_PROTOCOL) {
        let pattern = cx.fresh_pattern();
        let mut source = MmapMut::map_anon(batch.len).unwrap();
        pattern.of(cx.me).fill(&mut source);
        let source = source.make_read_only().unwrap();
        let outcome = batch.outcome(pattern.of(cx.previous));
        let mut target = outcome.before();
        receive_early(cx, ring(cx), &batch, &source, &mut target)?;
        outcome.check(&target, "a message from read-only memory");
    }
    Ok(())
}

/// Overlapping parts of one slice are lent many times over.
fn one_source_to_all(cx: &Context) -> Result<()> {
    let pattern = cx.fresh_pattern();
    let source = pattern.of(cx.me).bytes(LONG + cx.size);
    let mut targets = vec![vec![0u8; LONG + cx.me]; cx.size];
    cx.world.scope(|scope| {
        for (peer, target) in targets.iter_mut().enumerate() {
            scope.send(peer, 0, &source[..LONG + peer]);
            scope.recv(peer, 0, target);
        }
        Ok(())
    })?;
    for (peer, target) in targets.iter().enumerate() {
        pattern.of(peer).check(target, &format!("the message from rank {peer}"));
    }
    Ok(())
}

fn exchange(cx: &Context, peers: Peers, memories: (Memory, Memory), sizes: &[usize]) -> Result<()> {
    let batches = layout::batches(sizes);
    with_slices(cx.world, memories, layout::longest(&batches), |source, target| {
        for batch in &batches {
            let (source, target) = (&mut source[..batch.len], &mut target[..batch.len]);
            for receive in [Receive::Early, Receive::Late] {
                let pattern = cx.fresh_pattern();
                let outcome = batch.outcome(pattern.of(peers.from));
                pattern.of(cx.me).fill(source);
                target.copy_from_slice(&outcome.before());
                match receive {
                    Receive::Early => receive_early(cx, peers, batch, source, target)?,
                    Receive::Late => receive_late(cx, peers, batch, source, target)?,
                }
                outcome.check(target, &format!("message {memories:?}, receive {receive:?}"));
                pattern.of(cx.me).check(source, "the source of a send");
            }
        }
        Ok(())
    })
}

/// Non-blocking receives, then blocking sends.
fn receive_early(cx: &Context, peers: Peers, batch: &Batch, source: &[u8], target: &mut [u8]) -> Result<()> {
    let world = cx.world;
    world.scope(|scope| {
        let post = |(tag, target)| scope.recv(peers.from, tag, target);
        let receives = Vec::from_iter((0..Tag::MAX).zip(batch.targets(target)).map(post));
        scope.send::<u8>(peers.from, READY, &[]);
        world.recv::<u8>(peers.to, READY, &mut [])?;
        for (tag, slot) in (0..).zip(&batch.slots) {
            world.send(peers.to, tag, &source[slot.source.clone()])?;
        }
        for (tag, receive) in (0..).zip(receives) {
            let (status, target) = receive.wait()?;
            assert_status(status, peers.from, tag, target.len());
        }
        Ok(())
    })
}

/// Non-blocking sends, then blocking receives once the last message is there.
fn receive_late(cx: &Context, peers: Peers, batch: &Batch, source: &[u8], target: &mut [u8]) -> Result<()> {
    let world = cx.world;
    world.scope(|scope| {
        for (tag, slot) in (0..).zip(&batch.slots) {
            scope.send(peers.to, tag, &source[slot.source.clone()]);
        }
        world.probe(peers.from, batch.slots.len() as Tag - 1)?;
        for (tag, target) in (0..).zip(batch.targets(target)) {
            assert_status(world.recv(peers.from, tag, target)?, peers.from, tag, target.len());
        }
        Ok(())
    })
}

#[track_caller]
pub fn assert_status(status: Status, source: usize, tag: Tag, bytes: usize) {
    let found = (status.source, status.tag, status.bytes);
    assert_eq!(found, (source, tag, bytes), "(source, tag, bytes)");
}
