//! How a message leaves.

use super::way::{self, DIRECT_FROM, Message};
use super::{Outgoing, Sender, Transfers, Way};
use crate::memory::{Arena, Owned, Source};
use crate::protocol::op::Phase;
use crate::protocol::wire::{Control, Eager, Fragment};
use crate::protocol::{Action, Envelope, Op, OpId, ScopeId};
use crate::transport::{Fetching, Loan, RemoteAddress, Ticket};

impl Transfers {
    /// Sends a message of at most a fragment, unless it would have to wait.
    #[inline(always)]
    pub fn try_send_packet(&mut self, to: usize, envelope: Envelope, data: Source) -> bool {
        let peer = self.peers.get(to);
        let is_next = peer.packets.is_empty() && peer.names_sent == self.elements.name_count();
        let is_sent = is_next
            && peer.credits.cover(data.len())
            && self.links.try_send(to, Eager { envelope, len: data.len() }.header(), data);
        if is_sent {
            peer.credits.spend(data.len());
        }
        is_sent
    }

    /// The way that a message would take now.
    pub fn way(&mut self, to: usize, data: Source, sender: Sender) -> Way {
        let is_in_arena = data.len() >= DIRECT_FROM && Arena::lock().place_of(data).is_some();
        let message = Message {
            len: data.len(),
            is_in_arena,
            has_credit: self.peers.get(to).credits.cover(data.len()),
            sender,
        };
        way::choose(message, self.links.abilities(to))
    }

    /// To another rank. `None` means that the send has already finished.
    #[inline]
    pub(in crate::protocol) fn send(
        &mut self,
        to: usize,
        envelope: Envelope,
        data: Source<'static>,
        sender: Sender,
    ) -> Option<OpId> {
        if data.len() <= self.links.fragment(to, data.len()) && self.try_send_packet(to, envelope, data) {
            return None;
        }
        let scope = if let Sender::InScope(scope) = sender { Some(scope) } else { None };
        let id = self.ops.insert(Op::new(Action::Send { envelope, data }, Some(to), scope));
        self.submit_packets(to, Outgoing::Announcement(id, sender));
        Some(id)
    }

    /// To another rank. `data` lies in `memory`.
    pub(in crate::protocol) fn send_owned(
        &mut self,
        to: usize,
        envelope: Envelope,
        data: Source<'static>,
        memory: Box<dyn Owned>,
        scope: ScopeId,
    ) -> OpId {
        let id = self.ops.insert(Op::new(Action::Send { envelope, data }, Some(to), Some(scope)));
        self.ops.give_memory(id, memory);
        self.submit_packets(to, Outgoing::Announcement(id, Sender::InScope(scope)));
        id
    }

    /// Sends a message's first packet if the link has room, and what it can of the rest. Tells whether
    /// all are out.
    pub(super) fn announce(&mut self, to: usize, id: OpId, sender: Sender, outgoing: &mut Outgoing) -> bool {
        let Action::Send { envelope, data } = self.ops[id].action else {
            unreachable!("only a send is announced")
        };
        if !self.send_names(to) {
            return false;
        }
        let from = match self.way(to, data, sender) {
            Way::Eager => {
                let (header, fragment) =
                    (Eager { envelope, len: data.len() }.header(), self.links.fragment(to, data.len()));
                if !self.links.try_send(to, header, data.part(0, fragment)) {
                    return false;
                }
                self.peers.get(to).credits.spend(data.len());
                *outgoing =
                    Outgoing::Stream { op: id, rest: data.after(fragment), next: Fragment::More, fragment };
                return self.post_packets(to, outgoing);
            }
            Way::Fetched => self.links.expose(to, Loan::Outgoing(data), self.ticket(id)),
            Way::Requested => RemoteAddress::default(),
        };
        let ready = Control::Ready {
            tag: envelope.tag,
            element: envelope.element,
            send: self.ops.token(id),
            len: data.len(),
            from,
        };
        let is_sent = self.try_control(to, ready);
        // A link that can fetch anything has started on its end, and that can't be taken back.
        if is_sent || from.if_any().is_some() && self.links.abilities(to).fetching == Fetching::Anything {
            (self.ops[id].phase, *outgoing) = (Phase::Unmatched, Outgoing::Control(ready));
        }
        is_sent
    }

    pub(in crate::protocol) fn ticket(&self, id: OpId) -> Ticket {
        // A link may keep a scope's memory registered, and an operation's own is freed before the scope ends.
        Ticket { operation: id, scope: self.ops[id].scope.filter(|_| !self.ops[id].owns_memory) }
    }

    /// Tells whether the peer now has all names of element types, which takes room on the link.
    fn send_names(&mut self, to: usize) -> bool {
        let sent = &mut self.peers.get(to).names_sent;
        while let Some((element, name)) = self.elements.name_to_send(*sent) {
            if !self.links.try_send(to, Fragment::Name(element).header(), name) {
                return false;
            }
            *sent += 1;
        }
        true
    }

    /// A send that has been announced finishes only when its peer answers, since that may have
    /// matched it and be reading its memory.
    pub(in crate::protocol) fn withdraw_sends(&mut self, scope: ScopeId) {
        for &to in &self.backlog {
            self.peers.get(to).packets.retain(|&outgoing| match outgoing {
                Outgoing::Announcement(id, sender) if sender == Sender::InScope(scope) => {
                    self.ops.finish(id);
                    false
                }
                _ => true,
            });
        }
        let mut announced = Vec::from_iter(
            self.ops.unfinished_in(scope).filter(|&id| self.ops[id].phase == Phase::Unmatched),
        );
        // In the order of their announcements, which is how the peers' searches find them soonest.
        announced.sort_by_key(|&id| self.ops[id].serial);
        for id in announced {
            if let (Some(to), Some(context)) = (self.ops[id].peer(), self.ops[id].context()) {
                let send = self.ops.token(id);
                self.submit_packets(to, Outgoing::Control(Control::Withdraw { context, send }));
            }
        }
    }
}
