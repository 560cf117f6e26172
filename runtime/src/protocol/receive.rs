//! Receives, and messages that arrive before them.

use super::ops::{Action, NOBODY, Op, OpId, ScopeId, Step, Token};
use super::rendezvous::Rendezvous;
use super::wire::Eager;
use super::{Context, Element, Engine, Envelope, Pattern, Status, TINY, Tag};
use crate::memory::{self, Span};

/// A message that no receive has matched yet.
pub struct Message {
    pub element: Element,
    pub body: Unexpected,
}

/// Its bytes, or how to get them.
pub enum Unexpected {
    Tiny(u8, [u8; TINY]),
    Whole(Vec<u8>),
    Rendezvous(Rendezvous),
    /// A bulk transfer that waits for its receive, or is eager. Each with its length.
    Bulk(Token, usize),
    Landing(OpId, usize),
}

impl Unexpected {
    /// The send that waits for this message to be received, if one does.
    pub fn send(&self) -> Option<Token> {
        match *self {
            Self::Rendezvous(Rendezvous { send, .. }) | Self::Bulk(send, _) => Some(send),
            Self::Tiny(..) | Self::Whole(_) | Self::Landing(..) => None,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Tiny(len, _) => usize::from(*len),
            Self::Whole(bytes) => bytes.len(),
            Self::Rendezvous(rendezvous) => rendezvous.len,
            Self::Bulk(_, len) | Self::Landing(_, len) => *len,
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
    Aside(Eager, Vec<u8>),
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
        element: Element,
        into: Span,
        scope: Option<ScopeId>,
    ) -> OpId {
        let peer = pattern.source.unwrap_or(NOBODY as usize);
        let (tag, any_tag) = (pattern.tag.unwrap_or(0), pattern.tag.is_none());
        let id = self.ops.insert(Op {
            context,
            element,
            tag,
            any_tag,
            ..Op::new(Action::Receive, Step::Unmatched, peer, into, scope)
        });
        match self.mailboxes.of(context).post_uncontested(pattern, id) {
            Some(order) => self.ops[id].order = order,
            None => self.match_or_post(id),
        }
        id
    }

    #[inline(never)]
    fn match_or_post(&mut self, id: OpId) {
        let (pattern, mailbox) = (self.ops[id].pattern(), self.mailboxes.of(self.ops[id].context));
        match mailbox.take_message(pattern) {
            None => self.ops[id].order = mailbox.post(pattern, id),
            Some((source, entry)) => self.deliver(id, source, entry.tag, entry.value),
        }
    }

    pub fn probe(&mut self, context: Context, pattern: Pattern) -> Option<Status> {
        let (source, entry) = self.mailboxes.of(context).peek_message(pattern)?;
        Some(Status {
            source,
            tag: entry.tag as Tag,
            bytes: entry.value.body.len(),
            element: entry.value.element,
        })
    }

    #[inline]
    fn bind(&mut self, id: OpId, source: usize, tag: u64, element: Element, total: usize) {
        let op = &mut self.ops[id];
        (op.step, op.peer, op.tag, op.total) = (Step::Waiting, source as u32, tag, total);
        if op.element != element {
            self.compare_elements(id, element);
        }
    }

    #[inline(never)]
    pub(super) fn deliver(&mut self, id: OpId, source: usize, tag: u64, message: Message) {
        self.bind(id, source, tag, message.element, message.body.len());
        // SAFETY: the unexpected bytes are alive for the call.
        unsafe {
            match message.body {
                Unexpected::Tiny(len, bytes) => self.store_eager(id, Span::of(&bytes[..usize::from(len)])),
                Unexpected::Whole(bytes) => self.store_eager(id, Span::of(&bytes)),
                Unexpected::Rendezvous(rendezvous) => self.accept(id, rendezvous),
                Unexpected::Bulk(send, len) => self.accept_bulk(id, send, len),
                Unexpected::Landing(landing, len) => self.accept_landing(id, landing, len),
            }
        }
    }

    pub(super) fn deliver_or_queue(&mut self, source: usize, envelope: Envelope, body: Unexpected) {
        let Envelope { context, tag, element } = envelope;
        match self.mailboxes.of(context).take_receive(source, tag) {
            Some(id) => self.deliver(id, source, tag, Message { element, body }),
            None => self.keep(source, envelope, body),
        }
    }

    #[inline]
    pub(super) fn keep(&mut self, source: usize, envelope: Envelope, body: Unexpected) {
        let Envelope { context, tag, element } = envelope;
        self.mailboxes.of(context).push_unexpected(source, tag, Message { element, body });
        if self.journals.is_closed(context) {
            self.discard_mailbox(context);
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
        self.repay(source, total, 1);
    }

    /// # Safety
    /// The payload is valid, here and in the other handlers.
    #[inline(always)]
    pub(super) unsafe fn on_eager(&mut self, source: usize, eager: Eager, payload: Span) {
        let Envelope { context, tag, element } = eager.envelope;
        // SAFETY: the caller's promise.
        unsafe {
            match self.mailboxes.of(context).take_receive(source, tag) {
                Some(id) => {
                    self.bind(id, source, tag, element, eager.len);
                    self.store_eager(id, payload);
                }
                None => self.queue_unexpected(source, eager, payload),
            }
        }
    }

    #[inline(never)]
    unsafe fn queue_unexpected(&mut self, source: usize, eager: Eager, payload: Span) {
        let total = eager.len;
        // SAFETY: the caller's promise.
        unsafe {
            if total <= TINY {
                let mut bytes = [0; TINY];
                Span::of_mut(&mut bytes).fill_from(payload);
                self.keep(source, eager.envelope, Unexpected::Tiny(total as u8, bytes));
            } else {
                let mut bytes = Vec::new();
                memory::or_abort(
                    memory::reserve(&mut bytes, total),
                    "a message that came before its receive",
                );
                self.peers.get(source).assembly = Assembly::Aside(eager, bytes);
                self.on_more(source, payload);
            }
        }
    }

    pub(super) unsafe fn on_more(&mut self, source: usize, payload: Span) -> Option<()> {
        let assembly = &mut self.peers.get(source).assembly;
        match std::mem::take(assembly) {
            Assembly::Nowhere => return None,
            // SAFETY: the caller's promise.
            Assembly::Into(id) => unsafe { self.store_eager(id, payload) },
            Assembly::Aside(eager, mut bytes) => {
                // SAFETY: the caller's promise.
                unsafe { append(&mut bytes, payload) };
                if bytes.len() < eager.len {
                    *assembly = Assembly::Aside(eager, bytes);
                } else {
                    self.deliver_or_queue(source, eager.envelope, Unexpected::Whole(bytes));
                }
            }
        }
        Some(())
    }

    pub(super) unsafe fn on_data(&mut self, source: usize, token: Token, payload: Span) -> Option<()> {
        let id = self.ops.named(token, source, &[Action::Receive, Action::Get])?;
        let op = &mut self.ops[id];
        let left = op.local.len.min(op.total).checked_sub(op.moved + payload.len)?;
        // SAFETY: the operation's memory is lent until it finishes.
        unsafe { op.rest().fill_from(payload) };
        op.moved += payload.len;
        if left == 0 {
            self.ops.finish(id);
        }
        Some(())
    }
}
