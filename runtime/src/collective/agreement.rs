//! Entering a collective, and the barrier.
//!
//! No rank waits to hear what the others call. The tag of the data stands for every call so far,
//! so ranks that differ can't receive each other's, and the journal names the difference.

use std::cell::Cell;
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::execute::{Combine, Combiner, Executor};
use super::group::{Group, doublings};
use super::host::HostTree;
use super::region::DroppedRegions;
use super::{Call, CallKind, Collective, Membership, close_team};
use crate::error::Site;
use crate::memory::{Source, Span};
use crate::protocol::{CallWords, Context, Journal};
use crate::schedule::{Merge, Steps};
use crate::transport::Messenger;

/// No rank runs further ahead of another, so both still remember the call in which they differ.
const LONGEST_LEAD: usize = Journal::LEN / 2;

#[inline]
pub fn barrier<'a>(steps: &mut impl Steps<'a>, team: &Membership, message: Span<'a>) {
    if !team.group().shape.goes_by_host() {
        return disseminate(steps, team.group(), message);
    }
    let tree = HostTree::new(team.neighbours(), message.len());
    tree.fan_in(steps, message);
    team.leaders().inspect(|&leaders| disseminate(steps, leaders, message));
    tree.fan_out(steps, message, Merge::After);
}

/// Each round tells the rank so far ahead, and hears from the one as far behind.
#[inline(always)]
fn disseminate<'a>(steps: &mut impl Steps<'a>, group: Group, message: Span<'a>) {
    for distance in doublings(group.size()) {
        steps.post(group.rank_ahead(distance), message.source());
        steps.receive(group.rank_behind(distance), message, Merge::After);
    }
}

/// What a rank says in a barrier. Safety of memory rests on barriers, so they compare the whole call,
/// and not just its digest.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Arrival {
    call: CallWords,
    number: u64,
    rank: u32,
    /// The bits that are set for all ranks heard from. A send that is still queued may as well carry
    /// those of a later round.
    vote: u32,
}

impl Collective<'_> {
    /// Returns the tag of the call's messages. It is odd, unlike that of a published message.
    #[inline(always)]
    pub(super) fn record(&mut self, call: Call) -> u64 {
        let (journal, watchdog) = (self.team.journal(), &mut self.runtime.engine.watchdog);
        watchdog.collective = (journal.team, call.kind.name());
        journal.record(call.words(), Some(watchdog.site)) << 8 | (call.kind as u64) << 1 | 1
    }

    /// Returns the tag of the call's messages.
    #[inline(always)]
    pub fn enter(&mut self, call: Call) -> u64 {
        self.runtime.flush_puts(Messenger::Anything);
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
    #[inline(always)]
    pub(super) fn run<'a, R>(
        &'a mut self,
        call: Call,
        combiner: Option<Combiner<'a>>,
        algorithm: impl FnOnce(&mut Executor<'a>) -> R,
    ) -> R {
        let tag = self.enter(call);
        Executor::run(self.runtime, self.scratch, tag, combiner, algorithm)
    }

    /// The last collective of a job.
    pub fn end(&mut self, site: Site) {
        self.runtime.engine.watchdog.site = site;
        let end = Call::new(CallKind::End, 0, 0);
        self.runtime.end_program();
        for leaked in self.runtime.engine.journals.open_teams() {
            close_team(&mut self.runtime.engine, leaked);
        }
        // A rank that is still in a collective finds the mismatch while this one waits.
        let tag = self.enter(end);
        self.runtime.settle_with_peers();
        self.meet(end.words(), tag, 0);
    }

    #[inline]
    pub fn barrier(&mut self, call: Call) {
        self.runtime.complete_puts();
        let tag = self.enter(call);
        // Regions belong to the whole job.
        let vote =
            if self.team.context() == Context::WORLD { self.scratch.dropped_regions.vote() } else { 0 };
        if DroppedRegions::may_be_freed(self.meet(call.words(), tag, vote)) {
            self.free_dropped_regions();
        }
        self.runtime.engine.links().unmap_freed();
    }

    /// Returns the bits that are set in the `vote` of every rank.
    fn meet(&mut self, call: CallWords, tag: u64, vote: u32) -> u32 {
        let (team, rank) = (self.team, self.runtime.engine.transfers.rank);
        let number = team.journal().calls();
        let mut arrival = [Arrival { call, number, rank: rank as u32, vote }];
        let vote = Cell::new(vote);
        let compare = |theirs: Source, own: Span, _| {
            let theirs: Arrival = theirs.read();
            if (theirs.call, theirs.number) != (call, number) {
                team.journal().mismatch(number, rank, (theirs.rank as usize, theirs.call, ""));
            }
            if vote.get() & !theirs.vote != 0 {
                vote.set(vote.get() & theirs.vote);
                own.after(offset_of!(Arrival, vote)).fill_from(Source::of(&[vote.get()]));
            }
        };
        let (combiner, message) = (
            Combiner { element: size_of::<Arrival>(), combine: Combine::With(&compare) },
            Span::of_mut(&mut arrival),
        );
        Executor::run(self.runtime, self.scratch, tag, Some(combiner), |steps| barrier(steps, team, message));
        vote.get()
    }
}
