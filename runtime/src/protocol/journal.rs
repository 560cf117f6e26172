//! Finds where the ranks' collective calls part ways.
//!
//! A collective's messages are tagged with a digest of all calls that its team has made, so after a
//! mismatch none is received, and somebody waits. A waiter asks its peer for the latest call that
//! both have made, and walks back to the one that differs.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Context, Control, Engine};
use crate::job;

/// A collective call, in the encoding of the layer that makes it.
pub type CallWords = [u64; 3];

#[derive(Clone, Copy, Default)]
struct Entry {
    call: CallWords,
    digest: u64,
}

/// The latest collectives of one team.
pub struct Journal {
    pub team: Context,
    /// The job's rank of each.
    pub members: Box<[usize]>,
    describe: fn(CallWords) -> String,
    calls: Cell<u64>,
    entries: RefCell<Box<[Entry; Self::LEN]>>,
}

impl Journal {
    pub const LEN: usize = 256;

    pub fn new(team: Context, members: Box<[usize]>, describe: fn(CallWords) -> String) -> Self {
        let entries = Box::new([Entry { digest: team.0.into(), ..Entry::default() }; Self::LEN]).into();
        Self { team, members, describe, calls: Cell::new(0), entries }
    }

    /// Returns the digest of all calls so far, which is the same whatever compiled the rank.
    #[inline]
    pub fn record(&self, call: CallWords) -> u64 {
        let mix =
            |digest: u64, word: u64| (digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
        let (mut entries, before) = (self.entries.borrow_mut(), self.calls.replace(self.calls.get() + 1));
        let digest = call.into_iter().fold(entries[before as usize % Self::LEN].digest ^ before, mix);
        entries[self.calls.get() as usize % Self::LEN] = Entry { call, digest };
        digest
    }

    #[inline]
    pub fn calls(&self) -> u64 {
        self.calls.get()
    }

    /// The call whose number ends in these bits, or the latest if it is yet to come.
    fn recall(&self, sequence: u32) -> Option<(u64, Entry)> {
        let age = ((self.calls() as u32).wrapping_sub(sequence) as i32).max(0) as u64;
        let number = self.calls().checked_sub(age).filter(|_| age < Self::LEN as u64)?;
        Some((number, self.entries.borrow()[number as usize % Self::LEN]))
    }

    /// Ends the job, because call `number` is another on the job's rank `peer` than on `rank`.
    #[cold]
    pub fn mismatch(
        &self,
        number: u64,
        (rank, ours): (usize, CallWords),
        (peer, theirs): (usize, CallWords),
    ) -> ! {
        let (ours, theirs) = ((self.describe)(ours), (self.describe)(theirs));
        job::abort(format_args!(
            "collective number {number}{} is {ours} on rank {rank} but {theirs} on rank {peer}. {REMEDY}",
            self.owner()
        ))
    }

    fn owner(&self) -> String {
        match self.team {
            Context::WORLD => String::new(),
            _ => format!(" of a team of {}", self.members.len()),
        }
    }
}

const REMEDY: &str = "All ranks must make the same collective calls in the same order.";

/// A root may leave a collective, and drop its team, before the others find that they differ.
const REMEMBERED_TEAMS: usize = 16;

#[derive(Default)]
pub struct Journals {
    open: FxHashMap<Context, Rc<Journal>>,
    closed: VecDeque<Rc<Journal>>,
    /// A rank's later teams have higher contexts.
    latest: u32,
}

impl Journals {
    fn get(&self, team: &Context) -> Option<&Rc<Journal>> {
        self.open.get(team).or_else(|| self.closed.iter().find(|journal| journal.team == *team))
    }

    #[inline]
    pub fn is_closed(&self, team: Context) -> bool {
        (Context::FIRST_TEAM.0..=self.latest).contains(&team.0) && !self.open.contains_key(&team)
    }
}

impl Engine {
    pub fn open_team(&mut self, journal: Rc<Journal>) {
        self.journals.latest = journal.team.0;
        self.journals.open.insert(journal.team, journal);
    }

    pub fn close_team(&mut self, team: Context) {
        let Journals { open, closed, .. } = &mut self.journals;
        closed.truncate(REMEMBERED_TEAMS - 1);
        open.remove(&team).into_iter().for_each(|journal| closed.push_front(journal));
        self.discard_mailbox(team);
    }

    /// Has `peer` say what it called in the job, and in the team of this rank's latest collective.
    pub(super) fn compare_calls(&mut self, peer: usize) {
        let latest = Some(self.liveness.team).filter(|&team| team != Context::WORLD);
        for team in latest.into_iter().chain([Context::WORLD]) {
            // Teams that share no rank may share a context.
            if let Some(journal) = self.journals.get(&team).filter(|journal| journal.members.contains(&peer))
            {
                self.control(peer, Control::Recall { team, sequence: journal.calls() as u32 });
            }
        }
    }

    pub(super) fn on_recall(&mut self, source: usize, team: Context, sequence: u32) {
        let Some(journal) = self.journals.get(&team) else { return };
        // Only non-blocking calls can run so far ahead that the call is forgotten.
        let Some((number, entry)) = journal.recall(sequence) else { return };
        let Entry { call: [first, second, third], digest } = entry;
        self.control(
            source,
            Control::Recalled { place: (team, number as u32), digest, first, second, third },
        );
    }

    pub(super) fn on_recalled(
        &mut self,
        source: usize,
        (team, sequence): (Context, u32),
        digest: u64,
        theirs: CallWords,
    ) {
        let Some(journal) = self.journals.get(&team) else { return };
        let Some((number, ours)) = journal.recall(sequence).filter(|(_, ours)| ours.digest != digest) else {
            return;
        };
        if ours.call != theirs {
            journal.mismatch(number, (self.rank, ours.call), (source, theirs));
        }
        let earlier = sequence.wrapping_sub(1);
        if journal.recall(earlier).is_none() {
            let (rank, owner) = (self.rank, journal.owner());
            job::abort(format_args!(
                "ranks {rank} and {source} differ in a collective{owner} before number {number}. {REMEDY}"
            ));
        }
        self.control(source, Control::Recall { team, sequence: earlier });
    }
}
