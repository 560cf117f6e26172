//! The state of one reliable connection.

use rdma_sys::ibv_qp;

use super::credits::Credits;
use super::flush::Flushes;
use super::objects::Owned;
use super::signalled::SignalQueue;
use crate::transport::RemoteAddress;

pub const LARGEST_INLINE: usize = 216;

pub struct Connection {
    pub qp: Owned<ibv_qp>,
    pub inline: usize,
    pub depth: u32,
    pub is_ready: bool,
    /// Send slots that are surely free: none until both ends are ready.
    pub room: u32,
    pub unsignalled: u32,
    pub signalled: SignalQueue,
    pub credits: Credits,
    pub packets_sent: u32,
    pub packets_received: u32,
    /// The latest put, if nothing has flushed it yet.
    pub unflushed: Option<RemoteAddress>,
    pub flushes: Flushes,
    pub listed_for_flush: bool,
}

impl Connection {
    /// At least so many requests will be retired without another being posted.
    #[inline(always)]
    pub fn in_flight(&self) -> usize {
        self.signalled.len().saturating_sub(self.unsignalled as usize)
    }

    pub fn new(qp: Owned<ibv_qp>, inline: usize, depth: u32) -> Self {
        Self {
            qp,
            inline: inline.min(LARGEST_INLINE),
            depth,
            is_ready: false,
            room: 0,
            unsignalled: 0,
            signalled: SignalQueue::new(),
            credits: Credits::default(),
            packets_sent: 0,
            packets_received: 0,
            unflushed: None,
            flushes: Flushes::default(),
            listed_for_flush: false,
        }
    }
}
