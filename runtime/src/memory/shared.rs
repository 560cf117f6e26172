use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

use bytemuck::Pod;

use super::{Source, Span};

/// Runs `$body` on the element as an atomic integer, if it has the size and alignment of one. That
/// is a plain move which, unlike a copy, leaves the values of a loop in their registers.
macro_rules! as_atomic {
    ($element:ident, |$word:ident| $body:expr) => {
        as_atomic!($element, $word, $body, AtomicU8 AtomicU16 AtomicU32 AtomicU64)
    };
    ($element:ident, $word:ident, $body:expr, $($atomic:ident)*) => {$(
        if (size_of::<T>(), align_of::<T>()) == (size_of::<$atomic>(), align_of::<$atomic>()) {
            // SAFETY: the element is in the view and aligned, and no reference points at it.
            let $word = unsafe { $atomic::from_ptr($element.cast()) };
            $body;
        }
    )*};
}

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
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let mut values = [1.5, 2.5, 3.5];
    /// let view = spmd::Shared::from_mut(&mut values);
    /// # Ok(()) }
    /// ```
    pub fn from_mut(slice: &'a mut [T]) -> Self {
        Self { len: slice.len(), start: slice.as_mut_ptr(), memory: PhantomData }
    }

    /// The number of elements.
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let mut values = [1.5, 2.5, 3.5];
    /// let view = spmd::Shared::from_mut(&mut values);
    /// assert_eq!(view.len(), 3);
    /// # Ok(()) }
    /// ```
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let mut values = [1.5, 2.5, 3.5];
    /// let view = spmd::Shared::from_mut(&mut values);
    /// assert!(view.slice(3..).is_empty());
    /// # Ok(()) }
    /// ```
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of the view.
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let mut values = [1.5, 2.5, 3.5];
    /// let view = spmd::Shared::from_mut(&mut values);
    /// assert_eq!(view.slice(1..).load(0), 2.5);
    /// # Ok(()) }
    /// ```
    #[must_use]
    #[inline]
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let (Range { start, end }, len) = (bounds(range, self.len), self.len);
        assert!(start <= end && end <= len, "{start}..{end} is out of bounds for {len} elements");
        Self { start: self.start.wrapping_add(start), len: end - start, ..self }
    }

    /// Reads one element. An aligned one of 1, 2, 4 or 8 bytes is read in one access, and what
    /// follows in the program is read after it.
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let mut values = [1.5, 2.5, 3.5];
    /// let view = spmd::Shared::from_mut(&mut values);
    /// assert_eq!(view.load(2), 3.5);
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn load(&self, index: usize) -> T {
        let element = self.element(index);
        as_atomic!(element, |word| return bytemuck::pod_read_unaligned(
            &word.load(Ordering::Acquire).to_ne_bytes()
        ));
        let mut value = [T::zeroed()];
        self.slice(index..).read(&mut value);
        value[0]
    }

    /// Writes one element. An aligned one of 1, 2, 4 or 8 bytes is written in one access, after
    /// what precedes it in the program.
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let mut values = [1.5, 2.5, 3.5];
    /// let view = spmd::Shared::from_mut(&mut values);
    /// view.store(2, 0.0);
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn store(&self, index: usize, value: T) {
        let element = self.element(index);
        as_atomic!(element, |word| return word
            .store(bytemuck::pod_read_unaligned(bytemuck::bytes_of(&value)), Ordering::Release));
        self.slice(index..).write(&[value]);
    }

    /// Reads the first `into.len()` elements.
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let mut values = [1.5, 2.5, 3.5];
    /// let view = spmd::Shared::from_mut(&mut values);
    /// let mut first_two = [0.0; 2];
    /// view.read(&mut first_two);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn read(&self, into: &mut [T]) {
        let source = self.slice(..into.len()).span().source();
        Span::of_mut(into).load_acquire(source)
    }

    /// Writes the first `data.len()` elements.
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let mut values = [1.5, 2.5, 3.5];
    /// let view = spmd::Shared::from_mut(&mut values);
    /// view.write(&[0.0, 0.0]);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn write(&self, data: &[T]) {
        self.slice(..data.len()).span().store_release(Source::of(data))
    }

    #[inline(always)]
    #[track_caller]
    fn element(&self, index: usize) -> *mut T {
        #[cold]
        #[track_caller]
        fn refuse(index: usize, len: usize) -> ! {
            panic!("{index} is out of bounds for {len} elements")
        }
        if index >= self.len {
            refuse(index, self.len)
        }
        self.start.wrapping_add(index)
    }

    #[inline]
    pub(crate) fn span(&self) -> Span<'a> {
        // SAFETY: the elements last for `'a` without references, and any bytes make a `T`.
        unsafe { Span::from_raw(self.start.cast(), self.len * size_of::<T>()) }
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
