//! Collecting a block from every rank, and dealing one out to each.

use bytemuck::Pod;

use super::alltoall::{Counts, in_bytes, into_elements};
use super::execute::Refused;
use super::select::{Algorithm, Kind, select};
use super::steps::{Blocks, Group, Merge, Start, Steps, doublings, even};
use super::{Call, CallKind, Collective, Membership, broadcast};
use crate::memory::Span;

/// `typical` is the length of a block, or their mean.
#[inline(always)]
pub fn allgather(
    steps: &mut impl Steps,
    team: &Membership,
    mine: Span,
    all: Blocks<impl Start>,
    typical: usize,
) {
    let group = team.group();
    match select(Kind::Allgather, typical, group.shape) {
        Algorithm::Direct => allgather_directly(steps, group, mine, all),
        Algorithm::ByHost => allgather_by_host(steps, team, mine, all),
        algorithm => {
            steps.copy(mine, all.of(group.me));
            if algorithm == Algorithm::Linear {
                ring(steps, group, mine, all)
            } else {
                bruck(steps, group, all)
            }
        }
    }
}

#[inline(always)]
pub fn allgather_directly(steps: &mut impl Steps, group: Group, mine: Span, all: Blocks<impl Start>) {
    (1..group.size()).for_each(|distance| steps.post(group.members[group.ahead(distance)], mine));
    steps.copy(mine, all.of(group.me));
    for from in (1..group.size()).map(|distance| group.behind(distance)) {
        steps.receive(group.members[from], all.of(from), Merge::Replace);
    }
}

/// n - 1 steps of one block, between neighbours.
fn ring(steps: &mut impl Steps, group: Group, mine: Span, all: Blocks<impl Start>) {
    let (next, previous) = (group.members[group.ahead(1)], group.members[group.behind(1)]);
    let mut latest = mine;
    for missing in (1..group.size()).map(|distance| all.of(group.behind(distance))) {
        steps.exchange((next, latest), (previous, missing), Merge::Replace);
        latest = missing;
    }
}

/// Bruck's log n steps, each of which doubles the blocks held from this rank's own on. They are kept
/// in their final places, so a run that wraps round goes in two parts.
fn bruck(steps: &mut impl Steps, group: Group, all: Blocks<impl Start>) {
    let size = group.size();
    for held in doublings(size) {
        let count = held.min(size - held);
        let run = |first: usize| {
            [all.range(first, size.min(first + count)), all.range(0, (first + count).saturating_sub(size))]
        };
        let (to, from) = (group.behind(held), group.ahead(held));
        for (have, lack) in run(group.me).into_iter().zip(run(from)) {
            steps.exchange((group.members[to], have), (group.members[from], lack), Merge::Replace);
        }
    }
}

/// For hosts of consecutive ranks. Each block crosses the network once to each host.
fn allgather_by_host(steps: &mut impl Steps, team: &Membership, mine: Span, all: Blocks<impl Start>) {
    let (hosts, neighbours) = (team.hosts(), team.neighbours());
    let first = team.rank() - neighbours.me;
    let of_host = Blocks { all: all.all, start: |place| (all.start)(first + place) };
    tree(steps, neighbours, 0, mine, of_host, true);
    if let Some(leaders) = team.leaders() {
        let first_of = |host| if host < hosts.count() { hosts.ranks(host)[0] } else { team.size() };
        bruck(steps, leaders, Blocks { all: all.all, start: |host| (all.start)(first_of(host)) });
    }
    broadcast::from_leader(steps, neighbours, all.all);
}

/// One rank's edges in a tree that halves the ranks until each is alone, from the top down. Each is
/// the peer, the ranks whose blocks pass, and whether this rank is the one nearer the root.
fn edges(group: Group, root: usize) -> impl DoubleEndedIterator<Item = (usize, usize, usize, bool)> {
    let (mut low, mut high, mut holder) = (0, group.size(), root);
    let mut edges = smallvec::SmallVec::<[_; 16]>::new();
    while high - low > 1 {
        let middle = low.midpoint(high);
        let (first, end) = if holder < middle { (middle, high) } else { (low, middle) };
        if group.me == holder || group.me == first {
            edges.push((group.members[holder + first - group.me], first, end, group.me == holder));
        }
        holder = if (first..end).contains(&group.me) { first } else { holder };
        (low, high) = if group.me < middle { (low, middle) } else { (middle, high) };
    }
    edges.into_iter()
}

/// Gathers or scatters in log n steps. `all` needs memory only for the blocks that pass this rank.
fn tree(
    steps: &mut impl Steps,
    group: Group,
    root: usize,
    mine: Span,
    all: Blocks<impl Start>,
    gathers: bool,
) {
    let mut edges = edges(group, root);
    if gathers {
        steps.copy(mine, all.of(group.me));
    }
    while let Some((peer, first, end, is_parent)) = if gathers { edges.next_back() } else { edges.next() } {
        match is_parent == gathers {
            true => steps.receive(peer, all.range(first, end), Merge::Replace),
            false => steps.send(peer, all.range(first, end)),
        }
    }
    if !gathers {
        steps.copy(all.of(group.me), mine);
    }
}

/// Gathers `mine` into `all` on the root, or scatters the other way.
#[inline(always)]
pub fn rooted(steps: &mut impl Steps, group: Group, root: usize, mine: Span, all: Span, gathers: bool) {
    if select(Kind::Gather, mine.len, group.shape) == Algorithm::Direct {
        return directly(steps, group, root, mine, even(all, mine.len), gathers);
    }
    let (first, all) = match edges(group, root).next() {
        Some((_, first, end, false)) => (first, steps.scratch((end - first) * mine.len)),
        _ => (0, all),
    };
    tree(steps, group, root, mine, Blocks { all, start: |place| (place - first) * mine.len }, gathers);
}

/// n - 1 steps of one block, on the root alone.
#[inline(always)]
fn directly(
    steps: &mut impl Steps,
    group: Group,
    root: usize,
    mine: Span,
    all: Blocks<impl Start>,
    gathers: bool,
) {
    let others = (1..group.size()).map(|distance| group.ahead(distance));
    match (group.me == root, gathers) {
        (false, true) => steps.send(group.members[root], mine),
        (false, false) => steps.receive(group.members[root], mine, Merge::Replace),
        (true, true) => {
            steps.copy(mine, all.of(root));
            others.for_each(|from| steps.receive(group.members[from], all.of(from), Merge::Replace));
        }
        (true, false) => {
            others.for_each(|to| steps.send(group.members[to], all.of(to)));
            steps.copy(all.of(root), mine);
        }
    }
}

impl Collective<'_> {
    /// An allgather within another collective.
    pub(super) fn allgather_for<T: Pod>(&mut self, kind: CallKind, mine: T) -> Vec<T> {
        let mut all = vec![T::zeroed(); self.team.size()];
        // Every rank brings what fits.
        _ = self.allgather(kind, bytemuck::bytes_of(&mine), Some(bytemuck::cast_slice_mut(&mut all)));
        all
    }

    /// Without `all` this rank refuses.
    pub fn allgather(&mut self, kind: CallKind, mine: &[u8], all: Option<&mut [u8]>) -> Result<(), Refused> {
        let (team, mine) = (self.team, Span::of(mine));
        // SAFETY: here and below, the slices are borrowed for the call, and only the mutable ones written.
        unsafe {
            self.run(Call::new(kind, 0, mine.len), None, |steps| {
                let all = steps.given(all.map(Span::of_mut), team.size() * mine.len);
                allgather(steps, team, mine, even(all, mine.len), mine.len);
                steps.outcome()
            })
        }
    }

    /// A root without `all` drops what comes.
    pub fn gather(&mut self, root: usize, mine: &[u8], all: Option<&mut [u8]>) {
        let (group, mine) = (self.team.group(), Span::of(mine));
        // SAFETY: as above.
        unsafe {
            self.run(Call::new(CallKind::Gather, root, mine.len), None, |steps| {
                let all = steps.given(all.map(Span::of_mut), group.size() * mine.len);
                rooted(steps, group, root, mine, all, true)
            })
        }
    }

    /// Without `all` this rank refuses.
    pub fn scatter(&mut self, root: usize, all: Option<&[u8]>, mine: &mut [u8]) -> Result<(), Refused> {
        let (group, mine) = (self.team.group(), Span::of_mut(mine));
        // SAFETY: as above.
        unsafe {
            self.run(Call::new(CallKind::Scatter, root, mine.len), None, |steps| {
                let all = steps.given(all.map(Span::of), group.size() * mine.len);
                rooted(steps, group, root, mine, all, false);
                steps.outcome()
            })
        }
    }

    pub fn allgatherv<T: Pod>(&mut self, mine: &[T], all: &mut Vec<T>) -> Vec<usize> {
        let (team, count, mut counts) = (self.team, [in_bytes::<T>(mine.len())], vec![0; self.team.size()]);
        // SAFETY: as above; the vectors are not touched while a step uses them.
        unsafe {
            self.run(Call::new(CallKind::Allgatherv, 0, 0).counting::<T>(), None, |steps| {
                let (count, word) = (Span::of(&count), size_of::<usize>());
                allgather(steps, team, count, even(Span::of_mut(&mut counts), word), word);
                steps.settle();
                into_elements::<T>(&mut counts, team.group(), CallKind::Allgatherv);
                let starts = Counts::new::<T>(&counts);
                let all = starts.blocks(starts.resized(all));
                allgather(steps, team, Span::of(mine), all, all.all.len / team.size());
            });
        }
        counts
    }

    pub fn gatherv<T: Pod>(&mut self, root: usize, mine: &[T], all: &mut Vec<T>) -> Vec<usize> {
        let (group, count) = (self.team.group(), [in_bytes::<T>(mine.len())]);
        let mut counts = vec![0; if group.me == root { group.size() } else { 0 }];
        // SAFETY: as for `allgatherv`.
        unsafe {
            self.run(Call::new(CallKind::Gatherv, root, 0).counting::<T>(), None, |steps| {
                rooted(steps, group, root, Span::of(&count), Span::of_mut(&mut counts), true);
                into_elements::<T>(&mut counts, group, CallKind::Gatherv);
                let starts = Counts::new::<T>(&counts);
                let all = if group.me == root { starts.resized(all) } else { Span::EMPTY };
                directly(steps, group, root, Span::of(mine), starts.blocks(all), true);
            });
        }
        counts
    }
}
