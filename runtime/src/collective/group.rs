//! The ranks and the blocks of memory that an algorithm works on.

use super::select::Shape;
use crate::memory::Span;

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
    pub fn flattened(self) -> Self {
        Self { shape: Shape { hosts: self.size(), ..self.shape }, ..self }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The place so far round the ring, which is at most one lap.
    #[inline]
    pub fn ahead(&self, distance: usize) -> usize {
        let place = self.me + distance;
        if place < self.size() { place } else { place - self.size() }
    }

    #[inline]
    pub fn behind(&self, distance: usize) -> usize {
        self.ahead(self.size() - distance)
    }

    #[inline]
    pub fn rank_ahead(&self, distance: usize) -> usize {
        self.members[self.ahead(distance)]
    }

    #[inline]
    pub fn rank_behind(&self, distance: usize) -> usize {
        self.members[self.behind(distance)]
    }
}

/// Memory with a block for each rank. `start` gives the byte at which each begins, and the last ends.
#[derive(Clone, Copy)]
pub struct Blocks<S, F> {
    pub all: S,
    pub start: F,
}

pub trait Start: Fn(usize) -> usize + Copy {}
impl<F: Fn(usize) -> usize + Copy> Start for F {}

pub fn even<S>(all: S, block: usize) -> Blocks<S, impl Start> {
    Blocks { all, start: move |place| place * block }
}

impl<'a, Access: Copy, F: Start> Blocks<Span<'a, Access>, F> {
    #[inline(always)]
    pub fn of(&self, place: usize) -> Span<'a, Access> {
        self.range(place, place + 1)
    }

    #[inline(always)]
    pub fn range(&self, first: usize, end: usize) -> Span<'a, Access> {
        let start = (self.start)(first);
        self.all.part(start, (self.start)(end) - start)
    }
}

/// The most whole elements that fit `bytes`, in bytes. At least one.
#[inline]
pub fn whole_elements(bytes: usize, element: usize) -> usize {
    let whole = if element.is_power_of_two() { bytes & !(element - 1) } else { bytes - bytes % element };
    whole.max(element)
}

/// 1, 2, 4 and so on, below `size`.
#[inline]
pub fn doublings(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|dimension| 1 << dimension)
}
