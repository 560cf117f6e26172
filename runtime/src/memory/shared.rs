use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;

use super::Span;

/// A view of local memory that peers may be reading or writing. It copies values in and out and
/// never hands out a reference, so a race gives a mix of old and new bytes and nothing worse.
///
/// Like a slice, it panics on an index out of bounds.
#[derive(Clone, Copy, Debug)]
pub struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    memory: PhantomData<&'a [Cell<T>]>,
}

impl<'a, T: Pod> Shared<'a, T> {
    /// # Safety
    /// The elements stay valid for `'a`, and no reference to them exists meanwhile.
    pub(crate) unsafe fn from_raw(start: *mut T, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    /// Views an ordinary slice, so that many operations can use it at once.
    pub fn from_mut(slice: &'a mut [T]) -> Self {
        Self { len: slice.len(), start: slice.as_mut_ptr(), memory: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of the view.
    #[must_use]
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let (Range { start, end }, len) = (bounds(range, self.len), self.len);
        assert!(start <= end && end <= len, "{start}..{end} is out of bounds for {len} elements");
        Self { start: self.start.wrapping_add(start), len: end - start, ..self }
    }

    /// Reads one element. An aligned one of 1, 2, 4 or 8 bytes is read in one access, and what
    /// follows in the program is read after it.
    #[track_caller]
    pub fn load(&self, index: usize) -> T {
        let mut value = [T::zeroed()];
        self.slice(index..).read(&mut value);
        value[0]
    }

    /// Writes one element. An aligned one of 1, 2, 4 or 8 bytes is written in one access, after
    /// what precedes it in the program.
    #[track_caller]
    pub fn store(&self, index: usize, value: T) {
        self.slice(index..).write(&[value]);
    }

    /// Reads the first `into.len()` elements.
    #[track_caller]
    pub fn read(&self, into: &mut [T]) {
        let source = self.slice(..into.len()).span();
        // SAFETY: both are borrowed for the call, and any bytes make a `T`.
        unsafe { Span::of_mut(into).load_acquire(source) }
    }

    /// Writes the first `data.len()` elements.
    #[track_caller]
    pub fn write(&self, data: &[T]) {
        // SAFETY: both are borrowed for the call, and no reference points into the view.
        unsafe { self.slice(..data.len()).span().store_release(Span::of(data)) }
    }

    pub(crate) fn span(&self) -> Span {
        Span { start: self.start.cast(), len: self.len * size_of::<T>() }
    }
}

/// The range with its open ends filled in. It is not checked against `len`.
#[inline]
pub(crate) fn bounds(range: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    start..end
}
