//! A port that goes down and comes back, and how long a queue pair bears with that.

use crate::{nic::Shared, queue_pair::Connection, settings::SETTINGS};
use rdma_sys::ibv_event_type::{IBV_EVENT_PORT_ACTIVE, IBV_EVENT_PORT_ERR};
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub enum Outage {
    Ahead,
    Until(Instant),
    Over,
}

impl Shared {
    pub fn start_outage(&mut self) {
        if let (Outage::Ahead, Some(time), 1) = (self.outage, SETTINGS.down_time, self.wire.lid) {
            self.outage = Outage::Until(Instant::now() + time);
            self.events.push(IBV_EVENT_PORT_ERR as u32, 1);
        }
    }

    /// Packets wait meanwhile, as if they were resent.
    pub fn is_port_down(&mut self) -> bool {
        let Outage::Until(end) = self.outage else { return false };
        if !self.has_come(end) {
            return true;
        }
        self.outage = Outage::Over;
        self.events.push(IBV_EVENT_PORT_ACTIVE as u32, 1);
        false
    }
}

impl Connection {
    /// From a request's first try to its last. `None` without an outage, since this NIC, unlike a real
    /// one, is also silent while its process is stopped.
    pub fn retry_time(&self) -> Option<Duration> {
        let each = Duration::from_nanos(4096 << self.timeout);
        (SETTINGS.down_time.is_some() && self.timeout > 0).then(|| each * self.retries.into())
    }
}
