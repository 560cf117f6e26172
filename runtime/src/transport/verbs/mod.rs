//! Packets and RDMA over reliable connections.

mod completions;
mod connection;
mod objects;
mod ports;
mod registration;
mod requests;
mod signalled;
mod slots;

use std::collections::VecDeque;
use std::rc::Rc;

use self::connection::Connection;
use self::objects::{Domain, Queues};
use self::ports::Port;
use self::registration::Registrations;
use self::requests::{PREFIX, Prefix};
use self::slots::{RECEIVE_SLOTS, SLOT, Slots};
use super::{
    Access, Event, Header, MemoryRegion, Network, NicInfo, NicSettings, Packet, Rdma, RdmaPort, RdmaSurvey,
    RemoteAddress,
};
use crate::memory::{Arena, Span};

/// Signalled requests in flight over all connections. An overrun would kill the completion queue.
const SIGNALLED_LIMIT: usize = 1024;
/// Below this many credits a ping-pong could no longer return them all on its replies.
const SMALLEST_WINDOW: usize = 4;
/// Credits travel as one byte.
const LARGEST_WINDOW: usize = 128;

pub fn survey(settings: &NicSettings) -> RdmaSurvey {
    let (found, chosen) = ports::find(settings);
    RdmaSurvey { ports: found.into_iter().map(|port| port.facts).collect(), chosen }
}

/// Fields drop in order: the connections before the queues and memory that they use.
pub struct Verbs {
    connections: Box<[Option<Box<Connection>>]>,
    queues: Queues,
    slots: Slots,
    registrations: Registrations,
    port: Port,
    settings: NicSettings,
    partition_index: u16,
    rank: u32,
    receives: usize,
    /// Packets that each peer may have on their way here.
    window: u32,
    largest_message: usize,
    signal_room: usize,
    /// The receive slot of the latest packet.
    held: u16,
    connecting: Vec<usize>,
    greetings: VecDeque<(usize, Vec<u8>)>,
    /// Peers whose credits found the send queue full.
    owing: Vec<usize>,
    to_flush: Vec<usize>,
}

/// `arena` must outlive the result.
pub fn open(
    settings: &NicSettings,
    rank: usize,
    size: usize,
    arena: &mut Arena,
) -> Result<Box<Verbs>, String> {
    if size > Prefix::RANKS {
        return Err(format!("it serves at most {} ranks.", Prefix::RANKS));
    }
    registration::raise_limit();
    let (mut found, chosen) = ports::find(settings);
    let port = found.swap_remove(chosen?);
    let name = &port.facts.device;
    let partition_index = settings.partition_key.map_or(Ok(0), |key| {
        let missing = || format!("{name} is not in partition {key:#x}. Correct or unset SPMD_PKEY.");
        ports::partition_index(&port, key).ok_or_else(missing)
    })?;
    if port.device.max_srq_wr <= 0 {
        return Err(format!("{name} has no shared receive queues. Use the transport mpi."));
    }
    let receives = RECEIVE_SLOTS.min(port.device.max_srq_wr as usize);
    let signal_room = SIGNALLED_LIMIT.min((port.device.max_cqe as usize).saturating_sub(receives));
    let queues = Domain::new(port.context.clone(), port.has_atomics())
        .and_then(|domain| Queues::new(domain, receives, receives + signal_room))
        .map_err(|cause| registration::explain(&format!("make queues on {name}"), &cause))?;
    let mut verbs = Box::new(Verbs {
        connections: (0..size).map(|_| None).collect(),
        slots: Slots::new(&queues.domain, arena, size)?,
        queues,
        registrations: Registrations::default(),
        largest_message: port.link.max_msg_sz as usize,
        port,
        settings: settings.clone(),
        partition_index,
        rank: rank as u32,
        receives,
        window: 0,
        signal_room,
        held: 0,
        connecting: Vec::new(),
        greetings: VecDeque::new(),
        owing: Vec::new(),
        to_flush: Vec::new(),
    });
    (0..receives as u16).for_each(|slot| verbs.post_receive(slot));
    Ok(verbs)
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
        fn release(self: &mut Self, packet: &Packet);
        unsafe fn try_rdma(self: &mut Self, peer: usize, kind: Rdma, local: Span, mr: Option<&MemoryRegion>, remote: RemoteAddress, token: u32) -> Option<usize>;
        unsafe fn try_inline_put(self: &mut Self, peer: usize, data: Span, remote: RemoteAddress, token: u32) -> bool;
        fn needs_flush(self: &Self) -> bool;
        fn flush(self: &mut Self, except: Option<usize>) -> Option<usize>;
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

    /// With very many senders more credits are out than there are slots. Should they all be used
    /// at once, the NICs' receiver-not-ready retries absorb the excess.
    fn plan(&mut self, senders: usize, largest_message: usize) {
        self.window = (self.receives / senders.max(1)).clamp(SMALLEST_WINDOW, LARGEST_WINDOW) as u32;
        self.largest_message = largest_message;
    }

    fn largest_payload(&self) -> usize {
        SLOT.min(self.largest_message) - PREFIX
    }
}

impl Verbs {
    #[inline(always)]
    fn connection(&mut self, peer: usize) -> &mut Connection {
        self.connections[peer].as_mut().expect("traffic implies a connection")
    }
}
