//! A process's shareable memory: blocks of one file, which its neighbours map too.
//!
//! Any thread may use it, and [`Heap`](super::Heap) does from inside the allocator. So whatever is allocated
//! under the lock must be small, as the nodes of a B-tree are.

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{FallocateFlags, fallocate};

use super::mapping::{Mapping, Pages};
use super::rooms::Rooms;
use super::window::Window;
use super::{Source, Span, page_size};

/// A block of the heap is registered in parts of at least this size, since the rest may never be touched.
const SMALLEST_PART: usize = 4 << 20;

static ARENA: Mutex<Arena> = Mutex::new(Arena::new(0));

/// What keeps a NIC's hold on some pages, until it is dropped.
pub type Registration = Arc<dyn Any + Send + Sync>;

/// What a block is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A NIC or the program counts on all of it, so its pages are taken from the system at once.
    Transfers,
    /// It costs nothing until it is touched.
    Rings,
    /// The same, and it leaves half of the file to those who have no other memory to turn to.
    Heap,
}

struct Entry {
    /// By the start and the length of their parts.
    registrations: BTreeMap<(usize, usize), Registration>,
    mapping: Mapping,
    offset: u64,
    purpose: Purpose,
}

pub struct Arena {
    rooms: Option<Rooms>,
    by_address: BTreeMap<usize, Entry>,
    /// How many forks lie between the first process and this one.
    generation: u32,
}

/// Whole pages of the arena, which begin zeroed.
pub struct Block {
    span: Span<'static>,
    generation: u32,
}

// SAFETY: it stands for its pages alone, which any thread may use and free.
unsafe impl Send for Block {}

impl Block {
    pub fn new(len: usize, purpose: Purpose) -> Result<Self, String> {
        let (len, mut arena) = (len.max(1).next_multiple_of(page_size()), Arena::lock());
        let rooms = arena.rooms()?;
        let offset = rooms.find(len, if purpose == Purpose::Heap { 2 } else { 1 })?;
        let pages = if purpose == Purpose::Transfers { Pages::Now } else { Pages::OnFirstTouch };
        let mapping = Mapping::new(&rooms.file, offset, len, pages)?;
        rooms.occupy(offset, len);
        let span = mapping.span();
        let entry = Entry { registrations: BTreeMap::new(), mapping, offset, purpose };
        arena.by_address.insert(span.start() as usize, entry);
        Ok(Self { span, generation: arena.generation })
    }

    #[inline]
    pub fn span(&self) -> Span<'static> {
        self.span
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut arena = Arena::lock();
        // A forked child has none of its parent's mappings, and may have its own at the same address.
        if arena.generation != self.generation {
            return;
        }
        let entry = arena.by_address.remove(&(self.span.start() as usize));
        let (Some(Entry { registrations, mapping, offset, .. }), Ok(file)) = (entry, arena.file()) else {
            return;
        };
        drop(arena);
        drop(registrations);
        // Before the pages, because MPI sees the mapping go but would not see them being replaced.
        drop(mapping);
        let (punch, len) = (FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, self.span.len());
        let is_empty = fallocate(&*file, punch, offset, len as u64).is_ok();
        if let Some(rooms) = &mut Arena::lock().rooms {
            rooms.vacate(offset, len, is_empty);
        }
    }
}

impl Arena {
    const fn new(generation: u32) -> Self {
        Self { rooms: None, by_address: BTreeMap::new(), generation }
    }

    pub fn lock() -> MutexGuard<'static, Self> {
        ARENA.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If it is, this thread does not hold the lock.
    pub(super) fn is_unlocked() -> bool {
        ARENA.try_lock().is_ok()
    }

    fn rooms(&mut self) -> Result<&mut Rooms, String> {
        match &mut self.rooms {
            Some(rooms) => Ok(rooms),
            none => Ok(none.insert(Rooms::new()?)),
        }
    }

    pub fn file(&mut self) -> Result<Arc<File>, String> {
        Ok(self.rooms()?.file.clone())
    }

    /// The block that holds all of these bytes, and how far into it they are.
    fn entry_of(&mut self, data: Source) -> Option<(&mut Entry, usize)> {
        let (start, entry) = self.by_address.range_mut(..=data.start() as usize).next_back()?;
        let within = data.start() as usize - start;
        (within + data.len() <= entry.mapping.span().len()).then_some((entry, within))
    }

    /// Where these bytes lie in the file, if they do.
    pub(super) fn offset_of(&mut self, data: Source) -> Option<u64> {
        self.entry_of(data).map(|(entry, within)| entry.offset + within as u64)
    }

    /// Where a neighbour finds these bytes, if they lie in the file. [`Window`] describes a place.
    pub fn place_of(&mut self, data: Source) -> Option<u64> {
        let (Entry { mapping, offset, .. }, within) = self.entry_of(data)?;
        Some(Window::around_block(*offset, mapping.span().len()).place(*offset + within as u64))
    }

    /// The part of a block that a NIC registers for these bytes, and its registration if it has one.
    pub fn part_around(&mut self, data: Source) -> Option<(Source<'static>, Option<Registration>)> {
        let (entry, within) = self.entry_of(data)?;
        let mut part = entry.mapping.span().source();
        if entry.purpose == Purpose::Heap {
            let grain = data.len().next_power_of_two().max(SMALLEST_PART);
            let start = within / grain * grain;
            part = part.part(start, (within + data.len()).next_multiple_of(grain) - start);
        }
        Some((part, entry.registrations.get(&(part.start() as usize, part.len())).cloned()))
    }

    /// Keeps it until the part's pages go back.
    pub fn keep_registered(&mut self, part: Source, registration: Registration) {
        if let Some((entry, _)) = self.entry_of(part) {
            entry.registrations.insert((part.start() as usize, part.len()), registration);
        }
    }

    pub fn deregister(&mut self, is_meant: impl Fn(Purpose) -> bool) {
        let entries = self.by_address.values_mut().filter(|entry| is_meant(entry.purpose));
        entries.for_each(|entry| entry.registrations.clear());
    }

    /// For a forked child. Dropping anything would take it from the parent.
    pub(super) fn start_afresh(&mut self) {
        let parents = std::mem::replace(self, Self::new(self.generation + 1));
        if let Some(rooms) = &parents.rooms {
            // SAFETY: whatever else holds the file is forgotten too, or belongs to a thread that the child lacks.
            unsafe { libc::close(rooms.file.as_raw_fd()) };
        }
        std::mem::forget(parents);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registration_covers_little_more_than_is_used_and_ends_with_its_block() {
        const MIB: usize = 1 << 20;
        let block = Block::new(100 * MIB, Purpose::Heap).unwrap();
        let (all, registration) = (block.span().source(), Arc::new(()));
        let around = |start, len| {
            let (part, known) = Arena::lock().part_around(all.part(start, len)).unwrap();
            ((part.start() as usize - all.start() as usize) / MIB, part.len() / MIB, known.is_some())
        };
        Arena::lock().keep_registered(all.part(8 * MIB, 4 * MIB), registration.clone());
        assert_eq!(around(9 * MIB, 300), (8, 4, true));
        assert_eq!(around(11 * MIB, 2 * MIB), (8, 8, false));
        assert_eq!(around(0, 100 * MIB), (0, 100, false));
        std::thread::spawn(|| drop(block)).join().unwrap();
        assert_eq!(Arc::strong_count(&registration), 1);
    }
}
