//! Remote atomics, and the signals built on them.

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;

use super::region::Target;
use crate::memory::{Shared, Span};
use crate::progress::Runtime;
use crate::protocol::{Atomic, AtomicKind, Awaited, Engine, OpId, Stage};
use crate::transport::RemoteAddress;
use crate::{Error, ErrorKind, Remote, Result, World};

/// The old value of an atomic that this CPU has run, or else what became of it.
type DoneOr<R> = std::result::Result<u64, R>;

/// These are atomic against each other, from any rank, but not against a put or a local store.
/// Each also makes this rank's finished puts visible to whoever sees its effect. They work on the
/// first element of the range, and return the value that it had.
impl World {
    /// Adds `value`, wrapping.
    #[inline]
    #[track_caller]
    pub fn fetch_add(&self, at: Remote<'_, u64>, value: u64) -> Result<u64> {
        self.atomic(at, AtomicKind::Add, [value, 0])
    }

    /// Stores `value`.
    #[inline]
    #[track_caller]
    pub fn swap(&self, at: Remote<'_, u64>, value: u64) -> Result<u64> {
        self.atomic(at, AtomicKind::Swap, [value, 0])
    }

    /// Stores `new` if the word is `expected`, which it was if that is what comes back.
    #[inline]
    #[track_caller]
    pub fn compare_swap(&self, at: Remote<'_, u64>, expected: u64, new: u64) -> Result<u64> {
        self.atomic(at, AtomicKind::CompareSwap, [expected, new])
    }

    #[inline(always)]
    #[track_caller]
    fn atomic(&self, at: Remote<'_, u64>, kind: AtomicKind, operands: [u64; 2]) -> Result<u64> {
        let atomic = Atomic { kind, operands };
        self.on_cpu_or(at, atomic, true, |runtime, rank, remote| runtime.remote_atomic(rank, remote, atomic))?
            .or_else(|old| old)
    }

    /// The old value, or else the operation that `queue` has started.
    #[inline(always)]
    #[track_caller]
    pub(super) fn start_add(
        &self,
        at: Remote<'_, u64>,
        value: u64,
        queue: impl FnOnce(&mut Engine, usize, RemoteAddress) -> OpId,
    ) -> Result<DoneOr<OpId>> {
        let add = Atomic::add(value);
        let started =
            self.on_cpu_or(at, add, false, |runtime, rank, remote| queue(runtime.engine(), rank, remote))?;
        Ok(started.inspect_err(|_| self.state.count_queued()))
    }

    #[inline(always)]
    #[track_caller]
    fn on_cpu_or<R>(
        &self,
        at: Remote<'_, u64>,
        atomic: Atomic,
        follows_puts: bool,
        remotely: impl FnOnce(&mut Runtime, usize, RemoteAddress) -> R,
    ) -> Result<DoneOr<R>> {
        let target = at.target(size_of::<u64>())?;
        self.state.count(0);
        let (rank, remote) = at.remote();
        Ok(self.state.enter(|runtime| {
            if follows_puts {
                runtime.flush_puts(Some(rank));
            }
            match target {
                Target::Mapped(word) if !runtime.engine().nic_atomics() => {
                    // SAFETY: the word is an aligned element of a region that is borrowed.
                    Ok(unsafe { atomic.on_cpu(word.start) })
                }
                _ => Err(remotely(runtime, rank, remote)),
            }
        }))
    }
}

impl World {
    /// [`put`](Self::put), then adds 1 to `flag`. Whoever sees the flag rise, in
    /// [`wait_signal`](Self::wait_signal), sees the data.
    #[track_caller]
    pub fn put_signal<T: Pod>(&self, to: Remote<'_, T>, data: &[T], flag: Remote<'_, u64>) -> Result<()> {
        flag.target(size_of::<u64>())?;
        // SAFETY: the put finishes before the borrow ends, on errors too.
        let mut put = unsafe { self.start_put(to, Span::of(data), None)? };
        // A NIC runs the requests of one connection in order, so the signal need not wait.
        if !(to.remote().0 == flag.remote().0 && self.state.enter(|runtime| runtime.engine().nic_atomics())) {
            self.complete(put.take())?;
        }
        let signalled = self.fetch_add(flag, 1);
        self.complete(put).and(signalled.map(drop))
    }

    /// Waits until the first element of `flag` is at least `count`, and returns it.
    #[track_caller]
    pub fn wait_signal(&self, flag: Shared<'_, u64>, count: u64) -> Result<u64> {
        if flag.is_empty() {
            return Err(Error::new(ErrorKind::OutOfBounds, "the flag to wait on is an empty view"));
        }
        // SAFETY: the view is aligned, borrowed for the call, and has no references into it.
        let word = unsafe { AtomicU64::from_ptr(flag.span().start.cast()) };
        self.state.enter(|runtime| {
            let risen = runtime.wait_for(Awaited::Anyone("wait_signal", Stage::Ended), |_| {
                Some(word.load(Ordering::Acquire)).filter(|&value| value >= count)
            });
            runtime.send_replies();
            Ok(risen)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::thread::sleep;
    use std::time::{Duration, Instant};

    use super::*;

    /// Rank 0 has pinged rank 1 and looked at the flag. Before it runs again, rank 1 has signalled,
    /// ended and answered.
    #[test]
    fn a_wait_looks_once_more_before_it_gives_up() {
        crate::test(&[2], |world| {
            let (flag, start) = (world.region::<u64>(1)?, Instant::now());
            if world.rank() == 1 {
                sleep(Duration::from_millis(1800));
                world.fetch_add(flag.at(0), 1)?;
                // Its answer to the ping must be the first that rank 0 hears of it.
                world.state.enter(|runtime| {
                    runtime.end_program();
                    runtime.catch_up();
                });
                return Ok::<_, crate::Error>(());
            }
            let has_risen = |_: &mut Runtime| {
                let has_risen = flag.local().load(0) == 1;
                if start.elapsed() > Duration::from_millis(1400) && !has_risen {
                    sleep(Duration::from_secs(1));
                }
                has_risen
            };
            world
                .state
                .enter(|runtime| runtime.wait_until(Awaited::Anyone("a signal", Stage::Ended), has_risen));
            Ok(())
        });
    }
}
