//! The collective calls of [`World`]. All ranks must make the same ones, with the same arguments
//! and lengths, in the same order; if they don't, the job ends with a message that names both.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::collective::{Call, CallKind, Number, Reduction};
use crate::protocol::{Awaited, Stage};
use crate::{Error, ErrorKind, Plan, Published, Result, Tree, World};

impl World {
    /// Waits until every rank has called it. All puts started before it, in open scopes too, are
    /// then in their targets' memory.
    pub fn barrier(&self) -> Result<()> {
        self.collectively(|job| job.barrier(Call::new(CallKind::Barrier, 0, 0)));
        Ok(())
    }

    /// Copies `data` on `root` into `data` on every other rank. Collective.
    pub fn broadcast<T: Pod>(&self, root: usize, data: &mut [T]) -> Result<()> {
        self.broadcast_with(root, data, Plan::default())
    }

    /// [`broadcast`](Self::broadcast) with a topology and chunk of your choice.
    pub fn broadcast_with<T: Pod>(&self, root: usize, data: &mut [T], plan: Plan) -> Result<()> {
        let tree = self.broadcast_tree(root, size_of_val(data), plan)?;
        self.collectively(|job| job.broadcast(&tree, cast_slice_mut(data)));
        Ok(())
    }

    /// The route that `bytes` from `root` would take, broadcast or published. It sends nothing.
    pub fn broadcast_tree(&self, root: usize, bytes: usize, plan: Plan) -> Result<Tree<'_>> {
        self.check_rank(root)?;
        if plan.chunk == Some(0) {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "a broadcast's chunk must be at least 1 byte",
            ));
        }
        Ok(Tree::new(self.hosts(), root, bytes, plan))
    }

    /// Starts to broadcast a copy of `data` to all ranks, this one too, which need not expect it.
    /// It travels while ranks are inside any runtime call, and is taken with
    /// [`next_published`](Self::next_published). What nobody takes is dropped at the end.
    ///
    /// This waits while the message would bring what other ranks have yet to take from this one
    /// above 256 MiB divided by the number of ranks. One message is always allowed. While it waits,
    /// what arrives here is set aside, so ranks that all publish don't wait for each other.
    ///
    /// It is an error to publish while more than 256 MiB of this rank's own messages, and of those
    /// set aside, wait to be taken here.
    pub fn publish<T: Pod>(&self, data: &[T]) -> Result<()> {
        self.publish_with(data, Plan::default())
    }

    /// [`publish`](Self::publish) with a topology and chunk of your choice.
    pub fn publish_with<T: Pod>(&self, data: &[T], plan: Plan) -> Result<()> {
        self.broadcast_tree(self.rank(), size_of_val(data), plan)?;
        self.enter(|runtime| runtime.publish(cast_slice(data), plan))
    }

    /// Waits for a published message. Those of one origin come in order, those of several in any.
    pub fn next_published(&self) -> Result<Published> {
        self.enter(|runtime| {
            let message = runtime.wait_for(Awaited::Anyone("next_published", Stage::Drained), |runtime| {
                runtime.take_published()
            });
            runtime.send_replies();
            Ok(message)
        })
    }

    /// [`next_published`](Self::next_published) without the wait.
    pub fn try_next_published(&self) -> Result<Option<Published>> {
        Ok(self.enter(|runtime| runtime.try_for(|runtime| runtime.take_published())))
    }

    /// Replaces each element by its reduction over all ranks. Collective. Every rank gets the same
    /// bits, and so does every run with as many ranks.
    pub fn allreduce<T: Number>(&self, reduction: Reduction, data: &mut [T]) -> Result<()> {
        self.collectively(|job| job.allreduce(reduction, data));
        Ok(())
    }

    /// Fills `all` on `root` with every rank's `mine`, in rank order. Collective. On other ranks
    /// `all` is left alone and may be empty.
    pub fn gather<T: Pod>(&self, root: usize, mine: &[T], all: &mut [T]) -> Result<()> {
        self.check_rank(root)?;
        if self.rank() == root {
            self.check_gathered(mine, all)?;
        }
        let call = Call::new(CallKind::Gather, root as u64, size_of_val(mine));
        self.collectively(|job| job.run(call, |job| job.gather(root, cast_slice(mine), cast_slice_mut(all))));
        Ok(())
    }

    /// Fills `all` on every rank with every rank's `mine`, in rank order. Collective.
    pub fn allgather<T: Pod>(&self, mine: &[T], all: &mut [T]) -> Result<()> {
        self.check_gathered(mine, all)?;
        let call = Call::new(CallKind::Allgather, 0, size_of_val(mine));
        self.collectively(|job| job.run(call, |job| job.allgather(cast_slice(mine), cast_slice_mut(all))));
        Ok(())
    }

    fn check_gathered<T>(&self, mine: &[T], all: &[T]) -> Result<()> {
        let (size, each, room) = (self.size(), mine.len(), all.len());
        if each.checked_mul(size) == Some(room) {
            return Ok(());
        }
        let message = format!("{size} ranks bring {each} elements each, but the result has {room}");
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }
}
