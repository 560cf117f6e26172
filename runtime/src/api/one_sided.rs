//! Put and get.

use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;

use super::region::{Remote, Target};
use super::state::State;
use crate::memory::{Shared, Source, Span};
use crate::transport::{Messenger, RemoteAddress};
use crate::{Result, World};

/// Stores `data` if `to` is mapped here. Otherwise it returns what `by_link` does.
#[inline(always)]
#[track_caller]
pub(super) fn put_or<T: Pod, R>(
    to: Remote<'_, T>,
    data: Source,
    by_link: impl FnOnce(&State, usize, RemoteAddress) -> R,
) -> Result<Option<R>> {
    match to.target(data.len())? {
        Target::Mapped(memory) => memory.store_release(data),
        Target::Network(..) if data.is_empty() => {}
        Target::Network(rank, remote) => {
            return Ok(Some(by_link(to.state(), rank, remote)));
        }
    }
    Ok(None)
}

/// [`put_or`] the other way.
#[inline(always)]
#[track_caller]
pub(super) fn get_or<T: Pod, R>(
    from: Remote<'_, T>,
    into: Span,
    by_link: impl FnOnce(&State, usize, RemoteAddress) -> R,
) -> Result<Option<R>> {
    match from.target(into.len())? {
        Target::Mapped(memory) => into.load_acquire(memory.source()),
        Target::Network(..) if into.is_empty() => {}
        Target::Network(rank, remote) => {
            return Ok(Some(by_link(from.state(), rank, remote)));
        }
    }
    Ok(None)
}

#[inline(never)]
fn out_of_line<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Beside a put through memory, a link's path would only crowd the registers.
#[inline(always)]
#[track_caller]
fn put<T: Pod>(to: Remote<'_, T>, data: Source) -> Result<()> {
    put_or(to, data, move |state, rank, remote| {
        out_of_line(move || state.enter(|runtime| runtime.put(rank, remote, data)))
    })
    .map(drop)
}

#[inline(always)]
#[track_caller]
fn get<T: Pod>(from: Remote<'_, T>, into: Span) -> Result<()> {
    get_or(from, into, move |state, rank, remote| state.enter(|runtime| runtime.get(rank, remote, into)))
        .map(drop)
}

impl World {
    /// Writes `data` to the start of `to`. When this returns, any rank that later gets a message
    /// or a signal from this one, or meets it in a barrier, sees the data. For a rank that learns of
    /// it in another way, such as a flag that is put elsewhere, call [`quiet`](Self::quiet) between.
    ///
    /// An aligned word of 1, 2, 4 or 8 bytes is written in one access, and a get reads it in one.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let region = world.region::<f64>(100)?;
    /// world.put(region.at(1).slice(10..), &[1.5, 2.5])?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn put<T: Pod>(&self, to: Remote<'_, T>, data: &[T]) -> Result<()> {
        to.state().short_call(
            "put",
            size_of_val(data),
            #[inline(always)]
            move || put(to, Source::of(data)),
            |()| 0,
        )
    }

    /// Reads from the start of `from` until `into` is full.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let region = world.region::<f64>(100)?;
    /// let mut copy = [0.0; 100];
    /// world.get(region.at(1), &mut copy)?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn get<T: Pod>(&self, from: Remote<'_, T>, into: &mut [T]) -> Result<()> {
        from.state().short_call(
            "get",
            size_of_val(into),
            #[inline(always)]
            move || get(from, Span::of_mut(into)),
            |()| 0,
        )
    }

    /// [`put`](Self::put) from a region's memory, or any other view.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let region = world.region::<f64>(100)?;
    /// world.put_shared(region.at(1).slice(50..), region.local().slice(..50))?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn put_shared<T: Pod>(&self, to: Remote<'_, T>, data: Shared<'_, T>) -> Result<()> {
        let _call = self.state.call("put_shared", data.span().len());
        put(to, data.span().source())
    }

    /// [`get`](Self::get) into a region's memory, or any other view.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let region = world.region::<f64>(100)?;
    /// world.get_shared(region.at(1).slice(50..), region.local().slice(..50))?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn get_shared<T: Pod>(&self, from: Remote<'_, T>, into: Shared<'_, T>) -> Result<()> {
        let _call = self.state.call("get_shared", into.span().len());
        get(from, into.span())
    }

    /// Waits until every put and add that this rank has started, in a scope too, is in its target's memory.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let (data, flag) = (world.region(1)?, world.region(1)?);
    /// world.put(data.at(1), &[1.5])?;
    /// world.quiet()?;
    /// world.put(flag.at(2), &[1u64])?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn quiet(&self) -> Result<()> {
        let quiet = || {
            self.state.enter(|runtime| {
                runtime.complete_puts();
                runtime.flush_puts(Messenger::Anything);
            });
            fence(Ordering::SeqCst);
            Ok(())
        };
        self.state.short_call("quiet", 0, quiet, |()| 0)
    }
}
