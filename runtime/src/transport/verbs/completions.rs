//! The receiving half of the data path.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use rdma_sys::*;

use super::Verbs;
use super::requests::Immediate;
use super::signalled::Outcome;
use crate::job;
use crate::memory::Span;
use crate::transport::{Event, Header, Packet};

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
    pub fn poll(&mut self) -> Option<Event> {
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
        // SAFETY: every packet has an immediate and starts with a header; the card is done with it.
        let (immediate, header) =
            unsafe { (completion.imm_data_invalidated_rkey_union.imm_data, start.cast::<Header>().read()) };
        let (immediate, source) = (Immediate(immediate), Immediate(immediate).source());
        let connection = self.connection(source);
        connection.credits += immediate.credits();
        connection.packets_received = connection.packets_received.wrapping_add(1);
        if !immediate.is_number(connection.packets_received) {
            self.out_of_sequence(source);
        }
        let len = (completion.byte_len as usize).saturating_sub(size_of::<Header>());
        Packet { source, header, payload: Span { start: start.wrapping_add(size_of::<Header>()), len } }
    }

    #[inline(never)]
    fn retire(&mut self, peer: usize) -> Option<u32> {
        self.signal_room += 1;
        let connection = self.connection(peer);
        let finished = connection.signalled.pop();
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
    pub fn release(&mut self, packet: &Packet) {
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

    /// Soft-RoCE can deliver a send twice when it retransmits. Acting on it would corrupt memory.
    #[cold]
    fn out_of_sequence(&self, source: usize) -> ! {
        job::abort(format_args!(
            "{} repeated or lost a packet from rank {source} on a reliable connection. This is a \
             fault of the device or its driver: update them, or use the transport mpi.",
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
