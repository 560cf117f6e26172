//! The memory that the runtime hands out, and the views of it on other ranks.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::time::Instant;

use bytemuck::Pod;

use super::state::State;
use crate::collective::{Call, CallKind, Part};
use crate::error::Located;
use crate::job::AbortOnUnwind;
use crate::memory::{Shared, Span, bounds, page_size};
use crate::transport::RemoteAddress;
use crate::{Error, ErrorKind, Result, World};

pub(super) enum Target<'a> {
    Mapped(Span<'a>),
    Network(usize, RemoteAddress),
}

/// An array of the same length on every rank, which any rank may read or write at any time.
///
/// Peers may go on using it after one rank has dropped it. Once all have, the world's next
/// [`barrier`](crate::Team::barrier) or [`region`](World::region) frees it. [`free`](Self::free) does so at once.
pub struct Region<'w, T> {
    world: &'w World,
    number: usize,
    parts: Box<[Part]>,
    len: usize,
    elements: PhantomData<T>,
}

/// A range of one rank's part of a [`Region`]: the far end of a put or get.
///
/// A rank or range that does not exist is an error of the operation that uses it.
#[derive(Clone, Copy)]
pub struct Remote<'a, T> {
    region: &'a Region<'a, T>,
    rank: usize,
    /// The start of that rank's part, or null. A long copy evicts the region's table from the cache.
    mapped: *mut u8,
    /// In elements. `start > end` marks a range that was out of bounds.
    start: usize,
    end: usize,
}

#[track_caller]
pub(super) fn bytes_of<T>(len: usize) -> Result<usize> {
    let (size, align) = (size_of::<T>(), align_of::<T>());
    if align > page_size() {
        return Err(Error::new(
            ErrorKind::InvalidArgument,
            format_args!("an alignment of {align} bytes is more than a page"),
        ));
    }
    let too_many = || format!("{len} elements of {size} bytes are more than memory can hold");
    len.checked_mul(size).ok_or_else(|| Error::new(ErrorKind::Memory, too_many())).located()
}

impl World {
    /// Makes a zeroed, page-aligned region of `len` elements on every rank. Collective: if any rank
    /// lacks the memory, all get the same error.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let region = world.region::<f64>(100)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn region<T: Pod>(&self, len: usize) -> Result<Region<'_, T>> {
        let _call = self.state.call("region", 0);
        let bytes = self.accepted(CallKind::Region, bytes_of::<T>(len))?;
        let call = Call::new(CallKind::Region, 0, bytes);
        let element = self.state.enter(|runtime| runtime.element::<T>());
        let made = self.collectively(|job| job.make_region(call, element, self.host_ranks().len()));
        let parts = match made {
            Ok(parts) => parts,
            Err((failed, cause)) => return Err(self.refusal_from(failed, cause)?),
        };
        let number = self.state.regions_made.replace(self.state.regions_made.get() + 1);
        Ok(Region { world: self, number, parts, len, elements: PhantomData })
    }

    /// Collective. Gives every rank the reason why rank `failed` could not make a region.
    #[cold]
    #[track_caller]
    fn refusal_from(&self, failed: usize, cause: Option<Error>) -> Result<Error> {
        let mut text = cause.map(|cause| cause.message().to_owned()).unwrap_or_default().into_bytes();
        let mut len = [text.len()];
        self.broadcast(failed, &mut len)?;
        text.resize(len[0], 0);
        self.broadcast(failed, &mut text)?;
        self.state.peer_error_at.set((failed != self.rank()).then(Instant::now));
        let (cause, host) = (String::from_utf8_lossy(&text), self.host_of(failed).unwrap_or_default());
        Ok(Error::new(ErrorKind::Memory, format_args!("{cause} (For a region, at rank {failed} on {host}.)")))
    }
}

impl<T: Pod> Region<'_, T> {
    /// The number of elements on each rank.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// assert_eq!(world.region::<f64>(100)?.len(), 100);
    /// # Ok(()) }
    /// ```
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// assert!(world.region::<f64>(0)?.is_empty());
    /// # Ok(()) }
    /// ```
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The part on `rank`, which may be this one.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let region = world.region::<f64>(100)?;
    /// world.put(region.at(1), &[1.5])?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn at(&self, rank: usize) -> Remote<'_, T> {
        let mapped = self.parts.get(rank).map_or(std::ptr::null_mut(), |part| part.mapped);
        Remote { region: self, rank, mapped, start: 0, end: self.len }
    }

    /// This rank's part.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let region = world.region::<f64>(100)?;
    /// let first = region.local().load(0);
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn local(&self) -> Shared<'_, T> {
        // SAFETY: the memory is freed, or lent as a slice, only by calls that end this borrow.
        unsafe { Shared::from_raw(self.own_start(), self.len) }
    }

    /// Lends this rank's part as a plain slice. Collective: between two barriers, while no rank
    /// can put or get. A panic in `f` ends the job.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let mut region = world.region::<f64>(100)?;
    /// let total: f64 = region.exclusive(|values| values.iter().sum())?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn exclusive<R>(&mut self, f: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.meet("exclusive", CallKind::EnterExclusive);
        // SAFETY: every rank holds its handle on this region by `&mut`, so it has no view of it and
        // no operation on it in flight, and it can start none until all pass the second barrier.
        let elements = unsafe { std::slice::from_raw_parts_mut(self.own_start(), self.len) };
        let result = AbortOnUnwind("Region::exclusive").around(|| f(elements));
        self.meet("exclusive", CallKind::LeaveExclusive);
        Ok(result)
    }

    /// Gives the memory back. Collective.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let region = world.region::<f64>(100)?;
    /// region.free()?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn free(mut self) -> Result<()> {
        let _call = self.world.state.call("free", 0);
        self.meet("free", CallKind::Free);
        let parts = std::mem::take(&mut self.parts);
        self.world.collectively(|job| job.free_region(&parts));
        Ok(())
    }

    fn own_start(&self) -> *mut T {
        self.parts[self.world.rank()].mapped.cast()
    }

    #[track_caller]
    fn meet(&self, name: &'static str, kind: CallKind) {
        let mut call = self.world.state.call(name, 0);
        call.sample.is_first_part = kind != CallKind::LeaveExclusive;
        self.world.collectively(|job| job.barrier(Call::new(kind, self.number, self.len * size_of::<T>())));
    }
}

impl<'a, T: Pod> Remote<'a, T> {
    /// A part of this range, in elements.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let region = world.region::<f64>(100)?;
    /// world.put(region.at(1).slice(98..), &[1.5, 2.5])?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let len = self.end.checked_sub(self.start);
        let range = bounds(range, len.unwrap_or(0));
        if len.is_some_and(|len| range.start <= range.end && range.end <= len) {
            Self { start: self.start + range.start, end: self.start + range.end, ..self }
        } else {
            Self { start: 1, end: 0, ..self }
        }
    }

    /// Where the first `bytes` bytes are, if the range has so many.
    #[inline(always)]
    #[track_caller]
    pub(super) fn target(self, bytes: usize) -> Result<Target<'a>> {
        let fits = self.end.checked_sub(self.start).is_some_and(|len| bytes <= len * size_of::<T>());
        let offset = self.start * size_of::<T>();
        if fits && self.is_mapped() {
            // SAFETY: the bytes lie in a part of a region that is borrowed, so it is mapped and not exclusive.
            return Ok(Target::Mapped(unsafe { Span::from_raw(self.mapped.add(offset), bytes) }));
        }
        match self.region.parts.get(self.rank) {
            Some(part) if fits => Ok(Target::Network(self.rank, part.remote.advanced(offset))),
            _ => Err(Self::refusal(self.region, self.rank, self.start, self.end, bytes)),
        }
    }

    pub(super) fn is_mapped(self) -> bool {
        !self.mapped.is_null()
    }

    /// Of the region's own job, which has ended if it is not the caller's.
    pub(super) fn state(self) -> &'a State {
        &self.region.world.state
    }

    /// The start as a NIC sees it, once [`Self::target`] has passed.
    #[inline]
    pub(super) fn remote(self) -> (usize, RemoteAddress) {
        (self.rank, self.region.parts[self.rank].remote.advanced(self.start * size_of::<T>()))
    }

    /// Takes the fields one by one, or every put would first store them on the stack.
    #[cold]
    #[track_caller]
    fn refusal(region: &Region<'_, T>, rank: usize, start: usize, end: usize, bytes: usize) -> Error {
        let what = match start <= end {
            true => format!("{} elements do not fit {start}..{end}", bytes / size_of::<T>().max(1)),
            false => "the slice is out of bounds".into(),
        };
        let message = format!("{what} in a region of {} elements on rank {rank}", region.len);
        region.world.check_rank(rank).err().unwrap_or(Error::new(ErrorKind::OutOfBounds, message))
    }
}

impl<T> Drop for Region<'_, T> {
    fn drop(&mut self) {
        let (world, parts) = (self.world, std::mem::take(&mut self.parts));
        // One that has been freed has no parts.
        if !parts.is_empty() && world.state.is_open() {
            world.within_collective(|job| job.drop_region(self.number, parts));
        }
    }
}

impl<T> fmt::Debug for Region<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("number", &self.number).field("len", &self.len).finish()
    }
}

impl<T> fmt::Debug for Remote<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = self.start..self.end;
        f.debug_struct("Remote")
            .field("region", self.region)
            .field("rank", &self.rank)
            .field("range", &range)
            .finish()
    }
}
