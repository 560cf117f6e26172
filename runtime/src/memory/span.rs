//! Borrowed bytes that a peer or a NIC may be using too.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use bytemuck::Pod;

use super::copy::copy;

#[derive(Clone, Copy)]
pub enum Writable {}
#[derive(Clone, Copy)]
pub enum ReadOnly {}

/// Like a slice of cells, it may be copied and may overlap others, and never gives a reference.
///
/// A `'static` one has been [lent](Self::lend), or lies in a link's or the arena's own memory. Whoever
/// holds it forgets it when its operation finishes, its packet is released or its block is freed.
#[derive(Clone, Copy)]
pub struct Span<'a, Access = Writable> {
    start: *mut u8,
    len: usize,
    memory: PhantomData<(&'a [Cell<u8>], Access)>,
}

pub type Source<'a> = Span<'a, ReadOnly>;

impl<'a, Access> Span<'a, Access> {
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), len: 0, memory: PhantomData };

    /// # Safety
    /// The bytes allow this access for as long as the span is used, and no reference conflicts with it.
    pub unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    /// # Safety
    /// Every operation that gets the span finishes before the bytes are freed or used otherwise.
    pub unsafe fn lend(self) -> Span<'static, Access> {
        Span { start: self.start, len: self.len, memory: PhantomData }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn source(self) -> Source<'a> {
        Span { start: self.start, len: self.len, memory: PhantomData }
    }

    /// At most `len` bytes from `offset` on.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        let len = len.min(self.len.saturating_sub(offset));
        Self { start: self.start.wrapping_add(offset), len, ..self }
    }

    /// The bytes from `offset` on.
    #[inline]
    pub fn after(self, offset: usize) -> Self {
        self.part(offset, usize::MAX)
    }

    /// Pieces of `len` bytes, of which the last may be shorter.
    #[inline]
    pub fn pieces(self, len: usize) -> impl Iterator<Item = Self>
    where
        Self: Copy,
    {
        let rests = std::iter::successors(Some(self), move |rest| Some(rest.after(len)));
        rests.take_while(|rest| !rest.is_empty()).map(move |rest| rest.part(0, len))
    }

    #[inline]
    pub fn overlaps<Other>(self, other: Span<Other>) -> bool {
        let (one, two) = (self.start as usize, other.start as usize);
        one < two + other.len && two < one + self.len
    }
}

impl<'a> Source<'a> {
    #[inline]
    pub fn of<T: Pod>(data: &'a [T]) -> Self {
        Self { start: data.as_ptr().cast_mut().cast(), len: size_of_val(data), memory: PhantomData }
    }

    /// The first bytes, and zeroes where there are too few.
    #[inline]
    pub fn read<T: Pod>(self) -> T {
        let mut value = [T::zeroed()];
        Span::of_mut(&mut value).fill_from(self);
        value[0]
    }

    /// Copies the whole elements.
    pub fn append_to<T: Pod>(self, vector: &mut Vec<T>) {
        let count = self.len / size_of::<T>();
        vector.reserve(count);
        // SAFETY: there is room for so many more, and any bytes make a `T`.
        unsafe {
            copy(self.start, vector.as_mut_ptr().add(vector.len()).cast(), count * size_of::<T>());
            vector.set_len(vector.len() + count);
        }
    }

    pub fn to_vec<T: Pod>(self) -> Vec<T> {
        let mut vector = Vec::new();
        self.append_to(&mut vector);
        vector
    }
}

impl<'a> From<Span<'a>> for Source<'a> {
    fn from(span: Span<'a>) -> Self {
        span.source()
    }
}

impl<'a> Span<'a> {
    #[inline]
    pub fn of_mut<T: Pod>(data: &'a mut [T]) -> Self {
        Self { len: size_of_val(data), start: data.as_mut_ptr().cast(), memory: PhantomData }
    }

    /// Stores as much of `source` as fits.
    #[inline(always)]
    pub fn fill_from(self, source: Source) {
        // SAFETY: the length fits both spans, and this one is writable.
        unsafe { copy(source.start, self.start, self.len.min(source.len)) }
    }

    /// [`Self::fill_from`] for memory that peers poll: whoever sees these bytes also sees all that
    /// this rank wrote before. The fence is free on x86-64, and needed on aarch64.
    #[inline(always)]
    pub fn store_release(self, source: Source) {
        fence(Ordering::Release);
        self.fill_from(source)
    }

    /// The reading counterpart of [`Self::store_release`].
    #[inline(always)]
    pub fn load_acquire(self, source: Source) {
        self.fill_from(source);
        fence(Ordering::Acquire);
    }

    /// The first word, if there is one and it is aligned.
    #[inline]
    pub fn word(self) -> Option<&'a AtomicU64> {
        let word = self.start.cast::<u64>();
        // SAFETY: the word lies in the span, and is aligned.
        (self.len >= size_of::<u64>() && word.is_aligned()).then(|| unsafe { AtomicU64::from_ptr(word) })
    }
}
