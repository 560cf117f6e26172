//! Long transfers as MPI messages of their own, from and to the user's memory.

use std::ffi::c_int;

use mpi::ffi::{self, MPI_Comm, MPI_Request};

use crate::memory::Span;

/// MPI counts in 31 bits, and a transfer that takes long must show signs of work.
const LARGEST_PIECE: usize = 64 << 20;
/// A rank starts no more, since MPI matches and tests them one by one.
const MOST_REQUESTS: usize = 256;
/// The least that the standard allows.
const GREATEST_TAG: u32 = 32_767;

/// Transfers of one lane meet in the order in which both ends post them.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// For what the receiver takes as soon as it is told.
    Prompt,
    /// For the answers to gets.
    Answers,
    /// For one send, with this token, which finishes only once it is received.
    Of(u32),
}

impl Lane {
    const FIRST_OWN: u32 = 3;

    fn tag(self) -> c_int {
        match self {
            Self::Prompt => 1,
            Self::Answers => 2,
            Self::Of(token) => (Self::FIRST_OWN + token) as c_int,
        }
    }
}

pub struct Bulk {
    communicator: MPI_Comm,
    requests: Vec<MPI_Request>,
    tokens: Vec<u32>,
    /// The prompt messages to each rank, and from all.
    pub(super) sent_to: Vec<u64>,
    pub(super) received: u64,
}

impl Bulk {
    pub(super) fn new(communicator: MPI_Comm, size: usize) -> Self {
        Self { communicator, requests: Vec::new(), tokens: Vec::new(), sent_to: vec![0; size], received: 0 }
    }

    pub fn has_room_for(&self, token: u32) -> bool {
        self.requests.len() < MOST_REQUESTS && token <= GREATEST_TAG - Lane::FIRST_OWN
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    fn start(&mut self, data: Span, token: u32, post: impl Fn(Span, *mut MPI_Request)) -> u16 {
        let pieces = (0..data.len).step_by(LARGEST_PIECE).map(|offset| data.part(offset, LARGEST_PIECE));
        let before = self.requests.len();
        for piece in pieces {
            // SAFETY: the constant is never written.
            let mut request = unsafe { ffi::RSMPI_REQUEST_NULL };
            post(piece, &mut request);
            self.requests.push(request);
            self.tokens.push(token);
        }
        (self.requests.len() - before) as u16
    }

    /// Returns how many times the token will come back.
    ///
    /// # Safety
    /// `data` is valid until then.
    pub unsafe fn send(&mut self, to: usize, lane: Lane, data: Span, token: u32) -> u16 {
        let (send, world) =
            (if matches!(lane, Lane::Of(_)) { ffi::MPI_Issend } else { ffi::MPI_Isend }, self.communicator);
        // SAFETY: the caller's promise.
        let pieces = self.start(data, token, |Span { start, len }, request| unsafe {
            send(start.cast(), len as c_int, ffi::RSMPI_UINT8_T, to as c_int, lane.tag(), world, request);
        });
        self.sent_to[to] += u64::from(pieces) * u64::from(lane == Lane::Prompt);
        pieces
    }

    /// # Safety
    /// As for [`Self::send`]. `into` is as long as what is sent, and may be written.
    pub unsafe fn receive(&mut self, from: usize, lane: Lane, into: Span, token: u32) -> u16 {
        let world = self.communicator;
        // SAFETY: the caller's promise.
        let pieces = self.start(into, token, |Span { start, len }, request| unsafe {
            ffi::MPI_Irecv(
                start.cast(),
                len as c_int,
                ffi::RSMPI_UINT8_T,
                from as c_int,
                lane.tag(),
                world,
                request,
            );
        });
        self.received += u64::from(pieces) * u64::from(lane == Lane::Prompt);
        pieces
    }

    /// The token of a piece that has finished.
    pub(super) fn poll(&mut self) -> Option<u32> {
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
        Some(self.tokens.swap_remove(index))
    }

    /// Drops a prompt message that this rank will never be told of.
    pub(super) fn discard_stray(&mut self) {
        let (tag, world, mut found, mut len) = (Lane::Prompt.tag(), self.communicator, 0, 0);
        // SAFETY: a status is plain integers, and the memory is as long as the message.
        unsafe {
            let mut status = std::mem::zeroed();
            ffi::MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, tag, world, &mut found, &mut status);
            if found != 0 {
                ffi::MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut len);
                let mut bytes = vec![0u8; len as usize];
                ffi::MPI_Recv(
                    bytes.as_mut_ptr().cast(),
                    len,
                    ffi::RSMPI_UINT8_T,
                    status.MPI_SOURCE,
                    tag,
                    world,
                    &mut status,
                );
                self.received += 1;
            }
        }
    }
}
