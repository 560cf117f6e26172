//! Taking back a send or a receive that nothing has matched.

use super::ops::{Action, OpId, ScopeId, Step, Token};
use super::{Context, Control, Engine};
use crate::{Error, ErrorKind};

impl Engine {
    /// Finishes a receive with nothing, unless a message has matched it.
    pub fn cancel(&mut self, id: OpId) -> bool {
        let was_unmatched = self.unpost(id);
        if was_unmatched {
            self.ops.finish(id);
        }
        was_unmatched
    }

    /// Fails a receive that only this rank, which is waiting for it, could satisfy.
    pub(super) fn fail_hopeless(&mut self, id: OpId, what: &str) -> bool {
        let was_unmatched = self.unpost(id);
        if was_unmatched {
            let cause = "waits for a message from this rank itself, which has sent none. Send it first.";
            self.ops.fail(id, Error::new(ErrorKind::Deadlock, format_args!("{what} {cause}")));
        }
        was_unmatched
    }

    fn unpost(&mut self, id: OpId) -> bool {
        let op = &self.ops[id];
        let unmatched = op.action == Action::Receive && op.step == Step::Unmatched;
        if unmatched {
            self.mailboxes.of(op.context).withdraw(op.pattern(), op.order);
        }
        unmatched
    }

    /// Withdraws the scope's unmatched receives and sends. A send that has been announced finishes
    /// only when its peer answers, since that may have matched it and be reading its memory.
    pub fn withdraw_scope(&mut self, scope: ScopeId) {
        let mut unfinished = Vec::from_iter(self.ops.unfinished_in(scope));
        // In the order of their announcements, which is how the peers' searches find them soonest.
        unfinished.sort_by_key(|&id| self.ops[id].serial);
        for &id in &unfinished {
            let op = &self.ops[id];
            if (op.action, op.step) == (Action::Send, Step::Unmatched) {
                let (to, context) = (op.peer as usize, op.context);
                let send = self.ops.token(id);
                self.control(to, Control::Withdraw { context, send });
            } else {
                self.cancel(id);
            }
        }
        for &to in &self.backlog {
            self.peers.get(to).outbox.packets.retain(|&id| {
                let is_withdrawn = self.ops[id].scope == Some(scope) && self.ops[id].step == Step::Announce;
                if is_withdrawn {
                    self.ops.finish(id);
                }
                !is_withdrawn
            });
        }
    }

    /// If a receive has matched the message, it goes on as usual.
    pub(super) fn on_withdraw(&mut self, source: usize, context: Context, send: Token) {
        if self.journals.is_closed(context) {
            return;
        }
        let mailbox = self.mailboxes.of(context);
        if let Some(entry) = mailbox.take_message_if(source, |message| message.body.send() == Some(send)) {
            self.discard(source, entry.tag, entry.value);
        }
    }
}
