//! Messages, put and get, written once above the links.
//!
//! Every `unsafe fn` here that takes a [`Span`] has the same condition: the bytes stay valid, and
//! for a receive or a get free of references, until the operation has finished.

mod allocation;
mod atomic;
mod backoff;
mod bulk;
mod credit;
mod eager;
mod element;
mod ending;
mod heartbeat;
mod journal;
mod matching;
mod ops;
mod outbox;
mod puts;
mod receive;
mod rendezvous;
mod rma;
mod shortcut;
mod wire;
mod withdrawal;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

pub use atomic::{ADDS_PER_PACKET, Atomic, AtomicKind};
pub use backoff::Backoff;
pub use element::{Element, plain_name, with_fixed_width, wrong_type};
pub use heartbeat::{Awaited, Stage};
pub use journal::{CallWords, Journal};
pub use matching::Pattern;
pub use ops::{OpId, Ops, ScopeId};
pub use puts::Epoch;
use rustc_hash::FxHashMap;
pub use shortcut::{Wanted, Watched};
pub use wire::Control;

use self::atomic::Operands;
use self::bulk::Landing;
use self::credit::Credits;
use self::element::Elements;
use self::ending::Unreceived;
use self::heartbeat::{Heartbeat, Liveness};
use self::journal::Journals;
use self::matching::Mailboxes;
use self::ops::{Action, Step};
use self::outbox::Outbox;
use self::receive::{Assembly, Message, Unexpected};
use self::rendezvous::{Origin, Rendezvous};
use self::wire::{Eager, Fragment};
use crate::memory::Arena;
use crate::placement::Placement;
use crate::transport::{Event, Links, Network, Packet, Route};
use crate::{Result, job};

/// The number that a sender puts on a message, and a receiver may select by.
pub type Tag = u32;

/// What is known of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The rank that sent it.
    pub source: usize,
    /// Its tag.
    pub tag: Tag,
    /// Its length in bytes.
    pub bytes: usize,
    /// What it was sent as.
    pub(crate) element: Element,
}

/// Messages of different contexts never match each other. Each team has one for its users' messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Context(pub u32);

impl Context {
    pub const WORLD: Self = Self(0);
    /// For the collectives of all teams, which their tags keep apart.
    pub const COLLECTIVE: Self = Self(1);
    pub const FIRST_TEAM: Self = Self(2);
}

/// What a message says of itself, beside its length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Envelope {
    pub context: Context,
    pub tag: u64,
    pub element: Element,
}

impl Envelope {
    #[inline(always)]
    pub fn of_collective(tag: u64, element: Element) -> Self {
        Self { context: Context::COLLECTIVE, tag, element }
    }
}

/// Payloads up to this size fit a descriptor, so they are counted and not weighed.
const TINY: usize = 40;

struct Peer {
    outbox: Outbox,
    credits: Credits,
    assembly: Assembly,
    /// Puts and adds that went as packets, oldest first, until the peer says that they have landed.
    puts: VecDeque<OpId>,
    heartbeat: Heartbeat,
    /// How many names of element types it has been sent.
    names_sent: usize,
}

impl Peer {
    fn new(credits: Credits) -> Box<Self> {
        Box::new(Self {
            outbox: Outbox::default(),
            credits,
            assembly: Assembly::default(),
            puts: VecDeque::new(),
            heartbeat: Heartbeat::default(),
            names_sent: 0,
        })
    }
}

/// The peers that this rank has dealt with.
struct Peers(Box<[Option<Box<Peer>>]>);

impl Peers {
    #[inline]
    fn get(&mut self, rank: usize) -> &mut Peer {
        #[cold]
        fn new(size: usize) -> Box<Peer> {
            Peer::new(Credits::new(size))
        }
        let size = self.0.len();
        self.0[rank].get_or_insert_with(|| new(size))
    }
}

/// Fields drop in order: whatever the NIC can reach is deregistered before the arena is unmapped.
pub struct Engine {
    rank: usize,
    size: usize,
    ops: Ops,
    links: Links,
    arena: Arena,
    liveness: Liveness,
    /// `Published` and `Taken` packets, for the layer above.
    notices: VecDeque<Control>,
    mailboxes: Mailboxes<Message>,
    landings: FxHashMap<OpId, Landing>,
    /// The landings that have not been started.
    early: Vec<OpId>,
    journals: Journals,
    unreceived: Unreceived,
    /// The peers that have yet to answer a `Fence`.
    fences: BTreeSet<usize>,
    operands: Operands,
    elements: Elements,
    peers: Peers,
    /// Peers with something in their outbox.
    backlog: Vec<usize>,
    /// Queued packets that a peer's operation waits for.
    replies_queued: usize,
}

impl Engine {
    pub fn new(placement: &Placement, links: Links, arena: Arena, timeout: Option<Duration>) -> Self {
        let (rank, size) = (placement.rank(), placement.size());
        Self {
            rank,
            size,
            ops: Ops::default(),
            links,
            arena,
            liveness: Liveness::new(timeout, placement.is_oversubscribed(), placement.hosts().clone()),
            notices: VecDeque::new(),
            mailboxes: Mailboxes::new(size),
            landings: FxHashMap::default(),
            early: Vec::new(),
            journals: Journals::default(),
            unreceived: Unreceived::default(),
            fences: BTreeSet::new(),
            operands: Operands::default(),
            elements: Elements::default(),
            peers: Peers((0..size).map(|peer| (peer == rank).then(|| Peer::new(Credits::none()))).collect()),
            backlog: Vec::new(),
            replies_queued: 0,
        }
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub fn route(&self, rank: usize) -> Route {
        self.links.route(rank)
    }

    #[inline(always)]
    pub fn ops(&mut self) -> &mut Ops {
        &mut self.ops
    }

    /// Ends the innermost scope, whose operations have finished, with its first unclaimed error.
    #[inline]
    pub fn close_scope(&mut self, scope: ScopeId) -> Result<()> {
        if let Some(nic) = self.links.any_nic() {
            nic.end_scope(scope);
        }
        self.ops.close_scope(scope)
    }

    #[inline(always)]
    pub fn notices(&mut self) -> &mut VecDeque<Control> {
        &mut self.notices
    }

    /// A peer whose connection is under way.
    pub fn connecting(&mut self) -> Option<usize> {
        self.links.any_nic()?.connecting()
    }

    /// Makes the next poll look in the places that most polls skip.
    pub fn look_everywhere(&mut self) {
        self.links.look_everywhere();
        self.land_early(None);
    }

    /// Collective. Afterwards no rank needs anything more from this one.
    pub fn close(&mut self) {
        self.links.close();
    }

    /// Handles at most one arrival, so that a wait ends before it takes in messages whose receives
    /// are about to be posted. Tells whether any work was done.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let arrived = self.links.poll().is_some_and(|event| self.dispatch(event));
        let worked = arrived | (!self.backlog.is_empty() && self.drain_backlog());
        self.liveness.worked |= worked;
        worked
    }

    /// Acts on the latest poll's event. Tells whether that was work.
    #[inline(always)]
    fn dispatch(&mut self, event: Event) -> bool {
        let packet = match event {
            Event::Packet(packet) => packet,
            Event::Completed(op) => {
                self.ops.finish(op);
                return true;
            }
            Event::Transferred(op) => {
                self.on_transferred(op);
                return true;
            }
        };
        // SAFETY: the packet is released only afterwards.
        let worked = unsafe { self.handle(&packet) };
        self.links.release(&packet);
        if let (Route::Shm(neighbour), true) = (self.links.route(packet.source), self.ops.in_a_scope()) {
            self.receive_run(packet.source, neighbour as usize);
        }
        worked
    }

    /// # Safety
    /// The packet's payload is valid.
    #[inline(always)]
    unsafe fn handle(&mut self, packet: &Packet) -> bool {
        let Some(eager) = Eager::decode(packet.header) else {
            // SAFETY: the caller's promise.
            return unsafe { self.handle_other(packet) }.unwrap_or_else(|| self.reject(packet));
        };
        // SAFETY: the caller's promise.
        unsafe { self.on_eager(packet.source, eager, packet.payload) };
        true
    }

    /// `None` if the packet makes no sense, or names an operation or memory that is not there.
    ///
    /// # Safety
    /// As for [`Self::handle`].
    #[inline(never)]
    unsafe fn handle_other(&mut self, packet: &Packet) -> Option<bool> {
        let Packet { source, header, payload } = *packet;
        // SAFETY: the caller's promise.
        unsafe {
            match Fragment::decode(header) {
                Some(Fragment::More) => self.on_more(source, payload)?,
                Some(Fragment::Data(token)) => self.on_data(source, token, payload)?,
                Some(Fragment::Put { address, is_last }) => self.on_put(source, address, is_last, payload)?,
                Some(Fragment::Adds) => self.on_adds(source, payload)?,
                Some(Fragment::Name(element)) => self.on_name(element, payload),
                None => return self.on_control(source, Control::decode(header, payload)?),
            }
        }
        Some(true)
    }

    fn on_control(&mut self, source: usize, control: Control) -> Option<bool> {
        match control {
            Control::ReadyToSend { holds: (context, element), tag, send, len, offset } => {
                let rendezvous =
                    Rendezvous { send, len, origin: offset.map_or(Origin::Hidden, Origin::Arena) };
                self.deliver_or_queue(
                    source,
                    Envelope { context, tag, element },
                    Unexpected::Rendezvous(rendezvous),
                )
            }
            Control::ReadyToRead { holds: (context, element), tag, send, len, address } => {
                let rendezvous = Rendezvous { send, len, origin: Origin::Process(address) };
                self.deliver_or_queue(
                    source,
                    Envelope { context, tag, element },
                    Unexpected::Rendezvous(rendezvous),
                )
            }
            Control::Offer { send, receive, len, place, ticket } => {
                if self.claims_offer(source, send, ticket)? {
                    let id = self.accepted(source, send, receive, len)?;
                    match place {
                        Some(place) => self.write_to(id, place, 0),
                        None => self.stream(id),
                    }
                }
            }
            Control::Stream { send, receive, len } => {
                let id = self.accepted(source, send, receive, len)?;
                self.stream(id)
            }
            Control::WriteTo { send, receive, len, place, rkey } => {
                let id = self.accepted(source, send, receive, len)?;
                self.write_to(id, place, rkey)
            }
            Control::Share { send, receive, len, offset, ticket } => {
                let id = self.accepted(source, send, receive, len)?;
                self.share(id, offset, ticket)?
            }
            Control::Withdraw { context, send } => self.on_withdraw(source, context, send),
            Control::Done { op } => {
                let id = self.ops.named(op, source, &[Action::Send, Action::Receive, Action::Put])?;
                self.ops[id].step = Step::Waiting;
                self.ops.count_event(id)
            }
            Control::Bulk { holds: (context, element), tag, send, len } => {
                self.on_bulk(source, Envelope { context, tag, element }, send, len)
            }
            Control::BulkPut { put, address, len } => self.on_bulk_put(source, put, address, len)?,
            Control::BulkGet { address, len } => self.on_bulk_get(source, address, len)?,
            Control::PutsDone { count } => {
                for _ in 0..count {
                    self.ops.finish(self.peers.get(source).puts.pop_front()?);
                }
            }
            Control::Credit { bytes, tiny } => self.peers.get(source).credits.refund(bytes, tiny),
            Control::Get { get, address, len } => self.on_get(source, get, address, len)?,
            Control::Atomic { atomic, address, kind, first, second } => {
                self.on_atomic(source, atomic, address, Atomic { kind, operands: [first, second] })?
            }
            Control::AtomicDone { atomic, old } => self.on_atomic_done(source, atomic, old)?,
            Control::Published { .. } | Control::Taken { .. } => self.notices.push_back(control),
            Control::Recall { team, sequence } => self.on_recall(source, team, sequence),
            Control::Recalled { place, digest, first, second, third } => {
                self.on_recalled(source, place, digest, [first, second, third])
            }
            Control::TeamEnded { team, digest } => self.on_team_ended(source, team, digest),
            Control::Fence {} => self.control(source, Control::Fenced {}),
            Control::Fenced {} => _ = self.fences.remove(&source),
            Control::Ping {} => self.on_ping(source),
            Control::Pong { stage, idle_micros } => self.on_pong(source, stage, idle_micros),
        }
        self.liveness.heard_heartbeat = control.is_heartbeat();
        Some(!self.liveness.heard_heartbeat)
    }

    /// Acting on such a packet would corrupt memory.
    #[cold]
    fn reject(&self, &Packet { source, header, .. }: &Packet) -> ! {
        job::abort(format_args!(
            "a packet of kind {} from rank {source} over {} is damaged, late or repeated. This is a \
             fault of the device or its driver: update them, or use another transport.",
            header.kind,
            self.links.route(source).transport()
        ))
    }

    /// Whether a peer would be kept waiting if this rank now left the runtime.
    #[inline]
    pub fn owes_replies(&self) -> bool {
        self.replies_queued > 0 || self.links.is_sending()
    }
}
