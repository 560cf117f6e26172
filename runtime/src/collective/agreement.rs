//! The barrier, and the check that all ranks are in the same collective.
//!
//! Every collective starts by telling the next rank what it is, and ends only when the previous
//! rank has said the same. If any two ranks differ then two neighbours do, so one of them finds
//! out. A barrier goes on from there by dissemination, with the same check in every round.

use bytemuck::Zeroable;

use super::Collective;
use super::{Call, CallKind};
use crate::job;
use crate::memory::Span;
use crate::protocol::{Context, OpId, Pattern};

const CALL_TAG: u64 = 0;
/// With more ranks than CPUs each round costs a turn on a CPU, so fewer and wider rounds win.
const OVERSUBSCRIBED_RADIX: usize = 8;

pub struct Agreement {
    radix: usize,
    /// The current collective, or the last.
    call: Call,
}

impl Agreement {
    /// `oversubscribed` must be the same on all ranks.
    pub fn new(oversubscribed: bool) -> Self {
        Self { radix: if oversubscribed { OVERSUBSCRIBED_RADIX } else { 2 }, call: Call::zeroed() }
    }
}

impl Collective<'_> {
    /// The tag for the current collective's data, which therefore never reaches a different one.
    pub(super) fn data_tag(&self) -> u64 {
        self.team.agreement.borrow().call.digest() | 1
    }

    /// The last collective of a job.
    pub fn end(&mut self) {
        let end = Call::new(CallKind::End, 0, 0);
        self.runtime.end_program();
        // A rank that is still in a collective hears of the mismatch at once.
        self.run(end, |this| this.runtime.finish_publishing());
        self.barrier(end);
    }

    pub fn barrier(&mut self, call: Call) {
        self.runtime.complete_puts();
        self.enter(call);
        let (size, radix) = (self.team.size(), self.team.agreement.borrow().radix);
        let mut step = 1;
        while step < size {
            let distances =
                (1..radix).map(|multiple| multiple * step).take_while(|&distance| distance < size);
            self.round(distances);
            step *= radix;
        }
        self.runtime.engine().unmap_freed();
        self.runtime.send_replies();
    }

    /// Runs a collective that need not hold the ranks together.
    pub fn run<R>(&mut self, call: Call, body: impl FnOnce(&mut Self) -> R) -> R {
        self.enter(call);
        if self.team.size() > 1 {
            self.round(1..2);
        }
        let result = body(self);
        self.runtime.send_replies();
        result
    }

    fn enter(&mut self, call: Call) {
        self.runtime.flush_puts(None);
        let latest = &mut self.team.agreement.borrow_mut().call;
        *latest = call.after(*latest);
        self.runtime.engine().name_collective(call.name());
    }

    fn ahead(&self, distance: usize) -> usize {
        let (rank, size) = (self.team.rank() + distance, self.team.size());
        if rank < size { self.team.member(rank) } else { self.team.member(rank - size) }
    }

    /// Tells the ranks at these distances ahead, and hears from those as far behind.
    #[inline(always)]
    fn round(&mut self, distances: impl Iterator<Item = usize> + Clone) {
        let (call, mut unfinished) = ([self.team.agreement.borrow().call], Vec::new());
        for distance in distances.clone() {
            let to = self.ahead(distance);
            // SAFETY: the send finishes before `call` goes.
            unfinished.extend(unsafe {
                self.runtime.engine().send(Context::Collective, to, CALL_TAG, Span::of(&call), None)
            });
        }
        // A send without credit waits for its receive, so none is waited for before hearing.
        distances.for_each(|distance| self.hear(distance));
        unfinished.into_iter().for_each(|send| self.complete_own(Some(send)));
    }

    fn hear(&mut self, distance: usize) {
        let (from, mut theirs) = (self.ahead(self.team.size() - distance), [Call::zeroed()]);
        // SAFETY: `theirs` is borrowed for the call.
        let heard = unsafe {
            self.runtime.receive(
                Context::Collective,
                Pattern::exact(from, CALL_TAG),
                Span::of_mut(&mut theirs),
            )
        };
        heard.unwrap_or_else(|error| job::abort(error));
        let ([theirs], ours) = (theirs, self.team.agreement.borrow().call);
        if theirs != ours {
            job::abort(format_args!(
                "collective number {} is {ours} on rank {} but {theirs} on rank {from}. All ranks \
                 must make the same collective calls in the same order.",
                ours.sequence,
                self.team.rank()
            ));
        }
    }

    /// Completes one of the runtime's own messages, whose lengths always agree.
    pub(super) fn complete_own(&mut self, op: Option<OpId>) {
        if let Some(Err(error)) = op.map(|id| self.runtime.complete(id)) {
            job::abort(error);
        }
    }
}
