//! The receiving half of the data path.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use rdma_sys::*;

use super::Verbs;
use super::connection::Connection;
use super::requests::{PREFIX, Prefix};
use super::signalled::Outcome;
use super::slots::SLOT;
use crate::job;
use crate::memory::Span;
use crate::transport::{Event, Packet};

/// Marks the id of a receive, whose other bits are its slot. A send's id is its peer.
const RECEIVE: u64 = 1 << 63;

impl Verbs {
    #[inline(always)]
    pub(super) fn post_receive(&mut self, slot: u16) {
        // SAFETY: a receive slot is read only between its completion and this call.
        let posted = unsafe {
            self.queues.post_receive(RECEIVE | u64::from(slot), self.slots.slot(slot), self.slots.key)
        };
        if let Err(cause) = posted {
            self.receive_refused(cause);
        }
    }

    #[cold]
    fn receive_refused(&self, cause: std::io::Error) -> ! {
        job::abort(format_args!("{} refused a receive: {cause}. See `dmesg`.", self.port.facts.device))
    }

    #[inline(always)]
    pub(super) fn poll(&mut self) -> Option<Event> {
        loop {
            let mut completion = MaybeUninit::<ibv_wc>::zeroed();
            // SAFETY: the queue is alive, and a completion is plain integers.
            let (count, completion) = unsafe {
                (ibv_poll_cq(self.queues.cq.raw, 1, completion.as_mut_ptr()), completion.assume_init_ref())
            };
            if count == 0 {
                if !self.owing.is_empty() {
                    self.retry_credits();
                }
                return None;
            }
            if count < 0 || completion.status != ibv_wc_status::IBV_WC_SUCCESS {
                self.failed(count, completion);
            }
            if completion.wr_id & RECEIVE != 0 {
                return Some(Event::Packet(self.arrived(completion)));
            }
            if let Some(token) = self.retire(completion.wr_id as usize) {
                return Some(Event::Completed(token));
            }
        }
    }

    #[inline(always)]
    fn arrived(&mut self, completion: &ibv_wc) -> Packet {
        self.held = completion.wr_id as u16;
        let start = self.slots.slot(self.held).start;
        // SAFETY: every packet starts with a prefix, and the NIC is done with the slot.
        let prefix = unsafe { start.cast::<Prefix>().read() };
        let (source, len) = (prefix.source(), (completion.byte_len as usize).wrapping_sub(PREFIX));
        let connection = self.connections.get_mut(source).and_then(Option::as_mut);
        let is_next =
            |connection: &&mut Box<Connection>| connection.packets_received.wrapping_add(1) == prefix.number;
        let Some(connection) = connection.filter(is_next).filter(|_| len <= SLOT - PREFIX) else {
            self.faulty(format_args!("repeated or lost a packet from rank {source} on a reliable connection"))
        };
        connection.credits += prefix.credits();
        connection.packets_received = prefix.number;
        Packet { source, header: prefix.header, payload: Span { start: start.wrapping_add(PREFIX), len } }
    }

    #[inline(never)]
    fn retire(&mut self, peer: usize) -> Option<u32> {
        self.signal_room += 1;
        let connection = self.connections.get_mut(peer).and_then(Option::as_mut);
        let Some((finished, connection)) = connection.and_then(|it| Some((it.signalled.pop()?, it))) else {
            self.faulty(format_args!("reported a completion that was not asked for"))
        };
        connection.room += finished.send_slots;
        connection.flushes_in_flight -= u32::from(finished.outcome == Outcome::Flushed);
        if let Some(slot) = finished.staging {
            // SAFETY: the landing place is empty, or lent until the token comes back.
            unsafe { finished.landing.fill_from(self.slots.slot(slot)) };
            self.slots.vacant.push(slot);
        }
        match finished.outcome {
            Outcome::Token(token) => Some(token),
            Outcome::Nothing | Outcome::Piece | Outcome::Flushed => None,
        }
    }

    #[inline(always)]
    pub(super) fn release(&mut self, packet: &Packet) {
        self.post_receive(self.held);
        let (peer, due) = (packet.source, self.window / 2);
        let connection = self.connection(peer);
        connection.owed += 1;
        if connection.owed == due {
            self.return_credits(peer);
        }
    }

    #[cold]
    fn return_credits(&mut self, peer: usize) {
        if self.try_return_credits(peer).is_none() && !self.owing.contains(&peer) {
            self.owing.push(peer);
        }
    }

    #[cold]
    fn retry_credits(&mut self) {
        let mut owing = std::mem::take(&mut self.owing);
        owing.retain(|&peer| self.connection(peer).owed > 0 && self.try_return_credits(peer).is_none());
        self.owing = owing;
    }

    /// Going on would corrupt memory.
    #[cold]
    fn faulty(&self, what: std::fmt::Arguments) -> ! {
        job::abort(format_args!(
            "{} {what}. This is a fault of the device or its driver: update them, or use the transport mpi.",
            self.port.facts.device
        ))
    }

    /// Only the first failure says anything: the rest are flushes.
    #[cold]
    fn failed(&self, count: i32, completion: &ibv_wc) -> ! {
        let device = &self.port.facts.device;
        if count < 0 {
            job::abort(format_args!("the completion queue of {device} broke. See `dmesg`."));
        }
        // SAFETY: the call returns a static C string for any status.
        let status = unsafe { CStr::from_ptr(ibv_wc_status_str(completion.status)) }.to_string_lossy();
        let what = match completion.wr_id & RECEIVE {
            0 => format!("a transfer with rank {}", completion.wr_id),
            _ => "a receive".into(),
        };
        job::abort(format_args!(
            "{what} failed on {device}: {status} (vendor code {:#x}). Check that the peer is \
             running, that the link is up, and that both GIDs are on one network.",
            completion.vendor_err
        ))
    }
}
