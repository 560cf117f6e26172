//! Long messages, puts and gets on the MPI route: a packet that announces, and one MPI message.

use super::ops::{Action, Holder, Op, OpId, Step, Token};
use super::outbox::try_send_control;
use super::receive::{Message, Unexpected};
use super::wire::Control;
use super::{Engine, Envelope};
use crate::memory::{self, Span};
use crate::transport::Lane;

/// Takes a message whose receive is too short or not yet posted.
pub struct Landing {
    bytes: Vec<u8>,
    receive: Option<OpId>,
}

impl Engine {
    /// Starts a send or a put, if the link has room for its packet. Unless it is eager, it then
    /// awaits `Done` too.
    pub(super) fn announce_bulk(&mut self, id: OpId, is_eager: bool) -> bool {
        let token = if is_eager { Token::default() } else { self.ops.token(id) };
        let op = &mut self.ops[id];
        let (to, len) = (op.peer as usize, op.local.len);
        let (packet, lane) = match op.action {
            Action::Put => (Control::BulkPut { put: token, address: op.remote.address, len }, Lane::Prompt),
            _ => (
                Control::Bulk { holds: (op.context, op.element), tag: op.tag, send: token, len },
                token.lane(),
            ),
        };
        if !try_send_control(&mut self.links, to, packet) {
            return false;
        }
        // SAFETY: the memory is lent until the operation finishes, which takes all of its events.
        op.events = unsafe { self.links.bulk().send(to, lane, op.local, id) } + u16::from(!is_eager);
        op.step = if lane == Lane::Prompt { Step::Waiting } else { Step::Unmatched };
        if is_eager {
            self.peers.get(to).credits.spend(len);
        }
        true
    }

    /// Takes the transfer into the start of the operation's memory.
    pub(super) fn receive_bulk(&mut self, id: OpId, lane: Lane, len: usize) {
        let op = &mut self.ops[id];
        // SAFETY: as for a send. MPI checks the length.
        op.events = unsafe { self.links.bulk().receive(op.peer as usize, lane, op.local.part(0, len), id) };
    }

    pub(super) fn on_bulk(&mut self, source: usize, envelope: Envelope, send: Token, len: usize) {
        self.land_early(Some(source));
        let (Envelope { context, tag, element }, body) = (envelope, Unexpected::Bulk(send, len));
        match self.mailboxes.of(context).take_receive(source, tag) {
            Some(id) => self.deliver(id, source, tag, Message { element, body }),
            None if send.lane() == Lane::Prompt => {
                let landing = self.new_landing(source, send, len);
                self.early.push(landing);
                self.keep(source, envelope, Unexpected::Landing(landing, len))
            }
            None => self.keep(source, envelope, body),
        }
    }

    pub(super) fn accept_bulk(&mut self, id: OpId, send: Token, len: usize) {
        let source = self.ops[id].peer as usize;
        if len <= self.ops[id].local.len {
            self.ops[id].partner = send;
            self.receive_bulk(id, send.lane(), len);
        } else {
            let landing = self.new_landing(source, send, len);
            self.land(landing);
            self.collect(landing, Some(id));
        }
        if send.lane() == Lane::Prompt {
            self.repay(source, len, 1);
        }
    }

    pub(super) fn accept_landing(&mut self, id: OpId, landing: OpId, len: usize) {
        if let Some(place) = self.early.iter().position(|&early| early == landing) {
            self.early.swap_remove(place);
            self.ops.finish(landing);
            return self.accept_bulk(id, Token::default(), len);
        }
        self.repay(self.ops[id].peer as usize, len, 1);
        self.collect(landing, Some(id));
    }

    /// An eager message must not wait long for its receive, nor be passed in its lane. But often the
    /// receive is about to be posted, and saves the copy.
    #[inline]
    pub(super) fn land_early(&mut self, source: Option<usize>) {
        let is_due = |peer: u32| source.is_none_or(|source| source == peer as usize);
        while let Some(place) = self.early.iter().position(|&id| is_due(self.ops[id].peer)) {
            let id = self.early.swap_remove(place);
            self.land(id);
        }
    }

    fn new_landing(&mut self, source: usize, send: Token, len: usize) -> OpId {
        let op = Op::new(Action::Receive, Step::Waiting, source, Span { len, ..Span::EMPTY }, None);
        self.ops.insert(Op { holder: Holder::Nobody, partner: send, ..op })
    }

    fn land(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        let mut bytes = memory::or_abort(memory::zeroed(op.local.len), "a message that no receive holds");
        let lane = op.partner.lane();
        (op.local, op.holder) = (Span::of_mut(&mut bytes), Holder::Handle);
        self.receive_bulk(id, lane, bytes.len());
        self.landings.insert(id, Landing { bytes, receive: None });
    }

    /// Hands a landing's message to its receive, once it has both.
    pub(super) fn collect(&mut self, id: OpId, receive: Option<OpId>) {
        let Some(landing) = self.landings.get_mut(&id) else { return };
        landing.receive = landing.receive.or(receive);
        if let Some(receive) = landing.receive.filter(|_| self.ops.is_finished(id)) {
            // SAFETY: the receive's memory is lent until it finishes.
            unsafe { self.ops[receive].local.fill_from(Span::of(&landing.bytes)) };
            self.ops.finish(receive);
            self.ops.detach(id);
            self.landings.remove(&id);
        }
    }

    #[inline(never)]
    pub(super) fn on_transferred(&mut self, id: OpId) {
        let op = &self.ops[id];
        if op.events == 1 && op.action == Action::Receive && op.partner != Token::default() {
            self.control(op.peer as usize, Control::Done { op: op.partner });
        }
        self.ops.count_event(id);
        self.collect(id, None);
    }

    pub(super) fn on_bulk_put(&mut self, source: usize, put: Token, address: u64, len: usize) -> Option<()> {
        self.land_early(Some(source));
        let op = Op::new(Action::Receive, Step::Waiting, source, self.exposed(address, len)?, None);
        let id = self.ops.insert(Op { holder: Holder::Nobody, partner: put, ..op });
        self.receive_bulk(id, Lane::Prompt, len);
        Some(())
    }

    pub(super) fn on_bulk_get(&mut self, source: usize, address: u64, len: usize) -> Option<()> {
        let data = self.exposed(address, len)?;
        let id = self.ops.insert(Op {
            holder: Holder::Nobody,
            ..Op::new(Action::Send, Step::Waiting, source, data, None)
        });
        // SAFETY: exposed memory outlasts the peer's get.
        self.ops[id].events = unsafe { self.links.bulk().send(source, Lane::Answers, data, id) };
        Some(())
    }
}
