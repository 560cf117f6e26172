//! The part of the engine that finds a deadlock.
//!
//! Rank 0 sends waves down a tree, and each comes back with the packets that were sent less those
//! that were handled. A rank holds a wave until it is blocked, so a healthy job sends next to none.
//! If no rank has stirred between two waves and the sum is zero, then at the start of the second all
//! were blocked and nothing was in flight.

use std::time::{Duration, Instant};

use super::op::Phase;
use super::{Action, Control, Transfers};
use crate::transport::Messenger;

/// A rank's parent in a binomial tree, whose edges a barrier uses too.
pub fn parent(rank: usize) -> Option<usize> {
    rank.checked_sub(1).map(|before| rank & before)
}

pub fn children(rank: usize, size: usize) -> impl Iterator<Item = usize> {
    (0..rank.trailing_zeros()).map(move |bit| rank + (1 << bit)).take_while(move |&child| child < size)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wave {
    None,
    /// It has yet to be passed on.
    Held,
    Counting {
        missing: usize,
        in_flight: i64,
        is_still: bool,
    },
    /// The job is deadlocked, and the children have been told.
    Last,
}

/// What a rank had in flight when it last answered a wave. A wait keeps it until any work is done.
pub type Answer = Option<i64>;

pub struct Census {
    size: usize,
    wave: Wave,
    /// Only rank 0 starts waves.
    next_start: Option<Instant>,
}

/// Whether nothing of this rank's can happen without a packet from another.
fn is_at_rest(transfers: &mut Transfers) -> bool {
    let Transfers { links, ops, .. } = transfers;
    // A put that has finished may still be on its way to memory.
    links.start_flush(Messenger::Anything);
    let is_moving =
        |id| ops[id].phase == Phase::Moving && !matches!(ops[id].action, Action::Collective { .. });
    links.flushing().or(links.connecting()).is_none()
        && !links.is_sending()
        && !ops.unfinished().any(is_moving)
        && transfers.backlogged_peer().is_none()
}

impl Census {
    pub fn new(rank: usize, size: usize) -> Self {
        Self { size, wave: Wave::None, next_start: (rank == 0).then(Instant::now) }
    }

    pub fn is_over(&self) -> bool {
        self.wave == Wave::Last
    }

    /// Called by a blocked rank, which looks at what it waits for between any two calls. Waves are `gap` apart.
    pub fn advance(&mut self, transfers: &mut Transfers, answer: &mut Answer, gap: Duration) {
        match self.wave {
            Wave::None if self.next_start.is_some_and(|start| start <= Instant::now()) => {
                self.wave = Wave::Held
            }
            Wave::Held => {
                let missing = self.tell_children(transfers, false);
                self.wave = Wave::Counting { missing, in_flight: 0, is_still: true };
            }
            Wave::Counting { missing: 0, in_flight, is_still } if is_at_rest(transfers) => {
                let own = transfers.links.in_flight;
                let (in_flight, is_still) = (in_flight + own, is_still & (answer.replace(own) == Some(own)));
                self.wave = Wave::None;
                match parent(transfers.rank) {
                    Some(parent) => transfers.control(parent, Control::Counted { in_flight, is_still }),
                    None if is_still && in_flight == 0 => self.on_census(transfers, true),
                    None => self.next_start = Some(Instant::now() + gap),
                }
            }
            _ => {}
        }
    }

    /// Returns their number.
    fn tell_children(&self, transfers: &mut Transfers, is_last: bool) -> usize {
        children(transfers.rank, self.size)
            .map(|child| transfers.control(child, Control::Census { is_last }))
            .count()
    }

    pub(super) fn on_census(&mut self, transfers: &mut Transfers, is_last: bool) {
        self.wave = if is_last { Wave::Last } else { Wave::Held };
        if is_last {
            self.tell_children(transfers, true);
        }
    }

    pub(super) fn on_counted(&mut self, below: i64, is_still_below: bool) -> Option<()> {
        let Wave::Counting { missing, in_flight, is_still } = &mut self.wave else { return None };
        (*missing, *in_flight, *is_still) =
            (missing.checked_sub(1)?, *in_flight + below, *is_still & is_still_below);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_reaches_every_rank_once_over_few_edges() {
        for size in [1, 2, 3, 8, 13, 10_000] {
            let edges = (0..size).flat_map(|rank| children(rank, size).map(move |child| (child, Some(rank))));
            let mut edges = Vec::from_iter(edges);
            edges.sort();
            assert!(edges.into_iter().eq((1..size).map(|rank| (rank, parent(rank)))));
            assert!((0..size).all(|rank| children(rank, size).count() <= 14));
        }
    }
}
