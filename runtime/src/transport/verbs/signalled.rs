//! The requests of one connection that hold something until a completion, oldest first.

use crate::memory::Span;

pub const SEND_QUEUE_DEPTH: usize = 128;

// The counts wrap, and must still tell a full queue from an empty one.
const _: () = assert!(SEND_QUEUE_DEPTH.is_power_of_two() && SEND_QUEUE_DEPTH <= u8::MAX as usize);

/// What the completion of a request, or of a later one, sets free.
#[derive(Clone, Copy)]
pub struct Signalled {
    /// Send slots: its own and those of the unsignalled requests before it. Zero if it is unsignalled.
    pub send_slots: u32,
    pub staging: Option<u16>,
    /// Where the staged bytes of a read belong.
    pub target: Span<'static>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Nothing,
    /// The transfer of this operation.
    Operation(u32),
    /// The same for an atomic, whose old value has been staged.
    Atomic(u32),
    /// Room for the next piece of a long transfer.
    Piece,
    Flushed,
}

/// It never overflows, because each entry holds a slot of the send queue.
pub struct SignalQueue {
    entries: [Signalled; SEND_QUEUE_DEPTH],
    pushed: u8,
    popped: u8,
}

impl SignalQueue {
    pub fn new() -> Self {
        let unused =
            Signalled { send_slots: 0, staging: None, target: Span::EMPTY, outcome: Outcome::Nothing };
        Self { entries: [unused; SEND_QUEUE_DEPTH], pushed: 0, popped: 0 }
    }

    pub fn len(&self) -> usize {
        self.pushed.wrapping_sub(self.popped).into()
    }

    #[inline(always)]
    pub fn push(&mut self, entry: Signalled) {
        self.entries[usize::from(self.pushed) % SEND_QUEUE_DEPTH] = entry;
        self.pushed = self.pushed.wrapping_add(1);
    }

    pub fn latest(&mut self) -> &mut Signalled {
        &mut self.entries[usize::from(self.pushed.wrapping_sub(1)) % SEND_QUEUE_DEPTH]
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Signalled> {
        let entry = (self.len() > 0).then(|| self.entries[usize::from(self.popped) % SEND_QUEUE_DEPTH])?;
        self.popped = self.popped.wrapping_add(1);
        Some(entry)
    }
}
