//! Collecting a block from every rank.

use super::Collective;
use crate::memory::Span;
use crate::protocol::{Context, Pattern};

impl Collective<'_> {
    /// Sends one range and receives another, as a step of the current collective.
    pub(super) fn exchange(&mut self, send: Option<(usize, &[u8])>, receive: Option<(usize, &mut [u8])>) {
        let (tag, team, engine) = (self.data_tag(), self.team, self.runtime.engine());
        // SAFETY: both operations finish before the borrows end.
        let ops = unsafe {
            [
                receive.map(|(from, into)| {
                    engine.receive(
                        Context::Collective,
                        Pattern::exact(team.member(from), tag),
                        Span::of_mut(into),
                        None,
                    )
                }),
                send.and_then(|(to, data)| {
                    engine.send(Context::Collective, team.member(to), tag, Span::of(data), None)
                }),
            ]
        };
        ops.into_iter().for_each(|op| self.complete_own(op));
    }

    /// Bruck's algorithm: each step doubles the blocks held, starting from this rank's own.
    pub fn allgather(&mut self, mine: &[u8], all: &mut [u8]) {
        let (me, size, block) = (self.team.rank(), self.team.size(), mine.len());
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
        let (size, block) = (self.team.size(), mine.len());
        let distance = (self.team.rank() + size - root) % size;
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
