//! Packets between the ranks of one host, a rank and itself included.

mod inbox;
mod ring;
mod stores;

use std::fs::File;
use std::sync::atomic::Ordering;

pub use inbox::Layout;
use inbox::{Inbox, Ring};
use ring::{Reader, Writer};
use stores::{LONG_FRAGMENT, Stores};

use super::{Header, Packet};
use crate::job;
use crate::memory::{PeerArena, Process, Span};

/// This many of the latest senders are polled every time; the others take turns.
const HOT_SENDERS: usize = 8;

struct Neighbour {
    rank: usize,
    /// `None` for this rank itself.
    arena: Option<PeerArena>,
    /// `None` where its ordinary memory can't be read.
    process: Option<Process>,
    inbox: Inbox,
    writer: Writer<Ring>,
    reader: Reader<Ring>,
    introduced: bool,
    /// It is one of the lenders.
    has_lent: bool,
    stores: Box<Stores>,
}

/// The reading end of one neighbour's ring.
pub struct Incoming<'a>(&'a mut Reader<Ring>);

impl Incoming<'_> {
    /// The next packet, which is valid until it is released.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Header, Span)> {
        let (ring, (cell, len)) = (self.0.memory, self.0.peek()?);
        // SAFETY: the mark shows that the writer has finished with these cells.
        Some((unsafe { ring.header(cell).read() }, ring.payload(cell, len)))
    }

    #[inline(always)]
    pub fn release(&mut self, payload: Span) {
        self.0.release(Ring::cells_for(payload.len));
    }
}

/// Neighbours are numbered from 0 in the order of their ranks.
pub struct Shm {
    me: usize,
    layout: Layout,
    inbox: Inbox,
    neighbours: Vec<Neighbour>,
    /// The neighbours that have ever written, the hot ones first.
    senders: Vec<usize>,
    /// The place there of the latest.
    latest: usize,
    next_cold: usize,
    released: u8,
    /// The neighbours whose memory has been mapped for a message.
    lenders: Vec<usize>,
    warned: bool,
}

impl Shm {
    /// Takes each neighbour's rank and, except at `me`, its arena's file and the place of its inbox.
    ///
    /// # Safety
    /// The inboxes have this layout. `own` is this rank's, and outlives `Self`.
    pub unsafe fn new(
        me: usize,
        own: Span,
        layout: Layout,
        arenas: impl Iterator<Item = (usize, Option<(File, u64)>)>,
    ) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        let (own_inbox, mut neighbours) = (unsafe { Inbox::new(own, layout) }, Vec::new());
        for (index, (rank, theirs)) in arenas.enumerate() {
            let mut arena = None;
            let memory = match theirs {
                Some((file, place)) => arena.insert(PeerArena::new(file)?).attach(place, layout.bytes())?,
                None => own,
            };
            // SAFETY: the caller vouches for the layout, and the mapping lives beside the inbox.
            let inbox = unsafe { Inbox::new(memory, layout) };
            let (writer, reader) = (Writer::new(inbox.ring(me)), Reader::new(own_inbox.ring(index)));
            if index != me {
                [writer.memory, reader.memory].iter().for_each(Ring::touch_if_long);
            }
            let stores = Box::default();
            neighbours.push(Neighbour {
                rank,
                arena,
                process: None,
                inbox,
                writer,
                reader,
                introduced: false,
                has_lent: false,
                stores,
            });
        }
        Ok(Self {
            me,
            layout,
            inbox: own_inbox,
            neighbours,
            senders: Vec::new(),
            latest: 0,
            next_cold: 0,
            released: 0,
            lenders: Vec::new(),
            warned: false,
        })
    }

    /// Short transfers go in short pieces, so that the reader starts while the writer still copies.
    #[inline]
    pub fn fragment(&self, total: usize) -> usize {
        (total / 4).next_multiple_of(64).max(4 << 10).min(self.layout.largest_payload())
    }

    /// # Safety
    /// `payload` is valid and no longer than a [fragment](Self::fragment).
    #[inline(always)]
    pub unsafe fn try_send(&mut self, to: usize, header: Header, payload: Span) -> bool {
        let neighbour = &mut self.neighbours[to];
        if !neighbour.introduced {
            neighbour.inbox.introduce(self.me);
            neighbour.introduced = true;
        }
        neighbour.writer.try_write(Ring::cells_for(payload.len), payload.len, |ring, cell| {
            // SAFETY: the writer owns these cells until it stores the mark. The header goes last
            // because the reader is polling its line.
            unsafe {
                let cells = ring.payload(cell, payload.len);
                if payload.len < LONG_FRAGMENT {
                    cells.fill_from(payload);
                } else {
                    neighbour.stores.write(payload, cells);
                }
                ring.header(cell).write(header);
            }
        })
    }

    #[inline(always)]
    pub fn incoming(&mut self, neighbour: usize) -> Incoming<'_> {
        Incoming(&mut self.neighbours[neighbour].reader)
    }

    #[inline(always)]
    pub fn poll(&mut self) -> Option<Packet> {
        let hot = self.senders.len().min(HOT_SENDERS);
        let mut index = self.latest;
        for _ in 0..hot {
            // Starting after the latest sender keeps a flood from starving the others.
            index = if index + 1 < hot { index + 1 } else { 0 };
            let Neighbour { rank, reader, .. } = &mut self.neighbours[self.senders[index]];
            if let Some((header, payload)) = Incoming(reader).peek() {
                self.latest = index;
                return Some(Packet { source: *rank, header, payload });
            }
        }
        if self.senders.len() > HOT_SENDERS || self.inbox.contact(self.senders.len()).is_some() {
            self.find_senders(1);
        }
        None
    }

    /// Takes in new senders, and looks at up to `turns` cold ones for one to make hot.
    #[inline(never)]
    pub fn find_senders(&mut self, turns: usize) {
        while let Some(neighbour) = self.inbox.contact(self.senders.len()) {
            self.senders.push(neighbour);
        }
        let cold = self.senders.len().saturating_sub(HOT_SENDERS);
        for _ in 0..turns.min(cold) {
            self.next_cold = (self.next_cold + 1) % cold;
            let index = HOT_SENDERS + self.next_cold;
            if self.neighbours[self.senders[index]].reader.peek().is_some() {
                self.senders.swap(index, HOT_SENDERS - 1);
                self.senders[..HOT_SENDERS].rotate_right(1);
                return;
            }
        }
    }

    #[inline(always)]
    pub fn release(&mut self, neighbour: usize, payload: Span) {
        self.incoming(neighbour).release(payload);
        // Under a flood no poll comes back empty, and new or cold senders would never be heard.
        self.released = self.released.wrapping_add(1);
        if self.released == 0 {
            self.find_senders(usize::MAX);
        }
    }

    /// Another neighbour's arena.
    #[inline]
    pub fn arena(&mut self, neighbour: usize) -> &mut PeerArena {
        self.neighbours[neighbour].arena.as_mut().expect("a rank needs no mapping of itself")
    }

    /// Maps what another neighbour has lent, for use at once. Without it the message must be streamed.
    pub fn map(&mut self, neighbour: usize, place: u64, len: usize) -> Option<Span> {
        self.arena(neighbour).unmap_freed();
        self.map_lent(neighbour, place, len)
    }

    #[inline]
    fn map_lent(&mut self, neighbour: usize, place: u64, len: usize) -> Option<Span> {
        if !std::mem::replace(&mut self.neighbours[neighbour].has_lent, true) {
            self.lenders.push(neighbour);
        }
        self.arena(neighbour).span(place, len).inspect_err(|cause| self.warn(neighbour, cause)).ok()
    }

    #[cold]
    fn warn(&mut self, neighbour: usize, cause: &str) {
        if !std::mem::replace(&mut self.warned, true) {
            let rank = self.neighbours[neighbour].rank;
            job::say(format_args!("warning: long messages to and from rank {rank} may be slower: {cause}"));
        }
    }

    /// Takes each neighbour's process, if it is readable.
    pub fn set_processes(&mut self, processes: Vec<Option<Process>>) {
        self.neighbours
            .iter_mut()
            .zip(processes)
            .for_each(|(neighbour, process)| neighbour.process = process);
    }

    pub fn is_readable(&self, neighbour: usize) -> bool {
        self.neighbours[neighbour].process.is_some()
    }

    /// [`Self::is_readable`] when it matters. The first rank of the host then says so if it is not.
    pub fn may_read(&mut self, neighbour: usize) -> bool {
        if !self.is_readable(neighbour) && self.me == 0 {
            let cause = "this host forbids process_vm_readv, so a scope's send moves only while its sender \
                     is in the runtime. Send from a Buffer, or call progress.";
            self.warn(neighbour, cause);
        }
        self.is_readable(neighbour)
    }

    /// Copies out of a neighbour's ordinary memory, if it can.
    ///
    /// # Safety
    /// `into` may be written.
    pub unsafe fn read(&mut self, neighbour: usize, address: u64, into: Span) -> bool {
        // SAFETY: the caller's promise.
        let process =
            self.neighbours[neighbour].process.filter(|process| unsafe { process.read(address, into) });
        self.neighbours[neighbour].process = process;
        process.is_some()
    }

    /// Gives back the address space of the buffers that neighbours have freed.
    #[inline]
    pub fn unmap_freed(&mut self) {
        for index in 0..self.lenders.len() {
            self.arena(self.lenders[index]).unmap_freed();
        }
    }

    /// Takes the work of a neighbour's ticket, if it is still to do and its memory can be mapped.
    pub fn claim_and_map(&mut self, neighbour: usize, ticket: u64, place: u64, len: usize) -> Option<Span> {
        self.arena(neighbour).unmap_freed();
        // Once the work is taken the memory may have been freed, and nothing would unmap it again.
        let ring = self.neighbours[neighbour].writer.memory;
        if !self.arena(neighbour).is_mapped(place) && ring.claim_word().load(Ordering::Relaxed) != ticket - 1
        {
            return None;
        }
        self.map_lent(neighbour, place, len).filter(|_| self.claim(neighbour, ticket, false))
    }

    /// The ticket for a piece of work that either this rank or `sender` may take.
    pub fn next_ticket(&self, sender: usize) -> u64 {
        self.inbox.ring(sender).claim_word().load(Ordering::Relaxed) + 1
    }

    /// Takes the work unless the other end has. `issued_here` tells whose ticket it is.
    pub fn claim(&self, neighbour: usize, ticket: u64, issued_here: bool) -> bool {
        let ring =
            if issued_here { self.inbox.ring(neighbour) } else { self.neighbours[neighbour].writer.memory };
        // The word only picks a winner; the packets that follow order the data.
        let word = ring.claim_word();
        word.compare_exchange(ticket - 1, ticket, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }
}
