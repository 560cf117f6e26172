//! A short reduction: within each host, between the leaders, and within each host again.
//!
//! Floats keep the pairing of [`Cube`], which is one binary tree over the ranks. A run of ranks is a few
//! whole subtrees, so its partial result is a value for each of those.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::group::{doublings, even};
use super::host::HostTree;
use super::reduce::{Cube, Operands};
use super::select::Grouping;
use super::{Membership, gather};
use crate::memory::{Source, Span};
use crate::schedule::{Merge, Steps};

type Subtrees = SmallVec<[Range<usize>; 8]>;

/// What is known of a run of ranks, which are numbered host by host.
struct Partial<'a, 'm> {
    /// `None` where any neighbours may be combined.
    pairing: Option<Cube<'a>>,
    ranks: Range<usize>,
    /// A value of `len` bytes for each subtree.
    values: Source<'m>,
    len: usize,
}

impl<'m> Partial<'_, 'm> {
    /// The fewest that make up a run.
    fn subtrees(&self, mut ranks: Range<usize>) -> Subtrees {
        let Some(pairing) = self.pairing else { return smallvec![ranks] };
        let next = || {
            let end = (!ranks.is_empty()).then(|| pairing.end_of_widest_subtree(ranks.clone()))?;
            Some(std::mem::replace(&mut ranks.start, end)..end)
        };
        std::iter::from_fn(next).collect()
    }

    /// Combines the values of consecutive subtrees as far as the pairing allows, and keeps the result.
    fn combine(
        &mut self,
        steps: &mut impl Steps<'m>,
        subtrees: impl Iterator<Item = Range<usize>>,
        values: Span<'m>,
    ) {
        let (values, mut stack) = (even(values, self.len), Subtrees::new());
        for (index, mut latest) in subtrees.enumerate() {
            let mut value = index;
            while let Some(left) =
                stack.last().filter(|left| self.subtrees(left.start..latest.end).len() == 1)
            {
                latest.start = left.start;
                stack.pop();
                steps.merge(values.of(value).source(), values.of(stack.len()), Merge::After);
                value = stack.len();
            }
            if value != stack.len() {
                steps.copy(values.of(value).source(), values.of(stack.len()));
            }
            stack.push(latest);
        }
        self.ranks = stack[0].start..stack[stack.len() - 1].end;
        self.values = values.range(0, stack.len()).source();
    }

    /// Takes in the partial result of the run next to this one, which `peer` has.
    fn absorb(&mut self, steps: &mut impl Steps<'m>, peer: usize, theirs: Range<usize>, gives: bool) {
        let is_first = self.ranks.start < theirs.start;
        let (own, other) = (self.subtrees(self.ranks.clone()), self.subtrees(theirs));
        let [first, second] = if is_first { [own, other] } else { [other, own] };
        let both = steps.scratch((first.len() + second.len()) * self.len);
        let (front, back) = (both.part(0, first.len() * self.len), both.after(first.len() * self.len));
        let (kept, incoming) = if is_first { (front, back) } else { (back, front) };
        steps.copy(self.values, kept);
        steps.exchange(
            (peer, if gives { self.values } else { Source::EMPTY }),
            (peer, incoming),
            Merge::Replace,
        );
        self.combine(steps, first.into_iter().chain(second), both);
    }

    /// Recursive doubling among the leaders. Tells whether this one has the result.
    fn meet_leaders(&mut self, steps: &mut impl Steps<'m>, team: &Membership, leaders: Cube) -> bool {
        let (me, members) = (leaders.group.me, leaders.group.members);
        let ranks_on = |first, end| team.hosts().ranks_before(first)..team.hosts().ranks_before(end);
        let (vertex, partner) = (leaders.vertex_of(me), leaders.partner());
        if let Some(holder) = partner.filter(|&partner| partner == leaders.holder(vertex)) {
            steps.send(members[holder], self.values);
            let result = if leaders.root.is_none() { steps.scratch(self.len) } else { Span::EMPTY };
            steps.receive(members[holder], result, Merge::Replace);
            self.values = result.source();
            return leaders.root.is_none();
        }
        partner
            .inspect(|&partner| self.absorb(steps, members[partner], ranks_on(partner, partner + 1), false));
        for bit in doublings(leaders.vertices) {
            let (peer, (gives, takes)) =
                (members[leaders.holder(vertex ^ bit)], leaders.gives_and_takes(vertex, bit));
            if !takes {
                steps.send(peer, self.values);
                return false;
            }
            let first = (vertex ^ bit) & !(bit - 1);
            self.absorb(
                steps,
                peer,
                ranks_on(leaders.places_at(first).0, leaders.places_at(first + bit).0),
                gives,
            );
        }
        if let (Some(partner), None) = (partner, leaders.root) {
            steps.send(members[partner], self.values);
        }
        true
    }
}

/// Without a root all ranks get the result. Unless the operands may go in any order, the hosts have consecutive ranks.
#[inline(never)]
pub fn by_host<'m>(
    steps: &mut impl Steps<'m>,
    team: &Membership,
    root: Option<usize>,
    data: Span<'m>,
    operands: Operands,
) {
    let (hosts, me, tree) = (team.hosts(), team.rank(), HostTree::new(team.neighbours(), data.len()));
    let first = hosts.ranks_before(hosts.index_of(me));
    let pairing = (operands.grouping == Grouping::Fixed).then(|| Cube::new(team.group(), operands, None));
    let place = first + team.neighbours().me;
    let mut partial = Partial { pairing, ranks: place..place + 1, values: data.source(), len: data.len() };
    for (child, places) in tree.children() {
        partial.absorb(steps, child, first + places.start..first + places.end, false);
    }
    tree.parent().inspect(|&(parent, _)| steps.send(parent, partial.values));

    let root_host = root.map(|root| hosts.index_of(root));
    let leaders = team.leaders().map(|leaders| Cube::new(leaders, operands, root_host));
    let has_result = leaders.is_some_and(|leaders| partial.meet_leaders(steps, team, leaders));
    match root {
        Some(root) if root != me && has_result => steps.send(team.group().members[root], partial.values),
        _ if has_result => steps.copy(partial.values, data),
        Some(root) if root == me => {
            let leader = hosts.ranks(hosts.index_of(me))[0];
            steps.receive(team.group().members[leader], data, Merge::Replace)
        }
        _ => {}
    }
    if root.is_none() {
        tree.fan_out(steps, data, Merge::Replace);
    }
}

/// For ranks in any placement: each gets all operands, and pairs them itself.
#[inline(never)]
pub fn by_gathering<'m>(
    steps: &mut impl Steps<'m>,
    team: &Membership,
    root: Option<usize>,
    data: Span<'m>,
    operands: Operands,
) {
    let (all, len) = (steps.scratch(team.size() * data.len()), data.len());
    gather::allgather_by_host(steps, team, data.source(), even(all, len));
    if root.is_none_or(|root| root == team.rank()) {
        let pairing = Some(Cube::new(team.group(), operands, None));
        let mut partial = Partial { pairing, ranks: 0..0, values: Source::EMPTY, len };
        partial.combine(steps, (0..team.size()).map(|rank| rank..rank + 1), all);
        steps.copy(partial.values, data);
    }
}
