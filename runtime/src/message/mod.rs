//! Messages, put and get, written once above the links.
//!
//! Every `unsafe fn` here that takes a [`Span`] has the same condition: the bytes stay valid, and
//! for a receive or a get free of references, until the operation has finished.

mod atomic;
mod mailbox;
mod one_sided;
mod ops;
mod outbox;
mod packet;
mod patience;
mod receive;
mod rendezvous;
mod send;
mod shortcut;
mod tag_index;
mod tag_queue;

use std::collections::VecDeque;

pub use atomic::Atomic;
pub use mailbox::Pattern;
pub use ops::{OpId, Ops, ScopeId};
pub use patience::{Awaited, Liveness, Patience};

use self::mailbox::Mailbox;
use self::outbox::Outbox;
use self::packet::{Kind, Words, words};
use self::patience::Pulse;
use self::receive::{Assembly, Kept};
use crate::memory::Arena;
use crate::transport::{Event, Links, Packet, Route};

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
}

/// Messages of different contexts never match each other.
#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    User,
    Collective,
}

/// A few words for the layer above, which need no receive and keep no order with messages.
#[derive(Clone, Copy)]
pub struct Notice {
    pub subject: u64,
    pub words: Words,
}

/// Payloads up to this size fit a descriptor, so they need no budget.
const TINY: usize = 40;

#[derive(Default)]
struct Peer {
    outbox: Outbox,
    /// Bytes sent eagerly that the peer has not reported as received.
    eager_lent: usize,
    /// Eager bytes received that the peer has not been told of.
    eager_owed: usize,
    assembly: Assembly,
    pulse: Pulse,
}

/// The peers that this rank has dealt with.
struct Peers(Box<[Option<Box<Peer>>]>);

impl Peers {
    #[inline]
    fn get(&mut self, rank: usize) -> &mut Peer {
        #[cold]
        fn new() -> Box<Peer> {
            Box::default()
        }
        self.0[rank].get_or_insert_with(new)
    }
}

/// Fields drop in order: whatever the card can reach is unpinned before the arena is unmapped.
pub struct Engine {
    pub rank: usize,
    pub size: usize,
    pub ops: Ops,
    pub links: Links,
    pub arena: Arena,
    pub liveness: Liveness,
    pub notices: VecDeque<Notice>,
    mailboxes: [Mailbox<Kept>; 2],
    peers: Peers,
    /// Peers with something in their outbox.
    backlog: Vec<usize>,
    /// Queued packets that a peer's operation waits for.
    replies_queued: usize,
    /// Unreceived eager bytes that each peer may make this rank keep.
    eager_budget: usize,
}

impl Engine {
    pub fn new(rank: usize, links: Links, arena: Arena, liveness: Liveness) -> Self {
        let size = links.routes.len();
        Self {
            rank,
            size,
            ops: Ops::default(),
            links,
            arena,
            liveness,
            notices: VecDeque::new(),
            mailboxes: std::array::from_fn(|_| Mailbox::new(size)),
            peers: Peers((0..size).map(|_| None).collect()),
            backlog: Vec::new(),
            replies_queued: 0,
            eager_budget: ((64 << 20) / size).clamp(16 << 10, 1 << 20),
        }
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
        };
        // SAFETY: the packet is released only afterwards.
        let worked = unsafe { self.handle(&packet) };
        self.links.release(&packet);
        if let (Route::Shm(neighbour), false) = (self.links.routes[packet.source], self.ops.scopes.is_empty())
        {
            self.receive_run(packet.source, neighbour as usize);
        }
        worked
    }

    /// # Safety
    /// The packet's payload is valid.
    #[inline(always)]
    unsafe fn handle(&mut self, packet: &Packet) -> bool {
        let kind = Kind::of(&packet.header);
        // SAFETY: the caller's promise. Ids and addresses in packets are ones that this rank gave out.
        unsafe {
            if kind == Kind::Eager {
                self.on_eager(packet);
                return true;
            }
            self.handle_other(kind, packet)
        }
    }

    /// # Safety
    /// As for [`Self::handle`].
    #[inline(never)]
    unsafe fn handle_other(&mut self, kind: Kind, packet: &Packet) -> bool {
        let Packet { source, header, .. } = *packet;
        // SAFETY: as in `handle`.
        unsafe {
            match kind {
                Kind::Eager => self.on_eager(packet),
                Kind::More => self.on_more(packet),
                Kind::Offer => self.on_offer(packet),
                Kind::Stream | Kind::WriteTo | Kind::Share => self.on_acceptance(kind, packet),
                Kind::Data => self.on_data(packet),
                Kind::Done => self.ops.finish(header.id),
                Kind::Credit => self.peers.get(source).eager_lent -= header.word as usize,
                Kind::Put => self.on_put(packet),
                Kind::Get => self.on_get(packet),
                Kind::Atomic => self.on_atomic(packet),
                Kind::Notice => {
                    self.notices.push_back(Notice { subject: header.word, words: words(packet.payload) })
                }
                Kind::Ping => self.on_ping(source),
                Kind::Pong => self.on_pong(source, header),
            }
        }
        self.liveness.heard_pulse = matches!(kind, Kind::Ping | Kind::Pong);
        !self.liveness.heard_pulse
    }

    pub fn notify(&mut self, to: usize, notice: Notice) {
        self.control(to, Kind::Notice.header(0, notice.subject), &notice.words);
    }

    /// Whether a peer would be kept waiting if this rank now left the runtime.
    #[inline]
    pub fn owes_replies(&self) -> bool {
        self.replies_queued > 0 || self.links.is_sending()
    }
}
