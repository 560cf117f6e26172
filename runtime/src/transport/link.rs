//! What every link offers. A fabric is a folder that implements [`Link`], and a route of [`Links`](super::Links).

use bytemuck::{Pod, Zeroable};

use crate::memory::{Source, Span};

/// Up to here a transfer costs a NIC less than its doorbell and its completion, or than finding its key.
pub const SHORT_TRANSFER: usize = 256;

/// Reliable connections to other ranks. Packets to one peer arrive in the order sent. Nothing here
/// blocks, and nothing knows what a packet means.
pub trait Link {
    /// A poll that finds nothing takes about as long as so many looks at a word in the cache.
    const POLL_COST: usize;

    fn abilities(&self, peer: usize) -> Abilities;

    /// The payload of each packet of a stream of `total` bytes.
    fn fragment(&self, total: usize) -> usize;
    /// Copies a packet of at most a fragment into the link, unless that is full or not yet connected.
    fn try_send(&mut self, to: usize, header: Header, payload: Source) -> bool;
    /// A packet must be released before the next poll.
    fn poll(&mut self) -> Option<Event>;
    /// A poll that may leave out all but `_source`.
    #[inline(always)]
    fn poll_from(&mut self, _source: usize) -> Option<Event> {
        self.poll()
    }
    fn release(&mut self, packet: &Packet);

    /// Lets the peer fetch from lent memory, or deliver to it, if that pays.
    fn expose(&mut self, peer: usize, loan: Loan, ticket: Ticket) -> Option<RemoteAddress>;
    /// The peer is done with what the operation exposed, if anything. If the link is not, it returns
    /// false and completes the operation later.
    fn conceal(&mut self, _operation: u32) -> bool {
        true
    }
    /// Starts what it can of a transfer, and leaves the rest in it. Once all has been started, the peer
    /// may be told to conceal what it has exposed. Transfers of a batch may wait for [`Self::end_batch`].
    fn try_transfer(&mut self, peer: usize, transfer: &mut Transfer, is_batched: bool) -> Posted;
    /// Starts all of a put that fits inside a request, if that can be done now.
    fn try_short_put(
        &mut self,
        _peer: usize,
        _data: Source,
        _remote: RemoteAddress,
        _ticket: Ticket,
    ) -> bool {
        false
    }
    fn end_batch(&mut self) {}

    /// Starts to push finished puts into their targets' memory, but for those to one peer. Tells
    /// whether there may be any.
    fn start_flush(&mut self, _except: impl Fn() -> Option<usize>) -> bool {
        false
    }
    /// A peer whose flush is under way.
    fn flushing(&mut self) -> Option<usize> {
        None
    }

    /// Makes a whole block of the arena reachable until it is freed, and returns its key.
    fn register(&mut self, _memory: Span<'static>, _access: Access) -> Result<Option<u64>, String> {
        Ok(None)
    }
    /// This rank stays in the runtime until the scope ends.
    fn await_scope(&mut self, _scope: u32) {}
    /// Forgets the memory that was lent to this scope.
    fn end_scope(&mut self, _scope: u32) {}

    /// Whether a packet would make no new connection.
    fn is_connected(&self, peer: usize) -> bool;
    /// Whether a packet that was sent still needs this rank to poll before it can arrive.
    fn is_sending(&self) -> bool {
        false
    }
    /// Does the chores that are too slow for every poll.
    fn attend(&mut self) {}
}

/// The facts by which the protocols choose.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    /// A longer message is better moved from where it lies than copied through packets ahead of its receive.
    pub eager_limit: usize,
    /// Both ends can work on a packet where it lies, and neither has a NIC to do its copying.
    pub shares_memory: bool,
    /// Two ranks that swap data do better to write each other's than to read it.
    pub senders_copy_faster: bool,
    /// It puts and gets with no help from the peer.
    pub reaches_regions: bool,
    pub fetching: Fetching,
}

/// What a receiver can fetch from its sender.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fetching {
    Nothing,
    /// Regions, buffers and the large blocks of the heap.
    Arena,
    /// And all else through the kernel.
    Process,
    Anything,
}

/// The first bytes of every packet. The protocols give the fields their meaning.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub kind: u32,
    pub id: u32,
    pub word: u64,
}

impl Header {
    /// A link may use this kind, and a few below it, for packets of its own.
    pub(super) const LINKS_OWN: Self = Self { kind: u32::MAX, id: 0, word: 0 };
}

#[derive(Clone, Copy)]
pub struct Packet {
    pub source: usize,
    pub header: Header,
    /// Valid until the packet is released.
    pub payload: Source<'static>,
}

#[derive(Clone, Copy)]
pub enum Event {
    Packet(Packet),
    /// The transfer of this operation has finished. An atomic brings the word's old value.
    Completed {
        operation: u32,
        old: u64,
    },
    /// A long transfer has got further.
    Advanced,
}

/// Memory of another rank, in the terms of the link that reaches it. All zero stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteAddress {
    pub address: u64,
    pub key: u64,
}

impl RemoteAddress {
    pub fn advanced(self, bytes: usize) -> Self {
        Self { address: self.address + bytes as u64, ..self }
    }

    pub fn if_any(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

/// Memory that a peer is to fetch from, or to deliver to.
#[derive(Clone, Copy)]
pub enum Loan {
    Outgoing(Source<'static>),
    Incoming(Span<'static>),
}

impl Loan {
    pub fn bytes(self) -> Source<'static> {
        match self {
            Self::Outgoing(data) => data,
            Self::Incoming(into) => into.source(),
        }
    }
}

/// The operation for which memory is lent, and the scope that keeps it so.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub operation: u32,
    pub scope: Option<u32>,
}

/// The first three reach a region, and the others what the peer has exposed.
#[derive(Clone, Copy)]
pub enum Request {
    Put(Source<'static>),
    Get(Span<'static>),
    Atomic(Atomic),
    Deliver(Source<'static>),
    Fetch(Span<'static>),
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub request: Request,
    pub remote: RemoteAddress,
    pub ticket: Ticket,
    /// The link has yet to decide whether to register the memory.
    pub is_new: bool,
}

impl Transfer {
    /// The bytes that are yet to be started.
    #[inline]
    pub fn rest(&self) -> Source<'static> {
        match self.request {
            Request::Put(data) | Request::Deliver(data) => data,
            Request::Get(into) | Request::Fetch(into) => into.source(),
            Request::Atomic(_) => Source::EMPTY,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Posted {
    /// Some of it awaits room, or a batch.
    Later,
    /// An [`Event::Completed`] follows.
    Started,
    Finished,
    /// Packets must do the work.
    Impossible,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AtomicKind {
    Add,
    Swap,
    CompareSwap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Atomic {
    pub kind: AtomicKind,
    /// Only a compare-and-swap has a second one: the new value.
    pub operands: [u64; 2],
}

/// What a NIC may do with registered memory. Each allows all that those before it do.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Access {
    LocalRead,
    LocalWrite,
    RemoteWrite,
    Everything,
}
