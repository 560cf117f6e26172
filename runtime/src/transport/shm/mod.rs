//! The link between the ranks of one host, a rank and itself included.

mod direct;
mod handover;
mod inbox;
mod open;
mod ring;
mod senders;
mod spill;
mod stores;

use std::fs::File;
use std::sync::atomic::{Ordering, compiler_fence};

use direct::SharedCopy;
use inbox::{Inbox, Layout, Ring};
pub use open::open;
use ring::{Reader, Writer};
use senders::{LOOKS_PER_PERIOD, Sender};
use spill::Spill;
use stores::{LONG_FRAGMENT, Stores};

use super::{
    Abilities, Event, Fetching, Header, Link, Loan, Packet, Posted, RemoteAddress, Request, Ticket, Transfer,
};
use crate::memory::{Block, PeerArena, Process, Purpose, Source, Span};
use crate::placement::{MAKER, Maker};

struct Neighbour {
    /// `None` for this rank itself.
    arena: Option<PeerArena>,
    /// `None` where its ordinary memory can't be read.
    process: Option<Process>,
    inbox: Inbox,
    writer: Writer<Ring>,
    reader: Reader<Ring>,
    /// It is one of the senders, and has ever been.
    is_polled: bool,
    has_written: bool,
    /// It is one of the lenders.
    has_lent: bool,
    stores: Stores,
}

pub struct Shm {
    rank: usize,
    /// The ranks of the neighbours, which are numbered from 0 in an inbox, and this one's number.
    ranks: Vec<usize>,
    number: usize,
    layout: Layout,
    inbox: Inbox,
    /// By rank.
    neighbours: Box<[Option<Box<Neighbour>>]>,
    /// The neighbours whose rings are polled, and the place there of the latest to have had a packet.
    senders: Vec<Sender>,
    latest: usize,
    empty_polls: u8,
    /// At empty rings, in this period.
    looks: usize,
    reviews: usize,
    spill: Spill,
    /// The cells of the packet that is yet to be released.
    held_cells: u64,
    /// The neighbours whose memory has been mapped for a message.
    lenders: Vec<usize>,
    shared_copies: Vec<SharedCopy>,
    /// The bytes that the open scopes have exposed.
    lent_to_scopes: usize,
    has_warned: bool,
    _inbox_memory: Block,
}

impl Shm {
    /// `own` is this rank's inbox. Takes each neighbour's rank and, but for this one, its
    /// arena's file and the place of its inbox.
    fn new(
        (rank, size): (usize, usize),
        own: Block,
        others: Vec<(usize, Option<(File, u64)>)>,
    ) -> Result<Self, String> {
        let (ranks, layout) = (Vec::from_iter(others.iter().map(|other| other.0)), Layout::new(others.len()));
        let (number, own_inbox) =
            (ranks.partition_point(|&other| other < rank), Inbox::new(own.span(), layout));
        let mut neighbours = Box::from_iter((0..size).map(|_| None));
        for (index, (other, theirs)) in others.into_iter().enumerate() {
            let mut arena = None;
            let memory = match theirs {
                Some((file, place)) => arena.insert(PeerArena::new(file)?).attach(place, layout.bytes())?,
                None => own.span(),
            };
            let inbox = Inbox::new(memory, layout);
            let (writer, reader) = (Writer::new(inbox.ring(number)), Reader::new(own_inbox.ring(index)));
            if other != rank {
                [writer.memory, reader.memory].iter().for_each(Ring::touch_if_long);
            }
            neighbours[other] = Some(Box::new(Neighbour {
                arena,
                process: None,
                inbox,
                writer,
                reader,
                is_polled: false,
                has_written: false,
                has_lent: false,
                stores: Stores::default(),
            }));
        }
        Ok(Self {
            rank,
            ranks,
            number,
            layout,
            inbox: own_inbox,
            neighbours,
            senders: Vec::new(),
            latest: 0,
            empty_polls: 0,
            looks: 0,
            reviews: 0,
            spill: Spill::new(),
            held_cells: 0,
            lenders: Vec::new(),
            shared_copies: Vec::new(),
            lent_to_scopes: 0,
            has_warned: false,
            _inbox_memory: own,
        })
    }

    /// For a rank that shares memory with no other.
    pub fn alone(rank: usize, size: usize) -> Result<Self, String> {
        Self::new((rank, size), Block::new(Layout::new(1).bytes(), Purpose::Rings)?, vec![(rank, None)])
    }

    #[inline(always)]
    fn neighbour(&mut self, rank: usize) -> &mut Neighbour {
        self.neighbours[rank].as_mut().expect("only a neighbour has this route")
    }

    /// Called each time that the count of empty polls wraps.
    #[cold]
    fn tidy_up(&mut self) {
        self.unmap_freed();
        self.looks += self.senders.len().max(1) << u8::BITS;
        if self.looks >= LOOKS_PER_PERIOD {
            self.looks = 0;
            self.review_senders();
        }
    }

    #[inline(always)]
    fn try_write(
        &mut self,
        to: usize,
        header: Header,
        payload: Source,
        copy: impl FnOnce(&mut Stores, Span),
    ) -> bool {
        let Neighbour { writer, stores, .. } = self.neighbour(to);
        writer.try_write(
            Ring::cells_for(payload.len()),
            payload.len(),
            #[inline(always)]
            |ring, cell| {
                copy(stores, ring.payload(cell, payload.len()));
                // The header goes last because the reader is polling its line.
                ring.store_header(cell, header);
            },
        )
    }

    #[inline(never)]
    fn try_write_long(&mut self, to: usize, header: Header, payload: Source) -> bool {
        (self.layout.has_spill() && self.try_spill(to, header, payload))
            || self.try_write(to, header, payload, |stores, cells| stores.write(payload, cells))
    }
}

impl Link for Shm {
    const POLL_COST: usize = 1;

    fn abilities(&self, peer: usize) -> Abilities {
        let is_readable = self.neighbours[peer].as_ref().is_some_and(|neighbour| neighbour.process.is_some());
        Abilities {
            eager_limit: 128 << 10,
            shares_memory: true,
            // Only a sender can store past the caches, which AMD's cores need where they share none.
            senders_copy_faster: *MAKER == Maker::Amd,
            reaches_regions: true,
            fetching: if is_readable { Fetching::Process } else { Fetching::Arena },
        }
    }

    /// Short streams go in short pieces, so that the reader starts while the writer still copies.
    #[inline]
    fn fragment(&self, total: usize) -> usize {
        (total / 4).next_multiple_of(64).max(16 << 10).min(self.layout.largest_payload())
    }

    #[inline(always)]
    fn try_send(&mut self, to: usize, header: Header, payload: Source) -> bool {
        let is_sent = match payload.len() {
            ..LONG_FRAGMENT => self.try_write(
                to,
                header,
                payload,
                #[inline(always)]
                |_, cells| cells.fill_from(payload),
            ),
            _ => self.try_write_long(to, header, payload),
        };
        // The mark must not be read long before the packet is written.
        compiler_fence(Ordering::SeqCst);
        let (number, Neighbour { inbox, writer, .. }) = (self.number, self.neighbour(to));
        if writer.memory.is_polled().load(Ordering::Relaxed) == 0 {
            writer.memory.is_polled().store(1, Ordering::Relaxed);
            inbox.ring_bell(number);
        }
        is_sent
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        if !self.shared_copies.is_empty()
            && let Some(operation) = self.finish_shared_copy()
        {
            return Some(Event::Completed { operation, old: 0 });
        }
        if self.inbox.has_rung() {
            self.answer_bell();
        }
        let (count, mut index) = (self.senders.len(), self.latest);
        for _ in 0..count {
            // Starting after the latest sender keeps a flood from starving the others.
            index = if index + 1 < count { index + 1 } else { 0 };
            if let Some(event) = self.poll_from(self.senders[index].rank) {
                self.latest = index;
                return Some(event);
            }
        }
        self.empty_polls = self.empty_polls.wrapping_add(1);
        if self.empty_polls == 0 {
            self.tidy_up();
        }
        None
    }

    #[inline(always)]
    fn poll_from(&mut self, source: usize) -> Option<Event> {
        let reader = &self.neighbour(source).reader;
        let (ring, (cell, len)) = (reader.memory, reader.peek()?);
        let (payload, cells) = match spill::is_spilled(len) {
            false => (ring.payload(cell, len).source(), Ring::cells_for(len)),
            true => (self.spilled_payload(source, len), 1),
        };
        let packet = Packet { source, header: ring.load_header(cell), payload };
        self.held_cells = cells;
        if packet.header.kind == Header::LINKS_OWN.kind {
            self.copy_half(source, packet.payload);
            return Some(Event::Advanced);
        }
        Some(Event::Packet(packet))
    }

    #[inline(always)]
    fn release(&mut self, packet: &Packet) {
        let cells = self.held_cells;
        self.neighbour(packet.source).reader.release(cells);
    }

    fn expose(&mut self, _: usize, loan: Loan, ticket: Ticket) -> Option<RemoteAddress> {
        match loan {
            Loan::Outgoing(data) => {
                self.lent_to_scopes += if ticket.scope.is_some() { data.len() } else { 0 };
                Some(direct::address_of(data))
            }
            Loan::Incoming(into) => self.address_for_delivery(into),
        }
    }

    /// Regions are mapped, so puts and gets never come here.
    fn try_transfer(&mut self, peer: usize, transfer: &mut Transfer, _: bool) -> Posted {
        let posted = match transfer.request {
            Request::Fetch(_) if self.is_better_requested(peer) => None,
            Request::Fetch(into) => self.fetch(peer, transfer.remote, into, transfer.ticket.operation),
            Request::Deliver(data) => self.deliver(peer, transfer.remote, data).map(|()| Posted::Finished),
            _ => None,
        };
        posted.unwrap_or(Posted::Impossible)
    }

    /// The outermost scope covers all that this rank has lent.
    #[inline]
    fn await_scope(&mut self, scope: u32) {
        if self.lent_to_scopes > 0 && scope == 0 {
            self.inbox.set_awaits_its_sends(true);
        }
    }

    #[inline]
    fn end_scope(&mut self, scope: u32) {
        if self.lent_to_scopes > 0 && scope == 0 {
            self.lent_to_scopes = 0;
            self.inbox.set_awaits_its_sends(false);
        }
    }

    fn is_connected(&self, _: usize) -> bool {
        true
    }
}
