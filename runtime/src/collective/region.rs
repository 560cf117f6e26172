//! Making a region: every rank allocates its part, and learns how to reach the others.

use bytemuck::{Pod, Zeroable};

use super::{Call, CallKind, Collective};
use crate::memory::check_room;
use crate::transport::{Access, RemoteAddress};
use crate::{Error, Result};

/// One rank's part of a region, as it tells the others. A null address says that it has none.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PartInfo {
    address: u64,
    place: u64,
    rkey: u64,
}

#[derive(Clone, Copy)]
pub struct Part {
    /// Where this process has it mapped, or null.
    pub mapped: *mut u8,
    /// Where it is in its rank's arena.
    place: u64,
    pub remote: RemoteAddress,
}

impl Collective<'_> {
    /// Maps the parts of this rank's neighbours: all of them, or none.
    fn attach(&mut self, infos: &[PartInfo], bytes: usize) -> Result<Box<[Part]>> {
        let mut parts = Vec::with_capacity(infos.len());
        for (rank, &PartInfo { address, place, rkey }) in infos.iter().enumerate() {
            let mapped = match rank == self.team.rank() {
                true => Ok(address as *mut u8),
                false => self.runtime.engine().attach(rank, place, bytes),
            };
            let mapped = mapped.inspect_err(|_| self.detach(&parts))?;
            parts.push(Part { mapped, place, remote: RemoteAddress { address, rkey: rkey as u32 } });
        }
        Ok(parts.into())
    }

    fn detach(&mut self, parts: &[Part]) {
        let me = self.team.rank();
        for (rank, part) in parts.iter().enumerate().filter(|&(rank, _)| rank != me) {
            self.runtime.engine().detach(rank, part.place);
        }
    }

    pub fn free_region(&mut self, parts: &[Part]) {
        self.detach(parts);
        self.runtime.engine().free(parts[self.team.rank()].mapped);
    }

    /// The steps of the collective that makes a region. If they fail, they leave nothing allocated
    /// and name the same rank everywhere, which alone is sure to have the cause.
    pub fn make_region(
        &mut self,
        call: Call,
        sharers: usize,
    ) -> std::result::Result<Box<[Part]>, (usize, Option<Error>)> {
        let bytes = call.bytes;
        self.runtime.engine().unmap_freed();
        // The ranks of a host must all ask how much is free before any of them takes some.
        let (fits, mut failures) = (check_room(bytes, sharers), vec![0; self.team.size()]);
        self.barrier(call);
        let own = fits.and_then(|()| self.runtime.engine().allocate(bytes, Access::Everything));
        let info = own.as_ref().map_or(PartInfo::zeroed(), |&(span, rkey)| PartInfo {
            address: span.start as u64,
            place: self.runtime.engine().place_of(span).unwrap_or_default(),
            rkey: rkey.into(),
        });
        let mut infos = vec![PartInfo::zeroed(); self.team.size()];
        self.allgather(CallKind::Region, bytemuck::bytes_of(&info), bytemuck::cast_slice_mut(&mut infos));
        let refusal = match infos.iter().position(|info| info.address == 0) {
            Some(failed) => (failed, own.clone().err()),
            None => {
                let parts = self.attach(&infos, bytes);
                self.allgather(CallKind::Region, &[parts.is_err().into()], &mut failures);
                match (failures.iter().position(|&failed| failed == 1), parts) {
                    (None, Ok(parts)) => return Ok(parts),
                    (failed, parts) => {
                        (failed.unwrap_or_default(), parts.map(|parts| self.detach(&parts)).err())
                    }
                }
            }
        };
        if let Ok((span, _)) = own {
            self.runtime.engine().free(span.start);
        }
        Err(refusal)
    }
}
