//! All the changing state of a rank, and the one loop in which it waits.

use crate::Result;
use crate::collective::Agreement;
use crate::message::{Awaited, Engine, OpId, Patience, Status};

pub struct Runtime {
    pub engine: Engine,
    pub agreement: Agreement,
    /// The latest error that every rank met and another rank knows the cause of.
    pub hearsay: Option<String>,
}

impl Runtime {
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        self.engine.progress()
    }

    /// Does what can be done now. Bounded, so that a flood can't keep the caller here.
    #[inline(never)]
    pub fn catch_up(&mut self) {
        self.engine.links.look_everywhere();
        for _ in 0..256 {
            if !self.progress() {
                break;
            }
        }
    }

    #[inline(always)]
    pub fn wait_until(&mut self, awaited: Awaited, mut done: impl FnMut(&mut Self) -> bool) {
        let mut patience = Patience::default();
        while !done(self) {
            if self.progress() {
                patience = Patience::default();
            } else {
                self.engine.idle(&mut patience, awaited);
            }
        }
    }

    /// Waits for an operation and removes it.
    pub fn complete(&mut self, id: OpId) -> Result<Status> {
        self.wait_until(Awaited::Op(id), |runtime| runtime.engine.ops.is_finished(id));
        self.engine.ops.take(id)
    }

    /// Called before a message call returns, so that no peer depends on this rank's next call.
    #[inline]
    pub fn send_replies(&mut self) {
        #[cold]
        fn wait(runtime: &mut Runtime) {
            runtime.wait_until(Awaited::Replies, |runtime| !runtime.engine.owes_replies());
        }
        if self.engine.owes_replies() {
            wait(self);
        }
    }

    /// Makes finished puts visible to anyone who hears from this rank next. What goes to
    /// `same_path` follows the puts on their own connection and needs no help.
    #[inline]
    pub fn flush_puts(&mut self, same_path: Option<usize>) {
        #[inline(never)]
        fn wait(runtime: &mut Runtime, same_path: Option<usize>) {
            let flushing = |runtime: &mut Runtime| runtime.engine.links.verbs().flush(same_path);
            while let Some(peer) = flushing(runtime) {
                runtime.wait_until(Awaited::Other("a put", Some(peer)), |runtime| {
                    flushing(runtime) != Some(peer)
                });
            }
        }
        if self.engine.links.verbs.as_ref().is_some_and(|verbs| verbs.needs_flush()) {
            wait(self, same_path);
        }
    }

    /// Waits until the connections that have been started are up.
    pub fn await_connections(&mut self) {
        let connecting = |runtime: &mut Self| runtime.engine.links.verbs.as_ref()?.connecting();
        while let Some(peer) = connecting(self) {
            self.wait_until(Awaited::Other("connecting", Some(peer)), |runtime| {
                connecting(runtime) != Some(peer)
            });
        }
    }
}
