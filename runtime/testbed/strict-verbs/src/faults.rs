//! What a faulty device does, if a setting asks for it.

use crate::completion::{Completion, Frees};
use crate::nic::Shared;
use crate::queue_pair::QueuePair;
use crate::settings::SETTINGS;
use crate::wire::Packet;
use rdma_sys::{ibv_qp_state::IBV_QPS_ERR, ibv_wc_opcode::IBV_WC_SEND};
use std::{collections::VecDeque, time::Instant};

/// Late enough for a job to have started.
const RECEIVES_BEFORE_A_FAULT: usize = 100;
const LONG_WRITE: usize = 1000;

#[derive(Default)]
pub struct Faults {
    pub latest_wr_id: u64,
    /// Its peer hears nothing more, so that the event is the first sign.
    pub is_dead: bool,
    has_flipped: bool,
    receives: usize,
    to_repeat: VecDeque<Packet>,
}

impl Faults {
    pub fn tamper_with(&mut self, write: &mut [u8]) {
        if SETTINGS.flip_byte && write.len() >= LONG_WRITE && !std::mem::replace(&mut self.has_flipped, true)
        {
            write[write.len() / 2] ^= 0x10;
        }
    }
}

impl QueuePair {
    /// Takes each send that has been received.
    pub fn count_towards_faults(&mut self, packet: Packet, shared: &mut Shared) {
        self.faults.receives += 1;
        let Some(left) = RECEIVES_BEFORE_A_FAULT.checked_sub(self.faults.receives) else { return };
        if left < SETTINGS.repeat {
            self.faults.to_repeat.push_back(packet);
        }
        if left == 0 {
            shared.start_outage();
        }
        if left == 0 && shared.events.raise(self.address) {
            (self.connection.state, self.faults.is_dead) = (IBV_QPS_ERR, true);
        }
        if left == 0 && SETTINGS.stray_completion {
            let mut stray =
                Completion::new(Instant::now(), Frees::Nothing, self.number, self.faults.latest_wr_id);
            stray.entry.opcode = IBV_WC_SEND;
            shared.cq(self.send_cq).push(stray);
        }
    }

    /// Returns false if one must wait for a receive.
    pub fn deliver_repeats(&mut self, shared: &mut Shared) -> bool {
        while self.faults.receives == RECEIVES_BEFORE_A_FAULT
            && let Some(packet) = self.faults.to_repeat.pop_front()
        {
            if !self.receive(&packet, shared) {
                self.faults.to_repeat.push_front(packet);
                return false;
            }
        }
        true
    }
}
