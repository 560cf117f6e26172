//! The lengths of uneven blocks.

use bytemuck::Pod;
use smallvec::SmallVec;

use super::CallKind;
use super::group::{Blocks, Group, Start};
use crate::job;
use crate::memory::{self, Span};

/// The size of a count.
pub const WORD: usize = size_of::<usize>();

/// Counts travel in bytes, so that ranks whose elements differ in size can take part together.
pub fn in_bytes<T>(count: usize) -> usize {
    count * size_of::<T>().max(1)
}

/// `Each` holds a count of elements for each rank.
pub struct Counts<Each = Vec<usize>> {
    pub each: Each,
    /// In elements, with the total last.
    starts: SmallVec<[usize; 17]>,
    element: usize,
}

impl Counts {
    /// Undoes [`in_bytes`] for the count of each rank.
    #[inline]
    pub fn received<T>(mut counts: Vec<usize>, group: Group, kind: CallKind) -> Self {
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
        Self::new::<T>(counts)
    }

    /// [`Self::received`] for the one count that a root has sent.
    pub(super) fn from_root<T>(bytes: usize, group: Group, root: usize, kind: CallKind) -> Self {
        Self::received::<T>(vec![bytes], Group { members: &group.members[root..], ..group }, kind)
    }
}

impl<Each: AsRef<[usize]>> Counts<Each> {
    #[inline]
    pub fn new<T>(each: Each) -> Self {
        let mut starts: SmallVec<[usize; 17]> = SmallVec::from_elem(0, each.as_ref().len() + 1);
        each.as_ref()
            .iter()
            .enumerate()
            .for_each(|(place, &count)| starts[place + 1] = starts[place].saturating_add(count));
        Self { each, starts, element: size_of::<T>() }
    }

    #[inline]
    pub fn total(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    pub(super) fn resized<'a, T: Pod>(&self, all: &'a mut Vec<T>) -> Span<'a> {
        memory::or_abort(memory::reserve(all, self.total()), "the result of a collective");
        all.resize(self.total(), T::zeroed());
        Span::of_mut(all)
    }

    #[inline]
    pub(super) fn blocks<S>(&self, all: S) -> Blocks<S, impl Start> {
        let (starts, element) = (&self.starts[..], self.element);
        Blocks { all, start: move |place| starts[place] * element }
    }
}
