//! How a long message moves once a receive has matched it. A get and a long put move in the same ways.

use super::Transfers;
use crate::memory::{Source, Span};
use crate::protocol::op::{Phase, Token};
use crate::protocol::wire::{Control, Fragment};
use crate::protocol::{Action, OpId};
use crate::transport::{Loan, RemoteAddress, Request, Ticket};

/// A message that waits at its sender.
#[derive(Clone, Copy)]
pub struct Rendezvous {
    pub send: Token,
    pub len: usize,
    /// Where it can be fetched, if it can.
    pub from: RemoteAddress,
}

impl Transfers {
    /// Gets as much of the message as `into` holds.
    pub(in crate::protocol) fn accept(
        &mut self,
        source: usize,
        id: OpId,
        into: Span<'static>,
        Rendezvous { send, from, .. }: Rendezvous,
    ) {
        let Some(from) = from.if_any() else { return self.ask_for(source, send, into, self.ticket(id)) };
        self.submit_transfer(source, Request::Fetch(into), from, id, Some(send));
    }

    pub(super) fn ask_for(&mut self, source: usize, send: Token, into: Span<'static>, ticket: Ticket) {
        if into.is_empty() {
            self.ops.finish(ticket.operation);
            return self.answer(source, send);
        }
        let (receive, to) =
            (self.ops.token(ticket.operation), self.links.expose(source, Loan::Incoming(into), ticket));
        self.control(source, Control::Clear { send, receive, len: into.len(), to });
    }

    pub(in crate::protocol) fn on_clear(
        &mut self,
        source: usize,
        send: Token,
        receive: Token,
        len: usize,
        to: RemoteAddress,
    ) -> Option<()> {
        let op = self.ops.named(send, source).filter(|op| op.phase == Phase::Unmatched)?;
        let Action::Send { data, .. } = op.action else { return None };
        op.phase = Phase::Moving;
        (1..=data.len()).contains(&len).then(|| self.deliver(source, send.id, data.part(0, len), receive, to))
    }

    pub(super) fn deliver(
        &mut self,
        peer: usize,
        id: OpId,
        data: Source<'static>,
        receive: Token,
        to: RemoteAddress,
    ) {
        let Some(to) = to.if_any() else { return self.stream(peer, id, data, Fragment::Data(receive)) };
        self.submit_transfer(peer, Request::Deliver(data), to, id, Some(receive));
    }

    pub(in crate::protocol) fn on_data(
        &mut self,
        source: usize,
        token: Token,
        payload: Source,
    ) -> Option<()> {
        let (Action::Matched { rest, .. } | Action::Get { rest }) =
            &mut self.ops.named(token, source)?.action
        else {
            return None;
        };
        let left = rest.len().checked_sub(payload.len())?;
        rest.fill_from(payload);
        *rest = rest.after(payload.len());
        if left == 0 { self.on_done(source, token) } else { Some(()) }
    }

    pub(in crate::protocol) fn on_done(&mut self, source: usize, token: Token) -> Option<()> {
        self.ops.named(token, source)?.phase = Phase::Moving;
        // From here no packet may name it.
        self.ops[token.id].serial = 0;
        if self.links.conceal(source, token.id) {
            self.ops.finish(token.id);
        }
        Some(())
    }
}
