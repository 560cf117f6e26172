//! Copying one rank's data to all.

use bytemuck::Pod;

use super::counts::{Counts, in_bytes};
use super::select::POSTED_BLOCK;
use super::{Call, CallKind, Collective};
use crate::job;
use crate::memory::{Arena, Block, Purpose, Span};
use crate::schedule::{Edges, Merge, Plan, STAGED_CHUNK, Steps, Tree, WINDOW, legs, relay};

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
    pub(super) fn pass_down(&mut self, call: Call, tree: &Tree, data: Span) {
        let mut edges = tree.edges(self.team.rank());
        edges.renumber(|rank| self.team.group().members[rank]);
        let is_long = data.len().min(tree.chunk()) > POSTED_BLOCK;
        let stage = if tree.is_staged && is_long { self.stage_for(&edges, data) } else { None };
        self.run(call, None, |steps| {
            if data.len() > tree.chunk().min(POSTED_BLOCK) {
                return legs(data, tree.chunk())
                    .for_each(|leg| relay(steps, &edges, leg, tree.chunk(), stage));
            }
            edges.parent.inspect(|&parent| steps.receive(parent, data, Merge::Replace));
            edges.children.iter().for_each(|&child| steps.post(child, data.source()));
        })
    }

    /// It saves copies if several neighbours take the data, and can't fetch it where it lies.
    #[inline(never)]
    fn stage_for(&mut self, edges: &Edges, data: Span) -> Option<Span<'static>> {
        let links = self.runtime.engine.links();
        let neighbours = edges.children.iter().filter(|&&child| links.abilities(child).shares_memory).count();
        let saves_copies = neighbours > 1 && Arena::lock().place_of(data.source()).is_none();
        let allocate =
            || Block::new(WINDOW * STAGED_CHUNK, Purpose::Rings).unwrap_or_else(|why| job::abort(why));
        saves_copies.then(|| self.scratch.stage.get_or_insert_with(allocate).span())
    }
}
