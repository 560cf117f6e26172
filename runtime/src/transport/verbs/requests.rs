//! The sending half of the data path.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use rdma_sys::ibv_wr_opcode::{
    IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND,
};
use rdma_sys::*;

use super::Verbs;
use super::connection::{Connection, LARGEST_INLINE};
use super::objects::error_of;
use super::signalled::{Outcome, Signalled};
use super::slots::CHUNK;
use crate::job;
use crate::memory::Span;
use crate::transport::{Header, MemoryRegion, Network, Rdma, RemoteAddress, SHORT_REQUEST};

/// Long transfers go in pieces, so that packets behind them get a turn.
const LARGEST_PIECE: usize = 16 << 20;
const PIECES_IN_FLIGHT: usize = 4;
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

    #[inline]
    pub fn is_marked(self) -> bool {
        self.origin & Self::MARK != 0
    }

    #[inline]
    pub fn source(self) -> usize {
        (self.origin >> 8) as usize % Self::RANKS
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
    /// A later request will take the completion.
    is_followed: bool,
}

/// A request as the NIC takes it.
pub struct Work(ibv_send_wr, ibv_sge);

impl Request {
    #[inline]
    fn new(opcode: ibv_wr_opcode::Type, bytes: Span, local: Local, remote: RemoteAddress) -> Self {
        Self {
            opcode,
            bytes,
            local,
            remote,
            operands: None,
            landing: Span::EMPTY,
            outcome: Outcome::Nothing,
            is_followed: false,
        }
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
        origin: u32,
        home: *mut u8,
        local: Local,
        header: Header,
        payload: Span,
    ) -> Request {
        self.credits.in_hand -= 1;
        self.packets_sent = self.packets_sent.wrapping_add(1);
        let origin = origin | std::mem::take(&mut self.credits.owed);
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
        let Work(mut work, mut piece) = self.prepare(peer, request, signal_room);
        work.sg_list = &mut piece;
        // SAFETY: the caller's promise.
        unsafe { ibv_post_send(self.qp.raw, &mut work, &mut null_mut()) }
    }

    /// Takes a send slot for the request, and notes what its completion frees.
    #[inline(always)]
    fn prepare(&mut self, peer: usize, request: Request, signal_room: &mut usize) -> Work {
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
            let (Request { landing, outcome, .. }, mut send_slots) = (request, 0);
            if due || !request.is_followed {
                send_slots = std::mem::take(&mut self.unsignalled);
                *signal_room -= 1;
                flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
            }
            self.signalled.push(Signalled { send_slots, staging, landing, outcome });
        }
        // SAFETY: all zeroes is a valid request.
        let mut work: ibv_send_wr = unsafe { std::mem::zeroed() };
        work.wr_id = peer as u64;
        work.num_sge = 1;
        work.opcode = request.opcode;
        work.send_flags = flags;
        let RemoteAddress { address: remote_addr, rkey } = request.remote;
        match request.operands {
            None => work.wr.rdma = rdma_t { remote_addr, rkey },
            Some([compare_add, swap]) => work.wr.atomic = atomic_t { remote_addr, compare_add, swap, rkey },
        }
        Work(work, ibv_sge { addr: request.bytes.start as u64, length: request.bytes.len as u32, lkey })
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

    pub(super) fn start_chain(&mut self, peer: usize) {
        self.chain = Some(peer);
    }

    pub(super) fn post_chain(&mut self) {
        let (Some(peer), Some(Work(last, _))) = (self.chain.take(), self.chained.last_mut()) else { return };
        let connection = self.connections[peer].as_mut().expect("it had room");
        if connection.unsignalled > 0 {
            connection.signalled.latest().send_slots = std::mem::take(&mut connection.unsignalled);
            self.signal_room -= 1;
            last.send_flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
        }
        let first = self.chained.iter_mut().rfold(null_mut(), |next, Work(work, piece)| {
            (work.next, work.sg_list) = (next, piece);
            work
        });
        // SAFETY: each request had room, and its memory is lent until its token comes back.
        let code = unsafe { ibv_post_send(connection.qp.raw, first, &mut null_mut()) };
        self.chained.clear();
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
        let (slot, staged) = self.slots.take(bytes.len)?;
        // SAFETY: the slot is vacant, and the caller vouches for the source.
        unsafe { staged.fill_from(bytes) };
        Some((staged, Local::Staged(slot, self.slots.key)))
    }

    #[inline(always)]
    pub(super) unsafe fn try_send(&mut self, to: usize, header: Header, payload: Span) -> bool {
        let len = PREFIX + payload.len;
        let usual = |connection: &&mut Box<Connection>| {
            connection.room > 0 && connection.credits.in_hand > 1 && len <= connection.inline
        };
        let Some(connection) = self.connections[to].as_mut().filter(usual).filter(|_| self.signal_room > 0)
        else {
            // SAFETY: the caller's promise.
            return unsafe { self.try_staged_send(to, header, payload, false) };
        };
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
    pub(super) unsafe fn try_staged_send(
        &mut self,
        to: usize,
        header: Header,
        payload: Span,
        mark: bool,
    ) -> bool {
        let Some(connection) = self.with_room(to) else { return false };
        if connection.credits.in_hand <= 1 {
            self.collect_credits(to);
        }
        let Connection { unsignalled, ref credits, .. } = *self.connection(to);
        let in_hand = credits.in_hand;
        if in_hand == 0 {
            return false;
        }
        let Some((slot, home)) = self.slots.take(PREFIX + payload.len) else { return false };
        let origin = self.rank << 8 | if mark || in_hand == 1 { Prefix::MARK } else { 0 };
        // A full packet is part of a stream. Should that stall, few enough slots are left waiting.
        let is_followed = payload.len == self.largest_payload()
            && in_hand > 1
            && unsignalled + 1 < PACKETS_PER_SIGNAL
            && self.slots.are_plentiful();
        let local = Local::Staged(slot, self.slots.key);
        // SAFETY: there is room, and the slot holds any packet and stays taken until completion.
        unsafe {
            let request = self.connection(to).packet(origin, home.start, local, header, payload);
            self.post(to, Request { is_followed, ..request });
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
        // A long request must be on the wire while the next is copied, and a delivery before its packet.
        let is_chained = self.chain.is_some() && local.len <= SHORT_REQUEST && kind != Rdma::Deliver;
        if !is_chained && !self.chained.is_empty() {
            self.post_chain();
            self.start_chain(peer);
        }
        let limit = if mr.is_some() { LARGEST_PIECE } else { CHUNK };
        let piece = local.part(0, limit.min(self.largest_message));
        let paced = mr.is_some() && piece.len < local.len;
        let connection = self.with_room(peer)?;
        if paced && connection.in_flight() >= PIECES_IN_FLIGHT {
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
        if is_chained {
            let connection = self.connections[peer].as_mut().expect("it had room");
            let request = Request { is_followed: true, ..request };
            self.chained.push(connection.prepare(peer, request, &mut self.signal_room));
        } else {
            // SAFETY: there is room, and the caller keeps the memory valid.
            unsafe { self.post(peer, request) };
        }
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
        let (slot, staged) = self.slots.take(len)?;
        Some(Request {
            landing,
            ..Request::new(IBV_WR_RDMA_READ, staged, Local::Staged(slot, self.slots.key), remote)
        })
    }

    /// Returns credits by RDMA write, which needs no receive at the other end.
    #[cold]
    pub(super) fn try_return_credits(&mut self, peer: usize) -> Option<()> {
        let connection = self.with_room(peer)?;
        let total = [connection.credits.written.wrapping_add(connection.credits.owed as u8)];
        let (inline, remote) = (connection.inline, connection.credits.byte);
        // SAFETY: there is room, and the byte is sent inline or from a slot.
        unsafe {
            let (bytes, local) = self.stage(Span::of(&total), inline)?;
            self.post(peer, Request::new(IBV_WR_RDMA_WRITE, bytes, local, remote));
        }
        let credits = &mut self.connection(peer).credits;
        (credits.written, credits.owed) = (total[0], 0);
        Some(())
    }

    /// Posts a read of one byte behind the latest put, if there is one and the connection has room.
    pub(super) fn post_flush(&mut self, peer: usize) {
        if let Some(remote) = self.with_room(peer).and_then(|connection| connection.unflushed)
            && let Some(read) = self.staged_read(Span::EMPTY, 1, remote)
        {
            // SAFETY: there is room, and the byte lands in a slot.
            unsafe { self.post(peer, Request { outcome: Outcome::Flushed, ..read }) };
            let connection = self.connection(peer);
            connection.unflushed = None;
            connection.flushes.posted += 1;
        }
    }
}
