//! Counts the unfinished puts and adds, so that a wait can leave out those that start after it.

use std::collections::VecDeque;

/// The puts between two calls of [`Puts::end_epoch`] share one.
pub type Epoch = u32;

#[derive(Default)]
pub struct Puts {
    epoch: Epoch,
    current: usize,
    /// The counts of the epochs before, from the oldest that has any.
    earlier: VecDeque<usize>,
}

impl Puts {
    #[inline(always)]
    pub fn start(&mut self) -> Epoch {
        self.current += 1;
        self.epoch
    }

    #[inline(always)]
    pub fn finish(&mut self, epoch: Epoch) {
        if epoch == self.epoch { self.current -= 1 } else { self.finish_earlier(epoch) }
    }

    #[cold]
    fn finish_earlier(&mut self, epoch: Epoch) {
        let index = self.earlier.len() - self.age(epoch);
        self.earlier[index] -= 1;
        while self.earlier.front() == Some(&0) {
            self.earlier.pop_front();
        }
    }

    fn age(&self, epoch: Epoch) -> usize {
        self.epoch.wrapping_sub(epoch) as usize
    }

    pub fn all_finished(&self) -> bool {
        self.current == 0 && self.earlier.is_empty()
    }

    /// Returns the epoch of the latest puts so far.
    pub fn end_epoch(&mut self) -> Epoch {
        if !self.all_finished() {
            self.earlier.push_back(std::mem::take(&mut self.current));
        }
        let ended = self.epoch;
        self.epoch = ended.wrapping_add(1);
        ended
    }

    /// Whether the puts of an epoch that has ended, and of all before it, have finished.
    pub fn finished_through(&self, epoch: Epoch) -> bool {
        self.age(epoch) > self.earlier.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_waits_for_earlier_puts_and_for_no_later_ones() {
        let mut puts = Puts { epoch: Epoch::MAX - 1, ..Puts::default() };
        let (without_puts, first) = (puts.end_epoch(), puts.start());
        let (with_first, empty, second) = (puts.end_epoch(), puts.end_epoch(), puts.start());
        let (with_second, _later) = (puts.end_epoch(), puts.start());
        let epochs = [without_puts, with_first, empty, with_second];
        assert_eq!(epochs.map(|epoch| puts.finished_through(epoch)), [true, false, false, false]);
        puts.finish(first);
        assert_eq!(epochs.map(|epoch| puts.finished_through(epoch)), [true, true, true, false]);
        puts.finish(second);
        assert!(puts.finished_through(with_second) && !puts.all_finished());
    }
}
