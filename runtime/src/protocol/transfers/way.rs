//! How a message travels.

use crate::protocol::ScopeId;
use crate::transport::{Abilities, Fetching};

/// From here a message is worth the round trip that lets it move in one copy.
pub const DIRECT_FROM: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// In packets, at once. The receiver keeps it until its receive is posted.
    Eager,
    /// A rendezvous in which the receiver fetches it.
    Fetched,
    /// A rendezvous in which the sender delivers or streams it, once it is asked to.
    Requested,
}

/// What a rank does while its send is under way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    Waits,
    /// It receives as much meanwhile.
    Swaps,
    /// It may be computing when the receive matches.
    InScope(ScopeId),
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub len: usize,
    /// It lies in a region, a buffer or a large block of the heap.
    pub is_in_arena: bool,
    /// The receiver has room to keep it.
    pub has_credit: bool,
    pub sender: Sender,
}

pub fn choose(Message { len, is_in_arena, has_credit, sender }: Message, link: Abilities) -> Way {
    let (is_long, is_direct) = (len > link.eager_limit, is_in_arena && len >= DIRECT_FROM);
    let is_fetched = match (link.fetching, sender) {
        (Fetching::Nothing, _) => false,
        (Fetching::Anything, _) => is_long,
        (_, Sender::Waits) => is_direct,
        (_, Sender::InScope(_)) => len >= DIRECT_FROM,
        (fetching, Sender::Swaps) => {
            !link.senders_copy_faster && (is_direct || is_long && fetching == Fetching::Process)
        }
    };
    let skips_packets = match sender {
        Sender::Waits => is_direct,
        // Data that fits a cache is faster through a ring, unless an idle sender shares the one copy.
        Sender::Swaps => is_direct && !link.shares_memory,
        // Packets move while the sender computes.
        Sender::InScope(_) => false,
    };
    if has_credit && !is_long && !skips_packets {
        Way::Eager
    } else if is_fetched {
        Way::Fetched
    } else {
        Way::Requested
    }
}

#[cfg(test)]
mod tests {
    use super::Way::{Eager, Fetched, Requested};
    use super::*;

    #[test]
    fn each_message_takes_its_way() {
        let link = |eager_limit, fetching| Abilities {
            eager_limit,
            shares_memory: fetching == Fetching::Process,
            senders_copy_faster: false,
            reaches_regions: false,
            fetching,
        };
        let links = [
            Abilities { senders_copy_faster: true, ..link(128 << 10, Fetching::Process) },
            link(128 << 10, Fetching::Process),
            link(128 << 10, Fetching::Nothing),
            link(8 << 10, Fetching::Anything),
        ];
        let swapped = |len| Message { len, is_in_arena: true, has_credit: true, sender: Sender::Swaps };
        let plain = |len| Message { len, is_in_arena: false, has_credit: true, sender: Sender::Waits };
        for (message, ways) in [
            (plain(8 << 10), [Eager; 4]),
            (Message { has_credit: false, ..plain(8) }, [Requested; 4]),
            (Message { is_in_arena: true, ..plain(8 << 10) }, [Eager; 4]),
            (plain(128 << 10), [Eager, Eager, Eager, Fetched]),
            (Message { is_in_arena: true, ..plain(16 << 10) }, [Fetched, Fetched, Requested, Fetched]),
            (swapped(16 << 10), [Eager, Eager, Requested, Fetched]),
            (Message { sender: Sender::InScope(0), ..swapped(16 << 10) }, [Eager, Eager, Eager, Fetched]),
            (swapped(1 << 20), [Requested, Fetched, Requested, Fetched]),
            (plain(1 << 20), [Requested, Requested, Requested, Fetched]),
            (Message { sender: Sender::Swaps, ..plain(1 << 20) }, [Requested, Fetched, Requested, Fetched]),
            (
                Message { sender: Sender::InScope(0), ..plain(1 << 20) },
                [Fetched, Fetched, Requested, Fetched],
            ),
        ] {
            assert_eq!(links.map(|link| choose(message, link)), ways, "{message:?}");
        }
    }
}
