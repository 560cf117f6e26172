//! Memory that peers can reach: mapped by this host's ranks, and registered with the links.

use super::{Access, Link, Links, RemoteAddress, Route, on_each};
use crate::memory::{Block, Purpose, Span, release_kept_blocks};
use crate::{Error, ErrorKind, Result};

fn refuse(reason: String) -> Error {
    Error::new(ErrorKind::Memory, reason)
}

impl Links {
    /// Returns the memory and its key.
    pub fn allocate(&mut self, bytes: usize, access: Access) -> Result<(Block, u64)> {
        let attempt = || Block::new(bytes, Purpose::Transfers);
        let block = attempt().or_else(|reason| if release_kept_blocks() { attempt() } else { Err(reason) });
        let (block, mut key) = (block.map_err(refuse)?, None);
        on_each!(self, |link| key = key.or(link.register(block.span(), access).map_err(refuse)?));
        Ok((block, key.unwrap_or(0)))
    }

    /// Returns the memory and its key. Peers may name it until it is freed.
    pub fn allocate_region(&mut self, bytes: usize) -> Result<(Span<'static>, u64)> {
        let (block, key) = self.allocate(bytes, Access::Everything)?;
        let memory = block.span();
        self.regions.insert(memory.start() as u64, (block, key));
        Ok((memory, key))
    }

    pub fn free_region(&mut self, start: *mut u8) {
        self.regions.remove(&(start as u64));
    }

    /// The bytes at an address, if they lie in one region.
    pub fn in_region(&self, address: u64, len: usize) -> Option<Span<'static>> {
        let (start, (block, _)) = self.regions.range(..=address).next_back()?;
        Some(block.span().part((address - start) as usize, len)).filter(|span| span.len() == len)
    }

    /// How a NIC names an address that lies in a region.
    pub fn with_key(&self, address: u64) -> Option<RemoteAddress> {
        self.regions.range(..=address).next_back().map(|(_, &(_, key))| RemoteAddress { address, key })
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
