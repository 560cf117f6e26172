//! A queue that finds the oldest entry with a given tag, without ever scanning far twice.

use std::collections::VecDeque;

use super::tag_index::TagIndex;

/// A search scans at most this many entries before it starts to index them.
const SCAN: usize = 16;

pub struct Entry<T> {
    pub tag: u64,
    /// Rises with each entry pushed.
    pub order: u64,
    pub value: T,
}

/// Where an entry is, until the queue next changes.
#[derive(Clone, Copy)]
pub enum Place {
    Recent(usize),
    Passed(usize),
}

pub struct TagQueue<T> {
    recent: VecDeque<Entry<T>>,
    /// Entries that a search went past. All are older than the recent ones.
    passed: TagIndex<T>,
}

impl<T> Default for TagQueue<T> {
    fn default() -> Self {
        Self { recent: VecDeque::new(), passed: TagIndex::default() }
    }
}

impl<T> TagQueue<T> {
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.passed.is_empty()
    }

    #[inline]
    pub fn push(&mut self, entry: Entry<T>) {
        self.recent.push_back(entry);
    }

    /// The oldest entry, if it is at hand.
    #[inline]
    pub fn front(&self) -> Option<&Entry<T>> {
        if self.passed.is_empty() { self.recent.front() } else { None }
    }

    /// Takes that entry if it has this tag: the usual case.
    #[inline]
    pub fn take_front(&mut self, tag: u64) -> Option<Entry<T>> {
        if self.front()?.tag == tag { self.recent.pop_front() } else { None }
    }

    /// The oldest entry with this tag, or with any.
    pub fn find(&mut self, tag: Option<u64>) -> Option<Place> {
        let passed = self.passed.oldest(tag).map(Place::Passed);
        passed.or_else(|| self.find_recent(|entry| tag.is_none_or(|tag| entry.tag == tag)))
    }

    pub fn find_exact(&mut self, order: u64) -> Option<Place> {
        let passed = self.passed.with_order(order).map(Place::Passed);
        passed.or_else(|| self.find_recent(|entry| entry.order == order))
    }

    pub fn find_by(&mut self, wanted: impl Fn(&T) -> bool) -> Option<Place> {
        let passed = self.passed.oldest_by(&wanted).map(Place::Passed);
        passed.or_else(|| self.find_recent(|entry| wanted(&entry.value)))
    }

    fn find_recent(&mut self, wanted: impl Fn(&Entry<T>) -> bool) -> Option<Place> {
        loop {
            if let Some(index) = self.recent.iter().take(SCAN).position(&wanted) {
                return Some(Place::Recent(index));
            }
            if self.recent.len() <= SCAN {
                return None;
            }
            self.passed.extend(self.recent.drain(..SCAN));
        }
    }

    pub fn get(&self, place: Place) -> &Entry<T> {
        match place {
            Place::Recent(index) => &self.recent[index],
            Place::Passed(index) => self.passed.get(index),
        }
    }

    pub fn take(&mut self, place: Place) -> Option<Entry<T>> {
        match place {
            Place::Recent(index) => self.recent.remove(index),
            Place::Passed(index) => self.passed.take(index),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_list() {
        let (mut queue, mut list) = (TagQueue::default(), Vec::new());
        let mut seed = 7u64;
        let mut random = |bound: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) % bound
        };
        for order in 0..20_000 {
            let tag = random(40);
            if random(100) < if order % 2000 < 1000 { 70 } else { 25 } {
                queue.push(Entry { tag, order, value: () });
                list.push((tag, order));
                continue;
            }
            let (place, index) = match random(4) {
                0 => (queue.find(None), list.first().map(|_| 0)),
                1 if !list.is_empty() => {
                    let index = random(list.len() as u64) as usize;
                    (queue.find_exact(list[index].1), Some(index))
                }
                _ => (queue.find(Some(tag)), list.iter().position(|entry| entry.0 == tag)),
            };
            let taken = place.and_then(|place| queue.take(place));
            assert_eq!(taken.map(|entry| (entry.tag, entry.order)), index.map(|index| list.remove(index)));
            assert_eq!(queue.is_empty(), list.is_empty());
        }
    }
}
