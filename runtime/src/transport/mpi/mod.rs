//! Packets over MPI: the route for fabrics without verbs, and how verbs connections are made.

mod bulk;

use std::collections::VecDeque;
use std::ffi::c_int;

use bulk::Bulk;
use mpi::ffi::{self, MPI_Comm, MPI_Request, MPI_Status};

use super::{
    Abilities, Event, Fetching, Header, Link, Loan, Packet, Posted, RemoteAddress, Request, Ticket, Transfer,
};
use crate::memory::{Source, Span};

/// Beyond this, two copies cost more than the packet that announces a [`Bulk`] transfer.
const LARGEST_PAYLOAD: usize = 8 << 10;
const HEADER: usize = size_of::<Header>();
const SLOT: usize = HEADER + LARGEST_PAYLOAD;
const POSTED_RECEIVES: usize = 16;
const SEND_SLOTS: usize = 256;
/// Packets that may be on their way to one peer. MPI itself would buffer without bound. An empty
/// message returns half of them.
const WINDOW: u32 = 64;
const PACKET_TAG: c_int = 0;

/// A request, and the memory that it uses.
struct Slot {
    request: MPI_Request,
    slot: Vec<u8>,
}

#[derive(Clone, Default)]
struct Peer {
    unacknowledged: u32,
    owed: u32,
    sent: u64,
}

pub struct MpiLink {
    communicator: MPI_Comm,
    peers: Vec<Peer>,
    /// Persistent requests. They are started in turn, which is the order in which MPI fills them.
    receives: [Slot; POSTED_RECEIVES],
    received: usize,
    started: usize,
    /// The sends that did not finish at once.
    sends: Vec<Slot>,
    next_slot: Vec<u8>,
    spare: Vec<Vec<u8>>,
    bulk: Bulk,
    /// The packets that make connections of verbs, with their senders.
    pub handshakes: VecDeque<(usize, Vec<u8>)>,
}

#[inline(always)]
fn test(request: &mut MPI_Request, status: *mut MPI_Status) -> bool {
    let mut done = 0;
    // SAFETY: the request is live, and the status is ours or MPI's mark for none.
    unsafe { ffi::MPI_Test(request, &mut done, status) };
    done != 0
}

#[inline(always)]
fn is_finished(request: &mut MPI_Request) -> bool {
    // SAFETY: the constant is never written.
    test(request, unsafe { ffi::RSMPI_STATUS_IGNORE })
}

impl MpiLink {
    pub fn new(communicator: MPI_Comm, size: usize) -> Self {
        // SAFETY: the slot's memory stays put, beside its request, until that is freed.
        let receive = |_| unsafe {
            let (mut slot, mut request) = (vec![0; SLOT], ffi::RSMPI_REQUEST_NULL);
            let (start, bytes, source) =
                (slot.as_mut_ptr().cast(), ffi::RSMPI_UINT8_T, ffi::RSMPI_ANY_SOURCE);
            ffi::MPI_Recv_init(start, SLOT as c_int, bytes, source, PACKET_TAG, communicator, &mut request);
            Slot { request, slot }
        };
        let mut link = Self {
            communicator,
            peers: vec![Peer::default(); size],
            receives: std::array::from_fn(receive),
            received: 0,
            started: 0,
            sends: Vec::new(),
            next_slot: vec![0; SLOT],
            spare: Vec::new(),
            bulk: Bulk::new(communicator),
            handshakes: VecDeque::new(),
        };
        link.start_receives();
        link
    }

    /// No packet may be unreleased.
    #[inline(always)]
    fn start_receives(&mut self) {
        while self.started < self.received + POSTED_RECEIVES {
            // SAFETY: the request is inactive, and nothing reads its slot.
            unsafe { ffi::MPI_Start(&mut self.receives[self.started % POSTED_RECEIVES].request) };
            self.started += 1;
        }
    }

    /// Sends the start of the next slot.
    #[inline(always)]
    fn post_send(&mut self, to: usize, len: usize) {
        // SAFETY: the slot is left alone until the request completes.
        let mut request = unsafe {
            let mut request = ffi::RSMPI_REQUEST_NULL;
            let (start, bytes) = (self.next_slot.as_ptr().cast(), ffi::RSMPI_UINT8_T);
            ffi::MPI_Isend(
                start,
                len as c_int,
                bytes,
                to as c_int,
                PACKET_TAG,
                self.communicator,
                &mut request,
            );
            request
        };
        self.peers[to].sent += 1;
        if !is_finished(&mut request) {
            self.keep_sending(request);
        }
    }

    #[inline(never)]
    fn keep_sending(&mut self, request: MPI_Request) {
        let next = self.spare.pop().unwrap_or_else(|| vec![0; SLOT]);
        self.sends.push(Slot { request, slot: std::mem::replace(&mut self.next_slot, next) });
    }

    #[inline(never)]
    fn retire_sends(&mut self) {
        let finished = self.sends.extract_if(.., |send| is_finished(&mut send.request));
        self.spare.extend(finished.map(|send| send.slot));
    }

    /// Sends without looking at the window, for the few packets that make a connection.
    #[inline(always)]
    pub fn send(&mut self, to: usize, header: Header, payload: Source) {
        self.peers[to].unacknowledged += 1;
        let (head, rest) = self.next_slot.split_at_mut(HEADER);
        head.copy_from_slice(bytemuck::bytes_of(&header));
        Span::of_mut(&mut rest[..payload.len()]).fill_from(payload);
        self.post_send(to, HEADER + payload.len());
    }

    /// Used receives are started again here, by when any reply has left.
    #[inline(always)]
    fn next_arrival(&mut self) -> Option<(usize, &[u8])> {
        self.start_receives();
        let (receive, mut len) = (&mut self.receives[self.received % POSTED_RECEIVES], 0);
        let mut status = std::mem::MaybeUninit::uninit();
        if !test(&mut receive.request, status.as_mut_ptr()) {
            return None;
        }
        self.received += 1;
        // SAFETY: the status is that of a finished receive.
        let source = unsafe {
            ffi::MPI_Get_count(status.as_ptr(), ffi::RSMPI_UINT8_T, &mut len);
            (*status.as_ptr()).MPI_SOURCE
        };
        Some((source as usize, &receive.slot[..len as usize]))
    }

    /// Collective. Takes in whatever is still on its way, since MPI must not end with any.
    pub fn close(mut self) {
        let sent_to = Vec::from_iter(self.peers.iter().map(|peer| peer.sent));
        let mut expected = 0u64;
        // SAFETY: there is a count for each rank, and both buffers outlive the request.
        let mut counting = unsafe {
            let mut request = ffi::RSMPI_REQUEST_NULL;
            let (counts, total) = (sent_to.as_ptr().cast(), (&raw mut expected).cast());
            let (kind, world) = (ffi::RSMPI_UINT64_T, self.communicator);
            ffi::MPI_Ireduce_scatter_block(counts, total, 1, kind, ffi::RSMPI_SUM, world, &mut request);
            request
        };
        while !is_finished(&mut counting)
            || (self.received as u64) < expected
            || self.is_sending()
            || !self.bulk.is_idle()
        {
            self.retire_sends();
            if self.bulk.poll().is_none() && self.next_arrival().is_none() {
                std::thread::yield_now();
            }
        }
        self.start_receives();
        for receive in &mut self.receives {
            // SAFETY: the request is active, and its slot is freed only after the wait.
            unsafe {
                ffi::MPI_Cancel(&mut receive.request);
                ffi::MPI_Wait(&mut receive.request, ffi::RSMPI_STATUS_IGNORE);
                ffi::MPI_Request_free(&mut receive.request);
            }
        }
    }
}

impl Link for MpiLink {
    const POLL_COST: usize = 8;

    fn abilities(&self, _: usize) -> Abilities {
        Abilities {
            eager_limit: LARGEST_PAYLOAD,
            shares_memory: false,
            senders_copy_faster: false,
            reaches_regions: false,
            fetching: Fetching::Anything,
        }
    }

    fn fragment(&self, _: usize) -> usize {
        LARGEST_PAYLOAD
    }

    #[inline(never)]
    fn try_send(&mut self, to: usize, header: Header, payload: Source) -> bool {
        let has_room = self.peers[to].unacknowledged < WINDOW && self.sends.len() < SEND_SLOTS;
        if has_room {
            self.send(to, header, payload);
        }
        has_room
    }

    #[inline(never)]
    fn poll(&mut self) -> Option<Event> {
        // A handshake may change the route of the packets behind it.
        if !self.handshakes.is_empty() {
            return Some(Event::Advanced);
        }
        if self.is_sending() {
            self.retire_sends();
        }
        if !self.bulk.is_idle()
            && let Some(event) = self.bulk.poll()
        {
            return Some(event);
        }
        loop {
            let (source, bytes) = self.next_arrival()?;
            let Some((header, payload)) = bytes.split_first_chunk::<HEADER>() else {
                self.peers[source].unacknowledged -= WINDOW / 2;
                continue;
            };
            // SAFETY: the slot's receive is not started again before the next poll.
            let payload = unsafe { Source::of(payload).lend() };
            let packet = Packet { source, header: bytemuck::cast(*header), payload };
            if packet.header != Header::LINKS_OWN {
                return Some(Event::Packet(packet));
            }
            self.handshakes.push_back((source, packet.payload.to_vec()));
            self.release(&packet);
            return Some(Event::Advanced);
        }
    }

    #[inline]
    fn release(&mut self, packet: &Packet) {
        let owed = &mut self.peers[packet.source].owed;
        *owed = (*owed + 1) % (WINDOW / 2);
        if *owed == 0 {
            self.post_send(packet.source, 0);
        }
    }

    fn expose(&mut self, peer: usize, loan: Loan, ticket: Ticket) -> Option<RemoteAddress> {
        if loan.bytes().len() > LARGEST_PAYLOAD {
            self.bulk.expose(peer, loan, ticket.operation)
        } else {
            None
        }
    }

    fn conceal(&mut self, operation: u32) -> bool {
        self.bulk.conceal(operation)
    }

    fn try_transfer(&mut self, peer: usize, transfer: &mut Transfer, _: bool) -> Posted {
        let loan = match transfer.request {
            Request::Deliver(data) => Loan::Outgoing(data),
            Request::Fetch(into) => Loan::Incoming(into),
            _ => return Posted::Impossible,
        };
        self.bulk.meet(peer, transfer.remote, loan, transfer.ticket.operation);
        Posted::Started
    }

    fn is_connected(&self, peer: usize) -> bool {
        self.peers[peer].sent > 0
    }

    fn is_sending(&self) -> bool {
        !self.sends.is_empty()
    }
}
