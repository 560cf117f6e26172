//! Memory that peers can reach: mapped by this host's ranks, and registered with the links.

use super::{Access, Link, Links, Route, on_each};
use crate::memory::{Source, Span};
use crate::{Error, ErrorKind, Result};

fn refuse(reason: String) -> Error {
    Error::new(ErrorKind::Memory, reason)
}

impl Links {
    /// Returns the memory and its key.
    pub fn allocate(&mut self, bytes: usize, access: Access) -> Result<(Span<'static>, u64)> {
        let (memory, mut key) = (self.shm.arena.allocate(bytes).map_err(refuse)?, Ok(None));
        on_each!(self, |link| key = key.and_then(|key| Ok(key.or(link.register(memory, access)?))));
        key.map(|key| (memory, key.unwrap_or(0))).map_err(refuse).inspect_err(|_| self.free(memory.start()))
    }

    /// Memory for this host's ranks alone, which costs nothing until it is touched.
    pub fn allocate_untouched(&mut self, bytes: usize) -> Result<Span<'static>> {
        self.shm.arena.allocate_untouched(bytes).map_err(refuse)
    }

    pub fn free(&mut self, start: *mut u8) {
        if let Some(memory) = self.allocated(start as u64, 1) {
            on_each!(self, |link| link.deregister(memory));
            self.shm.arena.free(start);
        }
    }

    /// The bytes at an address, if they lie in one allocation.
    pub fn allocated(&self, address: u64, len: usize) -> Option<Span<'static>> {
        self.shm.arena.span_at(address as usize, len)
    }

    /// Where this host's ranks find these bytes, if they can.
    pub fn place_of(&self, data: Source) -> Option<u64> {
        self.shm.arena.place_of(data)
    }

    /// Maps another rank's memory until it is detached, if that rank shares any with this one.
    pub fn attach(&mut self, rank: usize, place: u64, bytes: usize) -> Result<Option<Span<'static>>> {
        let is_neighbour = self.routes[rank] == Route::Shm;
        is_neighbour.then(|| self.shm.arena_of(rank).attach(place, bytes).map_err(refuse)).transpose()
    }

    pub fn detach(&mut self, rank: usize, place: u64) {
        if self.routes[rank] == Route::Shm {
            self.shm.arena_of(rank).detach(place);
        }
    }

    /// Gives back the address space of the buffers that neighbours have freed.
    #[inline]
    pub fn unmap_freed(&mut self) {
        self.shm.unmap_freed();
    }
}
