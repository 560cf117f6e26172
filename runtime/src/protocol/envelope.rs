//! What a message says of itself, and what a receive accepts.

use bytemuck::{Pod, Zeroable};

use super::Element;

/// The number that a sender puts on a message, and a receiver may select by.
pub type Tag = u32;

/// What is known of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The rank that sent it.
    pub source: usize,
    /// Its tag.
    pub tag: Tag,
    /// Its length in elements: those of the receive, or for a probe those that it was sent as.
    pub len: usize,
    /// Its length in bytes.
    pub bytes: usize,
    /// What it was sent as.
    pub(crate) element: Element,
}

impl Status {
    #[inline(always)]
    pub(crate) fn in_elements_of(self, size: usize) -> Self {
        Self { len: self.bytes.checked_div(size).unwrap_or(0), ..self }
    }
}

/// Messages of different contexts never match each other. Each team has one for its users' messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Context(pub u32);

impl Context {
    pub const WORLD: Self = Self(0);
    /// For the collectives of all teams, which their tags keep apart.
    pub const COLLECTIVE: Self = Self(1);
    pub const FIRST_TEAM: Self = Self(2);
    pub const LAST_TEAM: Self = Self(i32::MAX as u32);

    /// A user's tag, as it travels.
    #[inline]
    pub fn qualify(self, tag: Tag) -> u64 {
        u64::from(self.0) << Tag::BITS | u64::from(tag)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Envelope {
    /// A user's tag below its context, or a collective's below [`Self::OF_COLLECTIVE`].
    pub tag: u64,
    pub element: Element,
}

impl Envelope {
    const OF_COLLECTIVE: u64 = 1 << 63;

    pub fn of_collective(tag: u64, element: Element) -> Self {
        Self { tag: tag | Self::OF_COLLECTIVE, element }
    }

    #[inline]
    pub fn context(self) -> Context {
        if self.tag >= Self::OF_COLLECTIVE {
            Context::COLLECTIVE
        } else {
            Context((self.tag >> Tag::BITS) as u32)
        }
    }

    pub fn status(self, source: usize, bytes: usize) -> Status {
        Status { source, tag: self.tag as Tag, len: bytes, bytes, element: self.element }
    }
}

/// `None` is a wildcard.
#[derive(Clone, Copy)]
pub struct Pattern {
    pub context: Context,
    pub source: Option<usize>,
    /// As in an envelope.
    pub tag: Option<u64>,
}

impl Pattern {
    pub fn of_collective(source: usize, envelope: Envelope) -> Self {
        Self { context: Context::COLLECTIVE, source: Some(source), tag: Some(envelope.tag) }
    }

    pub fn any(context: Context) -> Self {
        Self { context, source: None, tag: None }
    }

    pub(super) fn has_wildcard(self) -> bool {
        self.source.is_none() || self.tag.is_none()
    }
}
