//! Finds where the ranks' collective calls part ways.
//!
//! A collective's messages are tagged with a digest of all calls that its team has made, so after a
//! mismatch none is received, and somebody waits. A waiter tells its peer its latest call, and
//! if their digests differ the two take turns to step back to the first call that does. A root may never wait, so a rank that
//! leaves a team also tells its two neighbours in the team's ring what its digest came to.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Context, Control, Transfers};
use crate::error::Site;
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

#[inline(always)]
fn digest_after(digest: u64, calls: u64, call: CallWords) -> u64 {
    call.into_iter().fold(digest ^ calls, mix)
}

/// The end of a team has no site.
type Record = (Entry, Option<Site>);

/// The latest collectives of one team.
pub struct Journal {
    pub team: Context,
    /// The job's rank of each.
    pub members: Rc<[usize]>,
    describe: fn(CallWords) -> String,
    calls: Cell<u64>,
    /// A ring whose length is a power of two.
    records: RefCell<Box<[Record]>>,
    /// The calls before this one were forgotten before the ring last grew.
    oldest: Cell<u64>,
}

impl Journal {
    pub const LEN: usize = 256;

    pub fn new(team: Context, members: Rc<[usize]>, describe: fn(CallWords) -> String) -> Self {
        // Bare, a difference between two teams' numbers could cancel one between their first calls.
        let digest = mix(mix(0, team.0.into()), 0);
        let records = RefCell::new([(Entry { digest, ..Entry::default() }, None); Self::LEN].into());
        Self { team, members, describe, calls: Cell::new(0), records, oldest: Cell::new(0) }
    }

    /// Returns the digest of all calls so far, which is the same whatever compiled the rank.
    #[inline]
    pub fn record(&self, call: CallWords, site: Option<Site>) -> u64 {
        let (mut records, before) = (self.records.borrow_mut(), self.calls.replace(self.calls.get() + 1));
        let mask = records.len() - 1;
        let digest = digest_after(records[before as usize & mask].0.digest, before, call);
        records[(before as usize + 1) & mask] = (Entry { call, digest }, site);
        digest
    }

    /// Calls in the background can run any distance ahead of the first that differs.
    pub fn make_room(&self, unfinished_calls: usize) {
        let mut records = self.records.borrow_mut();
        if records.len() < unfinished_calls + Self::LEN * 3 / 4 {
            self.oldest.set(self.oldest.get().max((self.calls() + 1).saturating_sub(records.len() as u64)));
            *records = records.repeat(2).into();
        }
    }

    #[inline]
    pub fn calls(&self) -> u64 {
        self.calls.get()
    }

    /// The call whose number ends in these bits, or the latest if it is yet to come.
    fn recall(&self, sequence: u32) -> Option<(u64, Record)> {
        let (records, age) =
            (self.records.borrow(), ((self.calls() as u32).wrapping_sub(sequence) as i32).max(0) as u64);
        let number = self
            .calls()
            .checked_sub(age)
            .filter(|&number| age < records.len() as u64 && number >= self.oldest.get())?;
        Some((number, records[number as usize % records.len()]))
    }

    /// Has a peer compare one of this rank's calls with its own.
    fn tell(&self, transfers: &mut Transfers, to: usize, sequence: u32) {
        let Some((number, (entry, site))) = self.recall(sequence) else { return };
        for piece in at(site).as_bytes().chunks(48) {
            let text = std::array::from_fn(|index| piece.get(index).copied().unwrap_or(0));
            transfers.control(to, Control::CalledAt { text });
        }
        transfers.control(to, Control::Called { team: self.team, sequence: number as u32, entry });
    }

    /// Ends the job, because call `number` is another on the job's rank `peer` than on this one, `rank`.
    #[cold]
    pub fn mismatch(
        &self,
        number: u64,
        rank: usize,
        (peer, theirs, their_site): (usize, CallWords, &str),
    ) -> ! {
        let (ours, site) = self.recall(number as u32).unwrap_or_default().1;
        let (ours, theirs, owner, site) =
            ((self.describe)(ours.call), (self.describe)(theirs), self.owner(), at(site));
        job::abort(format_args!(
            "collective number {number}{owner} is {ours} on rank {rank}{site} but {theirs} on rank {peer}{their_site}. {REMEDY}"
        ))
    }

    fn owner(&self) -> String {
        match self.team {
            Context::WORLD => String::new(),
            _ => format!(" of a team of {}", self.members.len()),
        }
    }
}

fn at(site: Option<Site>) -> String {
    site.map(|site| format!(" at {site}")).unwrap_or_default()
}

/// Far longer than two ranks take to step back through their journals.
const LONGEST_TRACE: Duration = Duration::from_secs(10);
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
    /// Of each peer's next `Called`.
    sites: FxHashMap<usize, Vec<u8>>,
    first_difference: Option<Instant>,
}

impl Journals {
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
        let (digest, size) = (journal.record(end, None), journal.members.len());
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
        let endings = self.endings.remove(&team).unwrap_or_default();
        for &(neighbour, _) in endings.iter().filter(|&&(_, digest)| digest != closed.digest) {
            closed.journal.tell(transfers, neighbour, closed.journal.calls() as u32);
        }
        closed.neighbours.retain(|neighbour| !endings.contains(&(*neighbour, closed.digest)));
        if closed.neighbours.is_empty() {
            self.closed.remove(&team);
        }
    }

    /// Has `peer` compare the latest call of the job, and a team's with this `number` or else its latest.
    pub fn compare_calls(&self, transfers: &mut Transfers, peer: usize, team: Context, number: Option<u64>) {
        // The peer may have left that team and forgotten it. A neighbour waits for this rank before it does.
        let have_left = self.endings.get(&team).into_iter().flatten().map(|&(neighbour, _)| neighbour);
        let in_team = [peer].into_iter().chain(have_left).map(|rank| (team, rank, number));
        for (team, rank, number) in
            in_team.chain((team != Context::WORLD).then_some((Context::WORLD, peer, None)))
        {
            if let Some(journal) = self.shared_with(team, rank) {
                journal.tell(transfers, rank, number.unwrap_or(journal.calls()) as u32);
            }
        }
    }

    /// Teams that share no rank may share a context.
    fn shared_with(&self, team: Context, rank: usize) -> Option<&Rc<Journal>> {
        let journal = self.open.get(&team).or_else(|| Some(&self.closed.get(&team)?.journal));
        journal.filter(|journal| journal.members.contains(&rank))
    }

    /// Whether a mismatch is about to be named.
    pub fn is_tracing(&self) -> bool {
        self.first_difference.is_some_and(|found| found.elapsed() < LONGEST_TRACE)
    }

    pub fn on_called_at(&mut self, source: usize, text: &[u8]) {
        self.sites.entry(source).or_default().extend(text.iter().filter(|&&byte| byte != 0));
    }

    pub fn on_called(
        &mut self,
        transfers: &mut Transfers,
        source: usize,
        team: Context,
        sequence: u32,
        theirs: Entry,
    ) {
        let their_site = self.sites.remove(&source).unwrap_or_default();
        let Some(journal) = self.shared_with(team, source) else { return };
        let Some((number, (ours, _))) = journal.recall(sequence) else { return };
        if number as u32 != sequence {
            // This rank is behind.
            return journal.tell(transfers, source, sequence);
        } else if ours.digest == theirs.digest {
            return;
        }
        match journal.recall(sequence.wrapping_sub(1)) {
            Some((earlier, (before, _)))
                if digest_after(before.digest, earlier, theirs.call) != theirs.digest =>
            {
                journal.tell(transfers, source, earlier as u32)
            }
            _ if ours.call != theirs.call => journal.mismatch(
                number,
                transfers.rank,
                (source, theirs.call, &String::from_utf8_lossy(&their_site)),
            ),
            _ => {
                let (rank, owner) = (transfers.rank, journal.owner());
                job::abort(format_args!(
                    "ranks {rank} and {source} differ in a collective{owner} before number {number}. {REMEDY}"
                ))
            }
        }
        self.first_difference.get_or_insert_with(Instant::now);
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
            assert!(digests.insert(journal.record([call, 8, 0], None) << 8), "team {team}, call {call}");
        }
    }
}
