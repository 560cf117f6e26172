//! The packets of the protocols.
//!
//! A short message goes at once (`Eager`, then `More`). A long one is offered, and when a receive
//! matches it the receiver picks how it moves: `Stream`, `WriteTo`, `Share`, or by copying it out
//! of the sender's memory itself.

use crate::memory::Span;
use crate::transport::Header;

/// Each variant says what the header's `id` and `word` hold, and then the payload.
#[derive(Clone, Copy, PartialEq)]
#[repr(u16)]
pub enum Kind {
    /// Length, tag: the first bytes of the message.
    Eager,
    /// The next bytes of the latest eager message.
    More,
    /// The send, tag: length, offset in the sender's arena or [`UNMAPPED`].
    Offer,
    /// The send, length: the receive. Asks for `Data` packets.
    Stream,
    /// The send, length: the receive, address or arena offset, key. Asks for a direct write.
    WriteTo,
    /// The send, length: the receive, arena offset, ticket. Offers half of the copying.
    Share,
    /// The receive or get: its next bytes.
    Data,
    /// The operation, which is finished.
    Done,
    /// -, eager bytes that have been received.
    Credit,
    /// The put if this is its last packet, address: bytes.
    Put,
    /// The get, address: length.
    Get,
    /// The atomic, address: two operands, which atomic. Answered with `Data`.
    Atomic,
    /// -, subject: the words of a [`Notice`](super::Notice).
    Notice,
    /// Asks for a `Pong`.
    Ping,
    /// 1 if the rank is at the end of its program, microseconds since it knew of any work.
    Pong,
}

pub const UNMAPPED: u64 = u64::MAX;

impl Kind {
    #[inline]
    pub fn of(header: &Header) -> Self {
        assert!(header.kind <= Self::Pong as u16, "a packet is corrupt");
        // SAFETY: the variants count from zero, and `Pong` is the last.
        unsafe { std::mem::transmute(header.kind) }
    }

    #[inline]
    pub fn header(self, id: u32, word: u64) -> Header {
        Header { kind: self as u16, context: 0, id, word }
    }

    /// Whether an operation of the peer's waits for this packet.
    pub fn is_awaited(self) -> bool {
        !matches!(self, Self::Credit | Self::Ping | Self::Pong)
    }
}

/// The payload of a packet that carries no user data.
pub type Words = [u64; 3];

/// # Safety
/// `payload` is valid.
pub unsafe fn words(payload: Span) -> Words {
    let mut words = Words::default();
    // SAFETY: the caller's promise.
    unsafe { Span::of_mut(&mut words).fill_from(payload) };
    words
}
