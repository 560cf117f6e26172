//! One rank's part in one broadcast: take each chunk from the parent and pass it to the children.

mod tree;

use std::collections::VecDeque;

pub use tree::{Family, HUB_CHUNK, Plan, Topology, Tree};

use crate::memory::Span;
use crate::protocol::{Element, Engine, Envelope, OpId, Pattern};

/// Chunks in flight on each edge. They live in the message itself and cost only a descriptor.
pub const WINDOW: usize = 8;

pub struct Relay {
    pub family: Family,
    data: Span,
    /// Shared memory for a window of chunks. Each is copied there once, and the children fetch it.
    pub stage: Option<Span>,
    envelope: Envelope,
    chunk: usize,
    /// Byte counts, each at most the one before.
    requested: usize,
    arrived: usize,
    forwarded: usize,
    receives: VecDeque<OpId>,
    sends: VecDeque<OpId>,
}

/// Removes the finished operations at the front, and counts them.
fn retire(engine: &mut Engine, ops: &mut VecDeque<OpId>) -> usize {
    let finished = ops.iter().take_while(|&&id| engine.ops().is_finished(id)).count();
    ops.drain(..finished).for_each(|id| engine.ops().detach(id));
    finished
}

impl Relay {
    /// # Safety
    /// `data` stays valid, and no reference uses it, until the relay is done.
    pub unsafe fn new(family: Family, chunk: usize, data: Span, tag: u64, element: Element) -> Self {
        let held = if family.parent.is_none() { data.len } else { 0 };
        let (receives, sends) = Default::default();
        let chunk = chunk.min(data.len);
        Self {
            family,
            data,
            stage: None,
            envelope: Envelope::of_collective(tag, element),
            chunk,
            requested: held,
            arrived: held,
            forwarded: 0,
            receives,
            sends,
        }
    }

    pub fn is_done(&self) -> bool {
        self.forwarded == self.data.len && self.sends.is_empty()
    }

    /// An operation that must finish before the relay can get further.
    pub fn awaited(&self) -> Option<OpId> {
        self.sends.front().or(self.receives.front()).copied()
    }

    fn next_to_forward(&self) -> Span {
        let chunk = self.data.part(self.forwarded, self.chunk);
        let Some(stage) = self.stage else { return chunk };
        let slot = stage.part(self.forwarded % (WINDOW * self.chunk), chunk.len);
        // SAFETY: the chunk has arrived. The slot's last sends were a window ago, so they have retired.
        unsafe { slot.fill_from(chunk) };
        slot
    }

    /// Tells whether anything changed.
    pub fn advance(&mut self, engine: &mut Engine) -> bool {
        let before = (self.requested, self.arrived, self.forwarded);
        if let Some(&receive) = self.receives.front() {
            self.envelope.element = self.envelope.element.or(engine.ops()[receive].element);
        }
        self.arrived = self.data.len.min(self.arrived + self.chunk * retire(engine, &mut self.receives));
        let sent = retire(engine, &mut self.sends);
        // Each call forwards at most a window, so that the rank keeps listening.
        for _ in 0..WINDOW {
            if self.forwarded == self.arrived || self.sends.len() > (WINDOW - 1) * self.family.children.len()
            {
                break;
            }
            let chunk = self.next_to_forward();
            for &child in &self.family.children {
                // SAFETY: the promise made to `new`; this chunk has arrived.
                self.sends.extend(unsafe { engine.send(child, self.envelope, chunk, None) });
            }
            self.forwarded += chunk.len;
        }
        while let Some(parent) = self.family.parent
            && self.requested < self.data.len
            && self.receives.len() < WINDOW
        {
            let Envelope { context, tag, element } = self.envelope;
            let (chunk, pattern) = (self.data.part(self.requested, self.chunk), Pattern::exact(parent, tag));
            // SAFETY: the promise made to `new`; nothing reads this chunk until it has arrived.
            self.receives.push_back(unsafe { engine.receive(context, pattern, element, chunk, None) });
            self.requested += chunk.len;
        }
        sent > 0 || before != (self.requested, self.arrived, self.forwarded)
    }
}
