//! The packets of the protocols, encoded and checked in one place.
//!
//! A short message goes at once (`Eager`, then `More`). A long one starts a rendezvous with
//! `ReadyToSend`, and when a receive matches it the receiver picks how it moves: `Stream`,
//! `WriteTo`, `Share`, or by copying it out of the sender's memory itself.

use super::atomic::AtomicKind;
use super::heartbeat::Stage;
use super::ops::Token;
use super::{Context, Element, Envelope, Tag};
use crate::memory::Span;
use crate::transport::Header;

/// The lowest byte of an eager packet's kind is its context, up to that of the first team.
const LAST_EAGER: u32 = Context::FIRST_TEAM.0;
const MORE: u32 = 3;
const DATA: u32 = 4;
const PUT: u32 = 5;
const ADDS: u32 = 6;
const NAME: u32 = 7;
const FIRST_CONTROL: u32 = 8;

/// The start of an eager message. The payload is its first bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Eager {
    pub envelope: Envelope,
    pub len: usize,
}

impl Eager {
    /// The length has the upper three bytes of the header's kind.
    pub const LONGEST: usize = (1 << 24) - 1;

    #[inline(always)]
    pub fn header(self) -> Header {
        let Envelope { context, tag, element } = self.envelope;
        // A user's tag leaves half of the word for a team's context.
        let (context, word) = match context {
            Context::WORLD | Context::COLLECTIVE => (context, tag),
            Context(team) => (Context::FIRST_TEAM, u64::from(team) << Tag::BITS | tag),
        };
        Header { kind: (self.len as u32) << 8 | context.0, id: element.0, word }
    }

    #[inline(always)]
    pub fn decode(header: Header) -> Option<Self> {
        let (context, tag) = match header.kind & 0xff {
            context @ 0..LAST_EAGER => (Context(context), header.word),
            LAST_EAGER => (Context((header.word >> Tag::BITS) as u32), (header.word as Tag).into()),
            _ => return None,
        };
        let envelope = Envelope { context, tag, element: Element(header.id) };
        Some(Self { envelope, len: header.kind as usize >> 8 })
    }

    /// The tag, if the packet holds a whole message of this context and element.
    #[inline(always)]
    pub fn whole(header: Header, payload: Span, context: Context, element: Element) -> Option<u64> {
        let is_team = context.0 >= Context::FIRST_TEAM.0;
        let tag = if is_team { (header.word as Tag).into() } else { header.word };
        let expected = Self { envelope: Envelope { context, tag, element }, len: payload.len }.header();
        // Two words take fewer instructions to compare than four fields.
        let [found, expected] = [header, expected].map(bytemuck::cast::<Header, [u64; 2]>);
        (found[0] == expected[0] && found[1] == expected[1]).then_some(tag)
    }
}

/// Any other packet with a payload of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fragment {
    /// The next bytes of the latest eager message.
    More,
    /// The next bytes for a receive or a get.
    Data(Token),
    /// The last one of a put is answered with `PutsDone`.
    Put { address: u64, is_last: bool },
    /// Pairs of an address and a value. Answered with `PutsDone`.
    Adds,
    /// The name of an element type.
    Name(Element),
}

impl Fragment {
    #[inline]
    pub fn header(self) -> Header {
        let (kind, id, word) = match self {
            Self::More => (MORE, 0, 0),
            Self::Data(token) => (DATA, 0, token.to_word()),
            Self::Put { address, is_last } => (PUT, is_last.into(), address),
            Self::Adds => (ADDS, 0, 0),
            Self::Name(element) => (NAME, element.0, 0),
        };
        Header { kind, id, word }
    }

    #[inline]
    pub fn decode(header: Header) -> Option<Self> {
        match header.kind {
            MORE => Some(Self::More),
            ADDS => Some(Self::Adds),
            NAME => Some(Self::Name(Element(header.id))),
            DATA => Token::from_word(header.word).map(Self::Data),
            PUT => Some(Self::Put { address: header.word, is_last: header.id != 0 }),
            _ => None,
        }
    }
}

/// A control packet on the wire: the header, and the words that fit beside it in a cache line.
pub struct Encoded {
    pub header: Header,
    words: [u64; 5],
}

impl Encoded {
    pub fn payload(&self) -> Span {
        Span::of(&self.words[..self.header.id as usize])
    }
}

macro_rules! controls {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* },)*) => {
        /// A packet without user data.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Control {
            $($(#[$doc])* $name { $($field: $type),* },)*
        }

        enum Kind {
            $($name,)*
        }

        impl Control {
            #[inline]
            pub fn encode(self) -> Encoded {
                match self {
                    $(Self::$name { $($field),* } => pack(Kind::$name, &[$($field.to_word()),*]),)*
                }
            }

            /// # Safety
            /// `payload` is valid.
            #[inline]
            pub unsafe fn decode(header: Header, payload: Span) -> Option<Self> {
                let mut words = [0u64; 5];
                // SAFETY: the caller's promise.
                unsafe { Span::of_mut(&mut words).fill_from(payload) };
                let mut fields = words.get(..payload.len / size_of::<u64>())?.iter();
                $(if header.kind == FIRST_CONTROL + Kind::$name as u32 {
                    let packet = Self::$name { $($field: Word::from_word(*fields.next()?)?),* };
                    return fields.next().is_none().then_some(packet);
                })*
                None
            }
        }
    };
}

#[inline(always)]
fn pack(kind: Kind, fields: &[u64]) -> Encoded {
    let mut words = [0; 5];
    words[..fields.len()].copy_from_slice(fields);
    let header = Header { kind: FIRST_CONTROL + kind as u32, id: fields.len() as u32, word: 0 };
    Encoded { header, words }
}

controls! {
    /// `offset` is the message's place in the sender's arena, if it lies there.
    ReadyToSend { holds: (Context, Element), tag: u64, send: Token, len: usize, offset: Option<u64> },
    /// The same for a scope's message, which the receiver may read out of the sender's process.
    ReadyToRead { holds: (Context, Element), tag: u64, send: Token, len: usize, address: u64 },
    /// The receiver will do so, unless the sender claims the ticket first. `place` is as in `WriteTo`.
    Offer { send: Token, receive: Token, len: usize, place: Option<u64>, ticket: u64 },
    /// Asks for `len` bytes in `Data` packets.
    Stream { send: Token, receive: Token, len: usize },
    /// Asks for a direct write, to an address or to an offset in the receiver's arena.
    WriteTo { send: Token, receive: Token, len: usize, place: u64, rkey: u32 },
    /// Leaves half of the copying to whoever claims the ticket first.
    Share { send: Token, receive: Token, len: usize, offset: u64, ticket: u64 },
    /// A message that comes as an MPI message of its own. Unless it is eager, `Done` answers it.
    Bulk { holds: (Context, Element), tag: u64, send: Token, len: usize },
    BulkPut { put: Token, address: u64, len: usize },
    BulkGet { address: u64, len: usize },
    /// Asks to drop a message that waits for its receive. `Done` answers it either way.
    Withdraw { context: Context, send: Token },
    /// The other end of the operation has finished.
    Done { op: Token },
    /// The oldest puts and adds that came as packets have landed.
    PutsDone { count: usize },
    /// So many bytes of eager messages, and so many tiny ones, have been received.
    Credit { bytes: usize, tiny: usize },
    /// Answered with `Data`.
    Get { get: Token, address: u64, len: usize },
    Atomic { atomic: Token, address: u64, kind: AtomicKind, first: u64, second: u64 },
    AtomicDone { atomic: Token, old: u64 },
    /// Runs down the tree of a published message, ahead of its data.
    Published { key: u64, topology: usize, len: usize, chunk: usize, element: Element },
    /// The sender and all ranks below it have taken the published message.
    Taken { key: u64 },
    /// Asks for a team's collective with this number, or its latest if that is earlier.
    Recall { team: Context, sequence: u32 },
    /// The answer. `place` is the team and the number.
    Recalled { place: (Context, u32), digest: u64, first: u64, second: u64, third: u64 },
    /// The sender has left the team, and its last call had this digest.
    TeamEnded { team: Context, digest: u64 },
    /// Answered with `Fenced`, which shows that all packets before it have been handled.
    Fence {},
    Fenced {},
    Ping {},
    /// `idle_micros` is the age of the latest work that the sender did or heard of.
    Pong { stage: Stage, idle_micros: u64 },
}

impl Control {
    /// Whether an operation of the peer's waits for this packet.
    pub fn is_awaited(&self) -> bool {
        !(matches!(self, Self::Credit { .. } | Self::TeamEnded { .. }) || self.is_heartbeat())
    }

    /// Whether only waiting ranks send it, so that it is no sign of work.
    pub fn is_heartbeat(&self) -> bool {
        matches!(self, Self::Ping {} | Self::Pong { .. } | Self::Recall { .. } | Self::Recalled { .. })
    }
}

/// A field of a packet. Not every word need be a value.
trait Word: Sized {
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Option<Self>;
}

macro_rules! words {
    ($($type:ty: |$value:ident| $encode:expr, |$word:ident| $decode:expr;)*) => {$(
        impl Word for $type {
            #[inline(always)]
            fn to_word(self) -> u64 {
                let $value = self;
                $encode
            }

            #[inline(always)]
            fn from_word($word: u64) -> Option<Self> {
                $decode
            }
        }
    )*};
}

words! {
    u64: |value| value, |word| Some(word);
    u32: |value| value.into(), |word| word.try_into().ok();
    usize: |value| value as u64, |word| word.try_into().ok();
    Option<u64>: |value| value.unwrap_or(u64::MAX), |word| Some((word != u64::MAX).then_some(word));
    Token: |token| bytemuck::cast(token), |word| Some(bytemuck::cast(word));
    Context: |context| context.0.into(), |word| word.try_into().ok().map(Context);
    (Context, u32): |pair| pair.0.to_word() << 32 | pair.1.to_word(),
        |word| Some((Context((word >> 32) as u32), word as u32));
    Element: |element| element.0.into(), |word| word.try_into().ok().map(Element);
    (Context, Element): |pair| (pair.0, pair.1.0).to_word(),
        |word| Some((Context((word >> 32) as u32), Element(word as u32)));
    AtomicKind: |kind| kind as u64, |word| variant(word);
    Stage: |stage| stage as u64, |word| variant(word);
}

#[inline(always)]
fn variant<E: bytemuck::Contiguous<Int = u8>>(word: u64) -> Option<E> {
    E::from_integer(word.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(header: Header, words: &[u64]) -> Option<Control> {
        // SAFETY: the words are borrowed for the call.
        unsafe { Control::decode(header, Span::of(words)) }
    }

    #[test]
    fn a_control_packet_must_have_its_own_fields() {
        let packet = Control::Pong { stage: Stage::Ended, idle_micros: 7 };
        let Encoded { header, words } = packet.encode();
        assert_eq!(decode(header, &words[..2]), Some(packet));
        assert_eq!(decode(header, &words[..1]), None);
        assert_eq!(decode(header, &words[..3]), None);
        assert_eq!(decode(header, &[9, 7]), None, "there is no such stage");
        assert_eq!(decode(Header { kind: 999, ..header }, &words[..2]), None);
    }
}
