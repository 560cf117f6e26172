//! Shares the receive slots among the senders, so that none finds the receiver unready.
//!
//! Each sender has a small floor of credits, and the rest of the pool goes to those that run out.
//! When it is empty, the receiver asks earlier borrowers for what they are not using.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU8, Ordering};

use super::Verbs;
use crate::memory::Source;
use crate::transport::{Header, RemoteAddress};

/// With one more than it uses, a ping-pong returns all credits on its replies.
const SMALLEST_WINDOW: u32 = 2;
/// Credits travel as one byte.
const LARGEST_WINDOW: u32 = 128;
/// A window that runs out grows by this factor.
const GROWTH: u32 = 4;
/// Borrowers that are all busy have nothing to give, so only one refused request in so many asks them.
const REFUSALS_PER_RECALL: u32 = 16;
const RECALLED_AT_ONCE: usize = 4;

const RECALL: u32 = Header::LINKS_OWN.kind - 1;
/// Its `id` counts the credits.
const SURRENDER: u32 = Header::LINKS_OWN.kind - 2;

/// The credits of one connection, in both directions.
#[derive(Default)]
pub struct Credits {
    /// Packets that the peer has receives for, and the fewest that it allows.
    pub in_hand: u32,
    floor: u32,
    /// Packets that the peer may have on their way here.
    window: u32,
    /// Receives reposted that the peer has not been told of, and how many are worth a write.
    pub owed: u32,
    pub due: u32,
    /// Running totals, modulo 256, of the credits returned by RDMA write: ours and the peer's.
    pub written: u8,
    seen: u8,
    pub byte: RemoteAddress,
}

impl Credits {
    pub fn new(own_floor: u32, floor: u32, byte: RemoteAddress) -> Self {
        let mut credits = Self { in_hand: floor, floor, byte, ..Self::default() };
        credits.resize(own_floor);
        credits
    }

    fn resize(&mut self, window: u32) {
        (self.window, self.due) = (window, (window / 2).max(SMALLEST_WINDOW));
    }
}

#[derive(Default)]
pub struct Pool {
    floor: u32,
    spare: u32,
    /// The senders whose window is above the floor, the least recently asked first.
    borrowers: VecDeque<usize>,
    refusals: u32,
}

impl Pool {
    /// The floors get half of the slots. Very many senders overbook that half; should they all send
    /// at once, the NICs' receiver-not-ready retries absorb the excess.
    pub fn new(slots: usize, senders: usize) -> Self {
        let floor = ((slots / 2 / senders.max(1)) as u32).clamp(SMALLEST_WINDOW, LARGEST_WINDOW);
        let spare = slots.saturating_sub(floor as usize * senders).max(slots / 2) as u32;
        Self { floor, spare, ..Self::default() }
    }

    pub fn floor(&self) -> u32 {
        self.floor
    }

    /// Widens the window of a sender that has run out. Tells whether it got all that it could use.
    fn lend(&mut self, peer: usize, credits: &mut Credits) -> bool {
        let wanted = (credits.window * GROWTH).min(LARGEST_WINDOW) - credits.window;
        let lent = wanted.min(self.spare);
        if lent > 0 && credits.window == self.floor {
            self.borrowers.push_back(peer);
        }
        self.spare -= lent;
        credits.owed += lent;
        credits.resize(credits.window + lent);
        lent == wanted
    }

    fn take_back(&mut self, peer: usize, credits: &mut Credits, count: u32) {
        self.spare += count;
        credits.resize(credits.window - count);
        if credits.window == self.floor {
            self.borrowers.retain(|&borrower| borrower != peer);
        }
    }
}

impl Verbs {
    /// Takes in the credits that came by RDMA write.
    pub(super) fn collect_credits(&mut self, peer: usize) {
        // SAFETY: the byte is registered for the peer's NIC, and only read here.
        let total = unsafe { AtomicU8::from_ptr(self.slots.credit_byte(peer)) }.load(Ordering::Acquire);
        let credits = &mut self.connection(peer).credits;
        credits.in_hand += u32::from(total.wrapping_sub(std::mem::replace(&mut credits.seen, total)));
    }

    /// Acts on a packet that is marked as being about credits. Tells whether that is all it is.
    #[cold]
    pub(super) fn on_marked(&mut self, peer: usize, header: Header) -> bool {
        let credits = &mut self.connections[peer].as_mut().expect("it has sent").credits;
        match header.kind {
            RECALL => self.surrender(peer),
            SURRENDER if header.id <= credits.window - self.pool.floor => {
                self.pool.take_back(peer, credits, header.id)
            }
            _ => {
                let before = credits.window;
                let is_content = self.pool.lend(peer, credits);
                if credits.window > before {
                    self.return_credits(peer);
                }
                if !is_content {
                    self.recall_from_others(peer);
                }
                return false;
            }
        }
        true
    }

    fn recall_from_others(&mut self, needy: usize) {
        self.pool.refusals = (self.pool.refusals + 1) % REFUSALS_PER_RECALL;
        if self.pool.refusals != 1 {
            return;
        }
        for _ in 0..self.pool.borrowers.len().min(RECALLED_AT_ONCE) {
            self.pool.borrowers.rotate_left(1);
            let Some(&peer) = self.pool.borrowers.back().filter(|&&peer| peer != needy) else { continue };
            self.collect_credits(peer);
            let credits = &mut self.connections[peer].as_mut().expect("it has borrowed").credits;
            let withheld = credits.owed.min(credits.window - self.pool.floor);
            credits.owed -= withheld;
            self.pool.take_back(peer, credits, withheld);
            // A peer that is not polling must be left a credit for the program's own packets.
            if credits.window > self.pool.floor && credits.in_hand > 1 {
                self.tell(peer, RECALL, 0);
            }
        }
    }

    /// If the answer can't go now, this rank is using its credits.
    fn surrender(&mut self, peer: usize) {
        self.collect_credits(peer);
        let credits = &self.connection(peer).credits;
        let surplus = credits.in_hand.saturating_sub(credits.floor);
        if self.tell(peer, SURRENDER, surplus) {
            self.connection(peer).credits.in_hand -= surplus;
        }
    }

    fn tell(&mut self, peer: usize, kind: u32, id: u32) -> bool {
        self.try_staged_send(peer, Header { kind, id, word: 0 }, Source::EMPTY, true)
    }

    #[cold]
    pub(super) fn return_credits(&mut self, peer: usize) {
        if self.try_return_credits(peer).is_none() && !self.owing.contains(&peer) {
            self.owing.push(peer);
        }
    }

    #[cold]
    pub(super) fn retry_credits(&mut self) {
        let mut owing = std::mem::take(&mut self.owing);
        owing.retain(|&peer| {
            self.connection(peer).credits.owed > 0 && self.try_return_credits(peer).is_none()
        });
        self.owing = owing;
    }
}

#[cfg(test)]
mod tests {
    use super::super::requests::PREFIX;
    use super::super::slots::{RECEIVE_SLOTS, SLOT};
    use super::*;

    fn busy(pool: &mut Pool, peer: usize) -> Credits {
        let mut credits = Credits::new(pool.floor, 0, RemoteAddress::default());
        (0..3).for_each(|_| _ = pool.lend(peer, &mut credits));
        credits
    }

    #[test]
    fn a_busy_sender_has_512_kib_in_flight_in_a_job_of_any_size() {
        for ranks in [2, 3, 64, 100, 1024, 16_384] {
            let mut pool = Pool::new(RECEIVE_SLOTS, ranks - 1);
            let mut first = busy(&mut pool, 1);
            // It may be owed almost half.
            assert!((first.window - first.due + 1) as usize * (SLOT - PREFIX) >= 512 << 10, "{ranks}");
            let lent = first.window - pool.floor;
            pool.take_back(1, &mut first, lent);
            assert!(pool.borrowers.is_empty());
            assert_eq!(busy(&mut pool, 2).window, LARGEST_WINDOW, "the pool follows the next sender");
        }
    }

    #[test]
    fn up_to_64_senders_never_hold_more_credits_than_there_are_slots() {
        for (ranks, senders) in [(2, 1), (4, 3), (65, 64), (1024, 64), (16_384, 64)] {
            let mut pool = Pool::new(RECEIVE_SLOTS, ranks - 1);
            let held: u32 = (0..senders).map(|peer| busy(&mut pool, peer).window).sum();
            assert!(held as usize <= RECEIVE_SLOTS, "{senders} senders of {ranks} hold {held}");
        }
    }
}
