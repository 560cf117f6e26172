//! The part of the engine that brings messages and receives together.

mod ending;
mod mailbox;
mod shortcut;
mod spare;
mod tag_index;
mod tag_queue;

use rustc_hash::FxHashMap;

use self::ending::Unreceived;
use self::mailbox::Mailboxes;
use self::spare::Spare;
use super::op::{Phase, Token};
use super::transfers::Rendezvous;
use super::wire::Eager;
use super::{
    Action, Context, Element, Envelope, Op, OpId, Ops, Pattern, ScopeId, Status, TINY, Transfers, wrong_type,
};
use crate::memory::{Owned, Source, Span};
use crate::{Error, ErrorKind};

/// A message that no receive has matched yet.
struct Unexpected {
    element: Element,
    body: Body,
}

/// Its bytes, or how to get them.
pub enum Body {
    Tiny(u8, [u8; TINY]),
    Whole(Vec<u8>),
    Rendezvous(Rendezvous),
}

impl Body {
    fn len(&self) -> usize {
        match self {
            Self::Tiny(len, _) => usize::from(*len),
            Self::Whole(bytes) => bytes.len(),
            Self::Rendezvous(rendezvous) => rendezvous.len,
        }
    }
}

/// Where the rest of a peer's latest eager message goes.
enum Assembly {
    /// `arrived` counts the bytes that did not fit too.
    Into { receive: OpId, into: Span<'static>, arrived: usize, len: usize },
    /// It is matched once whole. No later message of that peer's can come before then.
    Aside(Eager, Vec<u8>),
}

pub struct Matching {
    mailboxes: Mailboxes<Unexpected>,
    assemblies: FxHashMap<usize, Assembly>,
    spare: Spare,
    unreceived: Unreceived,
}

impl Matching {
    pub fn new(size: usize) -> Self {
        Self {
            mailboxes: Mailboxes::new(size),
            assemblies: FxHashMap::default(),
            spare: Spare::default(),
            unreceived: Unreceived::default(),
        }
    }

    #[inline(always)]
    pub fn receive(
        &mut self,
        transfers: &mut Transfers,
        pattern: Pattern,
        element: Element,
        into: Span<'static>,
        scope: Option<ScopeId>,
    ) -> OpId {
        let (Pattern { context, source, tag }, mailbox) = (pattern, self.mailboxes.of(pattern.context));
        let action = Action::Receive { context, tag, element, into, order: mailbox.next_order() };
        let id = transfers.ops.insert(Op::new(action, source, scope));
        if !mailbox.post_uncontested(pattern, id) {
            self.match_or_post(transfers, id);
        }
        id
    }

    pub fn receive_owned(
        &mut self,
        transfers: &mut Transfers,
        pattern: Pattern,
        element: Element,
        memory: Box<dyn Owned>,
        scope: ScopeId,
    ) -> OpId {
        let (Pattern { context, source, tag }, order) =
            (pattern, self.mailboxes.of(pattern.context).next_order());
        let action = Action::Receive { context, tag, element, into: Span::EMPTY, order };
        let id = transfers.ops.insert(Op::new(action, source, Some(scope)));
        transfers.ops.give_memory(id, memory);
        self.match_or_post(transfers, id);
        id
    }

    #[inline(never)]
    fn match_or_post(&mut self, transfers: &mut Transfers, id: OpId) {
        let Some((pattern, _)) = posting_of(&transfers.ops[id]) else { return };
        let mailbox = self.mailboxes.of(pattern.context);
        match mailbox.take_message(pattern) {
            None => mailbox.post(pattern, id),
            Some((source, entry)) => self.deliver(transfers, id, source, entry.tag, entry.value),
        }
    }

    /// Takes back a receive, unless a message has matched it.
    pub fn unpost(&mut self, ops: &Ops, id: OpId) -> bool {
        let Some((pattern, order)) = posting_of(&ops[id]) else { return false };
        self.mailboxes.of(pattern.context).withdraw(pattern, order);
        true
    }

    pub fn probe(&mut self, pattern: Pattern) -> Option<Status> {
        let (source, entry) = self.mailboxes.of(pattern.context).peek_message(pattern)?;
        Some(Envelope { tag: entry.tag, element: entry.value.element }.status(source, entry.value.body.len()))
    }

    #[inline(always)]
    pub fn on_eager(&mut self, transfers: &mut Transfers, source: usize, eager: Eager, payload: Source) {
        let Eager { envelope, len } = eager;
        let Some(receive) = self.mailboxes.of(envelope.context()).take_receive(source, envelope.tag) else {
            return self.set_aside(transfers, source, eager, payload);
        };
        let into = bind(transfers, receive, source, envelope, len);
        into.fill_from(payload);
        if payload.len() < len {
            self.assemblies.insert(source, Assembly::Into { receive, into, arrived: payload.len(), len });
        } else {
            finish_eager(transfers, receive, source, len);
        }
    }

    #[inline(never)]
    fn set_aside(&mut self, transfers: &mut Transfers, source: usize, eager: Eager, payload: Source) {
        if eager.len <= TINY {
            return self.keep(transfers, source, eager.envelope, Body::Tiny(eager.len as u8, payload.read()));
        }
        let mut bytes = self.spare.take(eager.len);
        payload.append_to(&mut bytes);
        if bytes.len() < eager.len {
            self.assemblies.insert(source, Assembly::Aside(eager, bytes));
        } else {
            self.keep(transfers, source, eager.envelope, Body::Whole(bytes));
        }
    }

    pub fn on_more(&mut self, transfers: &mut Transfers, source: usize, payload: Source) -> Option<()> {
        let is_whole = match self.assemblies.get_mut(&source)? {
            Assembly::Into { into, arrived, len, .. } => {
                into.after(*arrived).fill_from(payload);
                *arrived += payload.len();
                arrived >= len
            }
            Assembly::Aside(eager, bytes) => {
                payload.append_to(bytes);
                bytes.len() >= eager.len
            }
        };
        if is_whole {
            match self.assemblies.remove(&source)? {
                Assembly::Into { receive, len, .. } => finish_eager(transfers, receive, source, len),
                Assembly::Aside(eager, bytes) => {
                    self.on_message(transfers, source, eager.envelope, Body::Whole(bytes))
                }
            }
        }
        Some(())
    }

    pub fn on_message(&mut self, transfers: &mut Transfers, source: usize, envelope: Envelope, body: Body) {
        match self.mailboxes.of(envelope.context()).take_receive(source, envelope.tag) {
            Some(id) => self.deliver(
                transfers,
                id,
                source,
                envelope.tag,
                Unexpected { element: envelope.element, body },
            ),
            None => self.keep(transfers, source, envelope, body),
        }
    }

    fn keep(&mut self, transfers: &mut Transfers, source: usize, envelope: Envelope, body: Body) {
        let mailbox = self.mailboxes.of(envelope.context());
        mailbox.push_unexpected(source, envelope.tag, Unexpected { element: envelope.element, body });
        if mailbox.is_abandoned {
            self.close_mailbox(transfers, envelope.context());
        }
    }

    /// If a receive has matched the message, it goes on as usual.
    pub fn on_withdraw(&mut self, transfers: &mut Transfers, source: usize, context: Context, send: Token) {
        let is_named = |message: &Unexpected| matches!(message.body, Body::Rendezvous(it) if it.send == send);
        if let Some(entry) =
            self.mailboxes.existing(context).and_then(|mailbox| mailbox.take_message_if(source, is_named))
        {
            self.discard(transfers, source, entry.tag, entry.value);
        }
    }

    #[inline(never)]
    fn deliver(
        &mut self,
        transfers: &mut Transfers,
        id: OpId,
        source: usize,
        tag: u64,
        Unexpected { element, body }: Unexpected,
    ) {
        let len = body.len();
        let into = bind(transfers, id, source, Envelope { tag, element }, len);
        match body {
            Body::Tiny(_, bytes) => into.fill_from(Source::of(&bytes)),
            Body::Whole(bytes) => {
                into.fill_from(Source::of(&bytes));
                self.spare.give(bytes)
            }
            Body::Rendezvous(rendezvous) => return transfers.accept(source, id, into, rendezvous),
        }
        finish_eager(transfers, id, source, len);
    }

    /// Receives a message into nothing, which lets its sender go on.
    fn discard(&mut self, transfers: &mut Transfers, source: usize, tag: u64, message: Unexpected) {
        let nowhere = Action::Receive {
            context: Context::WORLD,
            tag: None,
            element: Element::BYTES,
            into: Span::EMPTY,
            order: 0,
        };
        let id = transfers.ops.insert(Op::serving(source, nowhere));
        self.deliver(transfers, id, source, tag, message);
    }
}

/// What an unmatched receive accepts, and its order.
fn posting_of(op: &Op) -> Option<(Pattern, u64)> {
    let (Action::Receive { context, tag, order, .. }, Phase::Unmatched) = (op.action, op.phase) else {
        return None;
    };
    Some((Pattern { context, source: op.peer(), tag }, order))
}

/// Gives a receive its message of `len` bytes, and returns the memory that is to be filled.
#[inline(always)]
fn bind(transfers: &mut Transfers, id: OpId, source: usize, envelope: Envelope, len: usize) -> Span<'static> {
    let Action::Receive { element, mut into, .. } = transfers.ops[id].action else {
        unreachable!("only receives are posted")
    };
    if element != envelope.element || len > into.len() {
        into = check_fit(transfers, id, envelope.status(source, len), element, into);
    }
    let (op, rest) = (&mut transfers.ops[id], into.part(0, len));
    (op.action, op.phase, op.peer) =
        (Action::Matched { envelope, len, rest }, Phase::Moving, Some(source as u32));
    rest
}

/// A receive of another type fails and stores nothing. One that is too short fails and stores what fits.
#[inline(never)]
fn check_fit(
    transfers: &mut Transfers,
    id: OpId,
    message: Status,
    taken: Element,
    into: Span<'static>,
) -> Span<'static> {
    let (Status { source, tag, bytes, element, .. }, room) = (message, into.len());
    let what = |ops: &Ops| match ops[id].context() {
        Some(Context::COLLECTIVE) => format!("the data from rank {source}"),
        _ => format!("the message from rank {source} with tag {tag}"),
    };
    if !element.matches(taken) {
        let error = wrong_type(
            what(&transfers.ops),
            &transfers.elements.name_of(element),
            &transfers.elements.name_of(taken),
        );
        transfers.ops.set_error(id, error);
        return Span::EMPTY;
    }
    if let Some(made) = transfers.ops.make_room(id, bytes) {
        return made.unwrap_or_else(|error| {
            let text = format!("{} was dropped: {}", what(&transfers.ops), error.message());
            transfers.ops.set_error(id, Error::new(error.kind(), text));
            Span::EMPTY
        });
    }
    if bytes > room {
        let text = format!(
            "{} has {bytes} bytes, but the receive has room for {room}. Use a longer buffer; `probe` \
             tells the length.",
            what(&transfers.ops)
        );
        transfers.ops.set_error(id, Error::new(ErrorKind::Truncated, text));
    }
    into
}

#[inline(always)]
fn finish_eager(transfers: &mut Transfers, id: OpId, source: usize, len: usize) {
    transfers.ops.finish(id);
    transfers.repay(source, len, 1);
}
