//! Entries in order of age, each linked to the next with its tag. Taking one only leaves a hole.

use rustc_hash::FxHashMap;

use super::tag_queue::Entry;

struct Slot<T> {
    entry: Option<Entry<T>>,
    /// Outlasts the entry, so that the slots stay sorted.
    order: u64,
    next_alike: Option<u32>,
}

/// The slots with one tag that may still be full.
struct Chain {
    first: u32,
    last: u32,
}

pub struct TagIndex<T> {
    slots: Vec<Slot<T>>,
    chains: FxHashMap<u64, Chain>,
    /// All slots before this one are holes.
    first: usize,
    entries: usize,
}

impl<T> Default for TagIndex<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), chains: FxHashMap::default(), first: 0, entries: 0 }
    }
}

impl<T> TagIndex<T> {
    pub fn is_empty(&self) -> bool {
        self.entries == 0
    }

    /// Adds entries that are younger than all here. Slots found earlier no longer hold.
    pub fn extend(&mut self, entries: impl Iterator<Item = Entry<T>>) {
        if self.slots.len() > 2 * self.entries {
            self.close_holes();
        }
        entries.for_each(|entry| self.push(entry));
    }

    fn close_holes(&mut self) {
        self.chains.clear();
        // Clearing costs the table's capacity, which one burst must not set for ever.
        self.chains.shrink_to(4 * self.slots.len());
        (self.first, self.entries) = (0, 0);
        let kept = Vec::from_iter(self.slots.drain(..).filter_map(|slot| slot.entry));
        kept.into_iter().for_each(|entry| self.push(entry));
    }

    fn push(&mut self, entry: Entry<T>) {
        let slot = self.slots.len() as u32;
        let lengthen = |chain: &mut Chain| {
            self.slots[std::mem::replace(&mut chain.last, slot) as usize].next_alike = Some(slot);
        };
        self.chains.entry(entry.tag).and_modify(lengthen).or_insert(Chain { first: slot, last: slot });
        self.slots.push(Slot { order: entry.order, entry: Some(entry), next_alike: None });
        self.entries += 1;
    }

    /// The slot of the oldest entry with this tag, or with any.
    pub fn oldest(&mut self, tag: Option<u64>) -> Option<usize> {
        if self.is_empty() {
            return None;
        }
        let Some(tag) = tag else {
            self.first += self.slots[self.first..].iter().position(|slot| slot.entry.is_some())?;
            return Some(self.first);
        };
        let chain = self.chains.get_mut(&tag)?;
        while let Slot { entry: None, next_alike, .. } = self.slots[chain.first as usize] {
            chain.first = next_alike?;
        }
        Some(chain.first as usize)
    }

    pub fn oldest_by(&mut self, wanted: impl Fn(&T) -> bool) -> Option<usize> {
        let is_wanted = |slot: &Slot<T>| slot.entry.as_ref().is_some_and(|entry| wanted(&entry.value));
        let first = self.oldest(None)?;
        Some(first + self.slots[first..].iter().position(is_wanted)?)
    }

    pub fn with_order(&self, order: u64) -> Option<usize> {
        let slot = self.slots.binary_search_by_key(&order, |slot| slot.order).ok()?;
        self.slots[slot].entry.is_some().then_some(slot)
    }

    pub fn get(&self, slot: usize) -> &Entry<T> {
        self.slots[slot].entry.as_ref().expect("the slot was found full")
    }

    pub fn take(&mut self, slot: usize) -> Option<Entry<T>> {
        self.slots[slot].entry.take().inspect(|_| self.entries -= 1)
    }
}
