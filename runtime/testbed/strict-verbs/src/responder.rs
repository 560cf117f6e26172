//! The receiving half of a queue pair: carries out the peer's requests.

use crate::completion::{Completion, Frees};
use crate::memory::{self, LOCAL_WRITE, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE};
use crate::nic::Shared;
use crate::queue_pair::QueuePair;
use crate::requester::{is_atomic, is_fetch};
use crate::settings::SETTINGS;
use crate::wire::{DONE, GONE, Header, Packet};
use rdma_sys::{ibv_qp_state::*, ibv_sge, ibv_wc_flags, ibv_wc_opcode::IBV_WC_RECV, ibv_wr_opcode::*};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Part of a write that is acknowledged but not yet in memory.
struct Hidden {
    due: Instant,
    rkey: u32,
    address: u64,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Responder {
    arrived: VecDeque<Packet>,
    reads: VecDeque<(Instant, Header)>,
    hidden: VecDeque<Hidden>,
}

impl Responder {
    pub fn hides(&self, rkey: u32) -> bool {
        self.hidden.iter().any(|write| write.rkey == rkey)
    }

    pub fn reveal_writes(&mut self) {
        self.reveal_while(|_| true);
    }

    fn reveal_while(&mut self, mut ready: impl FnMut(Instant) -> bool) {
        while let Some(write) = self.hidden.front().filter(|write| ready(write.due)) {
            // SAFETY: checked on arrival, and deregistering reveals a region's writes first.
            unsafe { memory::place(write.address, &write.bytes) };
            self.hidden.pop_front();
        }
    }

    /// Ends the service of a queue pair that is destroyed or in error.
    pub fn shut_down(&mut self, shared: &mut Shared) {
        self.reveal_writes();
        let reads = self.reads.drain(..).map(|(_, header)| header);
        for header in reads.chain(self.arrived.drain(..).map(|packet| packet.header)) {
            answer(shared, &header, GONE, &[]);
        }
    }
}

pub fn answer(shared: &mut Shared, request: &Header, opcode: u32, payload: &[u8]) {
    let header = Header { opcode, sequence: request.sequence, to_qp: request.from_qp, ..Header::default() };
    shared.wire.send(request.from_lid, &header, payload);
}

impl QueuePair {
    pub fn take_request(&mut self, packet: Packet) {
        let (own, header) = (&self.connection, &packet.header);
        let Header { from_lid, from_qp, .. } = *header;
        if own.state != IBV_QPS_ERR {
            require!(own.state >= IBV_QPS_RTR, "LID {from_lid} sent to a QP that is not yet RTR");
            require!(
                (from_lid, from_qp) == (own.peer_lid, own.peer_qp),
                "QP {from_qp} of LID {from_lid} sent to a QP that is connected elsewhere"
            );
            let pkey = header.pkey as u16;
            require!((pkey ^ own.pkey) & 0x7fff == 0, "LID {from_lid} is in another partition");
            require!((pkey | own.pkey) & 0x8000 != 0, "LID {from_lid} and this end are both limited members");
            require!(header.first_psn == own.receive_psn, "sq_psn of LID {from_lid} differs from rq_psn");
            require!(header.mtu == own.mtu, "path_mtu of LID {from_lid} differs from this end's");
            require!(
                !is_fetch(header.opcode) || header.read_depth <= own.responder_depth,
                "max_rd_atomic of LID {from_lid} is above max_dest_rd_atomic"
            );
        }
        self.responder.arrived.push_back(packet);
    }

    pub fn serve(&mut self, shared: &mut Shared) {
        if self.faults.is_dead {
            return;
        }
        if self.connection.state == IBV_QPS_ERR {
            return self.responder.shut_down(shared);
        }
        while self.deliver_repeats(shared)
            && let Some(packet) = self.responder.arrived.pop_front()
        {
            match packet.header.opcode {
                IBV_WR_RDMA_WRITE => self.write(packet, shared),
                IBV_WR_RDMA_READ => {
                    // An empty read never touches the bus, and so pushes nothing.
                    if packet.header.length > 0 {
                        self.responder.reveal_writes();
                    }
                    self.responder.reads.push_back((shared.a_little_later(), packet.header));
                }
                opcode if is_atomic(opcode) => self.atomic(&packet.header, shared),
                _ if self.receive(&packet, shared) => {
                    answer(shared, &packet.header, DONE, &[]);
                    self.count_towards_faults(packet, shared);
                }
                _ => {
                    self.responder.arrived.push_front(packet);
                    break;
                }
            }
        }
        while self.responder.reads.front().is_some_and(|&(due, _)| shared.has_come(due)) {
            self.finish_read(shared);
        }
        self.responder.reveal_while(|due| shared.has_come(due));
    }

    fn check_access(&self, header: &Header, access: u32, shared: &Shared) {
        require!(self.connection.access & access != 0, "the target QP lacks access {access:#x}");
        shared.memory.check_remote(self.pd, header.rkey, header.address, header.length, access);
    }

    fn write(&mut self, Packet { header, payload: mut head }: Packet, shared: &mut Shared) {
        self.check_access(&header, REMOTE_WRITE, shared);
        self.faults.tamper_with(&mut head);
        let Header { address, rkey, .. } = header;
        if shared.memory.is_relaxed(rkey) && shared.random.bool() {
            // SAFETY: just checked.
            unsafe { memory::place(address, &head) };
            return answer(shared, &header, DONE, &[]);
        }
        let middle = address + shared.random.u64(..=head.len() as u64 / 2);
        let cut = (middle.next_multiple_of(8) - address).min(head.len() as u64);
        let tail = head.split_off(cut as usize);
        let longest = SETTINGS.hide_us;
        for (address, bytes, range) in
            [(address + cut, tail, longest / 2..=longest * 3 / 4), (address, head, longest * 3 / 4..=longest)]
        {
            let due = Instant::now() + Duration::from_micros(shared.random.u64(range));
            if !bytes.is_empty() {
                self.responder.hidden.push_back(Hidden { due, rkey, address, bytes });
            }
        }
        let overtakes_a_read = !self.responder.reads.is_empty() && shared.random.bool();
        if overtakes_a_read {
            self.responder.reveal_writes();
        }
        answer(shared, &header, DONE, &[]);
    }

    fn finish_read(&mut self, shared: &mut Shared) {
        let (_, header) = self.responder.reads.pop_front().expect("a waiting read");
        self.check_access(&header, REMOTE_READ, shared);
        // SAFETY: just checked.
        let bytes =
            unsafe { memory::gather(&[ibv_sge { addr: header.address, length: header.length, lkey: 0 }]) };
        answer(shared, &header, DONE, &bytes);
    }

    fn atomic(&mut self, header: &Header, shared: &mut Shared) {
        while !self.responder.reads.is_empty() {
            self.finish_read(shared);
        }
        if !SETTINGS.signal_passes {
            self.responder.reveal_writes();
        }
        self.check_access(header, REMOTE_ATOMIC, shared);
        let word = header.address as *mut u64;
        // SAFETY: just checked, and the requester checked the alignment.
        let old = unsafe { word.read_volatile() };
        // What the CPU stores in this gap is lost.
        if shared.random.u8(..16) == 0 {
            std::thread::sleep(Duration::from_micros(20));
        }
        let new = match header.opcode {
            IBV_WR_ATOMIC_FETCH_AND_ADD => old.wrapping_add(header.compare_add),
            _ if old == header.compare_add => header.swap,
            _ => old,
        };
        // SAFETY: as above.
        unsafe { word.write_volatile(new) };
        answer(shared, header, DONE, &old.to_ne_bytes());
    }

    /// Returns false if the send must wait for a receive.
    pub fn receive(&mut self, Packet { header, payload }: &Packet, shared: &mut Shared) -> bool {
        let Header { from_lid, length, .. } = *header;
        let srq = shared.srq(self.srq);
        let (pd, Some(receive)) = (srq.pd, srq.posted.pop_front()) else {
            require!(SETTINGS.allow_rnr, "receiver not ready for a send from LID {from_lid}");
            return false;
        };
        let room = memory::total_length(&receive.buffers);
        require!(room >= length.into(), "over-long message: {length} bytes for a receive of {room}");
        shared.memory.check_local(pd, &receive.buffers, LOCAL_WRITE);
        self.responder.reveal_writes();
        // SAFETY: just checked.
        unsafe { memory::scatter(&receive.buffers, payload) };
        let mut completion =
            Completion::new(shared.a_little_later(), Frees::ReceiveSlot, self.number, receive.wr_id);
        completion.entry.opcode = IBV_WC_RECV;
        completion.entry.byte_len = length;
        if header.opcode == IBV_WR_SEND_WITH_IMM {
            completion.entry.wc_flags = ibv_wc_flags::IBV_WC_WITH_IMM.0;
            completion.entry.imm_data_invalidated_rkey_union.imm_data = header.immediate;
        }
        let cq = shared.cq(self.receive_cq);
        cq.push(completion);
        let receives = cq.entries.iter().filter(|completion| matches!(completion.frees, Frees::ReceiveSlot));
        let unread = receives.map(|completion| u64::from(completion.entry.byte_len)).sum();
        shared.counts.most_unread = shared.counts.most_unread.max(unread);
        true
    }
}
