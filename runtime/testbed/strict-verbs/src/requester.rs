//! The sending half of a queue pair: post, transmit, complete.

use crate::completion::{Completion, Frees};
use crate::memory::{self, LOCAL_READ, LOCAL_WRITE};
use crate::nic::Shared;
use crate::queue_pair::QueuePair;
use crate::settings::SETTINGS;
use crate::wire::{GONE, Header, Packet};
use rdma_sys::{ibv_qp_state::*, ibv_wc_opcode::*, ibv_wc_status::*, ibv_wr_opcode::*};
use rdma_sys::{ibv_send_flags as Flags, ibv_send_wr, ibv_sge};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How long a NIC keeps trying a peer that is gone.
const RETRY_TIME: Duration = Duration::from_millis(200);

struct Request {
    wr_id: u64,
    header: Header,
    completion_opcode: u32,
    signalled: bool,
    fenced: bool,
    /// Empty for an inline request.
    buffers: Vec<ibv_sge>,
    inline: Option<Vec<u8>>,
    due: Instant,
    answered: bool,
}

/// Requests are numbered from 0, and `freed <= completed <= transmitted`.
#[derive(Default)]
pub struct SendQueue {
    /// The first is request number `freed`.
    slots: VecDeque<Request>,
    freed: u64,
    completed: u64,
    transmitted: u64,
    fetches_in_flight: u8,
    give_up_at: Option<Instant>,
    /// Since when requests have been in flight without any answer.
    waits_since: Option<Instant>,
}

impl SendQueue {
    fn slot(&mut self, sequence: u64) -> Option<&mut Request> {
        self.slots.get_mut(sequence.checked_sub(self.freed)? as usize)
    }

    pub fn free_through(&mut self, sequence: u64) {
        self.slots.drain(..=(sequence - self.freed) as usize);
        self.freed = sequence + 1;
    }

    pub fn uses(&self, lkey: u32) -> bool {
        self.slots.iter().flat_map(|request| &request.buffers).any(|buffer| buffer.lkey == lkey)
    }
}

pub fn is_atomic(opcode: u32) -> bool {
    matches!(opcode, IBV_WR_ATOMIC_FETCH_AND_ADD | IBV_WR_ATOMIC_CMP_AND_SWP)
}

/// Whether the answer carries data, and so counts against the read depth.
pub fn is_fetch(opcode: u32) -> bool {
    opcode == IBV_WR_RDMA_READ || is_atomic(opcode)
}

impl QueuePair {
    /// # Safety
    /// The buffers of an inline request must be readable.
    pub unsafe fn post(&mut self, wr: &ibv_send_wr, mut buffers: Vec<ibv_sge>, shared: &mut Shared) {
        let flag = |flag: Flags| wr.send_flags & flag.0 != 0;
        let (state, depth) = (self.connection.state, self.cap.max_send_wr);
        require!(matches!(state, IBV_QPS_RTS | IBV_QPS_ERR), "posting to a QP in state {state}, not RTS");
        require!(
            self.sends.slots.len() < depth as usize,
            "send queue overflow: all {depth} slots await a polled completion"
        );
        let (length, limit) = (memory::total_length(&buffers), SETTINGS.max_msg_sz);
        require!(length <= limit.into(), "over-long message: {length} bytes, max_msg_sz is {limit}");
        let (completion_opcode, count) = match wr.opcode {
            IBV_WR_SEND | IBV_WR_SEND_WITH_IMM => (IBV_WC_SEND, &mut shared.counts.send),
            IBV_WR_RDMA_WRITE => (IBV_WC_RDMA_WRITE, &mut shared.counts.write),
            IBV_WR_RDMA_READ => (IBV_WC_RDMA_READ, &mut shared.counts.read),
            IBV_WR_ATOMIC_FETCH_AND_ADD => (IBV_WC_FETCH_ADD, &mut shared.counts.fetch_add),
            IBV_WR_ATOMIC_CMP_AND_SWP => (IBV_WC_COMP_SWAP, &mut shared.counts.cmp_swap),
            other => violation!("opcode {other} is not modelled"),
        };
        *count += 1;
        shared.counts.bytes += length;
        let signalled = self.signal_all || flag(Flags::IBV_SEND_SIGNALED);
        shared.counts.signalled += u64::from(signalled);

        let fetch = is_fetch(wr.opcode);
        require!(!fetch || self.connection.read_depth > 0, "a read or atomic with max_rd_atomic 0");
        let inline = flag(Flags::IBV_SEND_INLINE).then(|| {
            let limit = self.cap.max_inline_data;
            require!(!fetch, "a read or atomic can't be inline");
            require!(length <= limit.into(), "over-long inline data: {length} bytes, the QP takes {limit}");
            // SAFETY: the caller's promise.
            unsafe { memory::gather(&std::mem::take(&mut buffers)) }
        });
        shared.memory.check_local(self.pd, &buffers, if fetch { LOCAL_WRITE } else { LOCAL_READ });
        let request = Request {
            wr_id: wr.wr_id,
            header: self.header(wr, length as u32, shared.wire.lid),
            completion_opcode,
            signalled,
            fenced: flag(Flags::IBV_SEND_FENCE),
            buffers,
            inline,
            due: shared.a_little_later(),
            answered: false,
        };
        self.faults.latest_wr_id = wr.wr_id;
        self.sends.slots.push_back(request);
        let posted = self.sends.slots.iter().map(|request| u64::from(request.header.length)).sum();
        shared.counts.most_posted = shared.counts.most_posted.max(posted);
    }

    fn header(&self, wr: &ibv_send_wr, length: u32, from_lid: u16) -> Header {
        let mut header = Header {
            sequence: self.sends.freed + self.sends.slots.len() as u64,
            opcode: wr.opcode,
            length,
            from_lid,
            pkey: self.connection.pkey.into(),
            from_qp: self.number,
            to_qp: self.connection.peer_qp,
            first_psn: self.connection.send_psn,
            mtu: self.connection.mtu,
            read_depth: self.connection.read_depth,
            ..Header::default()
        };
        // SAFETY: the opcode says which member of each union is set.
        unsafe {
            if is_atomic(wr.opcode) {
                let atomic = wr.wr.atomic;
                require!(SETTINGS.atomics, "an atomic on a device that has none");
                require!(
                    length == 8 && atomic.remote_addr.is_multiple_of(8),
                    "an atomic needs 8 aligned bytes"
                );
                (header.address, header.rkey) = (atomic.remote_addr, atomic.rkey);
                (header.compare_add, header.swap) = (atomic.compare_add, atomic.swap);
            } else if wr.opcode == IBV_WR_SEND_WITH_IMM {
                header.immediate = wr.imm_data_invalidated_rkey_union.imm_data;
            } else if wr.opcode != IBV_WR_SEND {
                (header.address, header.rkey) = (wr.wr.rdma.remote_addr, wr.wr.rdma.rkey);
            }
        }
        header
    }

    pub fn take_answer(&mut self, answer: Packet) {
        if answer.header.opcode == GONE {
            self.sends.give_up_at.get_or_insert(Instant::now() + RETRY_TIME);
        } else if self.connection.state == IBV_QPS_RTS {
            self.sends.waits_since = None;
            let request = self.sends.slot(answer.header.sequence).expect("an unanswered request");
            request.answered = true;
            if is_fetch(request.header.opcode) {
                // SAFETY: checked at the post, and registered for as long as the slot is busy.
                unsafe { memory::scatter(&request.buffers, &answer.payload) };
                self.sends.fetches_in_flight -= 1;
            }
        }
    }

    pub fn advance_sends(&mut self, shared: &mut Shared) {
        if self.connection.state == IBV_QPS_RTS {
            self.transmit(shared);
        }
        while self.sends.slot(self.sends.completed).is_some_and(|request| request.answered) {
            self.complete(IBV_WC_SUCCESS, shared);
        }
        if self.connection.state == IBV_QPS_RTS && self.sends.completed < self.sends.transmitted {
            if shared.wire.has_exited(self.connection.peer_lid) {
                self.sends.give_up_at.get_or_insert(Instant::now() + RETRY_TIME);
            }
            let since = *self.sends.waits_since.get_or_insert_with(Instant::now);
            let last_try = self.connection.retry_time().map(|time| since + time);
            if self.sends.give_up_at.or(last_try).is_some_and(|time| shared.has_come(time)) {
                self.connection.state = IBV_QPS_ERR;
                self.complete(IBV_WC_RETRY_EXC_ERR, shared);
            }
        }
        while self.connection.state == IBV_QPS_ERR && self.sends.slot(self.sends.completed).is_some() {
            self.complete(IBV_WC_WR_FLUSH_ERR, shared);
        }
    }

    fn transmit(&mut self, shared: &mut Shared) {
        loop {
            let in_flight = self.sends.fetches_in_flight;
            let Some(request) = self.sends.slot(self.sends.transmitted) else {
                return;
            };
            let fetch = is_fetch(request.header.opcode);
            let blocked =
                (request.fenced && in_flight > 0) || (fetch && in_flight == self.connection.read_depth);
            if blocked || !shared.has_come(request.due) {
                return;
            }
            let source = if fetch { &[] } else { &request.buffers[..] };
            // SAFETY: checked at the post, and registered for as long as the slot is busy.
            let payload = request.inline.take().unwrap_or_else(|| unsafe { memory::gather(source) });
            shared.wire.send(self.connection.peer_lid, &request.header, &payload);
            self.sends.fetches_in_flight += u8::from(fetch);
            self.sends.transmitted += 1;
        }
    }

    fn complete(&mut self, status: u32, shared: &mut Shared) {
        let sequence = self.sends.completed;
        self.sends.completed += 1;
        let request = self.sends.slot(sequence).expect("a posted request");
        if request.signalled || status != IBV_WC_SUCCESS {
            let frees = Frees::SendSlotsThrough(sequence);
            let mut completion = Completion::new(shared.a_little_later(), frees, self.number, request.wr_id);
            completion.entry.status = status;
            // A failed completion has no valid opcode.
            completion.entry.opcode =
                if status == IBV_WC_SUCCESS { request.completion_opcode } else { u32::MAX };
            if status == IBV_WC_SUCCESS && is_fetch(request.header.opcode) {
                completion.entry.byte_len = request.header.length;
            }
            shared.cq(self.send_cq).push(completion);
        }
    }
}
