//! Receives, and messages that arrive before them.

use super::ops::{Action, NOBODY, Op, OpId, ScopeId, Step};
use super::packet::{Kind, words};
use super::rendezvous::Offer;
use super::{Context, Engine, Pattern, Status, TINY, Tag};
use crate::memory::Span;
use crate::transport::{Header, Packet};

/// A message that no receive has matched yet.
pub enum Kept {
    Tiny(u8, [u8; TINY]),
    Whole(Vec<u8>),
    Offered(Offer),
}

impl Kept {
    fn len(&self) -> usize {
        match self {
            Self::Tiny(len, _) => usize::from(*len),
            Self::Whole(bytes) => bytes.len(),
            Self::Offered(offer) => offer.len,
        }
    }
}

/// Where the rest of a peer's latest eager message goes.
#[derive(Default)]
pub enum Assembly {
    #[default]
    Nowhere,
    Into(OpId),
    /// It is matched once whole. No later message of that peer's can come before then.
    Aside(Header, Vec<u8>),
}

/// # Safety
/// `piece` is valid.
unsafe fn append(bytes: &mut Vec<u8>, piece: Span) {
    // SAFETY: a packet's payload holds still until it is released.
    bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(piece.start, piece.len) });
}

impl Engine {
    /// # Safety
    /// See the module.
    #[inline(always)]
    pub unsafe fn receive(
        &mut self,
        context: Context,
        pattern: Pattern,
        into: Span,
        scope: Option<ScopeId>,
    ) -> OpId {
        let peer = pattern.source.unwrap_or(NOBODY as usize);
        let (tag, any_tag) = (pattern.tag.unwrap_or(0), pattern.tag.is_none());
        let id = self.ops.insert(Op {
            context,
            tag,
            any_tag,
            ..Op::new(Action::Receive, Step::Unmatched, peer, into, scope)
        });
        match self.mailboxes[context as usize].post_unrivalled(pattern, id) {
            Some(order) => self.ops[id].order = order,
            None => self.match_or_post(id),
        }
        id
    }

    #[inline(never)]
    fn match_or_post(&mut self, id: OpId) {
        let (pattern, mailbox) = (self.ops[id].pattern(), &mut self.mailboxes[self.ops[id].context as usize]);
        match mailbox.take_message(pattern) {
            None => self.ops[id].order = mailbox.post(pattern, id),
            Some((source, entry)) => self.deliver(id, source, entry.tag, entry.value),
        }
    }

    pub fn probe(&mut self, context: Context, pattern: Pattern) -> Option<Status> {
        let (source, entry) = self.mailboxes[context as usize].peek_message(pattern)?;
        Some(Status { source, tag: entry.tag as Tag, bytes: entry.value.len() })
    }

    /// Finishes a receive with nothing, unless a message has matched it.
    pub fn cancel(&mut self, id: OpId) -> bool {
        let op = &self.ops[id];
        let unmatched = op.action == Action::Receive && op.step == Step::Unmatched;
        if unmatched {
            self.mailboxes[op.context as usize].withdraw(op.pattern(), op.order);
            self.ops.finish(id);
        }
        unmatched
    }

    #[inline]
    fn bind(&mut self, id: OpId, source: usize, tag: u64, total: usize) {
        let op = &mut self.ops[id];
        (op.step, op.peer, op.tag, op.total) = (Step::Waiting, source as u32, tag, total);
    }

    #[inline(never)]
    fn deliver(&mut self, id: OpId, source: usize, tag: u64, message: Kept) {
        self.bind(id, source, tag, message.len());
        // SAFETY: the kept bytes are alive for the call.
        unsafe {
            match &message {
                Kept::Tiny(len, bytes) => self.store_eager(id, Span::of(&bytes[..usize::from(*len)])),
                Kept::Whole(bytes) => self.store_eager(id, Span::of(bytes)),
                Kept::Offered(offer) => self.accept(id, *offer),
            }
        }
    }

    fn deliver_or_keep(&mut self, source: usize, header: Header, message: Kept) {
        let mailbox = &mut self.mailboxes[usize::from(header.context)];
        match mailbox.take_receive(source, header.word) {
            Some(id) => self.deliver(id, source, header.word, message),
            None => mailbox.keep(source, header.word, message),
        }
    }

    /// # Safety
    /// `piece` is valid.
    #[inline(always)]
    unsafe fn store_eager(&mut self, id: OpId, piece: Span) {
        let op = &mut self.ops[id];
        // SAFETY: the receive's memory is lent until it finishes.
        unsafe { op.rest().fill_from(piece) };
        op.moved += piece.len;
        let (source, total) = (op.peer as usize, op.total);
        if op.moved < total {
            self.peers.get(source).assembly = Assembly::Into(id);
            return;
        }
        self.ops.finish(id);
        if total > TINY {
            self.repay(source, total);
        }
    }

    pub(super) fn repay(&mut self, source: usize, bytes: usize) {
        let owed = &mut self.peers.get(source).eager_owed;
        *owed += bytes;
        if *owed >= self.eager_budget / 2 {
            let owed = std::mem::take(owed);
            self.control(source, Kind::Credit.header(0, owed as u64), &[]);
        }
    }

    /// # Safety
    /// The packet's payload is valid, here and in the other handlers.
    #[inline(always)]
    pub(super) unsafe fn on_eager(&mut self, packet: &Packet) {
        let Packet { source, header, payload } = *packet;
        // SAFETY: the caller's promise.
        unsafe {
            match self.mailboxes[usize::from(header.context)].take_receive(source, header.word) {
                Some(id) => {
                    self.bind(id, source, header.word, header.id as usize);
                    self.store_eager(id, payload);
                }
                None => self.keep_eager(packet),
            }
        }
    }

    #[inline(never)]
    unsafe fn keep_eager(&mut self, packet: &Packet) {
        let (Packet { source, header, payload }, total) = (*packet, packet.header.id as usize);
        // SAFETY: the caller's promise.
        unsafe {
            if total <= TINY {
                let mut bytes = [0; TINY];
                Span::of_mut(&mut bytes).fill_from(payload);
                self.mailboxes[usize::from(header.context)].keep(
                    source,
                    header.word,
                    Kept::Tiny(total as u8, bytes),
                );
            } else {
                self.peers.get(source).assembly = Assembly::Aside(header, Vec::with_capacity(total));
                self.on_more(packet);
            }
        }
    }

    pub(super) unsafe fn on_more(&mut self, packet: &Packet) {
        let assembly = &mut self.peers.get(packet.source).assembly;
        match std::mem::take(assembly) {
            Assembly::Nowhere => unreachable!("an eager message's packets arrive in order"),
            // SAFETY: the caller's promise.
            Assembly::Into(id) => unsafe { self.store_eager(id, packet.payload) },
            Assembly::Aside(header, mut bytes) => {
                // SAFETY: the caller's promise.
                unsafe { append(&mut bytes, packet.payload) };
                if bytes.len() < header.id as usize {
                    *assembly = Assembly::Aside(header, bytes);
                } else {
                    self.deliver_or_keep(packet.source, header, Kept::Whole(bytes));
                }
            }
        }
    }

    pub(super) unsafe fn on_offer(&mut self, packet: &Packet) {
        // SAFETY: the caller's promise.
        let [len, offset, _] = unsafe { words(packet.payload) };
        let offer = Offer { send: packet.header.id, len: len as usize, offset };
        self.deliver_or_keep(packet.source, packet.header, Kept::Offered(offer));
    }

    pub(super) unsafe fn on_data(&mut self, packet: &Packet) {
        let op = &mut self.ops[packet.header.id];
        // SAFETY: the operation's memory is lent until it finishes.
        unsafe { op.rest().fill_from(packet.payload) };
        op.moved += packet.payload.len;
        if op.moved >= op.local.len.min(op.total) {
            self.ops.finish(packet.header.id);
        }
    }
}
