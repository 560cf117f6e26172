//! Receiving straight off a link. These do what the general path would, for the cases
//! where its bookkeeping would cost as much as the message does.

use super::Matching;
use crate::memory::Source;
use crate::protocol::wire::Eager;
use crate::protocol::{Action, Context, Element, Pattern, Status, TINY, Transfers};
use crate::transport::{Packet, Watched};

impl Matching {
    /// Looks for a message of one packet that fits `room` and that no other receive could claim, and
    /// shows it to `take` where it lies. Most replies come sooner than a receive can be posted.
    #[inline(always)]
    pub fn watch(
        &mut self,
        transfers: &mut Transfers,
        (pattern, element): (Pattern, Element),
        room: usize,
        looks: usize,
        take: impl FnOnce(Status, Source),
    ) -> Watched {
        let mailbox = self.mailboxes.of(pattern.context);
        let is_first = pattern.source.map_or(mailbox.has_no_messages(), |source| mailbox.is_quiet(source));
        if !is_first || transfers.backlogged_peer().is_some() {
            return Watched::Other;
        }
        let mut taken = (0, 0);
        let watched = transfers.links.watch(
            pattern.source,
            looks,
            #[inline(always)]
            |&Packet { source, header, payload }| {
                let Some(envelope) = Eager::whole(header, payload.len(), element) else { return false };
                let is_wanted =
                    pattern.tag.map_or(envelope.context() == pattern.context, |tag| tag == envelope.tag)
                        && payload.len() <= room
                        && (pattern.source.is_some() || mailbox.is_quiet(source));
                if is_wanted {
                    take(envelope.status(source, payload.len()), payload);
                    taken = (source, payload.len());
                }
                is_wanted
            },
        );
        if watched == Watched::Taken {
            transfers.repay(taken.0, taken.1, 1);
        }
        watched
    }

    /// Takes the run of tiny messages from a source that meet their receives in order.
    #[inline(never)]
    pub fn receive_run(&mut self, transfers: &mut Transfers, source: usize, context: Context) {
        let Some(receives) =
            self.mailboxes.existing(context).and_then(|mailbox| mailbox.sole_receives(source))
        else {
            return;
        };
        let mut count = 0;
        while let Some(receive) = receives.front() {
            let (id, tag, action) = (receive.value, receive.tag, &mut transfers.ops[receive.value].action);
            let Action::Receive { element, into, .. } = *action else { break };
            let take = |&Packet { header, payload, .. }: &Packet| {
                let fits = payload.len() <= into.len().min(TINY);
                let Some(envelope) =
                    Eager::whole(header, payload.len(), element).filter(|it| it.tag == tag && fits)
                else {
                    return false;
                };
                into.fill_from(payload);
                *action = Action::Matched { envelope, len: payload.len(), rest: into };
                true
            };
            if transfers.links.watch(Some(source), 1, take) != Watched::Taken {
                break;
            }
            receives.take_front(tag);
            transfers.ops.finish(id);
            count += 1;
        }
        transfers.repay(source, TINY, count);
    }
}
