//! Faults that a test plants in the guests.

use crate::testbed::on_guest;

/// A change to a guest, undone on drop.
#[derive(Debug)]
pub struct Change {
    node: usize,
    undo: String,
}

impl Change {
    /// Runs the shell command `make` on guest 0 or 1.
    pub fn new(node: usize, make: &str, undo: &str) -> Self {
        let change = Self { node, undo: undo.into() };
        on_guest(node, &format!("set -e; {make}")).assert_success();
        change
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        let outcome = on_guest(self.node, &self.undo);
        if !std::thread::panicking() {
            outcome.assert_success();
        }
    }
}

/// A guest that drops RoCE packets. It does so as they arrive, since Soft-RoCE gives up at once if a
/// packet can't even leave.
#[derive(Debug)]
pub struct PacketLoss(Change);

impl PacketLoss {
    /// Drops the packets that match the nftables expression `which`, or all if that is empty.
    pub fn new(node: usize, which: &str) -> Self {
        let lose = format!(
            "nft 'add table ip loss; add chain ip loss in {{ type filter hook input priority 0; }}; \
             add rule ip loss in udp dport 4791 {which} counter drop'"
        );
        Self(Change::new(node, &lose, "nft delete table ip loss"))
    }

    /// How many it has dropped so far.
    pub fn count(&self) -> u64 {
        let rule = on_guest(self.0.node, "nft list table ip loss").stdout;
        let count = rule.split_whitespace().skip_while(|&word| word != "packets").nth(1);
        count.and_then(|count| count.parse().ok()).expect("the rule has a counter")
    }
}
