//! Which rings a rank polls, so that silent neighbours cost it nothing.
//!
//! A writer rings the reader's doorbell if its ring is not marked as polled. A fence would slow every
//! packet, so it may miss a mark that has just been cleared. The reader therefore polls a ring for one more
//! period after that, and also looks at all rings in turn, slowly.

use std::sync::atomic::Ordering::Relaxed;

use super::Shm;

/// A period lasts for so many looks at an empty ring, or some 100 us. The doorbell then adds little to the wait before it.
pub const LOOKS_PER_PERIOD: usize = 1 << 16;

pub struct Sender {
    pub rank: usize,
    /// How far its ring had been read at the last review.
    position: u64,
    /// It was silent in the last period.
    is_leaving: bool,
}

impl Shm {
    fn start_polling(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.neighbour(rank).is_polled, true) {
            self.senders.push(Sender { rank, position: u64::MAX, is_leaving: false });
        }
    }

    #[inline(never)]
    pub(super) fn answer_bell(&mut self) {
        let inbox = self.inbox;
        inbox.answer_bell(|number| self.start_polling(self.ranks[number]));
    }

    pub(super) fn review_senders(&mut self) {
        let mut senders = std::mem::take(&mut self.senders);
        senders.retain_mut(|sender| {
            let neighbour = self.neighbour(sender.rank);
            let (position, mark) = (neighbour.reader.position(), neighbour.reader.memory);
            let is_silent = std::mem::replace(&mut sender.position, position) == position
                && neighbour.reader.peek().is_none();
            // A writer that has set the mark again has rung too.
            let has_left = is_silent && sender.is_leaving && mark.is_polled().load(Relaxed) == 0;
            if is_silent || sender.is_leaving {
                mark.is_polled().store((!is_silent).into(), Relaxed);
            }
            (sender.is_leaving, neighbour.is_polled, neighbour.has_written) = (is_silent, !has_left, true);
            !has_left
        });
        self.senders = senders;
        self.reviews = (self.reviews + 1) % self.ranks.len();
        let (rank, neighbour) = (self.ranks[self.reviews], self.neighbour(self.ranks[self.reviews]));
        if neighbour.has_written && neighbour.reader.peek().is_some() {
            self.start_polling(rank);
        }
    }
}
