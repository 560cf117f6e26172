//! Collecting a block from every rank, and dealing one out to each.

use bytemuck::Pod;
use smallvec::SmallVec;

use super::counts::{Counts, WORD, in_bytes};
use super::execute::Refused;
use super::group::{Blocks, Group, Start, doublings, even};
use super::host::HostTree;
use super::select::{Algorithm, Kind, select};
use super::{Call, CallKind, Collective, Membership};
use crate::memory::{Source, Span};
use crate::schedule::{Merge, Steps};

/// `typical` is the length of a block, or their mean.
pub fn allgather<'a>(
    steps: &mut impl Steps<'a>,
    team: &Membership,
    mine: Source<'a>,
    all: Blocks<Span<'a>, impl Start>,
    typical: usize,
) {
    let group = team.group();
    match select(Kind::Allgather, typical, group.shape) {
        Algorithm::Direct => allgather_directly(steps, group, mine, all),
        Algorithm::ByHost => allgather_by_host(steps, team, mine, all),
        Algorithm::Linear => ring(steps, group, mine, all),
        _ => {
            steps.copy(mine, all.of(group.me));
            bruck(steps, group, all)
        }
    }
}

#[inline(always)]
fn allgather_directly<'a>(
    steps: &mut impl Steps<'a>,
    group: Group,
    mine: Source<'a>,
    all: Blocks<Span<'a>, impl Start>,
) {
    (1..group.size()).for_each(|distance| steps.post(group.rank_ahead(distance), mine));
    steps.copy(mine, all.of(group.me));
    for from in (1..group.size()).map(|distance| group.behind(distance)) {
        steps.receive(group.members[from], all.of(from), Merge::Replace);
    }
}

/// n - 1 steps of one block, between neighbours.
fn ring<'a>(steps: &mut impl Steps<'a>, group: Group, mine: Source<'a>, all: Blocks<Span<'a>, impl Start>) {
    steps.copy(mine, all.of(group.me));
    let mut latest = mine;
    for missing in (1..group.size()).map(|distance| all.of(group.behind(distance))) {
        steps.exchange((group.rank_ahead(1), latest), (group.rank_behind(1), missing), Merge::Replace);
        latest = missing.source();
    }
}

/// Bruck's log n steps, each of which doubles the blocks held from this rank's own on. They are kept
/// in their final places, so a run that wraps round goes in two parts.
fn bruck<'a>(steps: &mut impl Steps<'a>, group: Group, all: Blocks<Span<'a>, impl Start>) {
    let size = group.size();
    for held in doublings(size) {
        let count = held.min(size - held);
        let run = |first: usize| {
            [all.range(first, size.min(first + count)), all.range(0, (first + count).saturating_sub(size))]
        };
        for (have, lack) in run(group.me).into_iter().zip(run(group.ahead(held))) {
            steps.exchange(
                (group.rank_behind(held), have.source()),
                (group.rank_ahead(held), lack),
                Merge::Replace,
            );
        }
    }
}

/// Each block crosses the network once to each host.
#[inline(never)]
pub fn allgather_by_host<'a>(
    steps: &mut impl Steps<'a>,
    team: &Membership,
    mine: Source<'a>,
    all: Blocks<Span<'a>, impl Start>,
) {
    if team.group().shape.in_blocks {
        return gather_host_after_host(steps, team, mine, all);
    }
    let ranks = (0..team.hosts().count()).flat_map(|host| team.hosts().ranks(host));
    let mut starts = vec![0];
    ranks.clone().for_each(|&rank| starts.push(starts[starts.len() - 1] + all.of(rank).len()));
    let sorted = Blocks { all: steps.scratch(all.all.len()), start: |place: usize| starts[place] };
    gather_host_after_host(steps, team, mine, sorted);
    ranks.enumerate().for_each(|(place, &rank)| steps.copy(sorted.of(place).source(), all.of(rank)));
}

/// `all` has the blocks of the first host's ranks, then those of the second's, and so on.
fn gather_host_after_host<'a>(
    steps: &mut impl Steps<'a>,
    team: &Membership,
    mine: Source<'a>,
    all: Blocks<Span<'a>, impl Start>,
) {
    let (hosts, tree) = (team.hosts(), HostTree::new(team.neighbours(), all.all.len()));
    let first = hosts.ranks_before(hosts.index_of(team.rank()));
    let here = Blocks { all: all.all, start: |place| (all.start)(first + place) };
    steps.copy(mine, here.of(team.neighbours().me));
    for (child, places) in tree.children() {
        steps.receive(child, here.range(places.start, places.end), Merge::Replace);
    }
    if let Some((parent, places)) = tree.parent() {
        steps.send(parent, here.range(places.start, places.end).source());
    }
    if let Some(leaders) = team.leaders() {
        bruck(steps, leaders, Blocks { all: all.all, start: |host| (all.start)(hosts.ranks_before(host)) });
    }
    tree.fan_out(steps, all.all, Merge::Replace);
}

/// An edge of a tree, over which the blocks of the places `first..end` pass.
#[derive(Clone, Copy)]
struct Edge {
    peer: usize,
    first: usize,
    end: usize,
    leads_to_root: bool,
}

/// One rank's edges in a tree that halves the ranks until each is alone, from the top down.
fn edges(group: Group, root: usize) -> SmallVec<[Edge; 16]> {
    let (mut low, mut high, mut holder, mut edges) = (0, group.size(), root, SmallVec::new());
    while high - low > 1 {
        let middle = low.midpoint(high);
        let (first, end) = if holder < middle { (middle, high) } else { (low, middle) };
        if group.me == holder || group.me == first {
            edges.push(Edge {
                peer: group.members[holder + first - group.me],
                first,
                end,
                leads_to_root: group.me == first,
            });
        }
        holder = if (first..end).contains(&group.me) { first } else { holder };
        (low, high) = if group.me < middle { (low, middle) } else { (middle, high) };
    }
    edges
}

/// log n steps. `all` needs memory only for the blocks that pass this rank.
fn gather_up_a_tree<'a>(
    steps: &mut impl Steps<'a>,
    group: Group,
    root: usize,
    mine: Source<'a>,
    all: Blocks<Span<'a>, impl Start>,
) {
    steps.copy(mine, all.of(group.me));
    for Edge { peer, first, end, leads_to_root } in edges(group, root).into_iter().rev() {
        match leads_to_root {
            true => steps.send(peer, all.range(first, end).source()),
            false => steps.receive(peer, all.range(first, end), Merge::Replace),
        }
    }
}

/// n - 1 steps of one block, on the root alone.
fn gather_directly<'a>(
    steps: &mut impl Steps<'a>,
    group: Group,
    root: usize,
    mine: Source<'a>,
    all: Blocks<Span<'a>, impl Start>,
) {
    if group.me != root {
        return steps.send(group.members[root], mine);
    }
    steps.copy(mine, all.of(root));
    for from in (1..group.size()).map(|distance| group.ahead(distance)) {
        steps.receive(group.members[from], all.of(from), Merge::Replace);
    }
}

pub fn gather<'a>(steps: &mut impl Steps<'a>, group: Group, root: usize, mine: Source<'a>, all: Span<'a>) {
    if select(Kind::Gather, mine.len(), group.shape) == Algorithm::Direct {
        return gather_directly(steps, group, root, mine, even(all, mine.len()));
    }
    let (first, all) = match edges(group, root).first() {
        Some(&Edge { first, end, leads_to_root: true, .. }) => {
            (first, steps.scratch((end - first) * mine.len()))
        }
        _ => (0, all),
    };
    gather_up_a_tree(steps, group, root, mine, Blocks { all, start: |place| (place - first) * mine.len() });
}

/// [`gather_directly`] the other way.
fn scatter_directly<'a>(
    steps: &mut impl Steps<'a>,
    group: Group,
    root: usize,
    all: Blocks<Source<'a>, impl Start>,
    mine: Span<'a>,
) {
    if group.me != root {
        return steps.receive(group.members[root], mine, Merge::Replace);
    }
    (1..group.size())
        .map(|distance| group.ahead(distance))
        .for_each(|to| steps.send(group.members[to], all.of(to)));
    steps.copy(all.of(root), mine);
}

/// [`gather`] the other way.
pub fn scatter<'a>(
    steps: &mut impl Steps<'a>,
    group: Group,
    root: usize,
    mut held: Source<'a>,
    mine: Span<'a>,
) {
    if select(Kind::Gather, mine.len(), group.shape) == Algorithm::Direct {
        return scatter_directly(steps, group, root, even(held, mine.len()), mine);
    }
    let mut first_held = 0;
    for Edge { peer, first, end, leads_to_root } in edges(group, root) {
        if leads_to_root {
            let blocks = steps.scratch((end - first) * mine.len());
            steps.receive(peer, blocks, Merge::Replace);
            (held, first_held) = (blocks.source(), first);
        } else {
            steps.send(peer, even(held, mine.len()).range(first - first_held, end - first_held));
        }
    }
    steps.copy(even(held, mine.len()).of(group.me - first_held), mine);
}

impl Collective<'_> {
    /// An allgather within another collective.
    pub(super) fn allgather_for<T: Pod>(&mut self, kind: CallKind, mine: T) -> Vec<T> {
        let mut all = vec![T::zeroed(); self.team.size()];
        // Every rank brings what fits.
        _ = self.allgather(kind, Source::of(&[mine]), Some(Span::of_mut(&mut all)));
        all
    }

    /// Without `all` this rank refuses.
    pub fn allgather(&mut self, kind: CallKind, mine: Source, all: Option<Span>) -> Result<(), Refused> {
        let team = self.team;
        self.run(Call::new(kind, 0, mine.len()), None, |steps| {
            let all = steps.given(all, team.size() * mine.len());
            allgather(steps, team, mine, even(all, mine.len()), mine.len());
            steps.outcome()
        })
    }

    /// A root without `all` drops what comes.
    pub fn gather(&mut self, root: usize, mine: Source, all: Option<Span>) {
        let group = self.team.group();
        self.run(Call::new(CallKind::Gather, root, mine.len()), None, |steps| {
            let all = steps.given(all, group.size() * mine.len());
            gather(steps, group, root, mine, all)
        })
    }

    /// Without `all` this rank refuses.
    pub fn scatter(&mut self, root: usize, all: Option<Source>, mine: Span) -> Result<(), Refused> {
        let group = self.team.group();
        self.run(Call::new(CallKind::Scatter, root, mine.len()), None, |steps| {
            let all = steps.given(all, group.size() * mine.len());
            scatter(steps, group, root, all, mine);
            steps.outcome()
        })
    }

    /// Without `counts` the root refuses.
    pub fn scatterv<T: Pod>(
        &mut self,
        root: usize,
        all: &[T],
        counts: Option<Counts<&[usize]>>,
        mine: &mut Vec<T>,
    ) -> Result<(), Refused> {
        let group = self.team.group();
        let words = counts
            .as_ref()
            .map(|counts| Vec::from_iter(counts.each.iter().map(|&count| in_bytes::<T>(count))));
        self.run(Call::new(CallKind::Scatterv, root, 0).counting::<T>(), None, |steps| {
            let (words, word) =
                (steps.given(words.as_deref().map(Source::of), group.size() * WORD), steps.scratch(WORD));
            scatter(steps, group, root, words, word);
            let counts = steps.outcome().and(counts.ok_or(Refused))?;
            let mine =
                Counts::from_root::<T>(word.source().read(), group, root, CallKind::Scatterv).resized(mine);
            scatter_directly(steps, group, root, counts.blocks(Source::of(all)), mine);
            Ok(())
        })
    }

    pub fn allgatherv<T: Pod>(&mut self, mine: &[T], all: &mut Vec<T>) -> Vec<usize> {
        let (team, count) = (self.team, [in_bytes::<T>(mine.len())]);
        self.run(Call::new(CallKind::Allgatherv, 0, 0).counting::<T>(), None, |steps| {
            let words = steps.scratch(team.size() * WORD);
            allgather(steps, team, Source::of(&count), even(words, WORD), WORD);
            let counts = Counts::received::<T>(words.source().to_vec(), team.group(), CallKind::Allgatherv);
            let all = counts.blocks(counts.resized(all));
            allgather(steps, team, Source::of(mine), all, all.all.len() / team.size());
            counts.each
        })
    }

    pub fn gatherv<T: Pod>(&mut self, root: usize, mine: &[T], all: &mut Vec<T>) -> Vec<usize> {
        let (group, count) = (self.team.group(), [in_bytes::<T>(mine.len())]);
        self.run(Call::new(CallKind::Gatherv, root, 0).counting::<T>(), None, |steps| {
            let words = steps.scratch(if group.me == root { group.size() * WORD } else { 0 });
            gather(steps, group, root, Source::of(&count), words);
            let counts = Counts::received::<T>(words.source().to_vec(), group, CallKind::Gatherv);
            let all = if group.me == root { counts.resized(all) } else { Span::EMPTY };
            gather_directly(steps, group, root, Source::of(mine), counts.blocks(all));
            counts.each
        })
    }
}
