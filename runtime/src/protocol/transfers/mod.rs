//! The part of the engine that moves data: the links, the operations, and what waits for room on a link.

mod credit;
mod one_sided;
mod packing;
mod rendezvous;
mod send;
mod way;

use std::collections::VecDeque;

pub use packing::run_atomic;
pub use rendezvous::Rendezvous;
pub use way::{Sender, Way};

use self::credit::Credits;
use self::packing::{LONGEST_PACKED, Packing};
use super::Ops;
use super::element::Elements;
use super::op::{Action, OpId, Token};
use super::wire::{Control, Fragment};
use crate::memory::Source;
use crate::transport::{Links, Posted, RemoteAddress, Request, SHORT_TRANSFER, Transfer};

/// Short transfers that wait for a batch go at the next poll, or when there are so many.
const BATCH: usize = 32;

/// An operation with packets to send.
#[derive(Clone, Copy)]
enum Outgoing {
    Announcement(OpId, Sender),
    /// One that must keep its place among the messages.
    Control(Control),
    /// `next` is the kind of the next packet, and `fragment` the most that it holds.
    Stream {
        op: OpId,
        rest: Source<'static>,
        next: Fragment,
        fragment: usize,
    },
}

/// The peer's operation, if a transfer reaches memory that one has exposed.
type Partner = Option<Token>;

#[derive(Default)]
struct Peer {
    credits: Credits,
    /// How many names of element types it has been sent.
    names_sent: usize,
    /// Long puts that went as packets, oldest first, until the peer says that they have landed.
    puts: VecDeque<OpId>,
    /// These go first, since a peer may be waiting for one before it makes room.
    controls: VecDeque<Control>,
    packets: VecDeque<Outgoing>,
    /// Apart from the packets, so that put and get never wait for the target's credits.
    transfers: VecDeque<(Transfer, Partner)>,
    packing: Packing,
    /// Packets and transfers share a NIC's send queue, so they take turns at going first.
    packets_go_first: bool,
    is_backlogged: bool,
}

/// The peers that this rank has dealt with.
struct Peers(Box<[Option<Box<Peer>>]>);

impl Peers {
    #[inline]
    fn get(&mut self, rank: usize) -> &mut Peer {
        #[cold]
        fn new(ranks: usize) -> Box<Peer> {
            Box::new(Peer { credits: Credits::new(ranks), ..Peer::default() })
        }
        let ranks = self.0.len();
        self.0[rank].get_or_insert_with(|| new(ranks))
    }
}

pub struct Transfers {
    pub rank: usize,
    pub ops: Ops,
    pub links: Links,
    pub elements: Elements,
    peers: Peers,
    /// The peers for which something is queued.
    backlog: Vec<usize>,
    /// Queued packets that a peer's operation waits for.
    replies_queued: usize,
    /// The target and the operation of a signal that has not been answered. All such have one target.
    pub latest_signal: Option<(usize, OpId)>,
}

impl Transfers {
    pub fn new(rank: usize, size: usize, links: Links) -> Self {
        Self {
            rank,
            ops: Ops::default(),
            links,
            elements: Elements::default(),
            // This rank's own messages take no link, and so it has no credit with itself.
            peers: Peers((0..size).map(|peer| (peer == rank).then(Box::default)).collect()),
            backlog: Vec::new(),
            replies_queued: 0,
            latest_signal: None,
        }
    }

    /// A peer for which something is queued.
    pub fn backlogged_peer(&self) -> Option<usize> {
        self.backlog.first().copied()
    }

    /// Whether a peer would be kept waiting if this rank now left the runtime.
    #[inline]
    pub fn owes_replies(&mut self) -> bool {
        self.replies_queued > 0 || self.links.is_sending()
    }

    fn backlogged(&mut self, to: usize) -> &mut Peer {
        let peer = self.peers.get(to);
        if !std::mem::replace(&mut peer.is_backlogged, true) {
            self.backlog.push(to);
        }
        peer
    }

    fn try_control(&mut self, to: usize, control: Control) -> bool {
        let is_sent = control.encode(|header, payload| self.links.try_send(to, header, payload));
        self.links.in_flight -= i64::from(is_sent && control.is_ping());
        is_sent
    }

    /// Sends a packet without user data, now or when there is room.
    pub fn control(&mut self, to: usize, control: Control) {
        if !(self.peers.get(to).controls.is_empty() && self.try_control(to, control)) {
            self.replies_queued += usize::from(control.is_awaited());
            self.backlogged(to).controls.push_back(control);
        }
    }

    /// Tells a peer that this end of its operation has finished.
    pub(super) fn answer(&mut self, to: usize, op: Token) {
        self.control(to, Control::Done { op });
    }

    /// Sends an operation's packets, now or when there is room.
    fn submit_packets(&mut self, to: usize, mut outgoing: Outgoing) {
        if !(self.peers.get(to).packets.is_empty() && self.post_packets(to, &mut outgoing)) {
            self.backlogged(to).packets.push_back(outgoing);
        }
    }

    fn stream(&mut self, to: usize, op: OpId, rest: Source<'static>, next: Fragment) {
        let fragment = self.links.fragment(to, rest.len());
        self.submit_packets(to, Outgoing::Stream { op, rest, next, fragment });
    }

    /// Tells whether all of the operation's packets are out.
    fn post_packets(&mut self, to: usize, outgoing: &mut Outgoing) -> bool {
        let (op, rest, next, fragment) = match outgoing {
            &mut Outgoing::Announcement(op, sender) => return self.announce(to, op, sender, outgoing),
            &mut Outgoing::Control(control) => return self.try_control(to, control),
            Outgoing::Stream { op, rest, next, fragment } => (*op, rest, next, *fragment),
        };
        while !rest.is_empty() {
            if let Fragment::Put { is_last, .. } = next {
                *is_last = rest.len() <= fragment;
            }
            if !self.links.try_send(to, next.header(), rest.part(0, fragment)) {
                return false;
            }
            if let Fragment::Put { address, .. } = next {
                *address += fragment as u64;
            }
            *rest = rest.after(fragment);
        }
        match next {
            Fragment::Put { .. } => self.peers.get(to).puts.push_back(op),
            _ => self.ops.finish(op),
        }
        true
    }

    /// Has a link move an operation's data, now or when there is room.
    #[inline(never)]
    fn submit_transfer(
        &mut self,
        to: usize,
        request: Request,
        remote: RemoteAddress,
        id: OpId,
        partner: Partner,
    ) {
        let mut transfer = Transfer { request, remote, ticket: self.ticket(id), is_new: true };
        if self.peers.get(to).transfers.is_empty() && self.post_transfer(to, &mut transfer, partner, false) {
            return;
        }
        let queue = &mut self.backlogged(to).transfers;
        queue.push_back((transfer, partner));
        if queue.len() == BATCH || transfer.rest().len() > SHORT_TRANSFER {
            self.drain_transfers(to);
        }
    }

    /// Tells whether the link has taken all of the transfer, or packets have.
    fn post_transfer(
        &mut self,
        to: usize,
        transfer: &mut Transfer,
        partner: Partner,
        is_batched: bool,
    ) -> bool {
        match self.links.try_transfer(to, transfer, is_batched) {
            Posted::Later => return false,
            Posted::Impossible if partner.is_none() && transfer.rest().len() <= LONGEST_PACKED => {
                return self.try_pack(
                    to,
                    transfer.ticket.operation,
                    transfer.remote.address,
                    transfer.request,
                );
            }
            Posted::Impossible => self.transfer_by_packets(to, *transfer, partner),
            posted => {
                partner.inspect(|&partner| self.answer(to, partner));
                if posted == Posted::Finished {
                    self.ops.finish(transfer.ticket.operation);
                }
            }
        }
        true
    }

    fn transfer_by_packets(
        &mut self,
        to: usize,
        Transfer { request, remote, ticket, .. }: Transfer,
        partner: Partner,
    ) {
        // No packet may pass the transfers that a link has taken.
        self.links.end_batch();
        match (request, partner) {
            (Request::Put(data), _) => self.put_by_packets(to, remote.address, data, ticket),
            (Request::Get(into), _) => self.get_by_packets(to, remote.address, into, ticket),
            (Request::Fetch(into), Some(send)) => self.ask_for(to, send, into, ticket),
            (Request::Deliver(data), Some(receive)) => {
                self.stream(to, ticket.operation, data, Fragment::Data(receive))
            }
            _ => {
                unreachable!("atomics are packed, and what a peer has exposed belongs to an operation of its")
            }
        }
    }

    pub(super) fn on_completed(&mut self, id: OpId, value: u64) {
        if let Action::Atomic { old, .. } = &mut self.ops[id].action {
            *old = value;
        }
        self.ops.finish(id);
    }

    /// Sends what the links now have room for. Tells whether any operation got further.
    #[inline]
    pub(super) fn drain(&mut self) -> bool {
        !self.backlog.is_empty() && self.drain_backlog()
    }

    #[inline(never)]
    fn drain_backlog(&mut self) -> bool {
        let (mut has_worked, mut index) = (false, 0);
        while let Some(&to) = self.backlog.get(index) {
            has_worked |= self.drain_peer(to);
            let Peer { controls, packets, transfers, packing, is_backlogged, .. } = self.peers.get(to);
            *is_backlogged =
                !(controls.is_empty() && packets.is_empty() && transfers.is_empty()) || packing.has_unsent();
            if *is_backlogged {
                index += 1;
            } else {
                self.backlog.swap_remove(index);
            }
        }
        has_worked
    }

    fn drain_peer(&mut self, to: usize) -> bool {
        while let Some(&control) = self.peers.get(to).controls.front()
            && self.try_control(to, control)
        {
            self.replies_queued -= usize::from(control.is_awaited());
            self.peers.get(to).controls.pop_front();
        }
        let has_worked = match self.peers.get(to).packets_go_first {
            true => self.drain_packets(to) | self.drain_transfers(to),
            false => self.drain_transfers(to) | self.drain_packets(to),
        };
        self.peers.get(to).packets_go_first ^= has_worked;
        has_worked
    }

    fn drain_packets(&mut self, to: usize) -> bool {
        let left =
            |outgoing| if let Outgoing::Stream { rest, .. } = outgoing { Some(rest.len()) } else { None };
        let mut has_worked = self.post_answers(to) | self.post_requests(to);
        while let Some(before) = self.peers.get(to).packets.pop_front() {
            let mut outgoing = before;
            if !self.post_packets(to, &mut outgoing) {
                self.peers.get(to).packets.push_front(outgoing);
                return has_worked || left(outgoing) != left(before);
            }
            has_worked = true;
        }
        has_worked
    }

    fn drain_transfers(&mut self, to: usize) -> bool {
        let mut has_worked = false;
        while let Some((mut transfer, partner)) = self.peers.get(to).transfers.pop_front() {
            let before = transfer.rest().len();
            if !self.post_transfer(to, &mut transfer, partner, true) {
                has_worked |= transfer.rest().len() < before;
                self.peers.get(to).transfers.push_front((transfer, partner));
                break;
            }
            has_worked = true;
        }
        self.links.end_batch();
        has_worked
    }
}
