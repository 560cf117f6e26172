//! Put and get.

use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;

use super::region::{Remote, Target};
use crate::error::Located;
use crate::memory::{Shared, Span};
use crate::protocol::{OpId, ScopeId};
use crate::{Result, World};

#[inline(never)]
fn out_of_line<R>(work: impl FnOnce() -> R) -> R {
    work()
}

impl World {
    #[inline(always)]
    pub(super) fn complete(&self, op: Option<OpId>) -> Result<()> {
        op.map_or(Ok(()), |id| self.state.enter(|runtime| runtime.complete(id)).map(drop))
    }

    /// Writes `data` to the start of `to`. When this returns, any rank that later gets a message
    /// or a signal from this one, or meets it in a barrier, sees the data. For a rank that learns of
    /// it in another way, such as a flag that is put elsewhere, call [`quiet`](Self::quiet) between.
    ///
    /// An aligned word of 1, 2, 4 or 8 bytes is written in one access, and a get reads it in one.
    #[inline]
    #[track_caller]
    pub fn put<T: Pod>(&self, to: Remote<'_, T>, data: &[T]) -> Result<()> {
        // SAFETY: `data` is borrowed for the call.
        unsafe { self.put_span(to, Span::of(data)) }
    }

    /// Reads from the start of `from` until `into` is full.
    #[inline]
    #[track_caller]
    pub fn get<T: Pod>(&self, from: Remote<'_, T>, into: &mut [T]) -> Result<()> {
        self.get_shared(from, Shared::from_mut(into))
    }

    /// [`put`](Self::put) from a region's memory, or any other view.
    #[inline]
    #[track_caller]
    pub fn put_shared<T: Pod>(&self, to: Remote<'_, T>, data: Shared<'_, T>) -> Result<()> {
        // SAFETY: `data` is borrowed for the call.
        unsafe { self.put_span(to, data.span()) }
    }

    /// [`get`](Self::get) into a region's memory, or any other view.
    #[inline]
    #[track_caller]
    pub fn get_shared<T: Pod>(&self, from: Remote<'_, T>, into: Shared<'_, T>) -> Result<()> {
        // SAFETY: the get finishes before the borrow ends.
        self.complete(unsafe { self.start_get(from, into.span(), None)? })
    }

    /// Waits until every put and add that this rank has started, in a scope too, is in its target's memory.
    pub fn quiet(&self) -> Result<()> {
        self.state.enter(|runtime| {
            runtime.complete_puts();
            runtime.flush_puts(None);
        });
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// # Safety
    /// `data` is valid for the call.
    #[inline(always)]
    #[track_caller]
    unsafe fn put_span<T: Pod>(&self, to: Remote<'_, T>, data: Span) -> Result<()> {
        // SAFETY: the put finishes before this returns.
        unsafe {
            // Beside a put through memory, the NIC's path would only crowd the registers.
            if to.is_mapped() {
                return self.start_put(to, data, None).map(drop);
            }
            out_of_line(move || self.complete(self.start_put(to, data, None)?)).located()
        }
    }

    /// Like the other `start_` calls, returns the operation unless it has already finished.
    ///
    /// # Safety
    /// `data` stays valid until the operation finishes.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn start_put<T: Pod>(
        &self,
        to: Remote<'_, T>,
        data: Span,
        scope: Option<ScopeId>,
    ) -> Result<Option<OpId>> {
        // SAFETY: the target is checked to hold the data, and the caller vouches for that.
        unsafe {
            match to.target(data.len)? {
                Target::Mapped(memory) => memory.store_release(data),
                Target::Network(_, _) if data.len == 0 => {}
                Target::Network(rank, remote) => {
                    return Ok(Some(self.state.enter(
                        #[inline(always)]
                        |runtime| runtime.engine().put(rank, remote, data, scope),
                    )));
                }
            }
        }
        self.state.count(data.len);
        Ok(None)
    }

    /// # Safety
    /// `into` stays valid, and no reference uses it, until the operation finishes.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn start_get<T: Pod>(
        &self,
        from: Remote<'_, T>,
        into: Span,
        scope: Option<ScopeId>,
    ) -> Result<Option<OpId>> {
        // SAFETY: as for a put.
        unsafe {
            match from.target(into.len)? {
                Target::Mapped(memory) => into.load_acquire(memory),
                Target::Network(_, _) if into.len == 0 => {}
                Target::Network(rank, remote) => {
                    return Ok(Some(
                        self.state.enter(|runtime| runtime.engine().get(rank, remote, into, scope)),
                    ));
                }
            }
        }
        self.state.count(into.len);
        Ok(None)
    }
}
