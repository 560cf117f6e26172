//! What all teams of a rank share, and the way into the runtime.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use crate::bootstrap::Started;
use crate::collective::{Membership, Scratch};
use crate::error::Site;
use crate::job::{self, AbortOnUnwind};
use crate::placement::Placement;
use crate::profile::Profiler;
use crate::progress::Runtime;
use crate::settings::Settings;

/// Calls that finish at once never poll. After about this many bytes of them the rank does anyway,
/// to serve its peers and show that it is alive.
const BYTES_PER_POLL: isize = 64 << 20;
/// What each call counts as, on top of its bytes.
const BYTES_PER_CALL: isize = 8 << 10;
const ATOMICS_PER_POLL: usize = 128;

/// An [`AbortOnUnwind`] that takes no instructions to set up.
struct Inside;

impl Drop for Inside {
    #[cold]
    fn drop(&mut self) {
        drop(AbortOnUnwind("the runtime"));
    }
}

/// A team that outlives its job keeps this, and so all memory that the program can still name.
pub struct State {
    runtime: RefCell<Runtime>,
    until_poll: Cell<isize>,
    /// Where `until_poll` runs out. In a profiled job it lies far below zero, so that one test sends every
    /// call the slow way.
    poll_floor: isize,
    pub profiler: Option<Box<Profiler>>,
    is_closed: Cell<bool>,
    pub whole_job: Rc<Membership>,
    pub placement: Placement,
    pub settings: Settings,
    pub mpi_library: String,
    pub rdma_port: Option<crate::transport::RdmaPort>,
    pub scratch: RefCell<Scratch>,
    /// The program's items and handlers run between the steps of an `exchange`.
    pub is_exchanging: Cell<bool>,
    pub kept_buckets: Cell<Option<Box<dyn Any>>>,
    pub regions_made: Cell<usize>,
    /// When every rank last got an error whose cause lay with another rank.
    pub peer_error_at: Cell<Option<Instant>>,
}

impl State {
    pub fn new(started: Started, mpi_library: String) -> Self {
        let poll_floor = if started.profiler.is_some() { isize::MIN / 2 } else { 0 };
        Self {
            runtime: started.runtime.into(),
            until_poll: Cell::new(poll_floor + BYTES_PER_POLL),
            poll_floor,
            profiler: started.profiler.map(Box::new),
            is_closed: Cell::new(false),
            whole_job: started.whole_job.into(),
            placement: started.placement,
            settings: started.settings,
            mpi_library,
            rdma_port: started.rdma_port,
            scratch: RefCell::default(),
            is_exchanging: Cell::new(false),
            kept_buckets: Cell::new(None),
            regions_made: Cell::new(0),
            peer_error_at: Cell::new(None),
        }
    }

    /// Makes every later use of the runtime fail, by a check that those uses make anyway. For a
    /// forked child, and for the end of the job.
    pub fn close(&self) {
        self.is_closed.set(true);
        std::mem::forget(self.runtime.try_borrow_mut());
    }

    /// Whether a handle that is dropped still has something to give back.
    pub fn is_open(&self) -> bool {
        !self.is_closed.get()
    }

    /// Runs `work` on the runtime, whose peers may be using lent memory meanwhile,
    /// so a panic must not hand it back.
    #[inline(always)]
    pub fn enter<R>(&self, work: impl FnOnce(&mut Runtime) -> R) -> R {
        let mut runtime = self.runtime.try_borrow_mut().unwrap_or_else(|_| self.refuse_call());
        let guard = Inside;
        let result = work(&mut runtime);
        std::mem::forget(guard);
        result
    }

    #[cold]
    fn refuse_call(&self) -> ! {
        job::abort(if job::is_child() {
            "a forked child is not a rank, and cannot call the runtime. Make the call in its parent."
        } else if self.is_open() {
            "the closure of allreduce_with called the runtime. Let it only combine its two values."
        } else {
            "a team was used after its spmd::run had ended. Keep it inside the body of that call."
        })
    }

    #[cold]
    pub fn poll(&self) {
        self.until_poll.set(self.poll_floor + BYTES_PER_POLL);
        self.enter(|runtime| {
            runtime.engine.watchdog.has_worked = true;
            runtime.catch_up();
            // The caller may be polling a word that another rank on this CPU is to change.
            runtime.engine.give_way();
        });
    }

    /// Counts a call that may finish without a poll.
    #[inline]
    pub fn count(&self, bytes: usize) {
        self.charge(bytes);
        if self.is_poll_due() {
            self.poll();
        }
    }

    #[inline(always)]
    pub(super) fn charge(&self, bytes: usize) -> isize {
        self.until_poll.set(self.until_poll.get() - BYTES_PER_CALL - bytes as isize);
        self.until_poll.get()
    }

    pub(super) fn take_awaited_peer(&self) -> Option<usize> {
        self.runtime.try_borrow_mut().ok()?.engine.watchdog.awaited_peer.take()
    }

    #[inline]
    pub(super) fn is_poll_due(&self) -> bool {
        self.until_poll.get() < self.poll_floor
    }

    /// [`Self::enter`] for work that may wait for another rank's program, so that a deadlock names the call.
    #[inline(always)]
    #[track_caller]
    pub fn enter_to_wait<R>(&self, work: impl FnOnce(&mut Runtime) -> R) -> R {
        let site = Site::here();
        self.enter(
            #[inline(always)]
            |runtime| {
                runtime.engine.watchdog.site = site;
                work(runtime)
            },
        )
    }

    /// Counts an atomic that has been queued. Only a poll frees its descriptor.
    pub fn count_queued(&self) {
        self.count(BYTES_PER_POLL as usize / ATOMICS_PER_POLL - BYTES_PER_CALL as usize + 1);
    }
}
