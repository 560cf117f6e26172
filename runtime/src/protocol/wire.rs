//! The packets of the protocols, encoded and checked in one place.

use bytemuck::checked::try_pod_read_unaligned;
use bytemuck::{CheckedBitPattern, bytes_of};

use super::journal::Entry;
use super::op::Token;
use super::{Context, Element, Envelope};
use crate::memory::{Source, Span};
use crate::transport::{Header, RemoteAddress};

/// The lowest byte of a header's kind. An eager packet has its length in the other three.
const EAGER: u32 = 0;
const MORE: u32 = 1;
const DATA: u32 = 2;
const PUT: u32 = 3;
const REQUESTS: u32 = 4;
const ANSWERS: u32 = 5;
const NAME: u32 = 6;
const FIRST_CONTROL: u32 = 7;
const LONGEST_CONTROL: usize = 64;

/// The start of an eager message. The payload is its first bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Eager {
    pub envelope: Envelope,
    pub len: usize,
}

impl Eager {
    #[inline]
    pub fn header(self) -> Header {
        debug_assert!(self.len < 1 << 24);
        Header { kind: (self.len as u32) << 8 | EAGER, id: self.envelope.element.0, word: self.envelope.tag }
    }

    #[inline]
    pub fn decode(header: Header) -> Option<Self> {
        let envelope = Envelope { tag: header.word, element: Element(header.id) };
        (header.kind & 0xff == EAGER).then_some(Self { envelope, len: header.kind as usize >> 8 })
    }

    /// The envelope, if a packet with so many bytes holds a whole message of this element.
    #[inline]
    pub fn whole(header: Header, len: usize, element: Element) -> Option<Envelope> {
        let envelope = Envelope { tag: header.word, element };
        // One word takes fewer instructions to compare than three fields.
        let [found, expected] =
            [header, Self { envelope, len }.header()].map(bytemuck::cast::<Header, [u64; 2]>);
        (found[0] == expected[0]).then_some(envelope)
    }
}

/// Any other packet with a payload of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fragment {
    /// The next bytes of the latest eager message.
    More,
    /// The next bytes for a receive or a get.
    Data(Token),
    /// The last one of a put is answered with `PutDone`.
    Put {
        address: u64,
        is_last: bool,
    },
    /// Short puts, gets and atomics.
    Requests,
    Answers,
    /// The name of an element type.
    Name(Element),
}

impl Fragment {
    pub fn header(self) -> Header {
        let (kind, id, word) = match self {
            Self::More => (MORE, 0, 0),
            Self::Data(token) => (DATA, 0, bytemuck::cast(token)),
            Self::Put { address, is_last } => (PUT, is_last.into(), address),
            Self::Requests => (REQUESTS, 0, 0),
            Self::Answers => (ANSWERS, 0, 0),
            Self::Name(element) => (NAME, element.0, 0),
        };
        Header { kind, id, word }
    }

    pub fn decode(header: Header) -> Option<Self> {
        match header.kind {
            MORE => Some(Self::More),
            DATA => Some(Self::Data(bytemuck::cast(header.word))),
            PUT => Some(Self::Put { address: header.word, is_last: header.id != 0 }),
            REQUESTS => Some(Self::Requests),
            ANSWERS => Some(Self::Answers),
            NAME => Some(Self::Name(Element(header.id))),
            _ => None,
        }
    }
}

/// A control packet's payload is its fields, end to end.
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
            pub fn encode<R>(self, send: impl FnOnce(Header, Source) -> R) -> R {
                let (mut bytes, mut len) = ([0; LONGEST_CONTROL], 0);
                let kind = match self {
                    $(Self::$name { $($field),* } => {
                        $(bytes[len..][..size_of::<$type>()].copy_from_slice(bytes_of(&$field));
                        len += size_of::<$type>();)*
                        Kind::$name
                    })*
                };
                send(Header { kind: FIRST_CONTROL + kind as u32, id: 0, word: 0 }, Source::of(&bytes[..len]))
            }

            pub fn decode(header: Header, payload: Source) -> Option<Self> {
                let mut bytes = [0; LONGEST_CONTROL];
                Span::of_mut(&mut bytes).fill_from(payload);
                let mut fields = bytes.get(..payload.len())?;
                $(if header.kind == FIRST_CONTROL + Kind::$name as u32 {
                    let packet = Self::$name { $($field: next_field(&mut fields)?),* };
                    return fields.is_empty().then_some(packet);
                })*
                None
            }
        }
    };
}

fn next_field<T: CheckedBitPattern>(fields: &mut &[u8]) -> Option<T> {
    try_pod_read_unaligned(fields.split_off(..size_of::<T>())?).ok()
}

controls! {
    /// Announces a message that waits for its receive. The receiver fetches it, or answers with `Clear`.
    Ready { tag: u64, element: Element, send: Token, len: usize, from: RemoteAddress },
    /// Asks for `len` bytes: delivered if there is an address, and else in `Data` packets.
    Clear { send: Token, receive: Token, len: usize, to: RemoteAddress },
    /// Asks to drop a message that waits for its receive. `Done` answers it either way.
    Withdraw { context: Context, send: Token },
    /// The other end of the operation has finished.
    Done { op: Token },
    /// So many bytes of eager messages, and so many tiny ones, have been received.
    Credit { bytes: usize, tiny: usize },
    /// A put that its target is to fetch.
    PutFrom { put: Token, address: u64, len: usize, from: RemoteAddress },
    /// The oldest long put that came as packets has landed.
    PutDone {},
    /// Answered as `Clear` is.
    Get { get: Token, address: u64, len: usize, to: RemoteAddress },
    /// Its `Done` shows that all packets before it have been handled.
    Fence { op: Token },
    /// Runs down the tree of a published message, ahead of its data.
    Published { key: u64, topology: usize, len: usize, chunk: usize, element: Element },
    /// The sender and all ranks below it have taken the published message.
    Taken { key: u64 },
    /// The sender's collective with this number, for the receiver to compare with its own.
    Called { team: Context, sequence: u32, entry: Entry },
    /// A piece of the site of the next `Called`, padded with zeros.
    CalledAt { text: [u8; 48] },
    /// The sender has left the team, and its last call had this digest.
    TeamEnded { team: Context, digest: u64 },
    Ping {},
    /// `idle_micros` is the age of the latest work that the sender did or heard of.
    Pong { has_ended: bool, idle_micros: u64 },
    /// A wave on its way down. The last one says that the job is deadlocked.
    Census { is_last: bool },
    /// The answer of a subtree. `is_still` if none of its ranks has stirred since the previous one.
    Counted { in_flight: i64, is_still: bool },
}

impl Control {
    /// Whether an operation of the peer's waits for this packet.
    pub fn is_awaited(&self) -> bool {
        !(matches!(self, Self::Credit { .. } | Self::TeamEnded { .. }) || self.is_ping())
    }

    /// Whether it is a waiting rank's question or the answer. Those are no work, and don't count as in flight.
    pub fn is_ping(&self) -> bool {
        use Control::*;
        matches!(
            self,
            Ping {} | Pong { .. } | Called { .. } | CalledAt { .. } | Census { .. } | Counted { .. }
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_packet_must_have_its_own_fields() {
        let packet = Control::Pong { has_ended: true, idle_micros: 7 };
        let (header, bytes) = packet.encode(|header, payload| (header, payload.to_vec::<u8>()));
        let decode = |header, bytes: &[u8]| Control::decode(header, Source::of(bytes));
        assert_eq!(decode(header, &bytes), Some(packet));
        assert_eq!(decode(header, &bytes[..8]), None);
        assert_eq!(decode(header, &bytes.repeat(2)), None);
        assert_eq!(decode(header, &[9; 9]), None, "9 is no truth value");
        assert_eq!(decode(Header { kind: 999, ..header }, &bytes), None);
    }
}
