//! Private memory that peers and the NIC can reach when it is lent.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};

use bytemuck::Pod;

use super::region::bytes_of;
use crate::error::Located;
use crate::memory::check_room;
use crate::transport::Access;
use crate::{Result, World, job};

/// Private memory that moves without staging: registered for the NIC and mapped by the ranks of this
/// host. It derefs to a slice, and any part of it can be used wherever a slice can, on other threads too.
pub struct Buffer<'w, T> {
    world: &'w World,
    start: *mut T,
    len: usize,
}

// SAFETY: it owns its elements, and on another thread uses only the world's `Dropped`.
unsafe impl<T: Send> Send for Buffer<'_, T> {}
// SAFETY: a shared one gives only a shared slice.
unsafe impl<T: Sync> Sync for Buffer<'_, T> {}

/// The buffers that other threads have dropped, which only the world's own can free.
pub(super) struct Dropped {
    home: ThreadId,
    starts: Mutex<Vec<usize>>,
}

impl Default for Dropped {
    fn default() -> Self {
        Self { home: thread::current().id(), starts: Mutex::default() }
    }
}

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
        self.free_dropped_buffers();
        self.state.enter(|runtime| runtime.engine.links().unmap_freed());
        check_room(bytes, 1).located()?;
        // The key leaves this rank only with a receive, which lends the memory.
        let (span, _) = self
            .state
            .enter(|runtime| runtime.engine.links().allocate(bytes, Access::RemoteWrite))
            .located()?;
        Ok(Buffer { world: self, start: span.start().cast(), len })
    }

    pub(super) fn free_dropped_buffers(&self) {
        self.state.enter(|runtime| {
            let mut starts = self.state.dropped.starts.lock().unwrap_or_else(PoisonError::into_inner);
            starts.drain(..).for_each(|start| runtime.engine.links().free(start as *mut u8));
        })
    }
}

impl<T> Deref for Buffer<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the memory is this buffer's, and peers reach it only while a slice of it is lent.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> DerefMut for Buffer<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl<T: fmt::Debug> fmt::Debug for Buffer<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}

impl<T> Drop for Buffer<'_, T> {
    fn drop(&mut self) {
        if job::is_child() {
            return;
        }
        let Dropped { home, starts } = &self.world.state.dropped;
        starts.lock().unwrap_or_else(PoisonError::into_inner).push(self.start as usize);
        if thread::current().id() == *home && self.world.state.is_open() {
            self.world.free_dropped_buffers();
        }
    }
}
