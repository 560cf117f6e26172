//! Completion queues, and the shared receive queues whose slots they free.

use rdma_sys::{ibv_sge, ibv_wc};
use std::{collections::VecDeque, time::Instant};

/// What polling a completion frees.
#[derive(Clone, Copy)]
pub enum Frees {
    SendSlotsThrough(u64),
    ReceiveSlot,
    Nothing,
}

pub struct Completion {
    pub due: Instant,
    pub frees: Frees,
    pub entry: ibv_wc,
}

impl Completion {
    pub fn new(due: Instant, frees: Frees, qp_num: u32, wr_id: u64) -> Completion {
        // SAFETY: the struct holds only integers.
        let entry = ibv_wc { qp_num, wr_id, ..unsafe { std::mem::zeroed() } };
        Completion { due, frees, entry }
    }
}

pub struct CompletionQueue {
    pub capacity: usize,
    /// Earliest first.
    pub entries: VecDeque<Completion>,
}

impl CompletionQueue {
    pub fn push(&mut self, mut completion: Completion) {
        let capacity = self.capacity;
        require!(self.entries.len() < capacity, "CQ overrun: all {capacity} entries are unpolled");
        let queue = |c: &Completion| (c.entry.qp_num, matches!(c.frees, Frees::ReceiveSlot));
        if let Some(earlier) = self.entries.iter().rfind(|c| queue(c) == queue(&completion)) {
            completion.due = completion.due.max(earlier.due);
        }
        let position = self.entries.partition_point(|c| c.due <= completion.due);
        self.entries.insert(position, completion);
    }

    pub fn pop(&mut self, now: Instant) -> Option<Completion> {
        self.entries.front().filter(|completion| completion.due <= now)?;
        self.entries.pop_front()
    }
}

pub struct Receive {
    pub wr_id: u64,
    pub buffers: Vec<ibv_sge>,
}

pub struct ReceiveQueue {
    pub pd: u32,
    pub max_sge: u32,
    pub free_slots: u32,
    pub posted: VecDeque<Receive>,
}
