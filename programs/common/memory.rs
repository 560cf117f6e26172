//! The memory that experiments move, and the check that it exists before it is asked for.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::ops::{Deref, DerefMut};

use spmd::Buffer;

use crate::sizes::readable;
use crate::{Bench, Error, Result, control, platform};

/// Where a [`Block`] comes from: the values of `--memory`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Memory {
    /// Ordinary memory
    Heap,
    /// Memory from the runtime, which moves without a staging copy
    Buffer,
}

/// Page-aligned bytes whose pages are all present.
pub struct Block<'w>(Storage<'w>);

enum Storage<'w> {
    Heap { padded: Vec<u8>, start: usize },
    Buffer(Buffer<'w, u8>),
}

impl Deref for Block<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Heap { padded, start } => &padded[*start..],
            Storage::Buffer(buffer) => buffer,
        }
    }
}

impl DerefMut for Block<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Storage::Heap { padded, start } => &mut padded[*start..],
            Storage::Buffer(buffer) => buffer,
        }
    }
}

/// Untouched pages would all be the kernel's one page of zeros, which is always in the cache.
const FILLER: u8 = 1;

impl<'w> Bench<'w> {
    /// Collective: refuses the run unless every host can give all its ranks the `bytes` that each
    /// names. Without this the allocation would succeed, and the kernel kill a process later.
    /// `what` names the arguments to lower.
    pub fn require_memory(&self, bytes: u128, what: &str) -> Result<()> {
        let world = self.world();
        let mine = (world.host_ranks()[0], bytes, spmd::diagnostics::available_memory());
        control::settle(world, mine, |all| match shortage(&all) {
            None => Ok(()),
            Some((rank, needed, available)) => Err(format!(
                "not enough memory on {}: its ranks need {}, and {} is available. Lower {what}.",
                world.host_of(rank).unwrap_or_default(),
                readable(needed),
                readable(available.into()),
            )),
        })
    }

    /// Allocates on this rank. Call [`require_memory`](Self::require_memory) first.
    pub fn allocate(&self, memory: Memory, bytes: usize) -> Result<Block<'w>> {
        Ok(Block(match memory {
            Memory::Heap => heap(bytes)?,
            Memory::Buffer => {
                let mut buffer = self.world().buffer(bytes)?;
                buffer.fill(FILLER);
                Storage::Buffer(buffer)
            }
        }))
    }
}

fn heap<'w>(bytes: usize) -> Result<Storage<'w>> {
    let page = platform::page_size();
    let mut padded = Vec::<u8>::new();
    if padded.try_reserve_exact(bytes.saturating_add(page)).is_err() {
        return Err(Error::Local(format!(
            "cannot allocate {}. Use a smaller size, or raise `ulimit -v` and `ulimit -d`.",
            readable(bytes as u128)
        )));
    }
    let start = padded.as_ptr().addr().wrapping_neg() % page;
    padded.resize(start + bytes, FILLER);
    Ok(Storage::Heap { padded, start })
}

/// From each rank's (host, needed, available), the same for the first host that falls short.
fn shortage(ranks: &[(usize, u128, u64)]) -> Option<(usize, u128, u64)> {
    let mut hosts = BTreeMap::new();
    for &(host, needed, available) in ranks {
        let (_, total, least) = hosts.entry(host).or_insert((host, 0_u128, available));
        *total = total.saturating_add(needed);
        *least = available.min(*least);
    }
    let short = |&(_, needed, available): &(usize, u128, u64)| needed > available.into();
    hosts.into_values().find(short)
}

/// Reads every byte, in a way that the optimiser can't leave out.
#[inline]
pub fn read_all(bytes: &[u8]) {
    black_box(black_box(bytes).iter().fold(0, |sum, byte| sum ^ byte));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranks_of_a_host_share_its_memory() {
        assert_eq!(shortage(&[(0, 60, 100), (1, 60, 100)]), None);
        assert_eq!(shortage(&[(0, 50, 100), (0, 50, 100)]), None);
        let too_many = [(0, 1, 9), (1, 60, 100), (1, 60, 90)];
        assert_eq!(shortage(&too_many), Some((1, 120, 90)));
    }

    #[test]
    fn heap_blocks_are_page_aligned_or_refused() {
        for bytes in [0, 1, 100_000] {
            let block = Block(heap(bytes).unwrap());
            assert_eq!(block.len(), bytes);
            assert_eq!(block.as_ptr().addr() % platform::page_size(), 0);
        }
        assert!(heap(usize::MAX).is_err());
    }
}
