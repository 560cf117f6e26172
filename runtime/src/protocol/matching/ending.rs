//! The life of a team's mailbox, and the messages that nobody received when it or the program ends.

use std::fmt::Display;
use std::rc::Rc;

use super::Matching;
use crate::job;
use crate::protocol::{CallWords, Context, Engine, Journal, Pattern, Tag, Transfers};

#[derive(Default)]
pub struct Unreceived {
    count: usize,
    /// A description of the first.
    first: String,
}

impl Unreceived {
    fn note(&mut self, message: impl Display) {
        if self.count == 0 {
            self.first = message.to_string();
        }
        self.count += 1;
    }
}

impl Matching {
    /// Drops the messages that wait in a context which the program has left.
    pub(super) fn close_mailbox(&mut self, transfers: &mut Transfers, context: Context) {
        let team = if context == Context::WORLD { "" } else { " in a team" };
        while let Some((source, entry)) = self.mailboxes.of(context).take_message(Pattern::any(context)) {
            let (tag, bytes) = (entry.tag as Tag, entry.value.body.len());
            let element = transfers.elements.name_of(entry.value.element);
            self.unreceived
                .note(format_args!("{bytes} bytes of {element} from rank {source} with tag {tag}{team}"));
            self.discard(transfers, source, entry.tag, entry.value);
        }
        self.mailboxes.remove(context);
    }
}

impl Engine {
    pub fn open_team(&mut self, journal: Rc<Journal>) {
        self.matching.mailboxes.open(journal.team);
        self.journals.open(journal);
    }

    /// Leaves a team, with `end` as its last call. It waits for nobody.
    pub fn close_team(&mut self, team: Context, end: CallWords) {
        self.journals.close(&mut self.transfers, team, end);
        self.matching.close_mailbox(&mut self.transfers, team);
    }

    /// For a job that is ending: what waits here for a receive, with the messages of `first_source` first.
    pub fn take_unreceived(&mut self, first_source: Option<usize>) -> Option<String> {
        const MOST: usize = 3;
        let (elements, mut shown, mut count) = (&self.transfers.elements, Vec::new(), 0);
        let contexts = self.matching.mailboxes.of_program();
        for (source, &context) in
            [first_source, None].into_iter().flat_map(|source| std::iter::repeat(source).zip(&contexts))
        {
            let (mailbox, pattern) =
                (self.matching.mailboxes.of(context), Pattern { source, ..Pattern::any(context) });
            while let Some((source, entry)) = mailbox.take_message(pattern) {
                count += 1;
                if count <= MOST {
                    let (element, team) =
                        (entry.value.element, if context == Context::WORLD { "" } else { " in a team" });
                    let (len, name) = (
                        entry.value.body.len() / elements.size_of(element).max(1),
                        elements.name_of(element),
                    );
                    shown.push(format!("from rank {source}{team}: tag {}, {len} {name}", entry.tag as Tag));
                }
            }
        }
        shown.extend((count > MOST).then(|| format!("and {} more", count - MOST)));
        (count > 0).then(|| shown.join("; "))
    }

    pub fn note_unreceived(&mut self, message: impl Display) {
        self.matching.unreceived.note(message);
    }

    /// Once all ranks have passed their fences: a warning, if any message was never received.
    pub fn account_for_leftovers(&mut self) -> Option<String> {
        if let Some(status) = self.probe(Pattern::any(Context::COLLECTIVE)) {
            job::abort(format_args!(
                "{} bytes of a collective of rank {} were never taken. All ranks must make the same \
                 collective calls in the same order.",
                status.bytes, status.source
            ));
        }
        self.matching.close_mailbox(&mut self.transfers, Context::WORLD);
        let Unreceived { count, first } = &self.matching.unreceived;
        let what = match count {
            0 => return None,
            1 => "a message was never received:".into(),
            _ => format!("{count} messages were never received, the first of them"),
        };
        Some(format!("warning: {what} {first}. Match every send with a receive."))
    }
}
