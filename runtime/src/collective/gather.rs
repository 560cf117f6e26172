//! Collecting a block from every rank.

use crate::memory::Span;
use crate::progress::Runtime;
use crate::protocol::{Context, Pattern};

impl Runtime {
    /// Sends one range and receives another, as a step of the current collective.
    pub(super) fn exchange(&mut self, send: Option<(usize, &[u8])>, receive: Option<(usize, &mut [u8])>) {
        let (tag, engine) = (self.agreement.data_tag(), &mut self.engine);
        // SAFETY: both operations finish before the borrows end.
        let ops = unsafe {
            [
                receive.map(|(from, into)| {
                    engine.receive(Context::Collective, Pattern::exact(from, tag), Span::of_mut(into), None)
                }),
                send.and_then(|(to, data)| engine.send(Context::Collective, to, tag, Span::of(data), None)),
            ]
        };
        ops.into_iter().for_each(|op| self.complete_own(op));
    }

    /// Bruck's algorithm: each step doubles the blocks held, starting from this rank's own.
    pub fn allgather(&mut self, mine: &[u8], all: &mut [u8]) {
        let (me, size, block) = (self.engine.rank, self.engine.size, mine.len());
        all[..block].copy_from_slice(mine);
        let mut held = 1;
        while held < size {
            let len = held.min(size - held) * block;
            let (have, lack) = all.split_at_mut(held * block);
            self.exchange(
                Some(((me + size - held) % size, &have[..len])),
                Some(((me + held) % size, &mut lack[..len])),
            );
            held *= 2;
        }
        all.rotate_right(me * block);
    }

    /// A binomial tree over the ranks' distances from the root.
    pub fn gather(&mut self, root: usize, mine: &[u8], all: &mut [u8]) {
        let (size, block) = (self.engine.size, mine.len());
        let distance = (self.engine.rank + size - root) % size;
        let rank_at = |distance: usize| (root + distance) % size;
        let reach = if distance == 0 { size } else { 1 << distance.trailing_zeros() };
        let blocks = reach.min(size - distance);
        let mut scratch = vec![0; if distance == 0 { 0 } else { blocks * block }];
        let collected = if distance == 0 { all } else { &mut scratch };
        collected[..block].copy_from_slice(mine);
        let mut held = 1;
        while held < blocks {
            let missing = &mut collected[held * block..blocks.min(2 * held) * block];
            self.exchange(None, Some((rank_at(distance + held), missing)));
            held *= 2;
        }
        match distance {
            0 => collected.rotate_right(root * block),
            _ => self.exchange(Some((rank_at(distance - reach), collected)), None),
        }
    }
}
