//! What waits for room on a link.

use std::collections::VecDeque;

use super::Engine;
use super::ops::{OpId, ScopeId, Step};
use super::wire::{Control, Fragment};
use crate::transport::{Links, Network, Rdma, SHORT_REQUEST};

/// Behind so many transfers in flight, a scope's short ones wait for the next poll or for a full chain.
const UNCHAINED: usize = 2;
const CHAIN: usize = 32;

#[derive(Default)]
pub struct Outbox {
    /// Replies go first, since a peer may be waiting for one before it makes room.
    controls: VecDeque<Control>,
    pub packets: VecDeque<OpId>,
    /// Apart from the packets, so that put and get never wait for the target's credits.
    pub rdma: VecDeque<OpId>,
    /// They wait for the next poll, to share a packet.
    pub adds: VecDeque<OpId>,
    /// Packets and RDMA share a NIC's send queue, so they take turns at going first.
    packets_first: bool,
    listed: bool,
}

/// Sends a control packet if the link has room.
#[inline]
pub fn try_send_control(links: &mut Links, to: usize, control: Control) -> bool {
    let encoded = control.encode();
    // SAFETY: a few words fit any link, and are borrowed for the call.
    unsafe { links.try_send(to, encoded.header, encoded.payload()) }
}

impl Engine {
    fn outbox(&mut self, to: usize) -> &mut Outbox {
        &mut self.peers.get(to).outbox
    }

    pub(super) fn backlogged_outbox(&mut self, to: usize) -> &mut Outbox {
        let outbox = &mut self.peers.get(to).outbox;
        if !std::mem::replace(&mut outbox.listed, true) {
            self.backlog.push(to);
        }
        outbox
    }

    pub(super) fn try_control(&mut self, to: usize, control: Control) -> bool {
        self.outbox(to).controls.is_empty() && try_send_control(&mut self.links, to, control)
    }

    /// Sends a packet without user data, now or when there is room.
    pub fn control(&mut self, to: usize, control: Control) {
        if !self.try_control(to, control) {
            self.replies_queued += usize::from(control.is_awaited());
            self.backlogged_outbox(to).controls.push_back(control);
        }
    }

    #[inline(always)]
    pub(super) fn joins_a_chain(&mut self, to: usize, scope: Option<ScopeId>) -> bool {
        scope.is_some() && self.links.nic().requests_in_flight(to) >= UNCHAINED
    }

    /// Takes the operation's step, now or when there is room.
    #[inline]
    pub(super) fn submit(&mut self, id: OpId) {
        let to = self.ops[id].peer as usize;
        if let Step::Rdma(kind) = self.ops[id].step {
            let is_short = self.ops[id].local.len <= SHORT_REQUEST;
            let waits = is_short && self.joins_a_chain(to, self.ops[id].scope);
            if waits || !(self.outbox(to).rdma.is_empty() && self.post_rdma(id, kind)) {
                let queue = &mut self.backlogged_outbox(to).rdma;
                queue.push_back(id);
                if queue.len() == CHAIN || !is_short {
                    self.drain_rdma(to);
                }
            }
        } else if !(self.outbox(to).packets.is_empty() && self.post_packets(id)) {
            self.backlogged_outbox(to).packets.push_back(id);
        }
    }

    /// Tells whether any operation got further.
    #[inline(never)]
    pub(super) fn drain_backlog(&mut self) -> bool {
        let (mut worked, mut index) = (false, 0);
        while let Some(&to) = self.backlog.get(index) {
            worked |= self.drain(to);
            let outbox = self.outbox(to);
            let queues = [&outbox.packets, &outbox.rdma, &outbox.adds];
            outbox.listed = !(outbox.controls.is_empty() && queues.iter().all(|queue| queue.is_empty()));
            if outbox.listed {
                index += 1;
            } else {
                self.backlog.swap_remove(index);
            }
        }
        worked
    }

    fn drain(&mut self, to: usize) -> bool {
        let controls = &mut self.peers.get(to).outbox.controls;
        while let Some(&control) = controls.front()
            && try_send_control(&mut self.links, to, control)
        {
            self.replies_queued -= usize::from(control.is_awaited());
            controls.pop_front();
        }
        let packets_first = self.outbox(to).packets_first;
        let worked = match packets_first {
            true => self.drain_packets(to) | self.drain_rdma(to),
            false => self.drain_rdma(to) | self.drain_packets(to),
        };
        self.outbox(to).packets_first ^= worked;
        worked
    }

    fn drain_packets(&mut self, to: usize) -> bool {
        self.post_adds(to) | self.drain_queue(to, |outbox| &mut outbox.packets)
    }

    fn drain_rdma(&mut self, to: usize) -> bool {
        if self.outbox(to).rdma.is_empty() {
            return false;
        }
        self.links.nic().start_chain(to);
        let worked = self.drain_queue(to, |outbox| &mut outbox.rdma);
        self.links.nic().post_chain();
        worked
    }

    fn drain_queue(&mut self, to: usize, queue: fn(&mut Outbox) -> &mut VecDeque<OpId>) -> bool {
        let mut worked = false;
        while let Some(&id) = queue(self.outbox(to)).front() {
            let before = self.ops[id].moved;
            let posted = match self.ops[id].step {
                Step::Rdma(kind) => self.post_rdma(id, kind),
                _ => self.post_packets(id),
            };
            worked |= posted || self.ops[id].moved != before;
            if !posted {
                break;
            }
            queue(self.outbox(to)).pop_front();
        }
        worked
    }

    /// Tells whether all of the operation's packets are out.
    fn post_packets(&mut self, id: OpId) -> bool {
        if self.ops[id].step == Step::Announce && !self.announce(id) {
            return false;
        }
        let op = &mut self.ops[id];
        if matches!(op.step, Step::Unmatched | Step::Waiting) {
            return true;
        }
        let to = op.peer as usize;
        if op.step == Step::PutPackets && op.moved == 0 && self.links.goes_in_bulk(to, op.local.len, id) {
            return self.announce_bulk(id, false);
        }
        let longest = self.links.fragment(to, op.local.len);
        while op.moved < op.local.len {
            let piece = op.local.part(op.moved, longest);
            let fragment = match op.step {
                Step::EagerRest => Fragment::More,
                Step::Stream => Fragment::Data(op.partner),
                _ => Fragment::Put {
                    address: op.remote.advanced(op.moved).address,
                    is_last: piece.len == op.rest().len,
                },
            };
            // SAFETY: the operation's memory is lent until it finishes, and the piece fits the link.
            if !unsafe { self.links.try_send(to, fragment.header(), piece) } {
                return false;
            }
            op.moved += piece.len;
        }
        if op.step == Step::PutPackets {
            op.step = Step::Waiting;
            self.peers.get(to).puts.push_back(id);
        } else {
            self.ops.finish(id);
        }
        true
    }

    /// Tells whether all of the operation's requests are with the NIC.
    #[inline]
    fn post_rdma(&mut self, id: OpId, kind: Rdma) -> bool {
        let op = &mut self.ops[id];
        let (to, nic) = (op.peer as usize, self.links.nic());
        while op.moved < op.local.len {
            let remote = op.remote.advanced(op.moved);
            // SAFETY: the memory and its memory region are the operation's until its token comes back.
            let Some(posted) = (unsafe { nic.try_rdma(to, kind, op.rest(), op.mr.as_deref(), remote, id) })
            else {
                return false;
            };
            op.moved += posted;
        }
        op.step = Step::Waiting;
        if kind == Rdma::Deliver {
            let receive = op.partner;
            self.control(to, Control::Done { op: receive });
        }
        true
    }
}
