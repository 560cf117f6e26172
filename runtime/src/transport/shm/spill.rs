//! Room for long packets that follows the busy pairs.
//!
//! Data streams fastest through a megabyte, and a host of many ranks can't give each pair one. So each
//! sender has one for all its readers, and the pair's short ring only names the slot. A slot that a slow
//! reader still holds is passed over, and the packet goes into the ring itself.

use super::Shm;
use super::inbox::{LONGEST_RING, SPILLED_PAYLOAD};
use crate::memory::Source;
use crate::transport::Header;

const SLOTS: usize = LONGEST_RING / SPILLED_PAYLOAD;
/// In a record's length. Above it stands the slot, and below it the length of the payload.
const SPILLED: usize = 1 << 20;

pub struct Spill {
    /// Each slot's reader, and the position in its ring from which it is done with the slot.
    slots: [Option<(usize, u64)>; SLOTS],
    next: usize,
}

impl Spill {
    pub fn new() -> Self {
        Self { slots: [None; _], next: 0 }
    }
}

#[inline]
pub fn is_spilled(len: usize) -> bool {
    len >= SPILLED
}

impl Shm {
    /// Tells whether the spill and the ring had room.
    pub(super) fn try_spill(&mut self, to: usize, header: Header, payload: Source) -> bool {
        let slot = self.spill.next;
        self.spill.next = (slot + 1) % SLOTS;
        if self.spill.slots[slot].is_some_and(|(reader, end)| !self.neighbour(reader).writer.is_released(end))
        {
            return false;
        }
        let (room, neighbour) =
            (self.inbox.spill().part(slot * SPILLED_PAYLOAD, payload.len()), self.neighbour(to));
        let is_sent =
            neighbour.writer.try_write(1, (2 * slot + 1) * SPILLED + payload.len(), |ring, cell| {
                neighbour.stores.write(payload, room);
                ring.store_header(cell, header);
            });
        if is_sent {
            self.spill.slots[slot] = Some((to, neighbour.writer.position()));
        }
        is_sent
    }

    /// `len` is that of a record.
    pub(super) fn spilled_payload(&mut self, source: usize, len: usize) -> Source<'static> {
        let spill = self.neighbour(source).inbox.spill().source();
        spill.part(len / SPILLED / 2 * SPILLED_PAYLOAD, len % SPILLED)
    }
}
