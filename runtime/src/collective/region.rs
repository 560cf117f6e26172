//! Making and freeing a region: every rank allocates its part, and learns how to reach the others.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};

use super::{Call, CallKind, Collective, Reduction};
use crate::memory::{Arena, Span, check_room};
use crate::protocol::Element;
use crate::schedule::{Plan, Tree};
use crate::transport::{Messenger, RemoteAddress};
use crate::{Error, Result};

/// One rank's part of a region, as it tells the others. A null address says that it has none.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PartInfo {
    address: u64,
    place: u64,
    key: u64,
}

#[derive(Clone, Copy)]
pub struct Part {
    /// Where this process has it mapped, or null.
    pub mapped: *mut u8,
    /// Where it is in its rank's arena.
    place: u64,
    pub remote: RemoteAddress,
}

/// The regions that this rank has dropped, and others may still use.
///
/// The ranks compare these only if a barrier's vote shows that they may have one in common.
#[derive(Default)]
pub struct DroppedRegions {
    by_number: BTreeMap<usize, Box<[Part]>>,
    /// One has been dropped since the ranks last compared.
    has_grown: bool,
}

impl DroppedRegions {
    const HAS_ANY: u32 = 1;
    const IS_UNCHANGED: u32 = 2;

    #[inline]
    pub fn vote(&self) -> u32 {
        let any = if self.by_number.is_empty() { 0 } else { Self::HAS_ANY };
        if self.has_grown { any } else { any | Self::IS_UNCHANGED }
    }

    /// Takes the bits that all ranks voted for.
    pub fn may_be_freed(unanimous: u32) -> bool {
        unanimous == Self::HAS_ANY
    }
}

impl Collective<'_> {
    /// Not collective: the region is freed at a barrier, once all ranks have called this.
    pub fn drop_region(&mut self, number: usize, parts: Box<[Part]>) {
        self.scratch.dropped_regions.by_number.insert(number, parts);
        self.scratch.dropped_regions.has_grown = true;
    }

    /// Frees those of rank 0's dropped regions that all have dropped. It follows a barrier, so no
    /// put is on its way to one.
    #[cold]
    pub(super) fn free_dropped_regions(&mut self) {
        let (team, call) = (self.team, Call::new(CallKind::FreeDropped, 0, 0));
        let mut dropped = std::mem::take(&mut self.scratch.dropped_regions).by_number;
        let mut numbers = Vec::from_iter(dropped.keys().copied());
        let mut from_leader = |words: &mut [usize]| {
            let tree = Tree::new(team.hosts(), 0, size_of_val(words), Plan::default());
            self.pass_down(call, &tree, Span::of_mut(words))
        };
        let mut count = [numbers.len()];
        from_leader(&mut count);
        numbers.resize(count[0], 0);
        from_leader(&mut numbers);
        let mut is_common =
            Vec::from_iter(numbers.iter().map(|number| u8::from(dropped.contains_key(number))));
        self.allreduce(call.kind, Reduction::And, &mut is_common);
        for (number, _) in numbers.iter().zip(is_common).filter(|&(_, is_common)| is_common == 1) {
            dropped.remove(number).into_iter().for_each(|parts| self.free_region(&parts));
        }
        self.scratch.dropped_regions.by_number = dropped;
        // Whoever goes on can count on its neighbours' memory being back too.
        self.barrier(call);
    }

    /// Maps the parts of this rank's neighbours: all of them, or none.
    fn attach(&mut self, infos: &[PartInfo], bytes: usize) -> Result<Box<[Part]>> {
        let mut parts = Vec::with_capacity(infos.len());
        for (rank, &PartInfo { address, place, key }) in infos.iter().enumerate() {
            let mapped = match rank == self.team.rank() {
                true => Ok(address as *mut u8),
                false => self
                    .runtime
                    .engine
                    .links()
                    .attach(rank, place, bytes)
                    .map(|mapped| mapped.map_or(std::ptr::null_mut(), |span| span.start())),
            };
            let mapped = mapped.inspect_err(|_| self.detach(&parts))?;
            parts.push(Part { mapped, place, remote: RemoteAddress { address, key } });
        }
        Ok(parts.into())
    }

    fn detach(&mut self, parts: &[Part]) {
        let me = self.team.rank();
        for (rank, part) in parts.iter().enumerate().filter(|&(rank, _)| rank != me) {
            self.runtime.engine.links().detach(rank, part.place);
        }
    }

    pub fn free_region(&mut self, parts: &[Part]) {
        // An atomic that this rank ran for a peer during the last barrier has left a flush aimed at the region.
        self.runtime.flush_puts(Messenger::Anything);
        self.detach(parts);
        self.runtime.engine.links().free_region(parts[self.team.rank()].mapped);
    }

    /// The steps of the collective that makes a region. If they fail, they leave nothing allocated
    /// and name the same rank everywhere, which alone is sure to have the cause.
    pub fn make_region(
        &mut self,
        call: Call,
        element: Element,
        sharers: usize,
    ) -> std::result::Result<Box<[Part]>, (usize, Option<Error>)> {
        let bytes = call.bytes;
        // This frees the regions that all have dropped.
        self.barrier(call);
        self.scratch.element = element;
        // The ranks of a host must all ask how much is free before any of them takes some.
        let fits = check_room(bytes, sharers);
        self.barrier(call);
        let own = fits.and_then(|()| self.runtime.engine.links().allocate_region(bytes));
        let info = own.as_ref().map_or(PartInfo::zeroed(), |&(span, key)| PartInfo {
            address: span.start() as u64,
            place: Arena::lock().place_of(span.source()).unwrap_or_default(),
            key,
        });
        let infos = self.allgather_for(CallKind::Region, info);
        let refusal = match infos.iter().position(|info| info.address == 0) {
            Some(failed) => (failed, own.clone().err()),
            None => {
                let parts = self.attach(&infos, bytes);
                let failures = self.allgather_for(CallKind::Region, u8::from(parts.is_err()));
                match (failures.iter().position(|&failed| failed == 1), parts) {
                    (None, Ok(parts)) => return Ok(parts),
                    (failed, parts) => {
                        (failed.unwrap_or_default(), parts.map(|parts| self.detach(&parts)).err())
                    }
                }
            }
        };
        if let Ok((span, _)) = own {
            self.runtime.engine.links().free_region(span.start());
        }
        Err(refusal)
    }
}
