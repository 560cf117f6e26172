//! Packets over MPI: the route of last resort, and how verbs connections are made.

use std::collections::VecDeque;
use std::ffi::c_int;

use mpi::ffi::{self, MPI_Comm, MPI_Request, MPI_Status};

use super::{Header, Packet};
use crate::memory::Span;

pub const LARGEST_PAYLOAD: usize = 32 << 10;
const HEADER: usize = size_of::<Header>();
const SLOT: usize = HEADER + LARGEST_PAYLOAD;
const POSTED_RECEIVES: usize = 8;
const SEND_SLOTS: usize = 256;
/// Packets that may be on their way to one peer. MPI itself would buffer without bound.
const WINDOW: u32 = 32;
const PACKET_TAG: c_int = 0;
/// An empty message that returns half a window.
const CREDIT_TAG: c_int = 1;

struct Transfer {
    request: MPI_Request,
    slot: Vec<u8>,
}

#[derive(Clone, Default)]
struct Peer {
    unacknowledged: u32,
    owed: u32,
}

pub struct MpiLink {
    communicator: MPI_Comm,
    peers: Vec<Peer>,
    /// In the order posted, which is the order MPI fills them.
    receives: VecDeque<Transfer>,
    sends: Vec<Transfer>,
    spare: Vec<Vec<u8>>,
    sent_to: Vec<u64>,
    received: u64,
}

fn test(request: &mut MPI_Request) -> Option<MPI_Status> {
    let mut done = 0;
    // SAFETY: a status is plain integers, and the request is live.
    unsafe {
        let mut status = std::mem::zeroed();
        ffi::MPI_Test(request, &mut done, &mut status);
        (done != 0).then_some(status)
    }
}

impl MpiLink {
    pub fn new(communicator: MPI_Comm, size: usize) -> Self {
        let mut link = Self {
            communicator,
            peers: vec![Peer::default(); size],
            receives: VecDeque::new(),
            sends: Vec::new(),
            spare: Vec::new(),
            sent_to: vec![0; size],
            received: 0,
        };
        (0..POSTED_RECEIVES).for_each(|_| link.post_receive(vec![0; SLOT]));
        link
    }

    fn post_receive(&mut self, mut slot: Vec<u8>) {
        // SAFETY: the slot's memory stays put, beside its request, until that completes.
        unsafe {
            let mut request = ffi::RSMPI_REQUEST_NULL;
            let (source, tag) = (ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_ANY_TAG);
            let (start, bytes) = (slot.as_mut_ptr().cast(), ffi::RSMPI_UINT8_T);
            ffi::MPI_Irecv(start, SLOT as c_int, bytes, source, tag, self.communicator, &mut request);
            self.receives.push_back(Transfer { request, slot });
        }
    }

    fn post_send(&mut self, to: usize, tag: c_int, slot: Vec<u8>, len: usize) {
        self.sent_to[to] += 1;
        // SAFETY: as for a receive.
        unsafe {
            let mut request = ffi::RSMPI_REQUEST_NULL;
            let (start, bytes) = (slot.as_ptr().cast(), ffi::RSMPI_UINT8_T);
            ffi::MPI_Isend(start, len as c_int, bytes, to as c_int, tag, self.communicator, &mut request);
            self.sends.push(Transfer { request, slot });
        }
        self.retire_sends();
    }

    fn retire_sends(&mut self) {
        let finished = self.sends.extract_if(.., |send| test(&mut send.request).is_some());
        self.spare.extend(finished.map(|send| send.slot).filter(|slot| !slot.is_empty()));
    }

    pub fn has_sent_to(&self, rank: usize) -> bool {
        self.sent_to[rank] > 0
    }

    /// Whether MPI still needs calls from this rank to deliver something.
    pub fn is_sending(&self) -> bool {
        !self.sends.is_empty()
    }

    /// # Safety
    /// `payload` is valid and no longer than [`LARGEST_PAYLOAD`].
    pub unsafe fn try_send(&mut self, to: usize, header: Header, payload: Span) -> bool {
        if self.peers[to].unacknowledged >= WINDOW || self.sends.len() >= SEND_SLOTS {
            return false;
        }
        // SAFETY: the caller's promise.
        unsafe { self.send(to, header, payload) };
        true
    }

    /// Sends without looking at the window, for the few packets that make a connection.
    ///
    /// # Safety
    /// As for [`Self::try_send`].
    pub unsafe fn send(&mut self, to: usize, header: Header, payload: Span) {
        self.peers[to].unacknowledged += 1;
        let mut slot = self.spare.pop().unwrap_or_else(|| vec![0; SLOT]);
        slot[..HEADER].copy_from_slice(bytemuck::bytes_of(&header));
        // SAFETY: the slot is ours, and the caller vouches for the payload.
        unsafe { Span::of_mut(&mut slot[HEADER..]).fill_from(payload) };
        self.post_send(to, PACKET_TAG, slot, HEADER + payload.len);
    }

    pub fn poll(&mut self) -> Option<Packet> {
        self.retire_sends();
        loop {
            let status = self.next_arrival()?;
            let source = status.MPI_SOURCE as usize;
            if status.MPI_TAG == CREDIT_TAG {
                self.peers[source].unacknowledged -= WINDOW / 2;
                self.repost();
                continue;
            }
            let mut len = 0;
            // SAFETY: the status is that of a finished receive.
            unsafe { ffi::MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut len) };
            let (header, payload) = self.receives[0].slot[..len as usize].split_at(HEADER);
            let header = bytemuck::pod_read_unaligned(header);
            return Some(Packet { source, header, payload: Span::of(payload) });
        }
    }

    fn next_arrival(&mut self) -> Option<MPI_Status> {
        test(&mut self.receives[0].request).inspect(|_| self.received += 1)
    }

    fn repost(&mut self) {
        if let Some(receive) = self.receives.pop_front() {
            self.post_receive(receive.slot);
        }
    }

    pub fn release(&mut self, packet: &Packet) {
        self.repost();
        let owed = &mut self.peers[packet.source].owed;
        *owed = (*owed + 1) % (WINDOW / 2);
        if *owed == 0 {
            self.post_send(packet.source, CREDIT_TAG, Vec::new(), 0);
        }
    }

    /// Collective. Takes in whatever is still on its way, since MPI must not end with any.
    pub fn close(mut self) {
        let (sent_to, mut expected) = (std::mem::take(&mut self.sent_to), 0u64);
        // SAFETY: there is a count for each rank, and both buffers outlive the request.
        let mut counting = unsafe {
            let mut request = ffi::RSMPI_REQUEST_NULL;
            let (counts, total) = (sent_to.as_ptr().cast(), (&raw mut expected).cast());
            let (kind, world) = (ffi::RSMPI_UINT64_T, self.communicator);
            ffi::MPI_Ireduce_scatter_block(counts, total, 1, kind, ffi::RSMPI_SUM, world, &mut request);
            request
        };
        while test(&mut counting).is_none() || self.received < expected || self.is_sending() {
            self.retire_sends();
            match self.next_arrival() {
                Some(_) => self.repost(),
                None => std::thread::yield_now(),
            }
        }
        for receive in &mut self.receives {
            // SAFETY: the request is live, and its slot is freed only after the wait.
            unsafe {
                ffi::MPI_Cancel(&mut receive.request);
                ffi::MPI_Wait(&mut receive.request, ffi::RSMPI_STATUS_IGNORE);
            }
        }
    }
}
