//! The sending half of the data path.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU8, Ordering};

use rdma_sys::ibv_wr_opcode::{
    IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND,
};
use rdma_sys::*;

use super::Verbs;
use super::connection::{Connection, LARGEST_INLINE};
use super::objects::error_of;
use super::signalled::{Outcome, Signalled};
use super::slots::SLOT;
use crate::job;
use crate::memory::Span;
use crate::transport::{Header, MemoryRegion, Rdma, RemoteAddress};

/// Long transfers go in pieces, so that packets behind them get a turn.
const LARGEST_PIECE: usize = 16 << 20;
const PIECES_IN_FLIGHT: usize = 4;

/// What precedes a packet's payload.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Prefix {
    /// The sender above a byte of credits.
    origin: u32,
    /// The sender's count of packets on this connection.
    pub number: u32,
    pub header: Header,
}

pub const PREFIX: usize = size_of::<Prefix>();

impl Prefix {
    pub const RANKS: usize = 1 << 24;

    #[inline]
    pub fn source(self) -> usize {
        (self.origin >> 8) as usize
    }

    #[inline]
    pub fn credits(self) -> u32 {
        self.origin & 0xff
    }
}

/// The local side of a request.
#[derive(Clone, Copy)]
enum Local {
    Inline,
    Registered(u32),
    /// The slot, and the key of all slots.
    Staged(u16, u32),
}

#[derive(Clone, Copy)]
struct Request {
    opcode: ibv_wr_opcode::Type,
    bytes: Span,
    local: Local,
    remote: RemoteAddress,
    operands: Option<[u64; 2]>,
    landing: Span,
    outcome: Outcome,
}

impl Request {
    #[inline]
    fn new(opcode: ibv_wr_opcode::Type, bytes: Span, local: Local, remote: RemoteAddress) -> Self {
        Self { opcode, bytes, local, remote, operands: None, landing: Span::EMPTY, outcome: Outcome::Nothing }
    }
}

impl Connection {
    /// Spends a credit on a packet, which it builds at `home`.
    ///
    /// # Safety
    /// `payload` is valid, and `home` is aligned and has room for it after the prefix.
    #[inline(always)]
    unsafe fn packet(
        &mut self,
        rank: u32,
        home: *mut u8,
        local: Local,
        header: Header,
        payload: Span,
    ) -> Request {
        self.credits -= 1;
        self.packets_sent = self.packets_sent.wrapping_add(1);
        let origin = rank << 8 | std::mem::take(&mut self.owed);
        // SAFETY: the caller's promise.
        unsafe {
            home.cast::<Prefix>().write(Prefix { origin, number: self.packets_sent, header });
            Span { start: home.add(PREFIX), len: payload.len }.fill_from(payload);
        }
        Request::new(
            IBV_WR_SEND,
            Span { start: home, len: PREFIX + payload.len },
            local,
            RemoteAddress::default(),
        )
    }

    #[inline(always)]
    fn mark_unflushed(&mut self, peer: usize, remote: RemoteAddress, to_flush: &mut Vec<usize>) {
        self.unflushed = Some(remote);
        if !self.listed_for_flush {
            self.listed_for_flush = true;
            to_flush.push(peer);
        }
    }

    /// # Safety
    /// There is room, and the local bytes are valid: for the call if inline, else until completion.
    #[inline(always)]
    unsafe fn post(&mut self, peer: usize, request: Request, signal_room: &mut usize) -> c_int {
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
            let Request { landing, outcome, .. } = request;
            let send_slots = std::mem::take(&mut self.unsignalled);
            self.signalled.push(Signalled { send_slots, staging, landing, outcome });
            *signal_room -= 1;
            flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
        }
        let mut piece = ibv_sge { addr: request.bytes.start as u64, length: request.bytes.len as u32, lkey };
        // SAFETY: all zeroes is a valid request, and the caller vouches for the memory it names.
        unsafe {
            let mut work: ibv_send_wr = std::mem::zeroed();
            work.wr_id = peer as u64;
            work.sg_list = &mut piece;
            work.num_sge = 1;
            work.opcode = request.opcode;
            work.send_flags = flags;
            let RemoteAddress { address: remote_addr, rkey } = request.remote;
            match request.operands {
                None => work.wr.rdma = rdma_t { remote_addr, rkey },
                Some([compare_add, swap]) => {
                    work.wr.atomic = atomic_t { remote_addr, compare_add, swap, rkey }
                }
            }
            ibv_post_send(self.qp.raw, &mut work, &mut null_mut())
        }
    }
}

impl Verbs {
    /// The connection, if it can take one more request now.
    #[inline(always)]
    fn with_room(&mut self, peer: usize) -> Option<&mut Connection> {
        if self.connections[peer].is_none() {
            self.connect(peer);
            return None;
        }
        let signal_room = self.signal_room;
        self.connections[peer].as_deref_mut().filter(|connection| connection.room > 0 && signal_room > 0)
    }

    /// # Safety
    /// As for [`Connection::post`].
    unsafe fn post(&mut self, peer: usize, request: Request) {
        let connection = self.connections[peer].as_mut().expect("it has room");
        // SAFETY: the caller's promise.
        let code = unsafe { connection.post(peer, request, &mut self.signal_room) };
        self.check_posted(peer, code);
    }

    #[inline(always)]
    fn check_posted(&mut self, peer: usize, code: c_int) {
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
    ///
    /// # Safety
    /// `bytes` is valid.
    #[inline(always)]
    unsafe fn stage(&mut self, bytes: Span, inline: usize) -> Option<(Span, Local)> {
        if bytes.len <= inline {
            return Some((bytes, Local::Inline));
        }
        let slot = self.slots.vacant.pop()?;
        let staged = self.slots.slot(slot).part(0, bytes.len);
        // SAFETY: the slot is vacant, and the caller vouches for the source.
        unsafe { staged.fill_from(bytes) };
        Some((staged, Local::Staged(slot, self.slots.key)))
    }

    #[inline(always)]
    pub(super) unsafe fn try_send(&mut self, to: usize, header: Header, payload: Span) -> bool {
        let len = PREFIX + payload.len;
        let usual = |connection: &&mut Box<Connection>| {
            connection.room > 0 && connection.credits > 0 && len <= connection.inline
        };
        let Some(connection) = self.connections[to].as_mut().filter(usual).filter(|_| self.signal_room > 0)
        else {
            // SAFETY: the caller's promise.
            return unsafe { self.try_staged_send(to, header, payload) };
        };
        let mut stack = MaybeUninit::<[Prefix; LARGEST_INLINE.div_ceil(PREFIX)]>::uninit();
        // SAFETY: there is room, and the stack holds whatever goes inline.
        let code = unsafe {
            let request =
                connection.packet(self.rank, stack.as_mut_ptr().cast(), Local::Inline, header, payload);
            connection.post(to, request, &mut self.signal_room)
        };
        self.check_posted(to, code);
        true
    }

    /// Also connects, and looks for credits that came by RDMA write.
    #[inline(never)]
    unsafe fn try_staged_send(&mut self, to: usize, header: Header, payload: Span) -> bool {
        let (credit_byte, rank) = (self.slots.credit_byte(to), self.rank);
        let Some(connection) = self.with_room(to) else { return false };
        if connection.credits == 0 {
            // SAFETY: the byte is registered for the peer's NIC, and only read here.
            let total = unsafe { AtomicU8::from_ptr(credit_byte) }.load(Ordering::Acquire);
            connection.credits = total.wrapping_sub(connection.credits_seen).into();
            connection.credits_seen = total;
            if connection.credits == 0 {
                return false;
            }
        }
        let Some(slot) = self.slots.vacant.pop() else { return false };
        let (home, local) = (self.slots.slot(slot).start, Local::Staged(slot, self.slots.key));
        // SAFETY: there is room, and the slot holds any packet and stays taken until completion.
        unsafe {
            let request = self.connection(to).packet(rank, home, local, header, payload);
            self.post(to, request);
        }
        true
    }

    #[inline]
    pub(super) unsafe fn try_rdma(
        &mut self,
        peer: usize,
        kind: Rdma,
        local: Span,
        mr: Option<&MemoryRegion>,
        remote: RemoteAddress,
        token: u32,
    ) -> Option<usize> {
        let limit = if mr.is_some() { LARGEST_PIECE } else { SLOT };
        let piece = local.part(0, limit.min(self.largest_message));
        let paced = mr.is_some() && piece.len < local.len;
        let connection = self.with_room(peer)?;
        if paced && connection.signalled.len() >= PIECES_IN_FLIGHT {
            return None;
        }
        let inline = connection.inline;
        let opcode = if kind == Rdma::Get { IBV_WR_RDMA_READ } else { IBV_WR_RDMA_WRITE };
        let mut request = match (mr, kind) {
            (Some(mr), _) => Request::new(opcode, piece, Local::Registered(mr.lkey), remote),
            (None, Rdma::Get) => self.staged_read(piece, piece.len, remote)?,
            (None, Rdma::FetchAdd | Rdma::CompareSwap) => Request {
                opcode: if kind == Rdma::FetchAdd {
                    IBV_WR_ATOMIC_FETCH_AND_ADD
                } else {
                    IBV_WR_ATOMIC_CMP_AND_SWP
                },
                // SAFETY: an atomic's local side is its two operands.
                operands: Some(unsafe { local.start.cast::<[u64; 2]>().read() }),
                ..self.staged_read(local.part(0, size_of::<u64>()), size_of::<u64>(), remote)?
            },
            (None, _) => {
                // SAFETY: the caller's promise.
                let (bytes, local) = unsafe { self.stage(piece, inline)? };
                Request::new(opcode, bytes, local, remote)
            }
        };
        if piece.len == local.len {
            request.outcome = Outcome::Token(token);
        } else if paced {
            request.outcome = Outcome::Piece;
        }
        // SAFETY: there is room, and the caller keeps the memory valid.
        unsafe { self.post(peer, request) };
        if !matches!(kind, Rdma::Get | Rdma::Deliver) {
            let connection = self.connections[peer].as_mut().expect("it had room");
            connection.mark_unflushed(peer, remote, &mut self.to_flush);
        }
        Some(piece.len)
    }

    #[inline(always)]
    pub(super) unsafe fn try_inline_put(
        &mut self,
        peer: usize,
        data: Span,
        remote: RemoteAddress,
        token: u32,
    ) -> bool {
        let Some(connection) = &mut self.connections[peer] else { return false };
        if connection.room == 0 || self.signal_room == 0 || data.len > connection.inline {
            return false;
        }
        connection.mark_unflushed(peer, remote, &mut self.to_flush);
        let request = Request {
            outcome: Outcome::Token(token),
            ..Request::new(IBV_WR_RDMA_WRITE, data, Local::Inline, remote)
        };
        // SAFETY: there is room, and the NIC has the bytes when the call returns.
        let code = unsafe { connection.post(peer, request, &mut self.signal_room) };
        self.check_posted(peer, code);
        true
    }

    fn staged_read(&mut self, landing: Span, len: usize, remote: RemoteAddress) -> Option<Request> {
        let slot = self.slots.vacant.pop()?;
        let staged = self.slots.slot(slot).part(0, len);
        Some(Request {
            landing,
            ..Request::new(IBV_WR_RDMA_READ, staged, Local::Staged(slot, self.slots.key), remote)
        })
    }

    /// Returns credits by RDMA write, which needs no receive at the other end.
    #[cold]
    pub(super) fn try_return_credits(&mut self, peer: usize) -> Option<()> {
        let connection = self.with_room(peer)?;
        let total = [connection.credits_written.wrapping_add(connection.owed as u8)];
        let (inline, remote) = (connection.inline, connection.credit_byte);
        // SAFETY: there is room, and the byte is sent inline or from a slot.
        unsafe {
            let (bytes, local) = self.stage(Span::of(&total), inline)?;
            self.post(peer, Request::new(IBV_WR_RDMA_WRITE, bytes, local, remote));
        }
        let connection = self.connection(peer);
        (connection.credits_written, connection.owed) = (total[0], 0);
        Some(())
    }

    #[inline]
    pub(super) fn needs_flush(&self) -> bool {
        !self.to_flush.is_empty()
    }

    /// An acknowledged write may still be on its way to the target's memory; a read on the same
    /// connection pushes it there.
    pub(super) fn flush(&mut self, except: Option<usize>) -> Option<usize> {
        let mut peers = std::mem::take(&mut self.to_flush);
        peers.retain(|&peer| Some(peer) == except || self.keep_flushing(peer));
        self.to_flush = peers;
        self.to_flush.iter().copied().find(|&peer| Some(peer) != except)
    }

    fn keep_flushing(&mut self, peer: usize) -> bool {
        if let Some(remote) = self.with_room(peer).and_then(|connection| connection.unflushed)
            && let Some(read) = self.staged_read(Span::EMPTY, 1, remote)
        {
            // SAFETY: there is room, and the byte lands in a slot.
            unsafe { self.post(peer, Request { outcome: Outcome::Flushed, ..read }) };
            let connection = self.connection(peer);
            connection.unflushed = None;
            connection.flushes_in_flight += 1;
        }
        let connection = self.connection(peer);
        connection.listed_for_flush = connection.unflushed.is_some() || connection.flushes_in_flight > 0;
        connection.listed_for_flush
    }
}
