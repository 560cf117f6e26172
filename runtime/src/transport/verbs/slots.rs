//! The registered memory that packets arrive in and that ordinary memory is staged through.

use std::sync::Arc;

use super::objects::Domain;
use super::registration::{MemoryRegion, explain_registration};
use crate::memory::{Block, Purpose, Span};
use crate::transport::Access;

pub const SLOT: usize = 8 << 10;
pub const RECEIVE_SLOTS: usize = 256;
const STAGING_SLOTS: usize = 96;
/// Long puts and gets are staged in chunks, one being copied while the others are on the wire.
pub const CHUNK: usize = 64 << 10;
const CHUNKS: usize = 12;
const SLOTS: usize = RECEIVE_SLOTS + STAGING_SLOTS;

// Leaves room for queues and small regions under the usual locked-memory limit of 8 MiB.
const _: () = assert!(SLOTS * SLOT + CHUNKS * CHUNK <= 4 << 20);

/// Fields drop in order: a registration before its memory.
pub struct Slots {
    _mr: MemoryRegion,
    memory: Block,
    pub key: u32,
    /// The staging slots and the chunks. A chunk is numbered as the first slot that it covers.
    vacant: [Vec<u16>; 2],
    credit_mr: MemoryRegion,
    /// One byte for each peer to write, since a longer word could be seen half written.
    credit_bytes: Block,
}

impl Slots {
    pub fn new(domain: &Arc<Domain>, ranks: usize) -> Result<Self, String> {
        let registered = |len: usize, access: Access| {
            let block = Block::new(len, Purpose::Transfers)?;
            let span = block.span();
            let mr = domain
                .register(span.source(), access)
                .map_err(|cause| explain_registration(span.len(), &cause))?;
            Ok::<_, String>((block, mr))
        };
        let (memory, mr) = registered(SLOTS * SLOT + CHUNKS * CHUNK, Access::LocalWrite)?;
        // Running totals must land in order, as the writes to a region do.
        let (credit_bytes, credit_mr) = registered(ranks, Access::Everything)?;
        let chunks = (SLOTS as u16..).step_by(CHUNK / SLOT).take(CHUNKS);
        let vacant = [(RECEIVE_SLOTS as u16..SLOTS as u16).collect(), chunks.collect()];
        Ok(Self { memory, key: mr.lkey, _mr: mr, vacant, credit_bytes, credit_mr })
    }

    /// The receive slots come first, then those for staging.
    #[inline]
    pub fn slot(&self, index: u16, len: usize) -> Span<'static> {
        self.memory.span().part(usize::from(index) * SLOT, len)
    }

    /// The same without the bounds check, for a receive slot that the NIC names.
    #[inline]
    pub fn start_of(&self, index: u16) -> *mut u8 {
        self.memory.span().start().wrapping_add(usize::from(index) * SLOT)
    }

    /// Staging memory for up to a chunk.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<(u16, Span<'static>)> {
        let index = self.vacant[usize::from(len > SLOT)].pop()?;
        Some((index, self.slot(index, len.min(CHUNK))))
    }

    #[inline]
    pub fn give_back(&mut self, index: u16) {
        self.vacant[usize::from(usize::from(index) >= SLOTS)].push(index);
    }

    pub fn are_plentiful(&self) -> bool {
        self.vacant[0].len() > STAGING_SLOTS / 4
    }

    pub fn credit_byte(&self, peer: usize) -> *mut u8 {
        self.credit_bytes.span().start().wrapping_add(peer)
    }

    pub fn credit_key(&self) -> u32 {
        self.credit_mr.rkey
    }
}
