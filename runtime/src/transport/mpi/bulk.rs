//! Long transfers as MPI messages of their own, from and to the user's memory.
//!
//! Exposing memory posts one end of such a message, under a tag that no other exposure of this rank
//! has. The peer's fetch or delivery is the other end.

use std::ffi::c_int;

use mpi::ffi::{self, MPI_Comm, MPI_Request};
use rustc_hash::FxHashMap;

use crate::memory::{self, Span};
use crate::transport::{Event, Loan, RemoteAddress};

/// MPI counts in 31 bits, and a transfer that takes long must show signs of work.
const LARGEST_PIECE: usize = 64 << 20;
/// A rank makes no more, since MPI matches and tests them one by one.
const MOST_EXPOSURES: c_int = 256;

#[derive(Default)]
struct Message {
    unfinished_pieces: usize,
    /// The tag, if this end is the exposure.
    own_tag: Option<c_int>,
    /// The operation waits for nothing else.
    is_awaited: bool,
    /// MPI must take all of a message, so one that is too long goes here first.
    overflow: Option<(Vec<u8>, Span<'static>)>,
}

pub struct Bulk {
    communicator: MPI_Comm,
    requests: Vec<MPI_Request>,
    /// The operation of each request.
    operations: Vec<u32>,
    messages: FxHashMap<u32, Message>,
    /// Each is even, and stands for the next one too, which is for the other direction.
    vacant_tags: Vec<c_int>,
}

impl Bulk {
    pub fn new(communicator: MPI_Comm) -> Self {
        let vacant_tags = (1..=MOST_EXPOSURES).map(|number| 2 * number).collect();
        Self {
            communicator,
            requests: Vec::new(),
            operations: Vec::new(),
            messages: FxHashMap::default(),
            vacant_tags,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    /// The address is the message's length, and the key its tag.
    pub fn expose(&mut self, peer: usize, loan: Loan, operation: u32) -> Option<RemoteAddress> {
        let own_tag = self.vacant_tags.pop()?;
        let tag = own_tag + c_int::from(matches!(loan, Loan::Incoming(_)));
        self.post(peer, tag, loan, operation, Message { own_tag: Some(own_tag), ..Message::default() });
        Some(RemoteAddress { address: loan.bytes().len() as u64, key: tag as u64 })
    }

    /// Posts the other end of a peer's exposure.
    pub fn meet(&mut self, peer: usize, exposed: RemoteAddress, mut loan: Loan, operation: u32) {
        let mut message = Message { is_awaited: true, ..Message::default() };
        if let Loan::Incoming(into) = loan
            && into.len() < exposed.address as usize
        {
            let bytes =
                memory::or_abort(memory::zeroed(exposed.address as usize), "a message that no receive holds");
            // SAFETY: the bytes stay on the heap, untouched, until all pieces have finished.
            loan =
                Loan::Incoming(unsafe { Span::of_mut(&mut message.overflow.insert((bytes, into)).0).lend() });
        }
        self.post(peer, exposed.key as c_int, loan, operation, message);
    }

    fn post(&mut self, peer: usize, tag: c_int, loan: Loan, operation: u32, mut message: Message) {
        for piece in loan.bytes().pieces(LARGEST_PIECE) {
            let (start, len, peer) = (piece.start().cast(), piece.len() as c_int, peer as c_int);
            // SAFETY: the memory is lent until the operation finishes, which is after these requests.
            self.requests.push(unsafe {
                let (bytes, mut request) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_REQUEST_NULL);
                match loan {
                    Loan::Outgoing(_) => {
                        ffi::MPI_Isend(start, len, bytes, peer, tag, self.communicator, &mut request)
                    }
                    Loan::Incoming(_) => {
                        ffi::MPI_Irecv(start, len, bytes, peer, tag, self.communicator, &mut request)
                    }
                };
                request
            });
            self.operations.push(operation);
            message.unfinished_pieces += 1;
        }
        self.messages.insert(operation, message);
    }

    /// Tells whether the operation's message, if it has one, has finished.
    pub fn conceal(&mut self, operation: u32) -> bool {
        let Some(message) = self.messages.get_mut(&operation) else { return true };
        message.is_awaited = true;
        if message.unfinished_pieces > 0 {
            return false;
        }
        if let Some((bytes, into)) = &message.overflow {
            into.fill_from(memory::Source::of(bytes));
        }
        self.vacant_tags.extend(message.own_tag);
        self.messages.remove(&operation);
        true
    }

    pub fn poll(&mut self) -> Option<Event> {
        let (count, mut index, mut done) = (self.requests.len() as c_int, 0, 0);
        // SAFETY: the requests are live.
        unsafe {
            ffi::MPI_Testany(
                count,
                self.requests.as_mut_ptr(),
                &mut index,
                &mut done,
                ffi::RSMPI_STATUS_IGNORE,
            )
        };
        let index = usize::try_from(index).ok().filter(|_| done != 0)?;
        self.requests.swap_remove(index);
        let operation = self.operations.swap_remove(index);
        let message = self.messages.get_mut(&operation)?;
        message.unfinished_pieces -= 1;
        let is_over = message.is_awaited && self.conceal(operation);
        Some(if is_over { Event::Completed { operation, old: 0 } } else { Event::Advanced })
    }
}
