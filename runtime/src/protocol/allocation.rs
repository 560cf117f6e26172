//! Memory that peers can reach: mapped by this host's ranks, and registered with the NIC.

use super::Engine;
use crate::memory::Span;
use crate::transport::{Access, Network, Route};
use crate::{Error, ErrorKind, Result};

fn refuse(reason: String) -> Error {
    Error::new(ErrorKind::Memory, reason)
}

impl Engine {
    /// Returns the memory and its rkey.
    pub fn allocate(&mut self, bytes: usize, access: Access) -> Result<(Span, u32)> {
        let span = self.arena.allocate(bytes).map_err(refuse)?;
        let rkey = self.links.any_nic().map_or(Ok(0), |nic| nic.register_owned(span, access));
        rkey.map(|rkey| (span, rkey)).map_err(refuse).inspect_err(|_| self.free(span.start))
    }

    /// Memory for this host's ranks alone, which costs nothing until it is touched.
    pub fn allocate_untouched(&mut self, bytes: usize) -> Result<Span> {
        self.arena.allocate_untouched(bytes).map_err(refuse)
    }

    pub fn free(&mut self, start: *mut u8) {
        if let Some(nic) = self.links.any_nic() {
            nic.deregister_owned(start);
        }
        self.arena.free(start);
    }

    /// Where this host's ranks find these bytes, if they can.
    pub fn place_of(&self, span: Span) -> Option<u64> {
        self.arena.offset_of(span)
    }

    /// Maps another rank's memory until it is detached. Null if that rank shares none with this one.
    pub fn attach(&mut self, rank: usize, place: u64, bytes: usize) -> Result<*mut u8> {
        let Route::Shm(neighbour) = self.route(rank) else { return Ok(std::ptr::null_mut()) };
        Ok(self.links.shm().arena(neighbour as usize).attach(place, bytes).map_err(refuse)?.start)
    }

    pub fn detach(&mut self, rank: usize, place: u64) {
        if let Route::Shm(neighbour) = self.route(rank) {
            self.links.shm().arena(neighbour as usize).detach(place);
        }
    }

    /// Gives back the address space of the buffers that neighbours have freed.
    #[inline]
    pub fn unmap_freed(&mut self) {
        self.links.shm().unmap_freed();
    }
}
