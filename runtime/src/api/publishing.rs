//! Broadcasts that the receivers need not expect.

use bytemuck::{Pod, cast_slice};

use crate::error::Located;
use crate::protocol::Awaited;
use crate::{Plan, Published, Result, World};

impl World {
    /// Starts to broadcast a copy of `data` to all ranks, this one too, which need not expect it.
    /// It travels while ranks are inside any runtime call, and is taken with
    /// [`next_published`](Self::next_published). What nobody takes is dropped at the end, with a warning.
    ///
    /// This waits while the message would bring what other ranks have yet to take from this one
    /// above 256 MiB divided by the number of ranks. One message is always allowed. While it waits,
    /// what arrives here is set aside, so ranks that all publish don't wait for each other.
    ///
    /// It is an error to publish while more than 256 MiB of this rank's own messages, and of those
    /// set aside, wait to be taken here.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// world.publish(&[42u64])?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn publish<T: Pod>(&self, data: &[T]) -> Result<()> {
        let _call = self.state.call("publish", size_of_val(data));
        self.publish_with(data, Plan::default())
    }

    /// [`publish`](Self::publish) with a topology and chunk of your choice.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// world.publish_with(&[42u64], spmd::Plan::new(spmd::Topology::Hypercube))?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn publish_with<T: Pod>(&self, data: &[T], plan: Plan) -> Result<()> {
        let _call = self.state.call("publish_with", size_of_val(data));
        self.broadcast_tree(self.rank(), size_of_val(data), plan)?;
        self.state
            .enter_to_wait(|runtime| {
                let element = runtime.element::<T>();
                runtime.publish(cast_slice(data), element, plan)
            })
            .located()
    }

    /// Waits for a published message. Those of one origin come in order, those of several in any.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let bound = world.next_published()?.to_vec::<u64>()?[0];
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn next_published(&self) -> Result<Published> {
        let mut call = self.state.call("next_published", 0);
        self.state.enter_to_wait(|runtime| {
            let message =
                runtime.wait_for(Awaited::Other("next_published", None), |runtime| runtime.take_published());
            runtime.send_replies();
            call.sample.bytes = message.bytes().len();
            Ok(message)
        })
    }

    /// [`next_published`](Self::next_published) without the wait.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// while let Some(message) = world.try_next_published()? {
    ///     println!("news from rank {}", message.origin());
    /// }
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn try_next_published(&self) -> Result<Option<Published>> {
        let mut call = self.state.call("try_next_published", 0);
        let message = self.state.enter(|runtime| runtime.try_for(|runtime| runtime.take_published()));
        Ok(message.inspect(|message| call.sample.bytes = message.bytes().len()))
    }
}
