//! What the algorithms are written in.

use super::select::Shape;
use crate::memory::Span;

/// What becomes of the bytes that were there before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Merge {
    Replace,
    /// Combined, with the new bytes as the first operand.
    Before,
    /// Combined, with the new bytes as the second.
    After,
}

impl Merge {
    /// Both partners put the lower rank's value first, so that they get the same bits.
    pub fn in_order(theirs: usize, mine: usize) -> Self {
        if theirs < mine { Self::Before } else { Self::After }
    }
}

/// Peers are ranks of the job, and an empty span is neither sent nor received. An algorithm names
/// only parts of the spans that it was given, and of its scratch memory.
pub trait Steps {
    /// Sends while it receives. The spans are apart, or else start together.
    fn exchange(&mut self, send: (usize, Span), receive: (usize, Span), merge: Merge);
    /// Starts a send. The data must stay as it is until the next [`Self::settle`], or the end.
    fn post(&mut self, to: usize, data: Span);
    fn settle(&mut self);
    /// As if `from`, which lies apart from `into`, had been received there.
    fn merge(&mut self, from: Span, into: Span, merge: Merge);
    /// Memory for the rest of the collective.
    fn scratch(&mut self, bytes: usize) -> Span;

    #[inline(always)]
    fn send(&mut self, to: usize, data: Span) {
        self.exchange((to, data), (to, Span::EMPTY), Merge::Replace);
    }

    #[inline(always)]
    fn receive(&mut self, from: usize, into: Span, merge: Merge) {
        self.exchange((from, Span::EMPTY), (from, into), merge);
    }

    #[inline(always)]
    fn copy(&mut self, from: Span, into: Span) {
        self.merge(from, into, Merge::Replace);
    }
}

/// The ranks that run an algorithm: a team, its ranks on this host, or one leader from each host.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub me: usize,
    /// The job's rank of each.
    pub members: &'a [usize],
    pub shape: Shape,
}

impl Group<'_> {
    /// The same ranks, for an algorithm that takes no notice of their hosts.
    #[inline(always)]
    pub fn flattened(self) -> Self {
        Self { shape: Shape { hosts: 1, ..self.shape }, ..self }
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The place so far round the ring, which is at most one lap.
    #[inline(always)]
    pub fn ahead(&self, distance: usize) -> usize {
        let place = self.me + distance;
        if place < self.size() { place } else { place - self.size() }
    }

    #[inline(always)]
    pub fn behind(&self, distance: usize) -> usize {
        self.ahead(self.size() - distance)
    }
}

/// Memory with a block for each rank. `start` gives the byte at which each begins, and the last ends.
#[derive(Clone, Copy)]
pub struct Blocks<F> {
    pub all: Span,
    pub start: F,
}

pub trait Start: Fn(usize) -> usize + Copy {}
impl<F: Fn(usize) -> usize + Copy> Start for F {}

#[inline(always)]
pub fn even(all: Span, block: usize) -> Blocks<impl Start> {
    Blocks { all, start: move |place| place * block }
}

impl<F: Start> Blocks<F> {
    #[inline(always)]
    pub fn of(&self, place: usize) -> Span {
        self.range(place, place + 1)
    }

    #[inline(always)]
    pub fn range(&self, first: usize, end: usize) -> Span {
        let start = (self.start)(first);
        self.all.part(start, (self.start)(end) - start)
    }
}

/// The most whole elements that fit `bytes`, in bytes. At least one.
#[inline(always)]
pub fn whole_elements(bytes: usize, element: usize) -> usize {
    let whole = if element.is_power_of_two() { bytes & !(element - 1) } else { bytes - bytes % element };
    whole.max(element)
}

#[inline(always)]
pub fn segments(data: Span, len: usize) -> impl Iterator<Item = Span> {
    let rests = std::iter::successors(Some(data), move |rest| Some(rest.after(len)));
    rests.take_while(|rest| rest.len > 0).map(move |rest| rest.part(0, len))
}

/// 1, 2, 4 and so on, below `size`.
#[inline(always)]
pub fn doublings(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|dimension| 1 << dimension)
}
