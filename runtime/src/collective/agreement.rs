//! Entering a collective, and the barrier.
//!
//! No rank waits to hear what the others call. The tag of the data stands for every call so far,
//! so ranks that differ can't receive each other's, and the journal names the difference.

use super::execute::{Combiner, Executor};
use super::steps::{Group, Merge, Steps};
use super::{Call, CallKind, Collective};
use crate::memory::Span;
use crate::protocol::Journal;

const OVERSUBSCRIBED_RADIX: usize = 8;
/// No rank runs further ahead of another, so both still remember the call in which they differ.
const LONGEST_LEAD: usize = Journal::LEN / 2;

/// Dissemination: each round tells the ranks so far ahead, and hears from those as far behind.
#[inline(always)]
pub fn barrier(steps: &mut impl Steps, group: Group, message: Span) {
    let radix = if group.shape.oversubscribed { OVERSUBSCRIBED_RADIX } else { 2 };
    let mut step = 1;
    while step < group.size() {
        let distances = (1..radix).map(|multiple| multiple * step).take_while(|&far| far < group.size());
        distances.clone().for_each(|distance| steps.post(group.members[group.ahead(distance)], message));
        distances
            .for_each(|distance| steps.receive(group.members[group.behind(distance)], message, Merge::After));
        step *= radix;
    }
}

impl Collective<'_> {
    /// Returns the tag of the call's messages. It is odd, unlike that of a published message.
    #[inline(always)]
    pub(super) fn record(&mut self, call: Call) -> u64 {
        let journal = self.team.journal();
        self.runtime.engine().name_collective(journal.team, call.kind.name());
        journal.record(call.words()) << 8 | (call.kind as u64) << 1 | 1
    }

    /// Returns the tag of the call's messages.
    #[inline(always)]
    pub fn enter(&mut self, call: Call) -> u64 {
        self.runtime.flush_puts(None);
        let tag = self.record(call);
        let lead = if call.synchronises() { 0 } else { self.team.lead.get() + 1 };
        self.team.lead.set(lead % LONGEST_LEAD);
        if lead == LONGEST_LEAD {
            self.meet(call, tag ^ 1 << 7);
        }
        tag
    }

    /// Takes the steps of a collective.
    ///
    /// # Safety
    /// The spans that `algorithm` names are valid, and free of references where it writes.
    #[inline(always)]
    pub(super) unsafe fn run<R>(
        &mut self,
        call: Call,
        combiner: Option<Combiner>,
        algorithm: impl FnOnce(&mut Executor) -> R,
    ) -> R {
        let tag = self.enter(call);
        // SAFETY: the caller's promise.
        unsafe { Executor::run(self.runtime, self.scratch, tag, combiner, algorithm) }
    }

    /// The last collective of a job.
    pub fn end(&mut self) {
        let end = Call::new(CallKind::End, 0, 0);
        self.runtime.end_program();
        // A rank that is still in a collective finds the mismatch while this one waits.
        let tag = self.enter(end);
        self.runtime.finish_publishing();
        self.meet(end, tag);
    }

    pub fn barrier(&mut self, call: Call) {
        self.runtime.complete_puts();
        let tag = self.enter(call);
        self.meet(call, tag);
        self.runtime.engine().unmap_freed();
    }

    /// Safety of memory rests on barriers, so they compare the whole call, and not just its digest.
    pub(super) fn meet(&mut self, call: Call, tag: u64) {
        let (team, [first, second, third]) = (self.team, call.words());
        let (number, me) = (team.journal().calls(), team.member(team.rank()));
        let ours = [first, second, third, number, me as u64];
        let compare = |message: Span, _, _| {
            let mut theirs = [0u64; 5];
            // SAFETY: the executor passes a valid span.
            unsafe { Span::of_mut(&mut theirs).fill_from(message) };
            let [first, second, third, _, peer] = theirs;
            if theirs[..4] != ours[..4] {
                team.journal().mismatch(number, (me, call.words()), (peer as usize, [first, second, third]));
            }
        };
        let combiner = Combiner { element: size_of_val(&ours), combine: &compare };
        // SAFETY: `ours` outlives the call, and this combiner writes nothing.
        unsafe {
            Executor::run(self.runtime, self.scratch, tag, Some(combiner), |steps| {
                barrier(steps, team.group(), Span::of(&ours))
            })
        }
    }
}
