//! A broadcast of many chunks is one relay on each rank, run to its end.

use super::select::POSTED_BLOCK;
use super::steps::{Group, Merge, Steps, doublings};
use super::{Call, CallKind, Collective};
use crate::job;
use crate::memory::Span;
use crate::protocol::Awaited;
use crate::relay::{Family, HUB_CHUNK, Relay, Tree, WINDOW};
use crate::transport::Route;

/// A binomial tree from the group's first rank: log n steps of all the data.
pub fn from_leader(steps: &mut impl Steps, group: Group, data: Span) {
    let Group { me, members, .. } = group;
    for bit in doublings(group.size()).rev() {
        if me % (2 * bit) == bit {
            steps.receive(members[me - bit], data, Merge::Replace);
        } else if me.is_multiple_of(2 * bit) && me + bit < group.size() {
            steps.send(members[me + bit], data);
        }
    }
}

impl Collective<'_> {
    pub fn broadcast(&mut self, tree: &Tree, data: &mut [u8]) {
        let call =
            Call::new(CallKind::Broadcast, tree.root, data.len()).with(tree.topology as u8, tree.chunk());
        let (mut family, data) = (tree.family(self.team.rank()), Span::of_mut(data));
        family.renumber(|rank| self.team.group().members[rank]);
        if data.len > tree.chunk().min(POSTED_BLOCK) {
            let tag = self.enter(call);
            // SAFETY: `data` is borrowed for the call.
            return unsafe { self.relay(tree, family, data, tag) };
        }
        // SAFETY: as above.
        unsafe {
            self.run(call, None, |steps| {
                family.parent.into_iter().for_each(|parent| steps.receive(parent, data, Merge::Replace));
                family.children.iter().for_each(|&child| steps.post(child, data));
            })
        }
    }

    /// # Safety
    /// `data` is valid, and no reference uses it, during the call.
    unsafe fn relay(&mut self, tree: &Tree, family: Family, data: Span, tag: u64) {
        let stage = tree.has_hub.then(|| self.stage_for(&family, data, tree.chunk().min(data.len))).flatten();
        // SAFETY: the relay is done before this returns.
        let mut relay = unsafe { Relay::new(family, tree.chunk(), data, tag, self.scratch.element) };
        relay.stage = stage;
        while !relay.is_done() {
            if !relay.advance(self.runtime.engine())
                && let Some(id) = relay.awaited()
            {
                self.runtime.wait_until(Awaited::Op(id), |runtime| relay.advance(runtime.engine()));
            }
        }
        self.runtime.send_replies();
    }

    fn stage_for(&mut self, family: &Family, data: Span, chunk: usize) -> Option<Span> {
        let (engine, &[child, _, ..]) = (self.runtime.engine(), &family.children[..]) else { return None };
        let saves_copies = matches!(engine.route(child), Route::Shm(_)) && engine.place_of(data).is_none();
        // A short chunk's send leaves no operation behind, so the window would not protect its slot.
        let fits = (HUB_CHUNK / 2..=HUB_CHUNK).contains(&chunk);
        let allocate = || engine.allocate_untouched(WINDOW * HUB_CHUNK).unwrap_or_else(|why| job::abort(why));
        (saves_copies && fits).then(|| *self.scratch.stage.get_or_insert_with(allocate))
    }
}
