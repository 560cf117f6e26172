//! Flow control for eager messages, which the receiver keeps until their receives are posted.
//!
//! Without credit a message takes the rendezvous, and so waits for its receive.

use super::Transfers;
use crate::protocol::{Control, TINY};

/// What all peers together may make one rank keep, unless that leaves each too little.
const JOB_BUDGET: usize = 64 << 20;
/// What it takes to keep a tiny message.
const DESCRIPTOR: usize = 64;

/// One kind of credit between this rank and a peer, in both directions.
struct Account {
    /// What this rank may still send.
    available: isize,
    /// What this rank may still receive before it tells the peer.
    until_refund: isize,
    batch: isize,
    budget: isize,
}

impl Account {
    fn new(budget: usize) -> Self {
        let (budget, batch) = (budget as isize, budget as isize / 2);
        Self { available: budget, until_refund: batch, batch, budget }
    }

    fn take_owed(&mut self) -> usize {
        (self.batch - std::mem::replace(&mut self.until_refund, self.batch)) as usize
    }
}

/// Tiny messages have an account of their own, so that long ones never make them wait.
#[derive(Default)]
pub struct Credits {
    bytes: Account,
    tiny: Account,
}

/// None at all, and none to return.
impl Default for Account {
    fn default() -> Self {
        Self { available: 0, budget: 0, ..Self::new(isize::MAX as usize) }
    }
}

impl Credits {
    pub fn new(ranks: usize) -> Self {
        let budget = (JOB_BUDGET / ranks).clamp(16 << 10, 1 << 20);
        Self { bytes: Account::new(budget), tiny: Account::new(budget / DESCRIPTOR) }
    }

    /// The account that a message of `len` bytes is charged to, and the charge.
    fn charge(&mut self, len: usize) -> (&mut Account, isize) {
        if len <= TINY { (&mut self.tiny, 1) } else { (&mut self.bytes, len as isize) }
    }

    #[inline]
    pub fn cover(&mut self, len: usize) -> bool {
        let (account, charge) = self.charge(len);
        account.available >= charge
    }

    #[inline]
    pub fn spend(&mut self, len: usize) {
        let (account, charge) = self.charge(len);
        account.available -= charge;
    }
}

impl Transfers {
    /// The peers that may still hold a message of this rank's. One that took no credit has waited for its receive.
    pub fn debtors(&self) -> Vec<usize> {
        let is_in_use = |Credits { bytes, tiny }: &Credits| {
            bytes.available < bytes.budget || tiny.available < tiny.budget
        };
        (0..self.peers.0.len())
            .filter(|&rank| self.peers.0[rank].as_ref().is_some_and(|peer| is_in_use(&peer.credits)))
            .collect()
    }

    pub(in crate::protocol) fn on_credit(&mut self, source: usize, bytes: usize, tiny: usize) {
        let credits = &mut self.peers.get(source).credits;
        credits.bytes.available += bytes as isize;
        credits.tiny.available += tiny as isize;
    }

    /// Notes that `count` eager messages of `len` bytes have been received.
    #[inline(always)]
    pub(in crate::protocol) fn repay(&mut self, source: usize, len: usize, count: usize) {
        let (account, charge) = self.peers.get(source).credits.charge(len);
        account.until_refund -= charge * count as isize;
        if account.until_refund <= 0 {
            self.return_credits(source);
        }
    }

    #[cold]
    fn return_credits(&mut self, source: usize) {
        let credits = &mut self.peers.get(source).credits;
        let (bytes, tiny) = (credits.bytes.take_owed(), credits.tiny.take_owed());
        self.control(source, Control::Credit { bytes, tiny });
    }
}
