//! The start and the end of each call of the program's.

use super::state::State;
use crate::Result;
use crate::error::{Located, Site};
use crate::profile::Sample;

impl State {
    /// Every call of the program's starts here. It is counted, and timed until the result is dropped.
    #[inline(always)]
    #[track_caller]
    pub fn call(&self, name: &'static str, bytes: usize) -> ApiCall<'_> {
        if self.charge(bytes) < 0 {
            self.begin_slowly();
        }
        ApiCall { state: self, sample: Sample { site: Site::here(), name, bytes, is_first_part: true } }
    }

    /// [`Self::call`] for the calls of a few nanoseconds. The work is compiled twice, which spares a test
    /// at its end. `moved` tells the bytes of its result.
    #[inline(always)]
    #[track_caller]
    pub fn short_call<T>(
        &self,
        name: &'static str,
        bytes: usize,
        work: impl FnOnce() -> Result<T>,
        moved: impl FnOnce(&T) -> usize,
    ) -> Result<T> {
        #[cold]
        #[inline(never)]
        fn slowly<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        if self.charge(bytes) >= 0 {
            return work().located();
        }
        let sample = Sample { site: Site::here(), name, bytes, is_first_part: true };
        slowly(move || {
            self.begin_slowly();
            let mut call = ApiCall { state: self, sample };
            work().inspect(|value| call.sample.bytes += moved(value))
        })
        .located()
    }

    #[cold]
    #[inline(never)]
    fn begin_slowly(&self) {
        self.profiler.as_ref().inspect(|profiler| profiler.enter());
        if self.is_poll_due() {
            self.poll();
        }
    }

    #[cold]
    #[inline(never)]
    fn end_profiled(&self, site: Site, name: &'static str, bytes: usize, is_first_part: bool) {
        let awaited_peer = || self.take_awaited_peer();
        self.profiler
            .as_ref()
            .inspect(|profiler| profiler.leave(Sample { site, name, bytes, is_first_part }, awaited_peer));
    }
}

pub struct ApiCall<'a> {
    state: &'a State,
    pub sample: Sample,
}

impl Drop for ApiCall<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.state.profiler.is_some() {
            // One by one, so that the sample need not be in memory.
            let Sample { site, name, bytes, is_first_part } = self.sample;
            self.state.end_profiled(site, name, bytes, is_first_part);
        }
    }
}
