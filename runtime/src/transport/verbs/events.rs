//! What a device reports only as an asynchronous event.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use rdma_sys::ibv_event_type::*;
use rdma_sys::{ibv_ack_async_event, ibv_async_event, ibv_context, ibv_get_async_event};

use super::Verbs;
use crate::job;

/// Each look is a system call.
const INTERVAL: Duration = Duration::from_millis(10);
const DRIVER: &str = "See `dmesg` for the driver's reason, or use the transport mpi";

/// An `ibv_async_event`, but for its Rust enum, which a newer driver's value would not fit.
#[repr(C)]
struct Event {
    element: Element,
    kind: u32,
}

#[repr(C)]
union Element {
    address: usize,
    port: c_int,
}

const _: () = assert!(size_of::<Event>() == size_of::<ibv_async_event>());

/// Takes and acknowledges an event, if one waits. Destroying its object would block otherwise.
///
/// # Safety
/// The context is open.
unsafe fn next(context: *mut ibv_context) -> Option<Event> {
    let mut event = Event { element: Element { address: 0 }, kind: 0 };
    // SAFETY: the caller's promise, and the layout is that of the C struct. No other thread reads
    // the descriptor, so the call does not block.
    unsafe {
        let mut ready = libc::pollfd { fd: (*context).async_fd, events: libc::POLLIN, revents: 0 };
        if libc::poll(&mut ready, 1, 0) <= 0 || ibv_get_async_event(context, (&raw mut event).cast()) != 0 {
            return None;
        }
        ibv_ack_async_event((&raw mut event).cast());
    }
    Some(event)
}

impl Verbs {
    pub(super) fn check_events_if_due(&mut self) {
        let now = Instant::now();
        if self.events_checked.is_none_or(|checked| now - checked >= INTERVAL) {
            self.events_checked = Some(now);
            self.check_events();
        }
    }

    pub(super) fn check_events(&mut self) {
        let (device, number) = (&self.port.facts.device, self.port.facts.number);
        let mut fault = None;
        // SAFETY: the port keeps its context open.
        while let Some(Event { element, kind }) = unsafe { next(self.port.context.raw) } {
            // SAFETY: all of the union was initialised, and both are plain integers.
            let (address, port) = unsafe { (element.address, element.port) };
            // The NIC resends meanwhile, and fails a transfer if the port stays down.
            if port == number.into() && kind == IBV_EVENT_PORT_ERR as u32 {
                job::say(format_args!(
                    "warning: {device}:{number} went down. Check its cable, its switch port, its interface \
                     and the subnet manager."
                ));
            }
            fault = fault.or_else(|| self.fault(kind, address));
        }
        if let Some(fault) = fault {
            job::abort(format_args!("{device}:{number}: {fault}. {DRIVER}."));
        }
    }

    /// What broke, if the event says that anything did.
    fn fault(&self, kind: u32, address: usize) -> Option<String> {
        let connection = |how: &str| {
            let mut connections = self.connections.iter();
            let peer =
                connections.position(|it| it.as_ref().is_some_and(|it| it.qp.raw as usize == address))?;
            Some(format!("the connection with rank {peer} {how}"))
        };
        match kind {
            _ if kind == IBV_EVENT_DEVICE_FATAL as u32 => Some("the device failed".into()),
            _ if kind == IBV_EVENT_CQ_ERR as u32 => Some("the completion queue overran or failed".into()),
            _ if kind == IBV_EVENT_SRQ_ERR as u32 => Some("the shared receive queue failed".into()),
            _ if kind == IBV_EVENT_QP_FATAL as u32 => connection("failed"),
            _ if kind == IBV_EVENT_QP_REQ_ERR as u32 => connection("got an invalid request"),
            _ if kind == IBV_EVENT_QP_ACCESS_ERR as u32 => {
                connection("was asked for memory out of its reach")
            }
            _ => None,
        }
    }
}
