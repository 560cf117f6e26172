//! Packets and RDMA over reliable connections.

mod budget;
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
mod transfers;
mod trial;

use std::collections::VecDeque;
use std::time::Instant;

pub use self::open::{open, survey};

use self::budget::Budget;
use self::completions::Polled;
use self::connection::Connection;
use self::credits::Pool;
use self::objects::{Domain, Queues};
use self::ports::Port;
use self::registration::Registrations;
use self::requests::{PREFIX, Prepared};
use self::slots::{RECEIVE_SLOTS, SLOT, Slots};
use super::routes::Reach;
use super::{
    Abilities, Access, Event, Fetching, Header, Link, Loan, Packet, Posted, RdmaPort, RemoteAddress,
    SHORT_TRANSFER, Ticket, Transfer,
};
use crate::memory::{Source, Span};
use crate::placement::Placement;
use crate::settings::{Settings, Transport};

/// Below this, a delivery saves less than its extra packet costs.
const DELIVERED_FROM: usize = 8 << 10;
/// Signalled requests in flight over all connections. An overrun would kill the completion queue.
const SIGNALLED_LIMIT: usize = 1024;

/// Fields drop in order: the connections before the queues and memory that they use.
pub struct Verbs {
    connections: Box<[Option<Box<Connection>>]>,
    /// For the atomics that this rank runs for peers without a connection, until the job knows whether it has any.
    loopback: Option<Connection>,
    pub budget: Budget,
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
    /// The requests of a batch, all for one peer, that are to share a doorbell.
    chained: Vec<Prepared>,
    connecting: Vec<usize>,
    handshakes: VecDeque<(usize, Vec<u8>)>,
    /// Peers whose credits found the send queue full.
    owing: Vec<usize>,
    to_flush: Vec<usize>,
}

impl Verbs {
    fn new(port: Port, settings: &Settings, placement: &Placement) -> Result<Box<Self>, String> {
        let (rank, size) = (placement.rank(), placement.size());
        let may_fall_back = settings.transport != Some(Transport::Verbs);
        let receives = RECEIVE_SLOTS.min(port.device.max_srq_wr as usize);
        let signal_room = SIGNALLED_LIMIT.min((port.device.max_cqe as usize).saturating_sub(receives));
        let queues = Domain::new(&port, settings)
            .and_then(|domain| Queues::new(domain, receives, receives + signal_room))
            .map_err(|cause| {
                registration::explain(&format!("make queues on {}", port.facts.device), &cause)
            })?;
        let mut verbs = Box::new(Self {
            connections: (0..size).map(|_| None).collect(),
            loopback: None,
            budget: Budget::new(port.device.max_qp as usize, placement.host_ranks().len(), may_fall_back),
            slots: Slots::new(&queues.domain, size)?,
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
            chained: Vec::new(),
            connecting: Vec::new(),
            handshakes: VecDeque::new(),
            owing: Vec::new(),
            to_flush: Vec::new(),
        });
        (0..receives as u16).for_each(|slot| verbs.post_receive(slot));
        if verbs.port.has_atomics() {
            verbs.loopback =
                Some(verbs.create_with_room().map_err(|cause| verbs.explain_creation(rank, &cause))?);
        }
        Ok(verbs)
    }

    #[inline(always)]
    fn connection(&mut self, peer: usize) -> &mut Connection {
        self.connections[peer].as_mut().expect("traffic implies a connection")
    }

    pub fn port(&self) -> &RdmaPort {
        &self.port.facts
    }

    pub fn reach(&self) -> Reach {
        Reach {
            group: 0,
            fabric: if self.port.facts.link_layer == "Ethernet" { 2 } else { 1 },
            largest_message: self.port.link.max_msg_sz,
            has_atomics: self.port.has_atomics().into(),
        }
    }

    /// Shares the receive slots among `senders`, and adopts the job's smallest message limit.
    pub fn plan(&mut self, senders: usize, largest_message: usize, runs_atomics: bool) {
        self.pool = Pool::new(self.receives, senders);
        self.largest_message = largest_message;
        if let Some(connection) = self.loopback.take().filter(|_| runs_atomics) {
            self.connecting.push(self.rank as usize);
            self.greet(self.rank as usize, connection);
        }
    }

    pub fn is_ready(&self, peer: usize) -> bool {
        self.connections[peer].as_ref().is_some_and(|connection| connection.is_ready)
    }

    pub fn connects_lazily(&self) -> bool {
        self.settings.connects_lazily(self.connections.len())
    }
}

impl Link for Verbs {
    const POLL_COST: usize = 8;

    fn abilities(&self, _: usize) -> Abilities {
        Abilities {
            eager_limit: 128 << 10,
            shares_memory: false,
            senders_copy_faster: false,
            reaches_regions: true,
            fetching: Fetching::Nothing,
        }
    }

    fn fragment(&self, _: usize) -> usize {
        SLOT.min(self.largest_message) - PREFIX
    }

    #[inline(always)]
    fn try_send(&mut self, to: usize, header: Header, payload: Source) -> bool {
        self.try_inline_send(to, header, payload) || self.try_staged_send(to, header, payload, false)
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        self.next_completion()
    }

    #[inline(always)]
    fn release(&mut self, packet: &Packet) {
        self.repost_receive(packet.source);
    }

    fn expose(&mut self, _: usize, loan: Loan, ticket: Ticket) -> Option<RemoteAddress> {
        let Loan::Incoming(into) = loan else { return None };
        if into.len() >= DELIVERED_FROM {
            self.pin(into.source(), Access::RemoteWrite, ticket);
        }
        let key = self.registrations.pinned(ticket.operation)?.rkey;
        Some(RemoteAddress { address: into.start() as u64, key: key.into() })
    }

    fn conceal(&mut self, operation: u32) -> bool {
        self.registrations.unpin(operation);
        true
    }

    fn try_transfer(&mut self, peer: usize, transfer: &mut Transfer, is_batched: bool) -> Posted {
        let may_wait = !is_batched && transfer.rest().len() <= SHORT_TRANSFER;
        if may_wait && self.awaits_a_batch(peer, transfer.ticket) {
            Posted::Later
        } else {
            self.post_transfer(peer, transfer, is_batched)
        }
    }

    #[inline(always)]
    fn try_short_put(&mut self, peer: usize, data: Source, remote: RemoteAddress, ticket: Ticket) -> bool {
        !self.awaits_a_batch(peer, ticket) && self.try_inline_put(peer, data, remote, ticket.operation)
    }

    fn end_batch(&mut self) {
        self.post_chain();
    }

    #[inline]
    fn start_flush(&mut self, except: impl Fn() -> Option<usize>) -> bool {
        !self.to_flush.is_empty() && self.want_flushes(except())
    }

    fn flushing(&mut self) -> Option<usize> {
        self.post_flushes()
    }

    fn register(&mut self, memory: Span<'static>, access: Access) -> Result<Option<u64>, String> {
        self.register_block(memory.source(), access).map(|key| Some(key.into()))
    }

    fn end_scope(&mut self, scope: u32) {
        self.registrations.end_scope(scope);
    }

    fn is_connected(&self, peer: usize) -> bool {
        self.connections[peer].is_some()
    }

    fn attend(&mut self) {
        self.check_events_if_due();
    }
}
