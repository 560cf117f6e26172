//! Moves bytes between ranks. Nothing here blocks, and nothing knows what a packet means.

mod mpi;
mod network;
pub mod shm;
mod types;
#[cfg(feature = "verbs")]
mod verbs;

pub use network::*;
pub use types::*;

pub use self::mpi::Lane;
use self::mpi::{Bulk, MpiLink};
use self::shm::Shm;
use crate::Transport;
use crate::memory::Span;

/// How many polls may pass before MPI is asked for connection requests, which is slow.
const POLLS_PER_LISTEN: u32 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// With the peer's number among the neighbours.
    Shm(u32),
    Rdma,
    Mpi,
}

impl Route {
    pub fn transport(self) -> Transport {
        match self {
            Self::Shm(_) => Transport::Shm,
            Self::Rdma => Transport::Verbs,
            Self::Mpi => Transport::Mpi,
        }
    }
}

/// Every link of this rank. Packets to one peer arrive in the order sent.
pub struct Links {
    routes: Box<[Route]>,
    shm: Shm,
    nic: Option<Box<Nic>>,
    /// There whenever any rank of the job has a route other than shared memory.
    mpi: Option<MpiLink>,
    /// Atomics go through the target's NIC, from its neighbours and itself too.
    nic_atomics: bool,
    routes_by_mpi: bool,
    listens: bool,
    polls: u32,
}

impl Links {
    /// `listens` says that peers may ask for an RDMA connection at any time.
    pub fn new(
        routes: Box<[Route]>,
        shm: Shm,
        nic: Option<Box<Nic>>,
        communicator: ::mpi::ffi::MPI_Comm,
        listens: bool,
        nic_atomics: bool,
    ) -> Self {
        let routes_by_mpi = routes.contains(&Route::Mpi);
        let all_shared = routes.iter().all(|route| matches!(route, Route::Shm(_)));
        let mpi = (!all_shared).then(|| MpiLink::new(communicator, routes.len()));
        Self { routes, shm, nic, mpi, nic_atomics, routes_by_mpi, listens, polls: 0 }
    }

    #[inline(always)]
    pub fn route(&self, rank: usize) -> Route {
        self.routes[rank]
    }

    /// Whether a packet would make no new connection, here or inside MPI.
    pub fn is_connected(&self, rank: usize) -> bool {
        match self.routes[rank] {
            Route::Shm(_) => true,
            Route::Rdma => self.nic.as_ref().is_some_and(|nic| nic.is_connected(rank)),
            Route::Mpi => self.mpi.as_ref().is_some_and(|mpi| mpi.has_sent_to(rank)),
        }
    }

    #[inline(always)]
    pub fn nic_atomics(&self) -> bool {
        self.nic_atomics
    }

    #[inline(always)]
    pub fn shm(&mut self) -> &mut Shm {
        &mut self.shm
    }

    #[inline(always)]
    pub fn any_nic(&mut self) -> Option<&mut Nic> {
        self.nic.as_deref_mut()
    }

    #[inline(always)]
    pub fn nic(&mut self) -> &mut Nic {
        self.any_nic().expect("an RDMA route has a NIC")
    }

    #[inline(always)]
    fn mpi(&mut self) -> &mut MpiLink {
        self.mpi.as_mut().expect("a route off the host has MPI")
    }

    /// Whether a transfer with this token should be an MPI message of its own.
    #[inline]
    pub fn goes_in_bulk(&mut self, peer: usize, len: usize, token: u32) -> bool {
        self.routes[peer] == Route::Mpi && len > mpi::LARGEST_PAYLOAD && self.bulk().has_room_for(token)
    }

    pub fn bulk(&mut self) -> &mut Bulk {
        &mut self.mpi().bulk
    }

    /// Polls MPI alone, if it carries no greetings.
    #[inline(always)]
    pub fn poll_for_mpi_route(&mut self) -> Option<Event> {
        if self.nic.is_none() { self.mpi().poll() } else { self.poll_all() }
    }

    /// The payload of each packet of a transfer of `total` bytes.
    #[inline]
    pub fn fragment(&mut self, to: usize, total: usize) -> usize {
        match self.routes[to] {
            Route::Shm(_) => self.shm.fragment(total),
            Route::Rdma => self.nic().largest_payload(),
            Route::Mpi => mpi::LARGEST_PAYLOAD,
        }
    }

    /// Copies a packet into the link, unless that is full or not yet connected.
    ///
    /// # Safety
    /// `payload` is valid and no longer than a [fragment](Self::fragment).
    #[inline(always)]
    pub unsafe fn try_send(&mut self, to: usize, header: Header, payload: Span) -> bool {
        // SAFETY: the caller's promise is each link's condition.
        unsafe {
            match self.routes[to] {
                Route::Shm(neighbour) => self.shm.try_send(neighbour as usize, header, payload),
                Route::Rdma => self.nic().try_send(to, header, payload),
                Route::Mpi => self.mpi().try_send(to, header, payload),
            }
        }
    }

    /// A packet must be [released](Self::release) before the next poll.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Event> {
        if self.mpi.is_none() { self.shm.poll().map(Event::Packet) } else { self.poll_all() }
    }

    #[inline(never)]
    fn poll_all(&mut self) -> Option<Event> {
        // Taking turns to go first keeps a flood on one link from starving the other.
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(16) {
            self.poll_mpi().or_else(|| self.poll_nic()).or_else(|| self.shm.poll().map(Event::Packet))
        } else {
            self.shm.poll().map(Event::Packet).or_else(|| self.poll_nic()).or_else(|| self.poll_mpi())
        }
    }

    #[inline]
    fn poll_nic(&mut self) -> Option<Event> {
        self.nic.as_mut()?.poll()
    }

    #[inline(never)]
    fn poll_mpi(&mut self) -> Option<Event> {
        let mpi = self.mpi.as_mut()?;
        let connecting = self.nic.as_ref().is_some_and(|nic| nic.connecting().is_some());
        let listening = self.listens && self.polls.is_multiple_of(POLLS_PER_LISTEN);
        if !(self.routes_by_mpi || connecting || listening || mpi.is_sending()) {
            return None;
        }
        loop {
            while let Some((peer, greeting)) = self.nic.as_mut().and_then(|nic| nic.next_greeting()) {
                // SAFETY: a greeting is a few dozen bytes, alive for the call.
                unsafe { mpi.send(peer, Header::GREETING, Span::of(&greeting)) };
            }
            let (packet, nic) = match (mpi.poll()?, &mut self.nic) {
                (Event::Packet(packet), Some(nic)) if packet.header == Header::GREETING => (packet, nic),
                (event, _) => return Some(event),
            };
            nic.greet(&packet);
            mpi.release(packet.source);
        }
    }

    #[inline(always)]
    pub fn release(&mut self, packet: &Packet) {
        match self.routes[packet.source] {
            Route::Shm(neighbour) => self.shm.release(neighbour as usize, packet.payload),
            Route::Rdma => self.nic().release(packet.source),
            Route::Mpi => self.mpi().release(packet.source),
        }
    }

    /// Makes the next poll look in the places that most polls skip.
    pub fn look_everywhere(&mut self) {
        self.shm.find_senders(usize::MAX);
        self.shm.unmap_freed();
        self.polls = POLLS_PER_LISTEN - 1;
    }

    /// Whether a packet that was sent still needs this rank to poll before it can arrive.
    #[inline]
    pub fn is_sending(&self) -> bool {
        self.mpi.as_ref().is_some_and(MpiLink::is_sending)
    }

    /// Collective. Afterwards no rank needs anything more from this one.
    pub fn close(&mut self) {
        if let Some(mpi) = self.mpi.take() {
            mpi.close();
        }
    }
}
