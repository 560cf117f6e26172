//! The sending half of the data path.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use rdma_sys::ibv_wr_opcode::{IBV_WR_RDMA_WRITE, IBV_WR_SEND};
use rdma_sys::*;

use super::Verbs;
use super::connection::{Connection, LARGEST_INLINE};
use super::objects::error_of;
use super::signalled::{Outcome, Signalled};
use crate::job;
use crate::memory::{Source, Span};
use crate::transport::{Header, Link, RemoteAddress};

/// A stream of packets takes a completion for so many.
const PACKETS_PER_SIGNAL: u32 = 8;

/// What precedes a packet's payload.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Prefix {
    /// A mark, the sender, and a byte of credits.
    origin: u32,
    /// The sender's count of packets on this connection.
    pub number: u32,
    pub header: Header,
}

pub const PREFIX: usize = size_of::<Prefix>();

impl Prefix {
    pub const RANKS: usize = 1 << 23;
    /// The packet took the last credit, or is about credits alone.
    const MARK: u32 = 1 << 31;

    pub fn is_marked(self) -> bool {
        self.origin & Self::MARK != 0
    }

    pub fn source(self) -> usize {
        (self.origin >> 8) as usize % Self::RANKS
    }

    pub fn credits(self) -> u32 {
        self.origin & 0xff
    }
}

/// The local side of a request.
#[derive(Clone, Copy)]
pub enum Local {
    Inline,
    Registered(u32),
    /// The slot, and the key of all slots.
    Staged(u16, u32),
}

#[derive(Clone, Copy)]
pub struct WorkRequest<'a> {
    pub opcode: ibv_wr_opcode::Type,
    pub bytes: Source<'a>,
    pub local: Local,
    pub remote: RemoteAddress,
    pub operands: Option<[u64; 2]>,
    /// Where the staged bytes of a read belong.
    pub target: Span<'static>,
    pub outcome: Outcome,
    /// A later request will take the completion.
    pub is_followed: bool,
}

/// A request as the NIC takes it.
pub struct Prepared(ibv_send_wr, ibv_sge);

impl<'a> WorkRequest<'a> {
    #[inline]
    pub fn new(opcode: ibv_wr_opcode::Type, bytes: Source<'a>, local: Local, remote: RemoteAddress) -> Self {
        Self {
            opcode,
            bytes,
            local,
            remote,
            operands: None,
            target: Span::EMPTY,
            outcome: Outcome::Nothing,
            is_followed: false,
        }
    }
}

impl Connection {
    /// Spends a credit on a packet, which it builds at `home`.
    ///
    /// # Safety
    /// `home` is aligned, has room for the prefix and the payload, and lasts as long as the request is used.
    #[inline(always)]
    unsafe fn packet(
        &mut self,
        origin: u32,
        home: *mut u8,
        local: Local,
        header: Header,
        payload: Source,
    ) -> WorkRequest<'static> {
        self.credits.in_hand -= 1;
        self.packets_sent = self.packets_sent.wrapping_add(1);
        let origin = origin | std::mem::take(&mut self.credits.owed);
        // SAFETY: the caller's promise.
        let bytes = unsafe {
            home.cast::<Prefix>().write(Prefix { origin, number: self.packets_sent, header });
            Span::from_raw(home.add(PREFIX), payload.len()).fill_from(payload);
            Source::from_raw(home, PREFIX + payload.len())
        };
        WorkRequest::new(IBV_WR_SEND, bytes, local, RemoteAddress::default())
    }

    #[inline(always)]
    pub fn mark_unflushed(&mut self, peer: usize, remote: RemoteAddress, to_flush: &mut Vec<usize>) {
        self.unflushed = Some(remote);
        if !self.listed_for_flush {
            self.listed_for_flush = true;
            to_flush.push(peer);
        }
    }

    /// # Safety
    /// There is room, and the local bytes are valid: for the call if inline, else until completion.
    #[inline(always)]
    pub unsafe fn post(&mut self, peer: usize, request: WorkRequest, signal_room: &mut usize) -> c_int {
        let Prepared(mut work, mut piece) = self.prepare(peer, request, signal_room);
        work.sg_list = &mut piece;
        // SAFETY: the caller's promise.
        unsafe { ibv_post_send(self.qp.raw, &mut work, &mut null_mut()) }
    }

    /// Takes a send slot for the request, and notes what its completion frees.
    #[inline(always)]
    pub fn prepare(&mut self, peer: usize, request: WorkRequest, signal_room: &mut usize) -> Prepared {
        let (mut flags, lkey, staging) = match request.local {
            Local::Inline => (ibv_send_flags::IBV_SEND_INLINE.0, 0, None),
            Local::Registered(key) => (0, key, None),
            Local::Staged(slot, key) => (0, key, Some(slot)),
        };
        self.room -= 1;
        self.unsignalled += 1;
        // mlx5 frees unsignalled slots only when a later completion is polled.
        let due = self.unsignalled * 2 >= self.depth;
        if due || staging.is_some() || request.outcome != Outcome::Nothing {
            let (WorkRequest { target, outcome, .. }, mut send_slots) = (request, 0);
            if due || !request.is_followed {
                send_slots = std::mem::take(&mut self.unsignalled);
                *signal_room -= 1;
                flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
            }
            self.signalled.push(Signalled { send_slots, staging, target, outcome });
        }
        // SAFETY: all zeroes is a valid request.
        let mut work: ibv_send_wr = unsafe { std::mem::zeroed() };
        work.wr_id = peer as u64;
        work.num_sge = 1;
        work.opcode = request.opcode;
        work.send_flags = flags;
        let (remote_addr, rkey) = (request.remote.address, request.remote.key as u32);
        match request.operands {
            None => work.wr.rdma = rdma_t { remote_addr, rkey },
            Some([compare_add, swap]) => work.wr.atomic = atomic_t { remote_addr, compare_add, swap, rkey },
        }
        Prepared(
            work,
            ibv_sge { addr: request.bytes.start() as u64, length: request.bytes.len() as u32, lkey },
        )
    }
}

impl Verbs {
    /// The connection, if it can take one more request now.
    #[inline(always)]
    pub(super) fn with_room(&mut self, peer: usize) -> Option<&mut Connection> {
        if self.connections[peer].is_none() {
            self.connect(peer);
            return None;
        }
        let signal_room = self.signal_room;
        self.connections[peer].as_deref_mut().filter(|connection| connection.room > 0 && signal_room > 0)
    }

    /// # Safety
    /// As for [`Connection::post`].
    pub(super) unsafe fn post(&mut self, peer: usize, request: WorkRequest) {
        let connection = self.connections[peer].as_mut().expect("it has room");
        // SAFETY: the caller's promise.
        let code = unsafe { connection.post(peer, request, &mut self.signal_room) };
        self.check_posted(peer, code);
    }

    /// Gives the NIC the chained requests, which take one completion.
    pub(super) fn post_chain(&mut self) {
        let Some(Prepared(last, _)) = self.chained.last_mut() else { return };
        let peer = last.wr_id as usize;
        let connection = self.connections[peer].as_mut().expect("it had room");
        if connection.unsignalled > 0 {
            connection.signalled.latest().send_slots = std::mem::take(&mut connection.unsignalled);
            self.signal_room -= 1;
            last.send_flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
        }
        let first = self.chained.iter_mut().rfold(null_mut(), |next, Prepared(work, piece)| {
            (work.next, work.sg_list) = (next, piece);
            work
        });
        // SAFETY: each request had room, and its memory is lent until its operation is completed.
        let code = unsafe { ibv_post_send(connection.qp.raw, first, &mut null_mut()) };
        self.chained.clear();
        self.check_posted(peer, code);
    }

    #[inline(always)]
    pub(super) fn check_posted(&mut self, peer: usize, code: c_int) {
        if code != 0 {
            self.refused(peer, code);
        }
    }

    #[cold]
    fn refused(&mut self, peer: usize, code: c_int) -> ! {
        let cause = error_of(code);
        // If the connection broke, a completion has the real reason.
        while self.poll().is_some() {}
        let device = &self.port.facts.device;
        job::abort(format_args!("{device} refused a request for rank {peer}: {cause}. See `dmesg`."))
    }

    /// Finds a home for bytes that the NIC is to read: inside the request, or else a slot.
    pub(super) fn stage<'a>(&mut self, bytes: Source<'a>, inline: usize) -> Option<(Source<'a>, Local)> {
        if bytes.len() <= inline {
            return Some((bytes, Local::Inline));
        }
        let (slot, staged) = self.slots.take(bytes.len())?;
        staged.fill_from(bytes);
        Some((staged.source(), Local::Staged(slot, self.slots.key)))
    }

    #[inline(always)]
    pub(super) fn try_inline_send(&mut self, to: usize, header: Header, payload: Source) -> bool {
        let Some(connection) = &mut self.connections[to] else { return false };
        let has_room = connection.room > 0 && connection.credits.in_hand > 1 && self.signal_room > 0;
        if !has_room || PREFIX + payload.len() > connection.inline {
            return false;
        }
        let mut stack = MaybeUninit::<[Prefix; LARGEST_INLINE.div_ceil(PREFIX)]>::uninit();
        // SAFETY: there is room, and the stack holds whatever goes inline.
        let code = unsafe {
            let request =
                connection.packet(self.rank << 8, stack.as_mut_ptr().cast(), Local::Inline, header, payload);
            connection.post(to, request, &mut self.signal_room)
        };
        self.check_posted(to, code);
        true
    }

    /// Also connects, and looks for credits that came by RDMA write.
    #[inline(never)]
    pub(super) fn try_staged_send(&mut self, to: usize, header: Header, payload: Source, mark: bool) -> bool {
        let largest = self.fragment(payload.len());
        assert!(payload.len() <= largest);
        let Some(connection) = self.with_room(to) else { return false };
        if connection.credits.in_hand <= 1 {
            self.collect_credits(to);
        }
        let Connection { unsignalled, ref credits, .. } = *self.connection(to);
        let in_hand = credits.in_hand;
        if in_hand == 0 {
            return false;
        }
        let Some((slot, home)) = self.slots.take(PREFIX + payload.len()) else { return false };
        let origin = self.rank << 8 | if mark || in_hand == 1 { Prefix::MARK } else { 0 };
        // A full packet is part of a stream. Should that stall, few enough slots are left waiting.
        let is_followed = payload.len() == largest
            && in_hand > 1
            && unsignalled + 1 < PACKETS_PER_SIGNAL
            && self.slots.are_plentiful();
        let local = Local::Staged(slot, self.slots.key);
        // SAFETY: there is room, and the slot holds any packet and stays taken until completion.
        unsafe {
            let request = self.connection(to).packet(origin, home.start(), local, header, payload);
            self.post(to, WorkRequest { is_followed, ..request });
        }
        true
    }

    /// Returns credits by RDMA write, which needs no receive at the other end.
    #[cold]
    pub(super) fn try_return_credits(&mut self, peer: usize) -> Option<()> {
        let connection = self.with_room(peer)?;
        let total = [connection.credits.written.wrapping_add(connection.credits.owed as u8)];
        let (inline, remote) = (connection.inline, connection.credits.byte);
        let (bytes, local) = self.stage(Source::of(&total), inline)?;
        // SAFETY: there is room, and the byte is sent inline or from a slot.
        unsafe { self.post(peer, WorkRequest::new(IBV_WR_RDMA_WRITE, bytes, local, remote)) };
        let credits = &mut self.connection(peer).credits;
        (credits.written, credits.owed) = (total[0], 0);
        Some(())
    }
}
