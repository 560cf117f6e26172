//! The receiving half of the data path.

use std::ffi::CStr;

use rdma_sys::*;

use super::Verbs;
use super::connection::Connection;
use super::requests::{PREFIX, Prefix};
use super::signalled::Outcome;
use super::slots::{CHUNK, SLOT};
use crate::job;
use crate::memory::Source;
use crate::transport::{Event, Header, Packet};

/// Marks the id of a receive, whose other bits are its slot. A send's id is its peer.
const RECEIVE: u64 = 1 << 63;

const BATCH: usize = 16;

/// The completions of the latest poll.
pub struct Polled {
    entries: [ibv_wc; BATCH],
    next: usize,
    count: usize,
    /// The receive slot of the latest packet.
    held: u16,
}

impl Polled {
    pub fn new() -> Self {
        // SAFETY: a completion is plain integers.
        unsafe { std::mem::zeroed() }
    }
}

impl Verbs {
    #[inline(always)]
    pub(super) fn post_receive(&mut self, slot: u16) {
        // SAFETY: a receive slot is read only between its completion and this call.
        let posted = unsafe {
            self.queues.post_receive(
                RECEIVE | u64::from(slot),
                self.slots.start_of(slot),
                SLOT,
                self.slots.key,
            )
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
    pub(super) fn next_completion(&mut self) -> Option<Event> {
        loop {
            if self.polled.next == self.polled.count {
                // SAFETY: the queue is alive, and there is room for so many.
                let count = unsafe {
                    ibv_poll_cq(self.queues.cq.raw, BATCH as i32, self.polled.entries.as_mut_ptr())
                };
                if count <= 0 {
                    self.found_nothing(count);
                    return None;
                }
                (self.polled.next, self.polled.count) = (0, count as usize);
            }
            let completion = &self.polled.entries[self.polled.next % BATCH];
            let (id, len) = (completion.wr_id, completion.byte_len);
            if completion.status != ibv_wc_status::IBV_WC_SUCCESS {
                self.failed();
            }
            if id & RECEIVE == 0 {
                match self.retire(id as usize) {
                    Some((operation, old)) => return Some(Event::Completed { operation, old }),
                    None => continue,
                }
            }
            self.polled.next += 1;
            if let Some(packet) = self.arrived(id as u16, len as usize) {
                return Some(Event::Packet(packet));
            }
        }
    }

    #[inline(always)]
    fn found_nothing(&mut self, code: i32) {
        if code < 0 {
            self.faulty(format_args!("broke its completion queue"));
        }
        if !self.owing.is_empty() {
            self.retry_credits();
        }
    }

    #[cold]
    fn consumes(&mut self, source: usize, header: Header) -> bool {
        let is_consumed = self.on_marked(source, header);
        if is_consumed {
            self.repost_receive(source);
        }
        is_consumed
    }

    /// `None` if the packet is about credits alone.
    #[inline(always)]
    fn arrived(&mut self, slot: u16, len: usize) -> Option<Packet> {
        self.polled.held = slot;
        let start = self.slots.start_of(slot);
        // SAFETY: every packet starts with a prefix, and the NIC is done with the slot.
        let read = || unsafe { start.cast::<Prefix>().read() };
        let prefix = read();
        let (source, len) = (prefix.source(), len.wrapping_sub(PREFIX));
        let connection = self.connections.get_mut(source).and_then(Option::as_mut);
        let is_next =
            |connection: &&mut Box<Connection>| connection.packets_received.wrapping_add(1) == prefix.number;
        let Some(connection) = connection.filter(is_next).filter(|_| len <= SLOT - PREFIX) else {
            self.out_of_order(source)
        };
        connection.credits.in_hand += prefix.credits();
        connection.packets_received = prefix.number;
        if prefix.is_marked() && self.consumes(source, read().header) {
            return None;
        }
        // SAFETY: the payload lies in the slot, which is not posted again before the packet is released.
        let payload = unsafe { Source::from_raw(start.add(PREFIX), len) };
        // Read again, or the header would be saved across that rare call.
        Some(Packet { source, header: read().header, payload })
    }

    /// Retires one request. The completion stays until the request that asked for it is reached.
    #[inline(never)]
    fn retire(&mut self, peer: usize) -> Option<(u32, u64)> {
        let connection = self.connections.get_mut(peer).and_then(Option::as_mut);
        let Some((finished, connection)) = connection.and_then(|it| Some((it.signalled.pop()?, it))) else {
            self.faulty(format_args!("reported a completion that was not asked for"))
        };
        if finished.send_slots > 0 {
            self.signal_room += 1;
            self.polled.next += 1;
        }
        connection.room += finished.send_slots;
        connection.flushes.finished += u64::from(finished.outcome == Outcome::Flushed);
        let staged = finished.staging.map_or(Source::EMPTY, |slot| self.slots.slot(slot, CHUNK).source());
        finished.target.fill_from(staged);
        let completed = match finished.outcome {
            Outcome::Operation(operation) => Some((operation, 0)),
            Outcome::Atomic(operation) => Some((operation, staged.read())),
            Outcome::Nothing | Outcome::Piece | Outcome::Flushed => None,
        };
        finished.staging.inspect(|&slot| self.slots.give_back(slot));
        self.post_wanted_flush(peer);
        completed.inspect(|&(operation, _)| self.registrations.unpin(operation))
    }

    #[inline(always)]
    pub(super) fn repost_receive(&mut self, source: usize) {
        self.post_receive(self.polled.held);
        let credits = &mut self.connection(source).credits;
        credits.owed += 1;
        if credits.owed >= credits.due {
            self.return_credits(source);
        }
    }

    #[cold]
    fn out_of_order(&self, source: usize) -> ! {
        self.faulty(format_args!("repeated or lost a packet from rank {source} on a reliable connection"))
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
    fn failed(&mut self) -> ! {
        self.check_events();
        let (device, completion) = (&self.port.facts.device, &self.polled.entries[self.polled.next]);
        // SAFETY: the call returns a static C string for any status.
        let status = unsafe { CStr::from_ptr(ibv_wc_status_str(completion.status)) }.to_string_lossy();
        let what = match completion.wr_id & RECEIVE {
            0 => format!("a transfer with rank {}", completion.wr_id),
            _ => "a receive".into(),
        };
        job::abort(format_args!(
            "{what} failed on {device}: {status} (vendor code {:#x}). Check that the peer is \
             running, that the link is up, and that both GIDs are on one network. SPMD_RETRY_TIME lets a job outlast longer trouble.",
            completion.vendor_err
        ))
    }
}
