//! Writes, reads and atomics, cut into the NIC's requests.

use rdma_sys::ibv_wr_opcode::{
    IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE,
};

use super::Verbs;
use super::requests::{Local, WorkRequest};
use super::signalled::Outcome;
use super::slots::CHUNK;
use crate::memory::Source;
use crate::transport::{
    Access, AtomicKind, Posted, RemoteAddress, Request, SHORT_TRANSFER, Ticket, Transfer,
};

/// Long transfers go in pieces, so that packets behind them get a turn.
const LARGEST_PIECE: usize = 16 << 20;
const PIECES_IN_FLIGHT: usize = 4;
/// Behind so many requests in flight, a scope's short transfers wait to share a doorbell.
const UNCHAINED: usize = 2;

impl Verbs {
    #[inline(always)]
    pub(super) fn awaits_a_batch(&self, peer: usize, ticket: Ticket) -> bool {
        ticket.scope.is_some()
            && self.connections[peer].as_ref().is_some_and(|connection| connection.in_flight() >= UNCHAINED)
    }

    #[inline(always)]
    pub(super) fn try_inline_put(
        &mut self,
        peer: usize,
        data: Source,
        remote: RemoteAddress,
        operation: u32,
    ) -> bool {
        let Some(connection) = &mut self.connections[peer] else { return false };
        if connection.room == 0 || self.signal_room == 0 || data.len() > connection.inline {
            return false;
        }
        connection.mark_unflushed(peer, remote, &mut self.to_flush);
        let write = WorkRequest::new(IBV_WR_RDMA_WRITE, data, Local::Inline, remote);
        let write = WorkRequest { outcome: Outcome::Operation(operation), ..write };
        // SAFETY: there is room, and the NIC has the bytes when the call returns.
        let code = unsafe { connection.post(peer, write, &mut self.signal_room) };
        self.check_posted(peer, code);
        true
    }

    pub(super) fn post_transfer(&mut self, peer: usize, transfer: &mut Transfer, is_batched: bool) -> Posted {
        // The pair may yet take another route, which would leave the memory pinned.
        if !self.is_ready(peer) {
            self.connect(peer);
            return Posted::Later;
        }
        if std::mem::take(&mut transfer.is_new) {
            let writes = matches!(transfer.request, Request::Get(_) | Request::Fetch(_));
            self.pin(
                transfer.rest(),
                if writes { Access::LocalWrite } else { Access::LocalRead },
                transfer.ticket,
            );
        }
        while let Some(len) = self.post_piece(peer, transfer, is_batched) {
            match &mut transfer.request {
                Request::Put(data) | Request::Deliver(data) => *data = data.after(len),
                Request::Get(into) | Request::Fetch(into) => *into = into.after(len),
                Request::Atomic(_) => {}
            }
            transfer.remote = transfer.remote.advanced(len);
            if transfer.rest().is_empty() {
                return Posted::Started;
            }
        }
        Posted::Later
    }

    /// Posts the next request, if there is room, and tells how many bytes it moves.
    fn post_piece(&mut self, peer: usize, transfer: &Transfer, is_batched: bool) -> Option<usize> {
        let (Transfer { request, remote, ticket, .. }, rest) = (*transfer, transfer.rest());
        // A long request must be on the wire while the next is copied, and a delivery before its packet.
        let is_chained =
            is_batched && rest.len() <= SHORT_TRANSFER && !matches!(request, Request::Deliver(_));
        if !is_chained {
            self.post_chain();
        }
        let key = self.registrations.pinned(ticket.operation).map(|mr| mr.lkey);
        let piece = rest.part(0, if key.is_some() { LARGEST_PIECE } else { CHUNK }.min(self.largest_message));
        let is_paced = key.is_some() && piece.len() < rest.len();
        let inline = self.with_room(peer).filter(|it| !is_paced || it.in_flight() < PIECES_IN_FLIGHT)?.inline;
        let mut work = match (request, key) {
            (Request::Atomic(atomic), _) => WorkRequest {
                opcode: if atomic.kind == AtomicKind::Add {
                    IBV_WR_ATOMIC_FETCH_AND_ADD
                } else {
                    IBV_WR_ATOMIC_CMP_AND_SWP
                },
                operands: Some(atomic.operands),
                ..self.staged_read(size_of::<u64>(), remote)?
            },
            (Request::Get(_) | Request::Fetch(_), Some(key)) => {
                WorkRequest::new(IBV_WR_RDMA_READ, piece, Local::Registered(key), remote)
            }
            (Request::Get(into) | Request::Fetch(into), None) => {
                WorkRequest { target: into.part(0, piece.len()), ..self.staged_read(piece.len(), remote)? }
            }
            (_, Some(key)) => WorkRequest::new(IBV_WR_RDMA_WRITE, piece, Local::Registered(key), remote),
            (_, None) => self
                .stage(piece, inline)
                .map(|(bytes, local)| WorkRequest::new(IBV_WR_RDMA_WRITE, bytes, local, remote))?,
        };
        work.outcome = match request {
            Request::Atomic(_) => Outcome::Atomic(ticket.operation),
            _ if piece.len() == rest.len() => Outcome::Operation(ticket.operation),
            _ if is_paced => Outcome::Piece,
            _ => Outcome::Nothing,
        };
        let connection = self.connections[peer].as_mut().expect("it had room");
        if matches!(request, Request::Put(_) | Request::Atomic(_)) {
            connection.mark_unflushed(peer, remote, &mut self.to_flush);
        }
        if is_chained {
            self.chained.push(connection.prepare(
                peer,
                WorkRequest { is_followed: true, ..work },
                &mut self.signal_room,
            ));
        } else {
            // SAFETY: there is room, and the memory is lent until the operation is completed.
            unsafe { self.post(peer, work) };
        }
        Some(piece.len())
    }

    fn staged_read(&mut self, len: usize, remote: RemoteAddress) -> Option<WorkRequest<'static>> {
        let (slot, staged) = self.slots.take(len)?;
        Some(WorkRequest::new(IBV_WR_RDMA_READ, staged.source(), Local::Staged(slot, self.slots.key), remote))
    }

    /// Posts a read of one byte behind the latest put, if there is one and the connection has room.
    pub(super) fn post_flush(&mut self, peer: usize) {
        if let Some(remote) = self.with_room(peer).and_then(|connection| connection.unflushed)
            && let Some(read) = self.staged_read(1, remote)
        {
            // SAFETY: there is room, and the byte lands in a slot.
            unsafe { self.post(peer, WorkRequest { outcome: Outcome::Flushed, ..read }) };
            let connection = self.connection(peer);
            connection.unflushed = None;
            connection.flushes.posted += 1;
        }
    }
}
