//! A block from every rank to every rank.

use bytemuck::Pod;
use smallvec::SmallVec;

use super::execute::Refused;
use super::select::{Algorithm, Kind, POSTED_BLOCK, select};
use super::steps::{Blocks, Group, Merge, Start, Steps, doublings, even};
use super::{Call, CallKind, Collective};
use crate::job;
use crate::memory::{self, Span};

/// Short blocks in flight from a rank.
const WINDOW: usize = 16;
/// In place of a count, from a rank whose own do not fit.
const REFUSAL: usize = usize::MAX;

/// Counts travel in bytes, so that ranks whose elements differ in size can take part together.
#[inline]
pub fn in_bytes<T>(count: usize) -> usize {
    count * size_of::<T>().max(1)
}

/// Undoes [`in_bytes`] for the count of each rank.
#[inline]
pub fn into_elements<T>(counts: &mut [usize], group: Group, kind: CallKind) {
    let size = in_bytes::<T>(1);
    for (count, rank) in counts.iter_mut().zip(group.members) {
        if !count.is_multiple_of(size) {
            job::abort(format_args!(
                "in {}, rank {rank} sends {count} bytes, which do not divide into elements of {size}. Use \
                 one element type on all ranks.",
                kind.name()
            ));
        }
        *count /= size;
    }
}

/// Where uneven blocks start.
pub struct Counts {
    /// In elements, with the total last.
    starts: SmallVec<[usize; WINDOW + 1]>,
    element: usize,
}

impl Counts {
    #[inline]
    pub fn new<T>(counts: &[usize]) -> Self {
        let mut starts: SmallVec<[usize; WINDOW + 1]> = SmallVec::from_elem(0, counts.len() + 1);
        (0..counts.len()).for_each(|place| starts[place + 1] = starts[place].saturating_add(counts[place]));
        Self { starts, element: size_of::<T>() }
    }

    #[inline]
    pub fn total(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    pub(super) fn resized<T: Pod>(&self, all: &mut Vec<T>) -> Span {
        memory::or_abort(memory::reserve(all, self.total()), "the result of a collective");
        all.resize(self.total(), T::zeroed());
        Span::of_mut(all)
    }

    #[inline]
    pub(super) fn blocks(&self, all: Span) -> Blocks<impl Start> {
        let (starts, element) = (&self.starts[..], self.element);
        Blocks { all, start: move |place| starts[place] * element }
    }
}

#[inline(always)]
pub fn alltoall(steps: &mut impl Steps, group: Group, send: Span, receive: Span, block: usize) {
    let (send, receive) = (even(send, block), even(receive, block));
    match select(Kind::Alltoall, block, group.shape) {
        Algorithm::Doubling => bruck(steps, group, send, receive, block),
        _ => pairwise(steps, group, send, receive),
    }
}

/// n - 1 steps of one block. Short blocks are sent a window ahead.
#[inline(always)]
fn pairwise(steps: &mut impl Steps, group: Group, send: Blocks<impl Start>, receive: Blocks<impl Start>) {
    (1..group.size().min(1 + WINDOW)).for_each(|distance| post_if_short(steps, group, send, distance));
    steps.copy(send.of(group.me), receive.of(group.me));
    for distance in 1..group.size() {
        finish_pair(steps, group, send, receive, distance);
        if distance + WINDOW < group.size() {
            post_if_short(steps, group, send, distance + WINDOW);
        }
    }
}

#[inline(always)]
fn post_if_short(steps: &mut impl Steps, group: Group, send: Blocks<impl Start>, distance: usize) {
    let to = group.ahead(distance);
    if send.of(to).len <= POSTED_BLOCK {
        steps.post(group.members[to], send.of(to));
    }
}

#[inline(always)]
fn finish_pair(
    steps: &mut impl Steps,
    group: Group,
    send: Blocks<impl Start>,
    receive: Blocks<impl Start>,
    distance: usize,
) {
    let (to, from) = (group.ahead(distance), group.behind(distance));
    let unsent = Some(send.of(to)).filter(|block| block.len > POSTED_BLOCK).unwrap_or(Span::EMPTY);
    steps.exchange((group.members[to], unsent), (group.members[from], receive.of(from)), Merge::Replace);
}

/// Bruck's log n steps of half the blocks. A block that has `distance` to go in all waits in the
/// place of the one that comes from as far, and moves once for each bit of that distance.
fn bruck(
    steps: &mut impl Steps,
    group: Group,
    send: Blocks<impl Start>,
    receive: Blocks<impl Start>,
    block: usize,
) {
    let place = |distance| receive.of(group.behind(distance));
    (0..group.size()).for_each(|distance| steps.copy(send.of(group.ahead(distance)), place(distance)));
    let [outgoing, incoming] = [(); 2].map(|()| even(steps.scratch(group.size() / 2 * block), block));
    for bit in doublings(group.size()) {
        let moving = (0..group.size()).filter(|distance| distance & bit != 0).enumerate();
        let count = moving
            .clone()
            .inspect(|&(index, distance)| steps.copy(place(distance), outgoing.of(index)))
            .count();
        let (to, from) = (group.members[group.ahead(bit)], group.members[group.behind(bit)]);
        steps.exchange((to, outgoing.range(0, count)), (from, incoming.range(0, count)), Merge::Replace);
        moving.for_each(|(index, distance)| steps.copy(incoming.of(index), place(distance)));
    }
}

impl Collective<'_> {
    /// Without the slices this rank refuses.
    pub fn alltoall(&mut self, block: usize, slices: Option<(&[u8], &mut [u8])>) -> Result<(), Refused> {
        let group = self.team.group();
        let (send, receive) = slices.map(|(send, receive)| (Span::of(send), Span::of_mut(receive))).unzip();
        // SAFETY: the slices are borrowed for the call, and only the mutable one is written.
        unsafe {
            self.run(Call::new(CallKind::Alltoall, 0, block), None, |steps| {
                let [send, receive] = [send, receive].map(|memory| steps.given(memory, group.size() * block));
                alltoall(steps, group, send, receive, block);
                steps.outcome()
            })
        }
    }

    /// Without the counts of `send` this rank refuses. The error is the first rank that did.
    pub fn alltoallv<T: Pod>(
        &mut self,
        send: &[T],
        counts: Option<(&[usize], Counts)>,
        into: &mut Vec<T>,
    ) -> Result<Vec<usize>, usize> {
        let (group, word) = (self.team.group(), size_of::<usize>());
        let (counts, starts): (SmallVec<[usize; WINDOW]>, _) = match counts {
            Some((counts, starts)) => (counts.iter().map(|&count| in_bytes::<T>(count)).collect(), starts),
            None => (SmallVec::from_elem(REFUSAL, group.size()), Counts::new::<T>(&vec![0; group.size()])),
        };
        let (send, mut coming) = (starts.blocks(Span::of(send)), vec![0; group.size()]);
        let (told, heard) = (even(Span::of(&counts), word), even(Span::of_mut(&mut coming), word));
        // SAFETY: as for `alltoall`; the vectors are not touched while a step uses them.
        let refuser = unsafe {
            self.run(Call::new(CallKind::Alltoallv, 0, 0).counting::<T>(), None, |steps| {
                // Among few ranks, short blocks follow their counts at once, which saves a latency.
                let (is_early, others) =
                    (select(Kind::Alltoall, word, group.shape) != Algorithm::Doubling, 1..group.size());
                if is_early {
                    for distance in others.clone() {
                        post_if_short(steps, group, told, distance);
                        post_if_short(steps, group, send, distance);
                    }
                    steps.copy(told.of(group.me), heard.of(group.me));
                    others.clone().for_each(|distance| finish_pair(steps, group, told, heard, distance));
                } else {
                    bruck(steps, group, told, heard, word);
                }
                let refuser = coming.iter().position(|&count| count == REFUSAL);
                coming.iter_mut().filter(|count| **count == REFUSAL).for_each(|count| *count = 0);
                into_elements::<T>(&mut coming, group, CallKind::Alltoallv);
                let starts = Counts::new::<T>(&coming);
                let receive = starts.blocks(starts.resized(into));
                if is_early {
                    steps.copy(send.of(group.me), receive.of(group.me));
                    others.for_each(|distance| finish_pair(steps, group, send, receive, distance));
                } else {
                    pairwise(steps, group, send, receive);
                }
                refuser
            })
        };
        refuser.map_or(Ok(coming), Err)
    }
}
