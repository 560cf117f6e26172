//! Long messages that move in one copy: through a mapping of the neighbour's arena, or by the kernel.
//!
//! A receiver offers its sender half of the copy, and whoever is free first claims that half. So a
//! sender that waits halves the time, and one that computes is not needed.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};

use super::Shm;
use super::inbox::Ring;
use crate::job;
use crate::memory::{Arena, PeerArena, Process, Source, Span, UNCACHED_FROM, copy_streaming};
use crate::placement::{MAKER, Maker};
use crate::transport::{Header, Link, Posted, RemoteAddress};

/// The key of memory outside the arena. Any other is a place in it.
const UNMAPPED: u64 = u64::MAX;
/// Less fits a core's own cache, and is then faster through the ring, whose lines have left the reader's.
const DELIVERED_FROM: usize = 1 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    /// Offers in one ring are numbered from 1.
    number: u64,
    from: u64,
    to: RemoteAddress,
    len: u64,
}

/// A fetch whose sender is copying its half.
pub struct SharedCopy {
    sender: usize,
    number: u64,
    operation: u32,
}

/// The part of a shared copy that falls to `rank`. It depends on the ranks and not on who sends,
/// so data that goes back and forth stays in the cache of the core that copies it.
fn half(len: usize, rank: usize, other: usize) -> Range<usize> {
    let middle = len / 2 / 64 * 64;
    if rank < other { 0..middle } else { middle..len }
}

/// The word only picks a winner. The count of copied halves, or a packet, orders the data.
fn claim(ring: Ring, number: u64) -> bool {
    ring.claimed().compare_exchange(number - 1, number, Relaxed, Relaxed).is_ok()
}

pub fn address_of(data: Source) -> RemoteAddress {
    RemoteAddress { address: data.start() as u64, key: Arena::lock().place_of(data).unwrap_or(UNMAPPED) }
}

impl Shm {
    /// What passes through the caches together with a message of `len` bytes.
    fn working_set(&self, len: usize) -> usize {
        if self.inbox.awaits_its_sends() { len.max(self.lent_to_scopes) } else { len }
    }

    pub(super) fn address_for_delivery(&self, into: Span) -> Option<RemoteAddress> {
        let pays = self.working_set(into.len()) >= DELIVERED_FROM;
        pays.then(|| address_of(into.source())).filter(|at| at.key != UNMAPPED)
    }

    /// Two ranks that both wait for their scopes' sends are swapping, and neither will leave to compute.
    pub(super) fn is_better_requested(&mut self, sender: usize) -> bool {
        *MAKER == Maker::Amd
            && self.inbox.awaits_its_sends()
            && self.neighbour(sender).inbox.awaits_its_sends()
    }

    /// `None` if the message is to take the ring.
    pub(super) fn deliver(&mut self, receiver: usize, to: RemoteAddress, data: Source) -> Option<()> {
        let is_uncached = self.working_set(data.len()) >= UNCACHED_FROM;
        let is_streamed = is_uncached || self.neighbour(receiver).stores.streams_delivery(data.len())?;
        let mapped = self.map(receiver, to, data.len())?;
        if is_streamed {
            copy_streaming(data, mapped)
        } else {
            mapped.fill_from(data)
        }
        Some(())
    }

    /// `None` if the sender's memory is out of reach.
    pub(super) fn fetch(
        &mut self,
        sender: usize,
        from: RemoteAddress,
        into: Span,
        operation: u32,
    ) -> Option<Posted> {
        let (ring, to) = (self.neighbour(sender).reader.memory, address_of(into.source()));
        let offer = Offer {
            number: ring.claimed().load(Relaxed) + 1,
            from: from.address,
            to,
            len: into.len() as u64,
        };
        // Half a plain copy takes less than the kernel needs for the other half.
        let pays = from.key == UNMAPPED || to.key != UNMAPPED;
        if !(pays && self.try_send(sender, Header::LINKS_OWN, Source::of(&[offer]))) {
            return self.read(sender, from, into, 0..into.len()).map(|()| Posted::Finished);
        }
        let own_half = self.read(sender, from, into, half(into.len(), self.rank, sender));
        let is_unclaimed = claim(ring, offer.number);
        // A sender takes the offer before any packet that asks for the message in another way.
        own_half?;
        if is_unclaimed {
            return self
                .read(sender, from, into, half(into.len(), sender, self.rank))
                .map(|()| Posted::Finished);
        }
        self.shared_copies.push(SharedCopy { sender, number: offer.number, operation });
        Some(Posted::Started)
    }

    /// Takes up the offer at the head of a ring, unless it is too late.
    #[inline(never)]
    pub(super) fn copy_half(&mut self, receiver: usize, payload: Source) {
        let (Offer { number, from, to, len }, neighbour) = (payload.read(), self.neighbour(receiver));
        neighbour.reader.release(Ring::cells_for(payload.len()));
        let (ring, part) = (neighbour.writer.memory, half(len as usize, self.rank, receiver));
        // Once the receiver has done it all its memory may have been freed, and nothing would unmap it again.
        if ring.claimed().load(Relaxed) >= number
            || !self.can_write(receiver, to, part.end)
            || !claim(ring, number)
        {
            return;
        }
        // SAFETY: the receiver names the start of a send, which only a later packet in this ring can finish.
        let data = unsafe { Source::from_raw(from as *mut u8, len as usize) }.part(part.start, part.len());
        if self.write(receiver, to, part.start, data).is_none() {
            job::abort(format_args!(
                "the memory of rank {receiver} went out of reach in the middle of a message."
            ));
        }
        ring.copied().store(number, Release);
    }

    /// The operation of a fetch whose sender has copied its half.
    #[inline(never)]
    pub(super) fn finish_shared_copy(&mut self) -> Option<u32> {
        let is_over = |copy: &SharedCopy| {
            self.neighbours[copy.sender]
                .as_ref()
                .is_some_and(|it| it.reader.memory.copied().load(Acquire) >= copy.number)
        };
        let index = self.shared_copies.iter().position(is_over)?;
        Some(self.shared_copies.swap_remove(index).operation)
    }

    /// A process may have put itself out of reach since the job began.
    fn can_write(&mut self, peer: usize, to: RemoteAddress, len: usize) -> bool {
        let is_in_reach =
            |process: Process| process.is_writable && process.read(to.address, Span::of_mut(&mut [0u8]));
        self.map(peer, to, len).is_some() || self.neighbour(peer).process.is_some_and(is_in_reach)
    }

    fn read(&mut self, peer: usize, from: RemoteAddress, into: Span, part: Range<usize>) -> Option<()> {
        let into = into.part(part.start, part.len());
        if let Some(mapped) = self.map(peer, from, part.end) {
            into.fill_from(mapped.after(part.start).source());
            return Some(());
        }
        let process = &mut self.neighbour(peer).process;
        *process = process.filter(|process| process.read(from.advanced(part.start).address, into));
        let has_read = process.is_some();
        if !has_read && from.key == UNMAPPED && self.number == 0 {
            let cause = "this host forbids process_vm_readv, so a scope's send moves only while its sender \
                         is in the runtime. Use spmd::Heap or a Buffer, or call progress.";
            self.warn(peer, cause);
        }
        has_read.then_some(())
    }

    fn write(&mut self, peer: usize, to: RemoteAddress, offset: usize, data: Source) -> Option<()> {
        if let Some(mapped) = self.map(peer, to, offset + data.len()) {
            mapped.after(offset).fill_from(data);
            return Some(());
        }
        // SAFETY: the peer has lent these bytes for the message.
        unsafe { self.neighbour(peer).process?.write(to.advanced(offset).address, data) }.then_some(())
    }

    /// Maps what another neighbour has lent, for use at once.
    fn map(&mut self, peer: usize, at: RemoteAddress, len: usize) -> Option<Span<'static>> {
        if at.key == UNMAPPED {
            return None;
        }
        if !std::mem::replace(&mut self.neighbour(peer).has_lent, true) {
            self.lenders.push(peer);
        }
        self.arena_of(peer).unmap_freed();
        self.arena_of(peer).span(at.key, len).inspect_err(|cause| self.warn(peer, cause)).ok()
    }

    #[cold]
    fn warn(&mut self, peer: usize, cause: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            job::say(format_args!("warning: long messages to and from rank {peer} may be slower: {cause}"));
        }
    }

    /// Another neighbour's.
    pub fn arena_of(&mut self, peer: usize) -> &mut PeerArena {
        self.neighbour(peer).arena.as_mut().expect("a rank needs no mapping of itself")
    }

    #[inline]
    pub fn unmap_freed(&mut self) {
        for index in 0..self.lenders.len() {
            self.arena_of(self.lenders[index]).unmap_freed();
        }
    }
}
