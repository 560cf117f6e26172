//! A broadcast is one relay on each rank, run to its end.

use super::{Call, CallKind, Collective};
use crate::job;
use crate::memory::Span;
use crate::protocol::Awaited;
use crate::relay::{Family, HUB_CHUNK, Relay, Tree, WINDOW};
use crate::transport::Route;

impl Collective<'_> {
    pub fn broadcast(&mut self, tree: &Tree, data: &mut [u8]) {
        let call = Call::new(CallKind::Broadcast, tree.root as u64, data.len());
        self.run(call.with(tree.topology as u8, tree.chunk() as u64), |this| {
            let family = tree.family(this.team.rank()).renumbered(|rank| this.team.member(rank));
            let data = Span::of_mut(data);
            let stage =
                tree.has_hub.then(|| this.stage_for(&family, data, tree.chunk().min(data.len))).flatten();
            // SAFETY: `data` stays borrowed until the relay is done.
            let mut relay = unsafe { Relay::new(family, tree.chunk(), data, this.data_tag()) };
            relay.stage = stage;
            while !relay.is_done() {
                if !relay.advance(this.runtime.engine())
                    && let Some(id) = relay.awaited()
                {
                    this.runtime.wait_until(Awaited::Op(id), |runtime| relay.advance(runtime.engine()));
                }
            }
        });
    }

    fn stage_for(&mut self, family: &Family, data: Span, chunk: usize) -> Option<Span> {
        let (engine, &[child, _, ..]) = (self.runtime.engine(), &family.children[..]) else { return None };
        let saves_copies = matches!(engine.route(child), Route::Shm(_)) && engine.place_of(data).is_none();
        // A tiny chunk's send leaves no operation behind, so the window would not protect its slot.
        let fits = (HUB_CHUNK / 2..=HUB_CHUNK).contains(&chunk);
        let allocate = || engine.allocate_untouched(WINDOW * HUB_CHUNK).unwrap_or_else(|why| job::abort(why));
        (saves_copies && fits).then(|| *self.scratch.stage.get_or_insert_with(allocate))
    }
}
