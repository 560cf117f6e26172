//! Many small items, each for some rank, sent in buckets.
//!
//! The ranks work in rounds: each draws items until a bucket is full, all swap their buckets, and
//! each handles what came. The first round in which no rank has an item is the last. So no rank gets
//! more than a round ahead of a slow one, which bounds the memory.
//!
//! With two hops the ranks stand in rows of about the square root of their number. An item first
//! goes ahead by whole rows, and then by the rest.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::collective::{Call, CallKind, Collective};
use crate::job::AbortOnUnwind;
use crate::memory::{Source, Span};
use crate::{Result, Team, memory};

/// What a rank draws in a round, unless that would make its buckets shorter or longer than these.
const ROUND_BYTES: usize = 1 << 20;
const SHORTEST_BUCKET: usize = 4 << 10;
const LONGEST_BUCKET: usize = 64 << 10;
const ITEMS: &str = "the items of an exchange";

/// An item with its destination on the first hop, and its origin on the second.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Routed<T> {
    item: T,
    rank: u32,
}

/// The two sets of buckets and the incoming of the latest exchange in one hop.
type Kept<T> = (Vec<Vec<T>>, Vec<Vec<T>>, Vec<T>);

/// Takes the items that a handler of [`Team::exchange`] sends on.
pub struct Outbox<T> {
    /// A bucket for each rank, or else one for each row.
    by_rank: Vec<Vec<T>>,
    by_row: Vec<Vec<Routed<T>>>,
    /// The items in a full bucket.
    capacity: usize,
    is_full: bool,
    me: usize,
    size: usize,
    row: usize,
    /// The first rank that was named and does not exist.
    unknown: Option<usize>,
}

impl<T: Pod> Outbox<T> {
    fn new(me: usize, size: usize, has_one_hop: bool) -> Self {
        let row = if has_one_hop { size } else { (size - 1).isqrt() + 1 };
        let bytes = (ROUND_BYTES / row).clamp(SHORTEST_BUCKET, LONGEST_BUCKET);
        Self {
            by_rank: vec![Vec::new(); if has_one_hop { size } else { 0 }],
            by_row: vec![Vec::new(); if has_one_hop { 0 } else { size.div_ceil(row) }],
            capacity: bytes.div_ceil(size_of::<T>().max(1)),
            is_full: false,
            me,
            size,
            row,
            unknown: None,
        }
    }

    /// Has `item` handled on `rank`, in this same exchange.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// world.exchange([(0, 3u32)], |_, hops, outbox| {
    ///     if hops > 0 {
    ///         outbox.push((world.rank() + 1) % world.size(), hops - 1);
    ///     }
    /// })?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn push(&mut self, rank: usize, item: T) {
        let Some(bucket) = self.by_rank.get_mut(rank) else { return self.push_routed(rank, item) };
        let is_last = bucket.len() + 1 >= self.capacity;
        push_to(bucket, item);
        if is_last {
            self.is_full = true;
        }
    }

    /// Takes items until a bucket is full, unless the handlers have filled one.
    #[inline(always)]
    fn draw(&mut self, items: &mut impl Iterator<Item = (usize, T)>) {
        while !self.is_full {
            // Only the last place of an allocation needs the general path, so a bucket may fill that far.
            let buckets = &mut self.by_rank[..];
            let stop = items.try_for_each(|(rank, item)| match buckets.get_mut(rank) {
                Some(bucket) if bucket.len() + 1 < bucket.capacity() => {
                    bucket.push(item);
                    Ok(())
                }
                _ => Err((rank, item)),
            });
            let Err((rank, item)) = stop else { break };
            self.push(rank, item);
        }
        self.is_full = false;
    }

    #[inline(never)]
    fn push_routed(&mut self, rank: usize, item: T) {
        if rank >= self.size {
            self.unknown.get_or_insert(rank);
            return;
        }
        let bucket = &mut self.by_row[distance(self.me, rank, self.size) / self.row];
        push_to(bucket, Routed { item, rank: rank as u32 });
        self.is_full |= bucket.len() == self.capacity;
    }
}

impl<T> fmt::Debug for Outbox<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").field("ranks", &self.size).finish_non_exhaustive()
    }
}

/// Handlers may push any number of items.
#[inline]
fn push_to<T>(bucket: &mut Vec<T>, item: T) {
    memory::or_abort(memory::reserve_one(bucket), ITEMS);
    bucket.push(item);
}

fn distance(from: usize, to: usize, size: usize) -> usize {
    if to >= from { to - from } else { to + size - from }
}

/// A profile counts only these parts, and leaves the program's handlers outside.
#[inline(always)]
#[track_caller]
fn communicate(team: &Team, bytes: usize, work: impl FnOnce(&mut Collective)) {
    let mut call = team.state.call("exchange", bytes);
    call.sample.is_first_part = false;
    team.within_collective(work)
}

/// Swaps buckets with the ranks at the multiples of a stride.
struct Hop<'a, U> {
    team: &'a Team<'a>,
    tag: u64,
    stride: usize,
    /// The nearest rank's first, which is this one.
    buckets: Vec<Vec<U>>,
    incoming: Vec<U>,
    /// For each bucket, twice its length, plus 1 if the sender knows of any item in this round.
    sent: Vec<u64>,
    received: Vec<u64>,
}

impl<'a, U: Pod> Hop<'a, U> {
    fn new(team: &'a Team, tag: u64, stride: usize, count: usize) -> Self {
        let (buckets, sent, received) = (vec![Vec::new(); count], vec![0; count], vec![0; count]);
        Self { team, tag, stride, buckets, incoming: Vec::new(), sent, received }
    }

    /// Empties the buckets, and shows `take` what each rank sent. Tells whether any knew of an item.
    #[inline(always)]
    #[track_caller]
    fn swap(&mut self, knows_of_items: bool, mut take: impl FnMut(usize, &[U])) -> bool {
        let Self { team, tag, stride, buckets, incoming, sent, received } = self;
        let is_busy = knows_of_items || buckets.iter().any(|bucket| !bucket.is_empty());
        sent.iter_mut()
            .zip(&*buckets)
            .for_each(|(word, bucket)| *word = 2 * bucket.len() as u64 + u64::from(is_busy));
        communicate(team, 0, |job| job.swap_words(*tag, *stride, sent, received));
        for (index, bucket) in buckets.iter_mut().enumerate().rev() {
            let (far, len) = (index * *stride, received[index] as usize / 2);
            if index > 0 && len + bucket.len() > 0 {
                memory::or_abort(memory::reserve(incoming, len), ITEMS);
                incoming.resize(incoming.len().max(len), U::zeroed());
                let (data, into) = (Source::of(bucket), Span::of_mut(&mut incoming[..len]));
                communicate(team, data.len(), |job| job.shift(*tag, far, data, into));
            }
            take(distance(far, team.rank(), team.size()), if index > 0 { &incoming[..len] } else { bucket });
            bucket.clear();
            // When all send to one rank after another, each bucket in turn gets a whole row's items.
            if size_of::<U>() * bucket.capacity() > 4 * LONGEST_BUCKET.max(size_of::<U>()) {
                *bucket = Vec::new();
            }
        }
        received.iter().any(|word| word % 2 == 1)
    }
}

/// Returns the first rank that was named and does not exist.
#[track_caller]
fn exchange<T: Pod>(
    team: &Team,
    items: impl Iterator<Item = (usize, T)>,
    mut handle: impl FnMut(usize, T, &mut Outbox<T>),
) -> Option<usize> {
    let (me, size, mut items) = (team.rank(), team.size(), items.fuse());
    let call = Call::new(CallKind::Exchange, 0, 0).of_elements::<T>();
    let first_part = team.state.call("exchange", 0);
    let tag = team.within_collective(|job| job.of::<T>().enter(call));
    drop(first_part);
    let mut outbox = Outbox::new(me, size, team.state.settings.exchanges_in_one_hop(size));

    if outbox.by_row.is_empty() {
        let mut hop = Hop::new(team, tag, 1, size);
        // Fresh pages would cost a short exchange more than its items do.
        let kept = team.state.kept_buckets.take().and_then(|kept| kept.downcast::<Kept<T>>().ok());
        if let Some(kept) = kept.filter(|kept| kept.0.len() == size) {
            (outbox.by_rank, hop.buckets, hop.incoming) = *kept;
        }
        loop {
            outbox.draw(&mut items);
            let (behind, ahead) = outbox.by_rank.split_at_mut(me);
            ahead
                .iter_mut()
                .chain(behind)
                .zip(&mut hop.buckets)
                .for_each(|(full, empty)| std::mem::swap(full, empty));
            if !hop.swap(false, |from, items| items.iter().for_each(|&item| handle(from, item, &mut outbox)))
            {
                hop.incoming.truncate(2 * outbox.capacity);
                hop.incoming.shrink_to(2 * outbox.capacity);
                team.state.kept_buckets.set(Some(Box::new((outbox.by_rank, hop.buckets, hop.incoming))));
                return outbox.unknown;
            }
        }
    }
    let mut by_rows = Hop::new(team, tag, outbox.row, outbox.by_row.len());
    let mut along = Hop::new(team, tag, 1, outbox.row);
    loop {
        outbox.draw(&mut items);
        std::mem::swap(&mut outbox.by_row, &mut by_rows.buckets);
        let is_busy = by_rows.swap(false, |from, items| {
            for &Routed { item, rank } in items {
                push_to(
                    &mut along.buckets[distance(me, rank as usize, size)],
                    Routed { item, rank: from as u32 },
                );
            }
        });
        let take = |_, items: &[Routed<T>]| {
            items.iter().for_each(|&Routed { item, rank }| handle(rank as usize, item, &mut outbox))
        };
        if !along.swap(is_busy, take) {
            return outbox.unknown;
        }
    }
}

impl Team<'_> {
    /// Sends each item to its rank, which calls `handle` with the sender, the item and an [`Outbox`]
    /// for further items. Collective: it returns when all have been handled, once each, in no
    /// particular order.
    ///
    /// ```no_run
    /// # fn histogram(world: &spmd::World, keys: &[usize], counts: &mut [u32]) -> spmd::Result<()> {
    /// let ranks = world.size();
    /// world.exchange(keys.iter().map(|&key| (key % ranks, key)), |_, key, _| counts[key / ranks] += 1)
    /// # }
    /// ```
    ///
    /// Items are drawn as there is room, so memory is bounded by a few MiB plus what handlers push.
    /// Handlers run only inside this call. A collective call or a panic in one
    /// ends the job. An item for a rank that does not exist is dropped, and is an error here once
    /// the others have been handled.
    #[track_caller]
    pub fn exchange<T: Pod>(
        &self,
        items: impl IntoIterator<Item = (usize, T)>,
        handle: impl FnMut(usize, T, &mut Outbox<T>),
    ) -> Result<()> {
        self.refuse_inside_exchange();
        self.state.is_exchanging.set(true);
        // No closure, which would lose the caller's site.
        let guard = AbortOnUnwind("exchange");
        let unknown = exchange(self, items.into_iter(), handle);
        std::mem::forget(guard);
        self.state.is_exchanging.set(false);
        match unknown {
            Some(rank) => Err(self.no_such_rank(rank)),
            None => Ok(()),
        }
    }
}
