//! Packets and RDMA over reliable connections.

mod completions;
mod connection;
mod credits;
mod events;
mod flush;
mod handshake;
mod networks;
mod objects;
mod open;
mod partition;
mod ports;
mod probe;
mod registration;
mod requests;
mod signalled;
mod slots;
mod spread;
mod trial;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

pub use self::open::{open, survey};

use self::completions::Polled;
use self::connection::Connection;
use self::credits::Pool;
use self::objects::{Domain, Queues};
use self::ports::Port;
use self::registration::Registrations;
use self::requests::{PREFIX, Work};
use self::slots::{RECEIVE_SLOTS, SLOT, Slots};
use super::{
    Access, Event, Flush, Header, MemoryRegion, Network, NicInfo, Packet, Rdma, RdmaPort, RemoteAddress,
};
use crate::memory::{Arena, Span};
use crate::settings::Settings;

/// Signalled requests in flight over all connections. An overrun would kill the completion queue.
const SIGNALLED_LIMIT: usize = 1024;

/// Fields drop in order: the connections before the queues and memory that they use.
pub struct Verbs {
    connections: Box<[Option<Box<Connection>>]>,
    queues: Queues,
    slots: Slots,
    registrations: Registrations,
    port: Port,
    settings: Settings,
    partition_index: u16,
    events_checked: Option<Instant>,
    rank: u32,
    receives: usize,
    pool: Pool,
    largest_message: usize,
    signal_room: usize,
    polled: Polled,
    /// The peer whose requests are being chained, and those so far.
    chain: Option<usize>,
    chained: Vec<Work>,
    connecting: Vec<usize>,
    greetings: VecDeque<(usize, Vec<u8>)>,
    /// Peers whose credits found the send queue full.
    owing: Vec<usize>,
    to_flush: Vec<usize>,
}

impl Verbs {
    fn new(
        port: Port,
        settings: &Settings,
        rank: usize,
        size: usize,
        arena: &mut Arena,
    ) -> Result<Box<Self>, String> {
        let receives = RECEIVE_SLOTS.min(port.device.max_srq_wr as usize);
        let signal_room = SIGNALLED_LIMIT.min((port.device.max_cqe as usize).saturating_sub(receives));
        let queues = Domain::new(&port, settings)
            .and_then(|domain| Queues::new(domain, receives, receives + signal_room))
            .map_err(|cause| {
                registration::explain(&format!("make queues on {}", port.facts.device), &cause)
            })?;
        let mut verbs = Box::new(Self {
            connections: (0..size).map(|_| None).collect(),
            slots: Slots::new(&queues.domain, arena, size)?,
            queues,
            registrations: Registrations::default(),
            largest_message: port.link.max_msg_sz as usize,
            partition_index: partition::choose(&port, settings.partition_key)?,
            port,
            settings: settings.clone(),
            events_checked: None,
            rank: rank as u32,
            receives,
            pool: Pool::default(),
            signal_room,
            polled: Polled::new(),
            chain: None,
            chained: Vec::new(),
            connecting: Vec::new(),
            greetings: VecDeque::new(),
            owing: Vec::new(),
            to_flush: Vec::new(),
        });
        (0..receives as u16).for_each(|slot| verbs.post_receive(slot));
        Ok(verbs)
    }

    #[inline(always)]
    fn connection(&mut self, peer: usize) -> &mut Connection {
        self.connections[peer].as_mut().expect("traffic implies a connection")
    }
}

/// The files beside this one have these methods' bodies, under the same names.
macro_rules! delegate {
    (@name $(unsafe)? fn $name:ident) => { Self::$name };
    ($($($keyword:ident)+ ($this:ident: $receiver:ty $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        #[allow(unsafe_op_in_unsafe_fn, reason = "the conditions are the trait's")]
        $($keyword)+ ($this: $receiver $(, $argument: $type)*) $(-> $result)? {
            delegate!(@name $($keyword)+)($this $(, $argument)*)
        }
    )*};
}

impl Network for Verbs {
    delegate! {
        fn connect(self: &mut Self, peer: usize);
        fn connecting(self: &Self) -> Option<usize>;
        fn next_greeting(self: &mut Self) -> Option<(usize, Vec<u8>)>;
        fn greet(self: &mut Self, greeting: &Packet);
        unsafe fn try_send(self: &mut Self, to: usize, header: Header, payload: Span) -> bool;
        fn poll(self: &mut Self) -> Option<Event>;
        fn release(self: &mut Self, source: usize);
        unsafe fn try_rdma(self: &mut Self, peer: usize, kind: Rdma, local: Span, mr: Option<&MemoryRegion>, remote: RemoteAddress, token: u32) -> Option<usize>;
        unsafe fn try_inline_put(self: &mut Self, peer: usize, data: Span, remote: RemoteAddress, token: u32) -> bool;
        fn start_chain(self: &mut Self, peer: usize);
        fn post_chain(self: &mut Self);
        fn needs_flush(self: &Self) -> bool;
        fn flush(self: &mut Self, except: Option<usize>) -> Option<usize>;
        fn start_flushes(self: &mut Self) -> Vec<Flush>;
        fn is_flushed(self: &mut Self, flush: Flush) -> bool;
        fn register_owned(self: &mut Self, span: Span, access: Access) -> Result<u32, String>;
        fn deregister_owned(self: &mut Self, start: *mut u8);
        fn register_lent(self: &mut Self, span: Span, access: Access, scope: Option<u32>) -> Option<Rc<MemoryRegion>>;
        fn end_scope(self: &mut Self, scope: u32);
    }

    fn port(&self) -> &RdmaPort {
        &self.port.facts
    }

    fn info(&self) -> NicInfo {
        NicInfo {
            fabric: if self.port.facts.link_layer == "Ethernet" { 2 } else { 1 },
            largest_message: self.port.link.max_msg_sz,
            atomics: self.port.has_atomics().into(),
        }
    }

    fn check_events(&mut self) {
        self.check_events_if_due();
    }

    fn is_connected(&self, peer: usize) -> bool {
        self.connections[peer].is_some()
    }

    #[inline(always)]
    fn requests_in_flight(&self, peer: usize) -> usize {
        self.connections[peer].as_ref().map_or(0, |connection| connection.in_flight())
    }

    fn plan(&mut self, senders: usize, largest_message: usize) {
        self.pool = Pool::new(self.receives, senders);
        self.largest_message = largest_message;
    }

    fn largest_payload(&self) -> usize {
        SLOT.min(self.largest_message) - PREFIX
    }
}
