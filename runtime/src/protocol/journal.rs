//! Finds where the ranks' collective calls part ways.
//!
//! A collective's messages are tagged with a digest of all calls that its team has made, so after a
//! mismatch none is received, and somebody waits. A waiter asks its peer for the latest call that
//! both have made, and walks back to the one that differs. A root may never wait, so a rank that
//! leaves a team also tells its two neighbours in the team's ring what its digest came to.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Context, Control, Transfers};
use crate::job;

/// A collective call, in the encoding of the layer that makes it.
pub type CallWords = [u64; 3];

#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Entry {
    call: CallWords,
    digest: u64,
}

#[inline(always)]
fn mix(digest: u64, word: u64) -> u64 {
    (digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}

/// The latest collectives of one team.
pub struct Journal {
    pub team: Context,
    /// The job's rank of each.
    pub members: Rc<[usize]>,
    describe: fn(CallWords) -> String,
    calls: Cell<u64>,
    entries: RefCell<Box<[Entry; Self::LEN]>>,
}

impl Journal {
    pub const LEN: usize = 256;

    pub fn new(team: Context, members: Rc<[usize]>, describe: fn(CallWords) -> String) -> Self {
        // Bare, a difference between two teams' numbers could cancel one between their first calls.
        let digest = mix(mix(0, team.0.into()), 0);
        let entries = Box::new([Entry { digest, ..Entry::default() }; Self::LEN]).into();
        Self { team, members, describe, calls: Cell::new(0), entries }
    }

    /// Returns the digest of all calls so far, which is the same whatever compiled the rank.
    #[inline]
    pub fn record(&self, call: CallWords) -> u64 {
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

/// A team that this rank has left. Its journal stays until the neighbours have ended alike.
struct Closed {
    journal: Rc<Journal>,
    digest: u64,
    neighbours: SmallVec<[usize; 2]>,
}

#[derive(Default)]
pub struct Journals {
    open: FxHashMap<Context, Rc<Journal>>,
    closed: BTreeMap<Context, Closed>,
    /// The neighbours that have left each team, with their last digests.
    endings: FxHashMap<Context, SmallVec<[(usize, u64); 2]>>,
}

impl Journals {
    fn get(&self, team: &Context) -> Option<&Rc<Journal>> {
        self.open.get(team).or_else(|| Some(&self.closed.get(team)?.journal))
    }

    /// A neighbour that is not known to have ended a closed team as this rank did.
    pub fn awaited_neighbour(&self) -> Option<usize> {
        self.closed.values().next().map(|closed| closed.neighbours[0])
    }

    pub fn open(&mut self, journal: Rc<Journal>) {
        self.open.insert(journal.team, journal);
    }

    /// All but the whole job.
    pub fn open_teams(&self) -> Vec<Context> {
        self.open.keys().copied().filter(|&team| team != Context::WORLD).collect()
    }

    /// Leaves a team, with `end` as its last call. It waits for nobody.
    pub fn close(&mut self, transfers: &mut Transfers, team: Context, end: CallWords) {
        let Some(journal) = self.open.remove(&team) else { return };
        let (digest, size) = (journal.record(end), journal.members.len());
        let me = journal.members.iter().take_while(|&&member| member != transfers.rank).count();
        let either_side = [me + 1, me + size - 1].map(|place| journal.members[place % size]);
        let neighbours = SmallVec::from_slice(&either_side[..(size - 1).min(2)]);
        neighbours
            .iter()
            .for_each(|&neighbour| transfers.control(neighbour, Control::TeamEnded { team, digest }));
        self.closed.insert(team, Closed { journal, digest, neighbours });
        self.compare_endings(transfers, team);
    }

    pub fn on_team_ended(&mut self, transfers: &mut Transfers, source: usize, team: Context, digest: u64) {
        self.endings.entry(team).or_default().push((source, digest));
        self.compare_endings(transfers, team);
    }

    fn compare_endings(&mut self, transfers: &mut Transfers, team: Context) {
        let Some(closed) = self.closed.get_mut(&team) else { return };
        let (own, sequence) = (closed.digest, closed.journal.calls() as u32);
        let endings = self.endings.remove(&team).unwrap_or_default();
        closed.neighbours.retain(|neighbour| !endings.contains(&(*neighbour, own)));
        if closed.neighbours.is_empty() {
            self.closed.remove(&team);
        }
        for (neighbour, _) in endings.into_iter().filter(|&(_, digest)| digest != own) {
            transfers.control(neighbour, Control::Recall { team, sequence });
        }
    }

    /// Has `peer` say what it called in the job, and in the `latest` team.
    pub fn compare_calls(&mut self, transfers: &mut Transfers, peer: usize, latest: Context) {
        // The peer may have left that team and forgotten it. A neighbour waits for this rank before it does.
        let have_left = self.endings.get(&latest).cloned().unwrap_or_default();
        let neighbours = have_left.into_iter().map(|(neighbour, _)| (latest, neighbour));
        let in_team = (latest != Context::WORLD).then_some((latest, peer));
        for (team, rank) in in_team.into_iter().chain(neighbours).chain([(Context::WORLD, peer)]) {
            // Teams that share no rank may share a context.
            if let Some(journal) = self.get(&team).filter(|journal| journal.members.contains(&rank)) {
                transfers.control(rank, Control::Recall { team, sequence: journal.calls() as u32 });
            }
        }
    }

    pub fn on_recall(&mut self, transfers: &mut Transfers, source: usize, team: Context, sequence: u32) {
        let Some(journal) = self.get(&team) else { return };
        // Only non-blocking calls can run so far ahead that the call is forgotten.
        let Some((number, entry)) = journal.recall(sequence) else { return };
        transfers.control(source, Control::Recalled { team, sequence: number as u32, entry });
    }

    pub fn on_recalled(
        &mut self,
        transfers: &mut Transfers,
        source: usize,
        team: Context,
        sequence: u32,
        Entry { call: theirs, digest }: Entry,
    ) {
        let Some(journal) = self.get(&team) else { return };
        let Some((number, ours)) = journal.recall(sequence).filter(|(_, ours)| ours.digest != digest) else {
            return;
        };
        if ours.call != theirs {
            journal.mismatch(number, (transfers.rank, ours.call), (source, theirs));
        }
        let earlier = sequence.wrapping_sub(1);
        if journal.recall(earlier).is_none() {
            let (rank, owner) = (transfers.rank, journal.owner());
            job::abort(format_args!(
                "ranks {rank} and {source} differ in a collective{owner} before number {number}. {REMEDY}"
            ));
        }
        transfers.control(source, Control::Recall { team, sequence: earlier });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_teams_start_with_one_digest() {
        let mut digests = std::collections::HashSet::new();
        for (team, call) in (0..100).flat_map(|team| (0..300).map(move |call| (team, call))) {
            let journal = Journal::new(Context(team), Rc::default(), |_| String::new());
            // A tag keeps only the lower 56 bits.
            assert!(digests.insert(journal.record([call, 8, 0]) << 8), "team {team}, call {call}");
        }
    }
}
