//! A scope's messages whose memory moves in and out as a `Vec`.

use std::any::Any;

use bytemuck::Pod;

use super::pending::{Kept, Outcome};
use crate::transport::Messenger;
use crate::{Pending, Result, Scope, Status, Tag};

impl<'s> Scope<'s, '_> {
    /// [`send`](Self::send) that takes the data over, and frees it once it has been sent. A long message
    /// stays until it is received, so wait for a handle now and then if the receiver may fall behind.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team, mut work: Vec<u64>, thief: usize) -> spmd::Result<()> {
    /// team.scope(|scope| {
    ///     scope.send_owned(thief, 0, work.split_off(work.len() / 2));
    ///     Ok(())
    /// })
    /// # }
    /// ```
    #[track_caller]
    pub fn send_owned<T: Pod>(&'s self, to: usize, tag: Tag, data: Vec<T>) -> Pending<'s, ()> {
        let _call = self.team.state.call("send_owned", size_of_val(&data[..]));
        let start = |to| {
            self.team.state.enter(|runtime| {
                runtime.flush_puts(Messenger::Packet(to));
                let envelope = self.team.envelope::<T>(runtime, tag);
                let send = runtime.engine.send_owned(to, envelope, Box::new(data), self.id);
                // The program may make no other call that would find the earlier ones finished.
                if send.is_some_and(|send| !runtime.ops().is_finished(send)) {
                    runtime.catch_up();
                }
                send
            })
        };
        self.pending(self.team.member(to).map(start), Kept::NOTHING, |_, _| ())
    }

    /// [`recv`](Self::recv) of a message of any length, into a new `Vec`. A message that does not divide
    /// into elements is an error, and is dropped.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let (status, work) = team.scope(|scope| scope.recv_vec::<u64>(None, 0).wait())?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn recv_vec<T: Pod>(
        &'s self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
    ) -> Pending<'s, (Status, Vec<T>)> {
        let _call = self.team.state.call("recv_vec", 0);
        let start = |pattern| {
            Some(self.team.state.enter(|runtime| {
                let element = runtime.element::<T>();
                runtime.engine.receive_owned(pattern, element, Box::new(Vec::<T>::new()), self.id)
            }))
        };
        self.pending(self.team.pattern(from.into(), tag.into()).map(start), Kept::NOTHING, received)
    }
}

fn received<T: Pod>(_: Kept, outcome: Outcome) -> (Status, Vec<T>) {
    let memory = outcome.state.enter(|runtime| runtime.ops().take_memory(outcome.op?));
    let data = memory.and_then(|memory| (memory as Box<dyn Any>).downcast().ok());
    (outcome.status.in_elements_of(size_of::<T>()), *data.expect("the receive has its Vec"))
}

impl<T> Pending<'_, (Status, Vec<T>)> {
    /// Takes back the receive. If a message has already matched it, it waits for that and returns it.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let late = team.scope(|scope| scope.recv_vec::<u64>(None, 0).cancel())?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn cancel(self) -> Result<Option<(Status, Vec<T>)>> {
        let (was_unmatched, message) = self.withdraw()?;
        Ok((!was_unmatched).then_some(message))
    }
}
