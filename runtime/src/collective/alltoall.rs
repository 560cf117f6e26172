//! A block from every rank to every rank.

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;

use super::counts::{Counts, WORD, in_bytes};
use super::execute::Refused;
use super::group::{Blocks, Group, Start, doublings, even};
use super::select::{Algorithm, Kind, POSTED_BLOCK, SHORT_BLOCK, select};
use super::{Call, CallKind, Collective};
use crate::memory::{Source, Span};
use crate::schedule::{Merge, Steps};

/// Short blocks in flight from a rank.
const WINDOW: usize = 16;
/// In place of a count, from a rank whose own do not fit.
const REFUSAL: usize = usize::MAX;
/// Uneven blocks up to here are padded and passed on, since each would cost a connection.
const LONGEST_PADDED: usize = SHORT_BLOCK / 4;

pub fn alltoall<'a>(
    steps: &mut impl Steps<'a>,
    group: Group,
    send: Source<'a>,
    receive: Span<'a>,
    block: usize,
) {
    let (send, receive) = (even(send, block), even(receive, block));
    match select(Kind::Alltoall, block, group.shape) {
        Algorithm::Doubling => bruck(steps, group, send, receive, block),
        _ => {
            post_ahead(steps, group, send);
            pairwise(steps, group, send, receive)
        }
    }
}

/// Sends the first window of short blocks.
#[inline(always)]
fn post_ahead<'a>(steps: &mut impl Steps<'a>, group: Group, send: Blocks<Source<'a>, impl Start>) {
    (1..group.size().min(1 + WINDOW)).for_each(|distance| post_if_short(steps, group, send, distance));
}

#[inline(always)]
fn post_if_short<'a>(
    steps: &mut impl Steps<'a>,
    group: Group,
    send: Blocks<Source<'a>, impl Start>,
    distance: usize,
) {
    let block = send.of(group.ahead(distance));
    if block.len() <= POSTED_BLOCK {
        steps.post(group.rank_ahead(distance), block);
    }
}

/// n - 1 steps of one block, after [`post_ahead`].
#[inline(always)]
fn pairwise<'a>(
    steps: &mut impl Steps<'a>,
    group: Group,
    send: Blocks<Source<'a>, impl Start>,
    receive: Blocks<Span<'a>, impl Start>,
) {
    steps.copy(send.of(group.me), receive.of(group.me));
    for distance in 1..group.size() {
        let (to, from) = (group.ahead(distance), group.behind(distance));
        let unsent = Some(send.of(to)).filter(|block| block.len() > POSTED_BLOCK).unwrap_or(Source::EMPTY);
        steps.exchange((group.members[to], unsent), (group.members[from], receive.of(from)), Merge::Replace);
        if distance + WINDOW < group.size() {
            post_if_short(steps, group, send, distance + WINDOW);
        }
    }
}

/// Bruck's log n steps of half the blocks. A block that has `distance` to go in all waits in the
/// place of the one that comes from as far, and moves once for each bit of that distance.
fn bruck<'a>(
    steps: &mut impl Steps<'a>,
    group: Group,
    send: Blocks<Source<'a>, impl Start>,
    receive: Blocks<Span<'a>, impl Start>,
    block: usize,
) {
    let place = |distance| receive.of(group.behind(distance));
    (0..group.size()).for_each(|distance| steps.copy(send.of(group.ahead(distance)), place(distance)));
    let [outgoing, incoming] = [(); 2].map(|()| even(steps.scratch(group.size() / 2 * block), block));
    for bit in doublings(group.size()) {
        let moving = (0..group.size()).filter(|distance| distance & bit != 0).enumerate();
        moving.clone().for_each(|(index, distance)| steps.copy(place(distance).source(), outgoing.of(index)));
        let [out, into] = [outgoing, incoming].map(|blocks| blocks.range(0, moving.clone().count()));
        steps.exchange((group.rank_ahead(bit), out.source()), (group.rank_behind(bit), into), Merge::Replace);
        moving.for_each(|(index, distance)| steps.copy(incoming.of(index).source(), place(distance)));
    }
}

/// What a rank tells each of the others before an `alltoallv` among many.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Announcement {
    /// In bytes, for that rank.
    count: usize,
    /// Of all this rank's blocks, capped. And how many are not empty.
    longest: u32,
    partners: u32,
}

/// Swaps the counts in log n steps. Also returns the length to which all blocks are to be padded, if they are.
fn announce<'a>(steps: &mut impl Steps<'a>, group: Group, counts: &[usize]) -> (Vec<usize>, Option<usize>) {
    let longest = counts.iter().map(|&count| count.min(LONGEST_PADDED + 1) as u32).fold(0, u32::max);
    let partners = counts.iter().filter(|&&count| count > 0).count() as u32;
    let block = size_of::<Announcement>();
    let [own, theirs] = [(); 2].map(|()| even(steps.scratch(group.size() * block), block));
    for (place, &count) in counts.iter().enumerate() {
        own.of(place).fill_from(Source::of(&[Announcement { count, longest, partners }]));
    }
    bruck(steps, group, even(own.all.source(), block), theirs, block);
    let all = theirs.all.source().to_vec::<Announcement>();
    let longest = all.iter().map(|it| it.longest as usize).fold(0, usize::max);
    let is_dense = all.iter().any(|it| it.partners as usize > WINDOW);
    (all.iter().map(|it| it.count).collect(), (is_dense && longest <= LONGEST_PADDED).then_some(longest))
}

fn padded<'a>(
    steps: &mut impl Steps<'a>,
    group: Group,
    send: Blocks<Source<'a>, impl Start>,
    receive: Blocks<Span<'a>, impl Start>,
    block: usize,
) {
    let [outgoing, incoming] = [(); 2].map(|()| even(steps.scratch(group.size() * block), block));
    (0..group.size()).for_each(|place| steps.copy(send.of(place), outgoing.of(place)));
    bruck(steps, group, even(outgoing.all.source(), block), incoming, block);
    (0..group.size()).for_each(|place| steps.copy(incoming.of(place).source(), receive.of(place)));
}

impl Collective<'_> {
    /// Without the spans this rank refuses.
    pub fn alltoall(&mut self, block: usize, spans: Option<(Source, Span)>) -> Result<(), Refused> {
        let (group, (send, receive)) = (self.team.group(), spans.unzip());
        self.run(Call::new(CallKind::Alltoall, 0, block), None, |steps| {
            let (send, receive) =
                (steps.given(send, group.size() * block), steps.given(receive, group.size() * block));
            alltoall(steps, group, send, receive, block);
            steps.outcome()
        })
    }

    /// Without the counts of `send` this rank refuses. The error is the first rank that did.
    pub fn alltoallv<T: Pod>(
        &mut self,
        send: &[T],
        counts: Option<Counts<&[usize]>>,
        into: &mut Vec<T>,
    ) -> Result<Vec<usize>, usize> {
        let group = self.team.group();
        let count_for = |place| counts.as_ref().map_or(REFUSAL, |counts| in_bytes::<T>(counts.each[place]));
        let words: SmallVec<[usize; WINDOW]> = (0..group.size()).map(count_for).collect();
        let nothing = vec![0; if counts.is_some() { 0 } else { group.size() }];
        let counts = counts.unwrap_or_else(|| Counts::new::<T>(&nothing));
        let (send, sent_words) = (counts.blocks(Source::of(send)), even(Source::of(&words), WORD));
        self.run(Call::new(CallKind::Alltoallv, 0, 0).counting::<T>(), None, |steps| {
            let (mut coming, padding) = if select(Kind::Alltoall, WORD, group.shape) == Algorithm::Doubling {
                let (coming, padding) = announce(steps, group, &words);
                if padding.is_none() {
                    post_ahead(steps, group, send);
                }
                (coming, padding)
            } else {
                // Among few ranks, short blocks follow their counts at once, which saves a latency.
                let received_words = even(steps.scratch(group.size() * WORD), WORD);
                post_ahead(steps, group, sent_words);
                post_ahead(steps, group, send);
                pairwise(steps, group, sent_words, received_words);
                (received_words.all.source().to_vec::<usize>(), None)
            };
            let refuser = coming.iter().position(|&count| count == REFUSAL);
            coming.iter_mut().filter(|count| **count == REFUSAL).for_each(|count| *count = 0);
            let coming = Counts::received::<T>(coming, group, CallKind::Alltoallv);
            match (coming.blocks(coming.resized(into)), padding) {
                (receive, Some(block)) => padded(steps, group, send, receive, block),
                (receive, None) => pairwise(steps, group, send, receive),
            }
            refuser.map_or(Ok(coming.each), Err)
        })
    }
}
