//! Private memory that peers and the NIC can reach when it is lent.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::region::bytes_of;
use crate::error::Located;
use crate::memory::{Block, check_room};
use crate::transport::Access;
use crate::{Result, World};

/// Private memory that moves without staging: registered for the NIC and mapped by the ranks of this
/// host. It derefs to a slice, and any part of it can be used wherever a slice can, on other threads too.
///
/// Under [`Heap`](crate::Heap) every large `Vec` is such memory.
pub struct Buffer<'w, T> {
    block: Block,
    len: usize,
    /// It is registered for one job.
    elements: PhantomData<(&'w (), T)>,
}

// SAFETY: a shared one gives only a shared slice.
unsafe impl<T: Sync> Sync for Buffer<'_, T> {}

impl World {
    /// Makes a zeroed, page-aligned buffer of `len` elements on this rank.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let mut field = world.buffer::<f64>(1 << 20)?;
    /// field.fill(0.5);
    /// world.send(1, 0, &field)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<Buffer<'_, T>> {
        let _call = self.state.call("buffer", 0);
        let bytes = bytes_of::<T>(len)?;
        self.state.enter(|runtime| runtime.engine.links().unmap_freed());
        check_room(bytes, 1).located()?;
        // The key leaves this rank only with a receive, which lends the memory.
        let (block, _) = self
            .state
            .enter(|runtime| runtime.engine.links().allocate(bytes, Access::RemoteWrite))
            .located()?;
        Ok(Buffer { block, len, elements: PhantomData })
    }
}

impl<T> Deref for Buffer<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the memory is this buffer's, and peers reach it only while a slice of it is lent.
        unsafe { std::slice::from_raw_parts(self.block.span().start().cast(), self.len) }
    }
}

impl<T> DerefMut for Buffer<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.block.span().start().cast(), self.len) }
    }
}

impl<T: fmt::Debug> fmt::Debug for Buffer<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}
