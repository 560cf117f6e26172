use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use bytemuck::Pod;

use super::buffer::Dropped;
use super::region::{Remote, Target};
use crate::bootstrap::Started;
use crate::collective::{Collective, Scratch, Team};
use crate::error::Located;
use crate::job::AbortOnUnwind;
use crate::memory::{Shared, Span};
use crate::placement::Placement;
use crate::progress::Runtime;
use crate::protocol::{ADDS_PER_PACKET, Context, OpId, ScopeId, Status};
use crate::transport::RdmaPort;
use crate::{Error, Result, Transport};

/// Calls that finish at once never poll. After about this many bytes of them the rank does anyway,
/// to serve its peers and show that it is alive.
const BYTES_PER_POLL: isize = 64 << 20;
/// What each call counts as, on top of its bytes.
const BYTES_PER_CALL: isize = 8 << 10;

#[inline(never)]
fn out_of_line<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// An [`AbortOnUnwind`] that takes no instructions to set up.
struct Inside;

impl Drop for Inside {
    #[cold]
    fn drop(&mut self) {
        drop(AbortOnUnwind("the runtime"));
    }
}

/// This rank's handle on the job. It stays on the thread that [`run`](crate::run) gave it to.
pub struct World {
    runtime: RefCell<Runtime>,
    team: Team,
    scratch: RefCell<Scratch>,
    placement: Placement,
    mpi_library: String,
    rdma_port: Option<RdmaPort>,
    until_poll: Cell<isize>,
    pub(super) settings: crate::settings::Settings,
    /// The program's items and handlers run between the steps of an `exchange`.
    pub(super) is_exchanging: Cell<bool>,
    pub(super) dropped: Dropped,
    pub(super) kept_buckets: Cell<Option<Box<dyn Any>>>,
    pub(super) regions_made: Cell<usize>,
    /// When every rank last got an error whose cause lay with another rank.
    pub(super) peer_error_at: Cell<Option<Instant>>,
}

impl World {
    pub(super) fn new(started: Started, mpi_library: String) -> Self {
        let Started { runtime, team, placement, rdma_port, settings } = started;
        let (runtime, until_poll) = (runtime.into(), Cell::new(BYTES_PER_POLL));
        let (scratch, dropped, kept_buckets, regions_made, peer_error_at) = Default::default();
        Self {
            runtime,
            team,
            scratch,
            placement,
            mpi_library,
            rdma_port,
            until_poll,
            settings,
            is_exchanging: Cell::new(false),
            dropped,
            kept_buckets,
            regions_made,
            peer_error_at,
        }
    }

    pub(crate) fn report_waits_after(&self, time: Duration) {
        self.enter(|runtime| runtime.engine().report_waits_after(time));
    }

    /// Makes every later use of the runtime fail, by a check that those uses make anyway.
    pub(super) fn lock_for_good(&self) {
        std::mem::forget(self.runtime.try_borrow_mut());
    }

    /// Runs `work` on the runtime, whose peers may be using lent memory meanwhile,
    /// so a panic must not hand it back.
    #[inline(always)]
    pub(super) fn enter<R>(&self, work: impl FnOnce(&mut Runtime) -> R) -> R {
        // The borrow fails only in a forked child, and in the one closure that runs in here.
        let mut runtime = self.runtime.try_borrow_mut().unwrap_or_else(|_| crate::job::refuse_call());
        let guard = Inside;
        let result = work(&mut runtime);
        std::mem::forget(guard);
        result
    }

    #[inline(always)]
    pub(super) fn collectively_in<R>(&self, team: &Team, work: impl FnOnce(&mut Collective) -> R) -> R {
        self.count(0);
        self.enter(|runtime| work(&mut Collective::new(runtime, team, &mut self.scratch.borrow_mut())))
    }

    #[inline(always)]
    pub(super) fn refuse_inside_exchange(&self) {
        if self.is_exchanging.get() {
            crate::job::abort(
                "a handler of exchange, or its iterator of items, made a collective call. Make it before or \
                 after the exchange.",
            );
        }
    }

    // These five let a call be written once for the world and for a team.

    #[inline(always)]
    pub(super) fn world(&self) -> &Self {
        self
    }

    #[inline(always)]
    pub(super) fn team(&self) -> &Team {
        &self.team
    }

    #[inline(always)]
    pub(super) fn context(&self) -> Context {
        Context::WORLD
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn member(&self, rank: usize) -> Result<usize> {
        self.check_rank(rank).map(|()| rank)
    }

    #[inline(always)]
    pub(super) fn renumbered(&self, status: Status) -> Status {
        status
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.team.rank()
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.team.size()
    }

    /// How this rank reaches `rank`, if there is one. It reaches itself through memory.
    pub fn transport_to(&self, rank: usize) -> Option<Transport> {
        (rank < self.size()).then(|| self.enter(|runtime| runtime.engine().route(rank).transport()))
    }

    /// Whether a long send in a scope of `rank` arrives here from ordinary memory while that rank
    /// computes. That takes shared memory, and a host that allows `process_vm_readv`.
    pub fn receives_alone_from(&self, rank: usize) -> bool {
        rank < self.size() && self.enter(|runtime| runtime.engine().receives_alone(rank))
    }

    /// The name of the host that `rank` runs on, if there is such a rank.
    pub fn host_of(&self, rank: usize) -> Option<&str> {
        self.team.hosts().name_of(rank)
    }

    /// The ranks on this host, in order.
    pub fn host_ranks(&self) -> &[usize] {
        self.placement.host_ranks()
    }

    /// The name and version of the MPI library that started the job.
    pub fn mpi_library(&self) -> &str {
        &self.mpi_library
    }

    /// The RDMA port that this rank uses, if it uses one.
    pub fn rdma_port(&self) -> Option<&RdmaPort> {
        self.rdma_port.as_ref()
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
        self.enter(|runtime| {
            runtime.complete_puts();
            runtime.flush_puts(None);
        });
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// Before a timeout ends the job, `note` gets the host of the rank that does not answer, if there is one.
    #[doc(hidden)] // Not API: only for the verdict of the programs' jobs.
    pub fn on_silence(&self, note: fn(&str)) {
        self.enter(|runtime| runtime.engine().on_silence(note));
    }

    /// Serves peers and moves operations along, without waiting. Called now and then in a long
    /// computation, it also keeps waiting peers from timing out.
    pub fn progress(&self) -> Result<()> {
        self.poll();
        Ok(())
    }

    #[cold]
    fn poll(&self) {
        self.until_poll.set(BYTES_PER_POLL);
        self.enter(|runtime| {
            runtime.engine().note_work();
            runtime.catch_up();
            // The caller may be polling a word that another rank on this CPU is to change.
            runtime.engine().give_way();
        });
    }

    #[inline(always)]
    pub(super) fn count(&self, bytes: usize) {
        self.until_poll.set(self.until_poll.get() - BYTES_PER_CALL - bytes as isize);
        if self.until_poll.get() < 0 {
            self.poll();
        }
    }

    /// Counts an atomic that has been queued. Only a poll sends it, and frees its descriptor.
    pub(super) fn count_queued(&self) {
        self.count(BYTES_PER_POLL as usize / ADDS_PER_PACKET - BYTES_PER_CALL as usize + 1);
    }

    #[inline(always)]
    pub(super) fn complete(&self, op: Option<OpId>) -> Result<()> {
        op.map_or(Ok(()), |id| self.enter(|runtime| runtime.complete(id)).map(drop))
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn check_rank(&self, rank: usize) -> Result<()> {
        if rank < self.size() { Ok(()) } else { Err(Error::no_such_rank(rank, self.size(), "job")) }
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
                    return Ok(Some(self.enter(
                        #[inline(always)]
                        |runtime| runtime.engine().put(rank, remote, data, scope),
                    )));
                }
            }
        }
        self.count(data.len);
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
                    return Ok(Some(self.enter(|runtime| runtime.engine().get(rank, remote, into, scope))));
                }
            }
        }
        self.count(into.len);
        Ok(None)
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
