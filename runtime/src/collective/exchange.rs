//! The steps of an `exchange`. Each is taken alone, since the program's handlers run between them.

use super::execute::Executor;
use super::{CallKind, Collective};
use crate::memory::{Source, Span};
use crate::schedule::{Merge, Steps};
use crate::transport::Messenger;

impl Collective<'_> {
    /// Sends `sent[index]` to the rank `index * stride` ahead, and receives from the one as far behind.
    pub fn swap_words(&mut self, tag: u64, stride: usize, sent: &[u64], received: &mut [u64]) {
        let group = self.team.group();
        // A handler may have put what the next items tell of.
        self.runtime.flush_puts(Messenger::Anything);
        self.runtime.engine.watchdog.collective = (self.team.context(), CallKind::Exchange.name());
        received[0] = sent[0];
        Executor::run(self.runtime, self.scratch, tag, None, |steps| {
            for (index, word) in sent.chunks(1).enumerate().skip(1) {
                steps.post(group.rank_ahead(index * stride), Source::of(word));
            }
            for (index, word) in received.chunks_mut(1).enumerate().skip(1) {
                steps.receive(group.rank_behind(index * stride), Span::of_mut(word), Merge::Replace);
            }
        })
    }

    /// Sends to the rank `distance` ahead, while it receives from the one as far behind.
    pub fn shift(&mut self, tag: u64, distance: usize, data: Source, into: Span) {
        let (to, from) = (self.team.group().rank_ahead(distance), self.team.group().rank_behind(distance));
        Executor::run(self.runtime, self.scratch, tag, None, |steps| {
            steps.exchange((to, data), (from, into), Merge::Replace)
        })
    }
}
