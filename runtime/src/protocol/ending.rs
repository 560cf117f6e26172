//! What a rank leaves behind: messages that nobody received, when a team or the program ends.

use std::fmt::Display;

use super::ops::{Action, Holder, Op, Step};
use super::receive::Message;
use super::{Context, Control, Engine, Pattern};
use crate::job;
use crate::memory::Span;

const ANY: Pattern = Pattern { source: None, tag: None };

#[derive(Default)]
pub struct Unreceived {
    count: usize,
    /// A description of the first.
    first: String,
}

impl Engine {
    pub fn note_unreceived(&mut self, message: impl Display) {
        if self.unreceived.count == 0 {
            self.unreceived.first = message.to_string();
        }
        self.unreceived.count += 1;
    }

    /// Receives a message into nothing, which lets its sender go on.
    pub(super) fn discard(&mut self, source: usize, tag: u64, message: Message) {
        let nowhere = Op::new(Action::Receive, Step::Waiting, source, Span::EMPTY, None);
        let id = self.ops.insert(Op { holder: Holder::Nobody, ..nowhere });
        self.deliver(id, source, tag, message);
    }

    /// Drops the messages that wait in a context which the program has left.
    pub(super) fn discard_mailbox(&mut self, context: Context) {
        let team = if context == Context::WORLD { "" } else { " in a team" };
        while let Some((source, entry)) = self.mailboxes.of(context).take_message(ANY) {
            let (tag, bytes) = (entry.tag, entry.value.body.len());
            let element = self.elements.name_of(entry.value.element);
            self.note_unreceived(format_args!(
                "{bytes} bytes of {element} from rank {source} with tag {tag}{team}"
            ));
            self.discard(source, tag, entry.value);
        }
        self.mailboxes.remove(context);
    }

    /// Asks each peer that may not have seen all of this rank's messages to say when it has.
    pub fn start_fences(&mut self) {
        for rank in 0..self.size {
            // A message that took no credit has waited for its receive.
            if self.peers.0[rank].as_ref().is_some_and(|peer| peer.credits.are_in_use()) {
                self.fences.insert(rank);
                self.control(rank, Control::Fence {});
            }
        }
    }

    /// A peer that has yet to answer its fence, or to end a team.
    pub fn awaited_at_the_end(&self) -> Option<usize> {
        self.fences.first().copied().or_else(|| self.journals.awaited_neighbour())
    }

    /// Once all ranks have passed their fences: a warning, if any message was never received.
    pub fn account_for_leftovers(&mut self) -> Option<String> {
        if let Some(status) = self.probe(Context::COLLECTIVE, ANY) {
            job::abort(format_args!(
                "{} bytes of a collective of rank {} were never taken. All ranks must make the same \
                 collective calls in the same order.",
                status.bytes, status.source
            ));
        }
        self.discard_mailbox(Context::WORLD);
        let Unreceived { count, first } = &self.unreceived;
        let what = match count {
            0 => return None,
            1 => "a message was never received:".into(),
            _ => format!("{count} messages were never received, the first of them"),
        };
        Some(format!("warning: {what} {first}. Match every send with a receive."))
    }
}
