//! The steps of an `exchange`. Each is taken alone, since the program's handlers run between them.

use super::execute::Executor;
use super::steps::{Merge, Steps};
use super::{CallKind, Collective};
use crate::memory::Span;

impl Collective<'_> {
    /// Sends `told[index]` to the rank `index * stride` ahead, and hears from the one as far behind.
    pub fn swap_words(&mut self, tag: u64, stride: usize, told: &[u64], heard: &mut [u64]) {
        let group = self.team.group();
        // A handler may have put what the next items tell of.
        self.runtime.flush_puts(None);
        self.runtime.engine().name_collective(self.team.context(), CallKind::Exchange.name());
        heard[0] = told[0];
        // SAFETY: the slices are borrowed for the call, and only the mutable one is written.
        unsafe {
            Executor::run(self.runtime, self.scratch, tag, None, |steps| {
                for (index, word) in told.chunks(1).enumerate().skip(1) {
                    steps.post(group.members[group.ahead(index * stride)], Span::of(word));
                }
                for (index, word) in heard.chunks_mut(1).enumerate().skip(1) {
                    steps.receive(
                        group.members[group.behind(index * stride)],
                        Span::of_mut(word),
                        Merge::Replace,
                    );
                }
            })
        }
    }

    /// Sends to the rank `distance` ahead, while it receives from the one as far behind.
    pub fn shift(&mut self, tag: u64, distance: usize, data: &[u8], into: &mut [u8]) {
        let group = self.team.group();
        let (to, from) = (group.members[group.ahead(distance)], group.members[group.behind(distance)]);
        // SAFETY: as above.
        unsafe {
            Executor::run(self.runtime, self.scratch, tag, None, |steps| {
                steps.exchange((to, Span::of(data)), (from, Span::of_mut(into)), Merge::Replace)
            })
        }
    }
}
