//! Copying one rank's data to all.

use bytemuck::Pod;

use super::counts::{Counts, in_bytes};
use super::group::{Group, doublings};
use super::select::POSTED_BLOCK;
use super::{Call, CallKind, Collective};
use crate::job;
use crate::memory::{Arena, Block, Purpose, Span};
use crate::schedule::{Edges, HUB_CHUNK, Merge, Plan, Steps, Tree, WINDOW, legs, relay};

/// A binomial tree from the group's first rank: log n steps of all the data.
pub fn from_leader<'a>(steps: &mut impl Steps<'a>, group: Group, data: Span<'a>) {
    let Group { me, members, .. } = group;
    for bit in doublings(group.size()).rev() {
        if me % (2 * bit) == bit {
            steps.receive(members[me - bit], data, Merge::Replace);
        } else if me.is_multiple_of(2 * bit) && me + bit < group.size() {
            steps.send(members[me + bit], data.source());
        }
    }
}

impl Collective<'_> {
    pub fn broadcast(&mut self, tree: &Tree, data: Span) {
        let call =
            Call::new(CallKind::Broadcast, tree.root, data.len()).with(tree.topology as u8, tree.chunk());
        self.pass_down(call, tree, data);
    }

    pub fn broadcastv<T: Pod>(&mut self, root: usize, data: &mut Vec<T>) {
        let (team, mut bytes) = (self.team, [in_bytes::<T>(data.len())]);
        let pass_down = |job: &mut Self, data: Span| {
            let call = Call::new(CallKind::Broadcastv, root, data.len()).counting::<T>();
            job.pass_down(call, &Tree::new(team.hosts(), root, data.len(), Plan::default()), data)
        };
        pass_down(self, Span::of_mut(&mut bytes));
        pass_down(
            self,
            Counts::from_root::<T>(bytes[0], team.group(), root, CallKind::Broadcastv).resized(data),
        );
    }

    #[inline]
    fn pass_down(&mut self, call: Call, tree: &Tree, data: Span) {
        let mut edges = tree.edges(self.team.rank());
        edges.renumber(|rank| self.team.group().members[rank]);
        let stage = if tree.has_hub { self.stage_for(&edges, data, tree.chunk()) } else { None };
        self.run(call, None, |steps| {
            if data.len() > tree.chunk().min(POSTED_BLOCK) {
                return legs(data, tree.chunk())
                    .for_each(|leg| relay(steps, &edges, leg, tree.chunk(), stage));
            }
            edges.parent.inspect(|&parent| steps.receive(parent, data, Merge::Replace));
            edges.children.iter().for_each(|&child| steps.post(child, data.source()));
        })
    }

    fn stage_for(&mut self, edges: &Edges, data: Span, chunk: usize) -> Option<Span<'static>> {
        let (links, &[child, _, ..]) = (self.runtime.engine.links(), &edges.children[..]) else {
            return None;
        };
        let saves_copies =
            links.abilities(child).shares_memory && Arena::lock().place_of(data.source()).is_none();
        let allocate =
            || Block::new(WINDOW * HUB_CHUNK, Purpose::Rings).unwrap_or_else(|why| job::abort(why));
        (saves_copies && chunk <= HUB_CHUNK).then(|| self.scratch.stage.get_or_insert_with(allocate).span())
    }
}
