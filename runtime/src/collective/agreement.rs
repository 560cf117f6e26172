//! Entering a collective, and the barrier.
//!
//! No rank waits to hear what the others call. The tag of the data stands for every call so far,
//! so ranks that differ can't receive each other's, and the journal names the difference.

use std::cell::Cell;
use std::iter::successors;

use super::execute::{Combiner, Executor, status_of};
use super::region::DroppedRegions;
use super::steps::{Group, Merge, Steps};
use super::{Call, CallKind, Collective, close_team};
use crate::memory::Span;
use crate::protocol::{CallWords, Context, Element, Envelope, Journal, Pattern};

const OVERSUBSCRIBED_RADIX: usize = 8;
/// No rank runs further ahead of another, so both still remember the call in which they differ.
const LONGEST_LEAD: usize = Journal::LEN / 2;

/// Dissemination: each round tells the ranks so far ahead, and hears from those as far behind.
#[inline(always)]
fn rounds(group: Group) -> impl Iterator<Item = impl Iterator<Item = (usize, usize)> + Clone> {
    let radix = if group.shape.oversubscribed { OVERSUBSCRIBED_RADIX } else { 2 };
    let steps =
        successors(Some(1), move |step| Some(step * radix)).take_while(move |&step| step < group.size());
    steps.map(move |step| {
        let distances = (1..radix).map(move |multiple| multiple * step);
        let peers = move |far| (group.members[group.ahead(far)], group.members[group.behind(far)]);
        distances.take_while(move |&far| far < group.size()).map(peers)
    })
}

pub fn barrier(steps: &mut impl Steps, group: Group, message: Span) {
    for round in rounds(group) {
        round.clone().for_each(|(to, _)| steps.post(to, message));
        round.for_each(|(_, from)| steps.receive(from, message, Merge::After));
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
            self.meet(call.words(), tag ^ 1 << 7, 0);
        }
        tag
    }

    /// Takes the place of a call that this rank can't make. Unless all ranks refuse it, that is a mismatch.
    #[cold]
    pub fn refuse(&mut self, kind: CallKind) {
        self.enter(Call::refused(kind));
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
        for leaked in self.runtime.engine().open_teams() {
            close_team(self.runtime.engine(), leaked);
        }
        // A rank that is still in a collective finds the mismatch while this one waits.
        let tag = self.enter(end);
        self.runtime.finish_publishing();
        self.runtime.settle_with_peers();
        self.meet(end.words(), tag, 0);
    }

    #[inline(always)]
    pub fn barrier(&mut self, call: Call) {
        self.runtime.complete_puts();
        let tag = self.enter(call);
        // Regions belong to the whole job.
        let vote =
            if self.team.context() == Context::WORLD { self.scratch.dropped_regions.vote() } else { 0 };
        if DroppedRegions::may_be_freed(self.meet(call.words(), tag, vote)) {
            self.free_dropped_regions();
        }
        self.runtime.engine().unmap_freed();
    }

    /// Returns the bits that are set in the `vote` of every rank.
    ///
    /// Safety of memory rests on barriers, so they compare the whole call, and not just its digest.
    /// The messages are plain ones: an executor would add half to the time.
    fn meet(&mut self, call: CallWords, tag: u64, vote: u64) -> u64 {
        let (Self { runtime, team, scratch }, envelope) =
            (self, Envelope::of_collective(tag, Element::BYTES));
        let number = team.journal().calls();
        // A send that is still queued may as well carry the vote of a later round.
        let (ours, mut theirs) = ([call[0], call[1], call[2], number, vote].map(Cell::new), [0u64; 5]);
        let [.., vote] = &ours;
        for round in rounds(team.group()) {
            for (to, _) in round.clone() {
                // SAFETY: the send finishes below, before `ours` goes.
                let send = unsafe { runtime.engine().send(to, envelope, Span::of(&ours), None) };
                scratch.posted.extend(send);
            }
            for (_, from) in round {
                let (pattern, into) = (Pattern::exact(from, tag), Span::of_mut(&mut theirs));
                // SAFETY: `theirs` is borrowed for the call.
                status_of(unsafe { runtime.receive(Context::COLLECTIVE, pattern, Element::BYTES, into) });
                let [their_call @ .., their_number, their_vote] = theirs;
                if (their_call, their_number) != (call, number) {
                    team.journal().mismatch(number, (runtime.engine().rank(), call), (from, their_call));
                }
                vote.set(vote.get() & their_vote);
            }
        }
        while let Some(send) = scratch.posted.pop() {
            status_of(runtime.complete(send));
        }
        runtime.send_replies();
        vote.get()
    }
}
