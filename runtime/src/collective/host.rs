//! The stage of a collective within one host: a tree below the host's first rank, its leader.
//!
//! A subtree is a run of consecutive places, so what comes up it keeps the order of the ranks.

use std::ops::Range;

use super::group::Group;
use super::select::SHORT_REDUCTION;
use crate::memory::Span;
use crate::schedule::{Merge, SHALLOW, Steps, k_nomial};

/// One rank's edges, as ranks of the job.
pub struct HostTree<'a> {
    group: Group<'a>,
    radix: usize,
}

impl<'a> HostTree<'a> {
    /// A parent copies for each child, so long data takes a deeper tree.
    pub fn new(group: Group<'a>, bytes: usize) -> Self {
        Self { group, radix: if bytes <= SHORT_REDUCTION { SHALLOW } else { 2 } }
    }

    fn subtree(&self, place: usize) -> Range<usize> {
        place..k_nomial::end_of_subtree(self.group.size(), place, self.radix)
    }

    /// With the places of this rank and all below it.
    pub fn parent(&self) -> Option<(usize, Range<usize>)> {
        let parent = k_nomial::parent(self.group.me, self.radix)?;
        Some((self.group.members[parent], self.subtree(self.group.me)))
    }

    /// Each with the places of its subtree, in their order.
    pub fn children(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let children = k_nomial::children(self.group.size(), self.group.me, self.radix);
        children.map(|child| (self.group.members[child], self.subtree(child)))
    }

    /// Merges what each child sends into `data`, and passes that up.
    pub fn fan_in<'m>(&self, steps: &mut impl Steps<'m>, data: Span<'m>) {
        self.children().for_each(|(child, _)| steps.receive(child, data, Merge::After));
        self.parent().inspect(|&(parent, _)| steps.send(parent, data.source()));
    }

    /// Passes the leader's data to all.
    pub fn fan_out<'m>(&self, steps: &mut impl Steps<'m>, data: Span<'m>, merge: Merge) {
        self.parent().inspect(|&(parent, _)| steps.receive(parent, data, merge));
        let edges = k_nomial::edges(self.group.size(), self.group.me, self.radix);
        edges.children.iter().for_each(|&child| steps.post(self.group.members[child], data.source()));
        steps.settle();
    }
}
