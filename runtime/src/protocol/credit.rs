//! Flow control for eager messages, which the receiver keeps until their receives are posted.
//!
//! Without credit a message takes the rendezvous, and so waits for its receive.

use super::{Control, Engine, TINY};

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
pub struct Credits {
    bytes: Account,
    tiny: Account,
}

impl Credits {
    pub fn new(ranks: usize) -> Self {
        let budget = (JOB_BUDGET / ranks).clamp(16 << 10, 1 << 20);
        Self { bytes: Account::new(budget), tiny: Account::new(budget / DESCRIPTOR) }
    }

    /// For this rank itself, whose messages take no link.
    pub fn none() -> Self {
        let closed = || Account { available: 0, budget: 0, ..Account::new(isize::MAX as usize) };
        Self { bytes: closed(), tiny: closed() }
    }

    /// The account that a message of `len` bytes is charged to, and the charge.
    #[inline(always)]
    fn charge(&mut self, len: usize) -> (&mut Account, isize) {
        if len <= TINY { (&mut self.tiny, 1) } else { (&mut self.bytes, len as isize) }
    }

    #[inline(always)]
    pub fn cover(&mut self, len: usize) -> bool {
        let (account, charge) = self.charge(len);
        account.available >= charge
    }

    #[inline(always)]
    pub fn spend(&mut self, len: usize) {
        let (account, charge) = self.charge(len);
        account.available -= charge;
    }

    /// Whether the peer may still hold a message of this rank's.
    pub fn are_in_use(&self) -> bool {
        [&self.bytes, &self.tiny].iter().any(|account| account.available < account.budget)
    }

    pub fn refund(&mut self, bytes: usize, tiny: usize) {
        self.bytes.available += bytes as isize;
        self.tiny.available += tiny as isize;
    }
}

impl Engine {
    /// Notes that `count` eager messages of `len` bytes have been received.
    #[inline(always)]
    pub(super) fn repay(&mut self, source: usize, len: usize, count: usize) {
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
