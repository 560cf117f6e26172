//! Remote atomics, and the signals built on them.

use std::sync::atomic::Ordering;

use bytemuck::Pod;

use super::one_sided::put_or;
use super::region::Target;
use crate::memory::{Shared, Source};
use crate::progress::Runtime;
use crate::protocol::{Awaited, Backoff, run_atomic};
use crate::transport::{Atomic, AtomicKind, Messenger, RemoteAddress};
use crate::{Error, ErrorKind, Remote, Result, World};

pub(super) enum Ran<R> {
    /// On this CPU, with the word's old value.
    Here(u64),
    Remotely(R),
}

/// Runs an atomic on this CPU if it may, and else has `remotely` see to it.
#[inline(always)]
#[track_caller]
pub(super) fn run_here_or<R>(
    at: Remote<'_, u64>,
    atomic: Atomic,
    before: impl FnOnce(&mut Runtime, usize),
    remotely: impl FnOnce(&mut Runtime, usize, RemoteAddress) -> R,
) -> Result<Ran<R>> {
    let word = if let Target::Mapped(memory) = at.target(size_of::<u64>())? { memory.word() } else { None };
    let (rank, remote) = at.remote();
    Ok(at.state().enter(|runtime| {
        before(runtime, rank);
        match word.filter(|_| !runtime.engine.links().has_atomics()) {
            Some(word) => Ran::Here(run_atomic(atomic, word)),
            None => Ran::Remotely(remotely(runtime, rank, remote)),
        }
    }))
}

/// These are atomic against each other, from any rank, but not against a put or a local store.
/// Each also makes this rank's finished puts visible to whoever sees its effect. They work on the
/// first element of the range, and return the value that it had.
impl World {
    /// Adds `value`, wrapping.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let word = world.region(1)?;
    /// let ticket = world.fetch_add(word.at(0), 1)?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn fetch_add(&self, at: Remote<'_, u64>, value: u64) -> Result<u64> {
        let _call = self.state.call("fetch_add", 8);
        self.atomic(at, AtomicKind::Add, [value, 0])
    }

    /// Stores `value`.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let word = world.region(1)?;
    /// let previous = world.swap(word.at(0), 7)?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn swap(&self, at: Remote<'_, u64>, value: u64) -> Result<u64> {
        let _call = self.state.call("swap", 8);
        self.atomic(at, AtomicKind::Swap, [value, 0])
    }

    /// Stores `new` if the word is `expected`, which it was if that is what comes back.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let word = world.region(1)?;
    /// let has_the_lock = world.compare_swap(word.at(0), 0, 1)? == 0;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn compare_swap(&self, at: Remote<'_, u64>, expected: u64, new: u64) -> Result<u64> {
        let _call = self.state.call("compare_swap", 8);
        self.atomic(at, AtomicKind::CompareSwap, [expected, new])
    }

    #[inline(always)]
    #[track_caller]
    fn atomic(&self, at: Remote<'_, u64>, kind: AtomicKind, operands: [u64; 2]) -> Result<u64> {
        let atomic = Atomic { kind, operands };
        let flush = |runtime: &mut Runtime, rank| runtime.flush_puts(Messenger::Atomic(rank));
        let (Ran::Here(old) | Ran::Remotely(old)) =
            run_here_or(at, atomic, flush, |runtime, rank, remote| runtime.atomic(rank, remote, atomic))?;
        Ok(old)
    }
}

impl World {
    /// [`put`](Self::put), then adds 1 to `flag`. Whoever sees the flag rise, in
    /// [`wait_signal`](Self::wait_signal), sees the data.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let (inbox, flag) = (world.region(2)?, world.region(1)?);
    /// world.put_signal(inbox.at(1), &[1.5, 2.5], flag.at(1))?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn put_signal<T: Pod>(&self, to: Remote<'_, T>, data: &[T], flag: Remote<'_, u64>) -> Result<()> {
        let _call = self.state.call("put_signal", size_of_val(data));
        flag.target(size_of::<u64>())?;
        let ((signalled, word), data) = (flag.remote(), Source::of(data));
        let has_signalled = put_or(to, data, |state, rank, remote| {
            state.enter(|runtime| match rank == signalled {
                true => runtime.put_signal(rank, remote, data, word),
                false => runtime.put(rank, remote, data),
            });
            rank == signalled
        })?;
        if has_signalled == Some(true) { Ok(()) } else { self.fetch_add(flag, 1).map(drop) }
    }

    /// Waits until the first element of `flag` is at least `count`, and returns it.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let flag = world.region(1)?;
    /// world.wait_signal(flag.local(), 1)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn wait_signal(&self, flag: Shared<'_, u64>, count: u64) -> Result<u64> {
        let _call = self.state.call("wait_signal", 0);
        let Some(word) = flag.span().word() else {
            return Err(Error::new(ErrorKind::OutOfBounds, "the flag to wait on is an empty view"));
        };
        self.state.enter_to_wait(|runtime| {
            let risen = runtime.wait_for(Awaited::Other("wait_signal", None), |_| {
                Some(word.load(Ordering::Acquire)).filter(|&value| value >= count)
            });
            runtime.send_replies();
            Ok(risen)
        })
    }

    /// Serves peers until `done` accepts the first element of `word`, and returns that value. The element is
    /// an aligned word of 1, 2, 4 or 8 bytes.
    ///
    /// `done` is asked again and again, and may read a clock. So this wait never counts towards a deadlock.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World, lock: &spmd::Region<u32>) -> spmd::Result<()> {
    /// let owner = world.wait_until(lock.local(), |owner| owner != 0)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn wait_until<T: Pod>(&self, word: Shared<'_, T>, mut done: impl FnMut(T) -> bool) -> Result<T> {
        let (_call, size) = (self.state.call("wait_until", 0), size_of::<T>());
        if word.is_empty() {
            return Err(Error::new(ErrorKind::OutOfBounds, "the word to wait on is an empty view"));
        }
        if !(matches!(size, 1 | 2 | 4 | 8) && (word.span().start() as usize).is_multiple_of(size)) {
            let text = format!(
                "wait_until needs an aligned word of 1, 2, 4 or 8 bytes, and this element of {size} is none"
            );
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        let mut backoff = Backoff::default();
        loop {
            let value = word.load(0);
            if done(value) {
                self.state.enter(Runtime::send_replies);
                return Ok(value);
            }
            self.state.enter(|runtime| runtime.wait_a_moment(&mut backoff, Awaited::Condition("wait_until")));
        }
    }
}
