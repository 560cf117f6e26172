//! The barrier, and the check that all ranks are in the same collective.
//!
//! Every collective starts by telling the next rank what it is, and ends only when the previous
//! rank has said the same. If any two ranks differ then two neighbours do, so one of them finds
//! out. A barrier goes on from there by dissemination, with the same check in every round.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytemuck::Zeroable;

use super::Call;
use crate::job;
use crate::memory::Span;
use crate::progress::Runtime;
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

    /// The tag for the current collective's data, which therefore never reaches a different one.
    pub fn data_tag(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.call.hash(&mut hasher);
        hasher.finish() | 1
    }
}

impl Runtime {
    pub fn barrier(&mut self, call: Call) {
        self.complete_puts();
        self.enter(call);
        let (size, radix) = (self.engine.size, self.agreement.radix);
        let mut step = 1;
        while step < size {
            let distances =
                (1..radix).map(|multiple| multiple * step).take_while(|&distance| distance < size);
            self.round(distances);
            step *= radix;
        }
        self.engine.links.shm.unmap_freed();
        self.send_replies();
    }

    /// Runs a collective that need not hold the ranks together.
    pub fn collective<R>(&mut self, call: Call, body: impl FnOnce(&mut Self) -> R) -> R {
        self.enter(call);
        if self.engine.size > 1 {
            self.round(1..2);
        }
        let result = body(self);
        self.send_replies();
        result
    }

    fn enter(&mut self, call: Call) {
        self.flush_puts(None);
        self.agreement.call = call.after(self.agreement.call);
        self.engine.liveness.collective = call.name();
    }

    fn ahead(&self, distance: usize) -> usize {
        let (rank, size) = (self.engine.rank + distance, self.engine.size);
        if rank < size { rank } else { rank - size }
    }

    /// Tells the ranks at these distances ahead, and hears from those as far behind.
    #[inline(always)]
    fn round(&mut self, distances: impl Iterator<Item = usize> + Clone) {
        let (call, mut unfinished) = ([self.agreement.call], Vec::new());
        for distance in distances.clone() {
            let to = self.ahead(distance);
            // SAFETY: the send finishes before `call` goes.
            unfinished.extend(unsafe {
                self.engine.send(Context::Collective, to, CALL_TAG, Span::of(&call), None)
            });
        }
        // A send without credit waits for its receive, so none is waited for before hearing.
        distances.for_each(|distance| self.hear(distance));
        unfinished.into_iter().for_each(|send| self.complete_own(Some(send)));
    }

    fn hear(&mut self, distance: usize) {
        let (from, mut theirs) = (self.ahead(self.engine.size - distance), [Call::zeroed()]);
        // SAFETY: `theirs` is borrowed for the call.
        let heard = unsafe {
            self.receive(Context::Collective, Pattern::exact(from, CALL_TAG), Span::of_mut(&mut theirs))
        };
        heard.unwrap_or_else(|error| job::abort(error));
        let ([theirs], ours) = (theirs, self.agreement.call);
        if theirs != ours {
            job::abort(format_args!(
                "collective number {} is {ours} on rank {} but {theirs} on rank {from}. All ranks \
                 must make the same collective calls in the same order.",
                ours.sequence, self.engine.rank
            ));
        }
    }

    /// Completes one of the runtime's own messages, whose lengths always agree.
    pub(super) fn complete_own(&mut self, op: Option<OpId>) {
        if let Some(Err(error)) = op.map(|id| self.complete(id)) {
            job::abort(error);
        }
    }
}
