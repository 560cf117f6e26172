//! Asynchronous events, and the exported calls that read them.

use crate::{nic::nic, settings::SETTINGS};
use libc::c_int;
use rdma_sys::{ibv_context, ibv_event_type::*};
use std::{collections::VecDeque, sync::LazyLock};

/// An `ibv_async_event` whose type may be one that `rdma-sys` does not know.
#[repr(C)]
pub struct Event {
    element: usize,
    kind: u32,
}

#[derive(Default)]
pub struct Events {
    waiting: VecDeque<Event>,
    pub unacknowledged: u32,
    was_raised: bool,
    /// No completion can be polled any more.
    pub is_silent: bool,
}

/// Readable while an event waits.
pub fn descriptor() -> c_int {
    // SAFETY: the call has no preconditions.
    static DESCRIPTOR: LazyLock<c_int> =
        LazyLock::new(|| unsafe { libc::eventfd(0, libc::EFD_SEMAPHORE | libc::EFD_CLOEXEC) });
    *DESCRIPTOR
}

impl Events {
    /// Raises the events of the settings, once. Tells whether they kill the queue pair at `qp`.
    pub fn raise(&mut self, qp: usize) -> bool {
        if std::mem::replace(&mut self.was_raised, true) {
            return false;
        }
        let mut kills = false;
        for &kind in &SETTINGS.events {
            let is = |kinds: &[u32]| kinds.contains(&kind);
            let of_port = is(&[IBV_EVENT_PORT_ERR as u32, IBV_EVENT_PORT_ACTIVE as u32]);
            kills |=
                is(&[IBV_EVENT_QP_FATAL as u32, IBV_EVENT_QP_REQ_ERR as u32, IBV_EVENT_QP_ACCESS_ERR as u32]);
            self.is_silent |=
                is(&[IBV_EVENT_CQ_ERR as u32, IBV_EVENT_SRQ_ERR as u32, IBV_EVENT_DEVICE_FATAL as u32]);
            self.push(kind, if of_port { SETTINGS.event_port as usize } else { qp });
        }
        kills
    }

    /// `element` is a port's number or an object's address.
    pub fn push(&mut self, kind: u32, element: usize) {
        self.waiting.push_back(Event { element, kind });
        // SAFETY: the descriptor is never closed.
        unsafe { libc::eventfd_write(descriptor(), 1) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_async_event(_: &ibv_context, out: *mut Event) -> c_int {
    let events = &mut nic().shared.events;
    let event = events.waiting.pop_front();
    let event = event.unwrap_or_else(|| violation!("ibv_get_async_event would block: poll async_fd first"));
    events.unacknowledged += 1;
    // SAFETY: the descriptor is never closed, and the caller passes room for an event.
    unsafe {
        libc::eventfd_read(descriptor(), &mut 0);
        out.write(event);
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_async_event(_: &Event) {
    let events = &mut nic().shared.events;
    require!(events.unacknowledged > 0, "acknowledging an event twice");
    events.unacknowledged -= 1;
}
