//! The step in which all ranks put, get, send and receive in one scope.
//!
//! Every rank draws the same plan for the whole job and applies it to a model: a vector for each
//! region and a queue for each mailbox. It then performs its own operations and compares.

use std::ops::Range;

use fastrand::Rng;
use spmd::{Region, Result, Tag};

use super::step::Step;
use crate::cases::messages::assert_status;
use crate::context::Context;
use crate::memory::{Memory, Private};
use crate::pattern::{Pattern, assert_same};
use crate::sizes::LONG;

const LONGEST_REGION: usize = 400_000;
/// Every rank models all regions.
const ALL_REGIONS: usize = 64 * LONGEST_REGION;
const TAGS_PER_SENDER: usize = 3;
const GUARD: usize = 16;

#[derive(Clone, Copy, Debug)]
struct Envelope {
    from: usize,
    tag: Tag,
    len: usize,
}

#[derive(Debug)]
enum Action {
    Put { owner: usize, place: Range<usize> },
    Get { owner: usize, place: Range<usize> },
    Send { to: usize, tag: Tag },
    Receive { from: Option<usize>, tag: Option<Tag>, expected: Envelope },
}

struct Operation {
    action: Action,
    /// What is to be sent, or what the model says will come.
    payload: Vec<u8>,
}

pub struct Traffic<'w> {
    cx: &'w Context<'w>,
    region: Region<'w, u8>,
    model: Vec<Vec<u8>>,
}

impl<'w> Traffic<'w> {
    pub fn new(cx: &'w Context<'w>) -> Result<Self> {
        let len = LONGEST_REGION.min(ALL_REGIONS / cx.size);
        Ok(Self { cx, region: cx.world.region(len)?, model: vec![vec![0; len]; cx.size] })
    }

    pub fn round(&mut self, step: &Step) -> Result<()> {
        let (Self { cx, region, model }, what) = (self, format!("wrong data in {step:?}"));
        // Every rank must draw exactly the same numbers from the first.
        let [mut shared, mut own] = [cx.size, cx.me].map(|index| Rng::with_seed(step.pattern().word(index)));
        let mut one_sided = plan_one_sided(cx, &mut shared, model);
        own.shuffle(&mut one_sided);
        let (sends, receives) = plan_messages(cx, &mut shared);
        let operations = interleave(&mut own, vec![one_sided, sends, receives]);
        perform(cx, &mut own, region, &operations, &what)?;
        region.exclusive(|bytes| assert_same(bytes, &model[cx.me], &what))
    }
}

/// About as many of each order of magnitude.
fn draw_length(rng: &mut Rng) -> usize {
    let bits = rng.u32(..=LONG.ilog2() + 1);
    rng.usize(..=1 << bits).min(LONG)
}

/// Operations of one round have no order, so each gets a part of a region to itself.
fn plan_one_sided(cx: &Context, rng: &mut Rng, model: &mut [Vec<u8>]) -> Vec<Operation> {
    let mut operations = Vec::new();
    for (owner, region) in model.iter_mut().enumerate() {
        let mut start = rng.usize(..64);
        while start < region.len() {
            let place = start..region.len().min(start + draw_length(rng));
            start = place.end;
            let bytes = &mut region[place.clone()];
            let action = match rng.u8(..5) {
                0 | 1 => {
                    Pattern::new(rng.u64(..)).fill(bytes);
                    Action::Put { owner, place }
                }
                2 | 3 => Action::Get { owner, place },
                _ => continue,
            };
            if rng.usize(..cx.size) == cx.me {
                let payload = bytes.to_vec();
                operations.push(Operation { action, payload });
            }
        }
    }
    operations
}

/// Each tag has one sender, so timing never decides what a receive with one wildcard gets.
fn plan_messages(cx: &Context, rng: &mut Rng) -> (Vec<Operation>, Vec<Operation>) {
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for to in 0..cx.size {
        let mut mailbox = Vec::new();
        for _ in 0..rng.usize(..24) {
            let (from, len) = (rng.usize(..cx.size), draw_length(rng));
            let tag = (from * TAGS_PER_SENDER + rng.usize(..TAGS_PER_SENDER)) as Tag;
            let pattern = Pattern::new(rng.u64(..));
            mailbox.push((Envelope { from, tag, len }, pattern));
            if from == cx.me {
                let (action, payload) = (Action::Send { to, tag }, pattern.bytes(len));
                sends.push(Operation { action, payload });
            }
        }
        while !mailbox.is_empty() {
            let (aim, _) = mailbox[rng.usize(..mailbox.len())];
            let (from, tag) = match rng.u8(..3) {
                0 => (None, Some(aim.tag)),
                1 => (Some(aim.from), None),
                _ => (Some(aim.from), Some(aim.tag)),
            };
            let oldest = mailbox.iter().position(|(envelope, _)| {
                from.is_none_or(|from| from == envelope.from) && tag.is_none_or(|tag| tag == envelope.tag)
            });
            let (expected, pattern) = mailbox.remove(oldest.expect("the one aimed at matches"));
            if to == cx.me {
                let action = Action::Receive { from, tag, expected };
                let payload = pattern.bytes(expected.len);
                receives.push(Operation { action, payload });
            }
        }
    }
    (sends, receives)
}

/// Merges the lists at random, keeping the order within each.
fn interleave(rng: &mut Rng, mut lists: Vec<Vec<Operation>>) -> Vec<Operation> {
    let mut operations = Vec::new();
    loop {
        lists.retain(|list| !list.is_empty());
        match rng.choice(&mut lists) {
            Some(list) => operations.push(list.remove(0)),
            None => return operations,
        }
    }
}

fn perform(
    cx: &Context,
    rng: &mut Rng,
    region: &Region<'_, u8>,
    operations: &[Operation],
    what: &str,
) -> Result<()> {
    let world = cx.world;
    // For each operation: its memory, the place of the payload there, and what it must hold in the end.
    let mut blocks = Vec::new();
    for operation in operations {
        let start = GUARD + rng.usize(..64);
        let place = start..start + operation.payload.len();
        let mut after = Pattern::new(rng.u64(..)).bytes(place.end + GUARD);
        let memory = if rng.u8(..4) == 0 { Memory::Buffer } else { Memory::Heap };
        let mut block = Private::new(world, memory, after.len())?;
        block.copy_from_slice(&after);
        after[place.clone()].copy_from_slice(&operation.payload);
        if matches!(operation.action, Action::Put { .. } | Action::Send { .. }) {
            block.copy_from_slice(&after);
        }
        blocks.push((block, place, after));
    }

    world.scope(|scope| {
        let (mut puts, mut receives, mut envelopes) = (Vec::new(), Vec::new(), Vec::new());
        for (operation, (block, place, _)) in operations.iter().zip(&mut blocks) {
            let (bytes, blocking) = (&mut block[place.clone()], rng.u8(..4) == 0);
            let remote = |owner, place: &Range<usize>| region.at(owner).slice(place.clone());
            match operation.action {
                Action::Put { owner, ref place } if blocking => world.put(remote(owner, place), bytes)?,
                Action::Get { owner, ref place } if blocking => world.get(remote(owner, place), bytes)?,
                Action::Put { owner, ref place } => puts.push(Some(scope.put(remote(owner, place), bytes))),
                Action::Get { owner, ref place } => _ = scope.get(remote(owner, place), bytes),
                Action::Send { to, tag } => _ = scope.send(to, tag, bytes),
                Action::Receive { from, tag, expected } => {
                    receives.push(Some(scope.recv(from, tag, bytes)));
                    envelopes.push(expected);
                }
            }
            match rng.u8(..10) {
                0 => world.progress()?,
                1 => _ = scope.wait_any(&mut puts)?,
                _ => {}
            }
        }
        while let Some((index, (status, _))) = scope.wait_any(&mut receives)? {
            let Envelope { from, tag, len } = envelopes[index];
            assert_status(status, from, tag, len);
        }
        Ok(())
    })?;

    for (operation, (block, _, after)) in operations.iter().zip(&blocks) {
        assert_same(block, after, &format!("{what}, {:?}", operation.action));
    }
    Ok(())
}
