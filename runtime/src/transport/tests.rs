//! A link within one process, whose packets and transfers take seeded numbers of polls.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use super::*;
use crate::memory::Span;

const FRAGMENT: usize = 256;
/// The packets that may be on their way between two ranks.
const ROOM: usize = 3;
const LONGEST_DELAY: u64 = 20;

enum InFlight {
    Packet(Header, Vec<u8>),
    /// A delivery or a put lands in order with the packets.
    Write(Source<'static>, Span<'static>, u32),
}

struct Wires {
    random: fastrand::Rng,
    polls: u64,
    /// By receiver and sender, each with the poll at which it arrives.
    in_flight: HashMap<(usize, usize), VecDeque<(u64, InFlight)>>,
    completed: HashMap<usize, VecDeque<u32>>,
}

pub struct InMemory {
    rank: usize,
    size: usize,
    fetching: Fetching,
    /// It reaches regions by itself, and lets senders deliver.
    is_one_sided: bool,
    wires: Rc<RefCell<Wires>>,
    payload: Vec<u8>,
}

impl Links {
    /// The links of all ranks of a job. The seed also decides what they can do.
    pub fn in_memory(size: usize, seed: u64) -> Vec<Self> {
        let random = fastrand::Rng::with_seed(seed);
        let wires = Rc::new(RefCell::new(Wires {
            random,
            polls: 0,
            in_flight: HashMap::new(),
            completed: HashMap::new(),
        }));
        let fetching = [Fetching::Nothing, Fetching::Anything][seed as usize % 2];
        let of_rank = |rank| {
            let link = InMemory {
                rank,
                size,
                fetching,
                is_one_sided: seed % 4 < 2,
                wires: wires.clone(),
                payload: Vec::new(),
            };
            Self {
                in_memory: Some(link),
                ..Self::new(Shm::alone(rank, size).unwrap(), vec![Route::InMemory; size].into())
            }
        };
        (0..size).map(of_rank).collect()
    }
}

impl InMemory {
    fn try_start(&mut self, to: usize, what: InFlight) -> bool {
        let wires = &mut *self.wires.borrow_mut();
        let (queue, due) = (
            wires.in_flight.entry((to, self.rank)).or_default(),
            wires.polls + wires.random.u64(..LONGEST_DELAY),
        );
        let has_room = queue.len() < ROOM;
        queue.extend(has_room.then_some((due, what)));
        has_room
    }
}

impl Link for InMemory {
    const POLL_COST: usize = 1000;

    fn abilities(&self, _: usize) -> Abilities {
        Abilities {
            eager_limit: 4 * FRAGMENT,
            shares_memory: false,
            senders_copy_faster: false,
            reaches_regions: self.is_one_sided,
            fetching: self.fetching,
        }
    }

    fn fragment(&self, _: usize) -> usize {
        FRAGMENT
    }

    fn try_send(&mut self, to: usize, header: Header, payload: Source) -> bool {
        assert!(payload.len() <= FRAGMENT);
        self.try_start(to, InFlight::Packet(header, payload.to_vec()))
    }

    fn poll(&mut self) -> Option<Event> {
        let wires = &mut *self.wires.borrow_mut();
        wires.polls += 1;
        if wires.random.bool()
            && let Some(operation) = wires.completed.entry(self.rank).or_default().pop_front()
        {
            return Some(Event::Completed { operation, old: 0 });
        }
        let source = wires.random.usize(..self.size);
        let queue = wires.in_flight.get_mut(&(self.rank, source))?;
        queue.front().filter(|(due, _)| *due <= wires.polls)?;
        match queue.pop_front()?.1 {
            InFlight::Packet(header, payload) => {
                self.payload = payload;
                // SAFETY: the bytes stay until the next poll.
                let payload = unsafe { Source::of(&self.payload).lend() };
                Some(Event::Packet(Packet { source, header, payload }))
            }
            InFlight::Write(data, into, operation) => {
                into.fill_from(data);
                wires.completed.entry(source).or_default().push_back(operation);
                Some(Event::Advanced)
            }
        }
    }

    fn release(&mut self, _: &Packet) {
        // A handler that kept the payload would read this.
        self.payload.fill(0xdd);
    }

    fn expose(&mut self, _: usize, loan: Loan, _: Ticket) -> Option<RemoteAddress> {
        let is_able = match loan {
            Loan::Outgoing(_) => self.fetching == Fetching::Anything,
            Loan::Incoming(_) => self.is_one_sided || self.fetching == Fetching::Anything,
        };
        (is_able && loan.bytes().len() > FRAGMENT)
            .then(|| RemoteAddress { address: loan.bytes().start() as u64, key: 0 })
    }

    fn try_transfer(&mut self, peer: usize, transfer: &mut Transfer, _: bool) -> Posted {
        // SAFETY: all ranks share the address space, and the protocol names only what is lent.
        let remote = unsafe { Span::from_raw(transfer.remote.address as *mut u8, transfer.rest().len()) };
        let operation = transfer.ticket.operation;
        match transfer.request {
            Request::Put(_) | Request::Get(_) if !self.is_one_sided => Posted::Impossible,
            Request::Atomic(_) => Posted::Impossible,
            // Now and then the sender's memory turns out to be out of reach.
            Request::Fetch(_) if self.is_one_sided && self.wires.borrow_mut().random.u8(..4) == 0 => {
                Posted::Impossible
            }
            Request::Put(data) | Request::Deliver(data) => {
                match self.try_start(peer, InFlight::Write(data, remote, operation)) {
                    true => Posted::Started,
                    false => Posted::Later,
                }
            }
            Request::Get(into) | Request::Fetch(into) => {
                into.fill_from(remote.source());
                self.wires.borrow_mut().completed.entry(self.rank).or_default().push_back(operation);
                Posted::Started
            }
        }
    }

    fn is_connected(&self, _: usize) -> bool {
        true
    }
}
