//! The steps of a collective algorithm, written down so that they can be taken while the program computes.

pub mod k_nomial;
mod relay;
mod steps;
mod tree;

use std::collections::VecDeque;

pub use k_nomial::SHALLOW;
pub use relay::{WINDOW, legs, relay};
pub use steps::{Merge, Steps};
pub use tree::{Edges, Plan, STAGED_CHUNK, Topology, Tree};

use crate::memory::{self, Source, Span};
use crate::protocol::{Element, Engine, Envelope, OpId, Pattern, Sender};

/// Work that moves along whenever the rank polls. It runs no user code.
pub trait Task {
    /// Tells whether it got further, or `None` once it is done.
    fn advance(&mut self, engine: &mut Engine) -> Option<bool>;
}

/// Combines new elements into as many old ones, which lie apart from them.
pub type Kernel = fn(Source, Span);

#[derive(Clone, Copy)]
pub enum Step {
    Post(usize, Source<'static>),
    /// Waits for the latest so many posts, or for all.
    Settle(usize),
    Expect(usize, Span<'static>),
    AwaitExpected,
    Merge(Source<'static>, Span<'static>, Merge),
}

#[derive(Default)]
pub struct Schedule {
    pub steps: VecDeque<Step>,
    memory: Vec<Vec<u8>>,
    /// For what is to be merged.
    incoming: Option<Span<'static>>,
    /// `None` for a send that finished at once.
    posted: Vec<Option<OpId>>,
    expected: VecDeque<OpId>,
    awaited: Vec<OpId>,
}

impl Steps<'static> for Schedule {
    fn exchange(
        &mut self,
        (to, data): (usize, Source<'static>),
        (from, into): (usize, Span<'static>),
        merge: Merge,
    ) {
        let is_in_place = merge == Merge::Replace && !data.overlaps(into);
        let incoming = match self.incoming.filter(|incoming| incoming.len() >= into.len()) {
            _ if is_in_place => into,
            Some(incoming) => incoming.part(0, into.len()),
            None => {
                let incoming = self.scratch(into.len());
                *self.incoming.insert(incoming)
            }
        };
        self.post(to, data);
        if !into.is_empty() {
            self.steps.extend([Step::Expect(from, incoming), Step::AwaitExpected]);
        }
        self.steps.push_back(Step::Settle(usize::from(!data.is_empty())));
        if !is_in_place {
            self.merge(incoming.source(), into, merge);
        }
    }

    fn post(&mut self, to: usize, data: Source<'static>) {
        self.steps.extend((!data.is_empty()).then_some(Step::Post(to, data)));
    }

    fn settle(&mut self) {
        self.steps.push_back(Step::Settle(usize::MAX));
    }

    fn expect(&mut self, from: usize, into: Span<'static>) {
        self.steps.push_back(Step::Expect(from, into));
    }

    fn await_expected(&mut self) {
        self.steps.push_back(Step::AwaitExpected);
    }

    fn merge(&mut self, from: Source<'static>, into: Span<'static>, merge: Merge) {
        self.steps.push_back(Step::Merge(from, into, merge));
    }

    fn scratch(&mut self, len: usize) -> Span<'static> {
        self.memory.push(memory::or_abort(memory::zeroed(len), "a collective"));
        // SAFETY: the bytes stay on the heap, untouched, for as long as there are steps.
        unsafe { Span::of_mut(self.memory.last_mut().expect("it was just pushed")).lend() }
    }
}

impl Schedule {
    pub fn is_done(&self) -> bool {
        self.steps.is_empty() && self.awaited.is_empty()
    }

    /// An operation that must finish before the next step.
    pub fn awaited(&self) -> Option<OpId> {
        self.awaited.last().copied()
    }

    /// Takes the steps that need no wait, and tells whether there were any. A reduction's type is part
    /// of its call, and so of the tag.
    pub fn advance(&mut self, engine: &mut Engine, tag: u64, combine: Kernel) -> bool {
        let (envelope, mut has_worked) = (Envelope::of_collective(tag, Element::BYTES), false);
        loop {
            while let Some(op) = self.awaited.pop_if(|&mut op| engine.ops().is_finished(op)) {
                engine.ops().detach(op);
                has_worked = true;
            }
            if !self.awaited.is_empty() {
                return has_worked;
            }
            match self.steps.pop_front() {
                None => return has_worked,
                Some(Step::Post(to, data)) => {
                    self.posted.push(engine.send(to, envelope, data, Sender::Waits))
                }
                Some(Step::Settle(count)) => self
                    .awaited
                    .extend(self.posted.drain(self.posted.len().saturating_sub(count)..).flatten()),
                Some(Step::Expect(from, into)) => self.expected.push_back(engine.receive(
                    Pattern::of_collective(from, envelope),
                    Element::BYTES,
                    into,
                    None,
                )),
                Some(Step::AwaitExpected) => self.awaited.extend(self.expected.pop_front()),
                Some(Step::Merge(from, into, Merge::Replace)) => into.fill_from(from),
                Some(Step::Merge(from, into, _)) => combine(from, into),
            }
            has_worked = true;
        }
    }
}
