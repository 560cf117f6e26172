//! What the collective algorithms are written in.

use crate::memory::{Source, Span};

/// What becomes of the bytes that were there before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Merge {
    Replace,
    /// Combined, with the new bytes as the first operand.
    Before,
    /// Combined, with the new bytes as the second.
    After,
}

impl Merge {
    /// Both partners put the lower rank's value first, so that they get the same bits.
    pub fn in_order(theirs: usize, mine: usize) -> Self {
        if theirs < mine { Self::Before } else { Self::After }
    }
}

/// Peers are ranks of the job, and an empty span is neither sent nor received. All steps have finished
/// before `'a` ends.
pub trait Steps<'a> {
    /// Sends while it receives. The spans are apart, or else start together.
    fn exchange(&mut self, send: (usize, Source<'a>), receive: (usize, Span<'a>), merge: Merge);
    /// Starts a send. The data must stay as it is until the next [`Self::settle`], or the end.
    fn post(&mut self, to: usize, data: Source<'a>);
    fn settle(&mut self);
    /// Starts a receive, whose data has been posted.
    fn expect(&mut self, from: usize, into: Span<'a>);
    /// Waits for the oldest of those.
    fn await_expected(&mut self);
    /// As if `from`, which lies apart from `into`, had been received there.
    fn merge(&mut self, from: Source<'a>, into: Span<'a>, merge: Merge);
    /// Memory for the rest of the collective.
    fn scratch(&mut self, bytes: usize) -> Span<'a>;

    fn send(&mut self, to: usize, data: Source<'a>) {
        self.exchange((to, data), (to, Span::EMPTY), Merge::Replace);
    }

    fn receive(&mut self, from: usize, into: Span<'a>, merge: Merge) {
        self.exchange((from, Source::EMPTY), (from, into), merge);
    }

    fn copy(&mut self, from: Source<'a>, into: Span<'a>) {
        self.merge(from, into, Merge::Replace);
    }
}
