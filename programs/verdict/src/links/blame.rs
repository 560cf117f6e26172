//! From a set of slow pairs to the few causes that explain them.

use std::collections::{BTreeMap, BTreeSet};

use super::Pair;

/// A rank that is slow with this many places is to blame, however many others it is fine with.
/// Otherwise a rank just around the limit would condemn half of its peers as ends of slow links.
const TOO_MANY_PLACES: usize = 3;

/// Why pairs are slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause<'a> {
    Sender(usize),
    Receiver(usize),
    /// The path between two places, the lower first.
    Link(Place<'a>, Place<'a>),
}

/// The end of a path. The ranks of a host share their paths to other hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place<'a> {
    Host(&'a str),
    Rank(usize),
}

/// Who is where, and how many pairs of one transport each rank is in.
pub struct Layout<'a> {
    host_of: &'a [&'a str],
    sends: Vec<usize>,
    receives: Vec<usize>,
}

impl<'a> Layout<'a> {
    pub fn new(host_of: &'a [&'a str], pairs: impl Iterator<Item = Pair>) -> Self {
        let (mut sends, mut receives) = (vec![0; host_of.len()], vec![0; host_of.len()]);
        for pair in pairs {
            sends[pair.from] += 1;
            receives[pair.to] += 1;
        }
        Self { host_of, sends, receives }
    }

    /// The sender's and the receiver's.
    pub fn places(&self, Pair { from, to }: Pair) -> (Place<'a>, Place<'a>) {
        match (self.host_of[from], self.host_of[to]) {
            (here, there) if here == there => (Place::Rank(from), Place::Rank(to)),
            (here, there) => (Place::Host(here), Place::Host(there)),
        }
    }

    /// Each cause with the pairs that speak for it. Those to different places come first, since
    /// they are what tells one cause from another.
    pub fn blame(&self, slow: &BTreeSet<Pair>) -> BTreeMap<Cause<'a>, Vec<Pair>> {
        let slow_counts = Layout::new(self.host_of, slow.iter().copied());
        let mut causes = BTreeMap::<Cause, Vec<Pair>>::new();
        for &pair in slow {
            // A pair speaks against the end that has the greater share of slow pairs.
            let sender_share = slow_counts.sends[pair.from] * self.receives[pair.to];
            let receiver_share = slow_counts.receives[pair.to] * self.sends[pair.from];
            if sender_share > receiver_share {
                causes.entry(Cause::Sender(pair.from)).or_default().push(pair);
            } else if receiver_share > sender_share {
                causes.entry(Cause::Receiver(pair.to)).or_default().push(pair);
            }
        }
        causes.retain(|&cause, pairs| {
            let all = match cause {
                Cause::Sender(rank) => self.sends[rank],
                Cause::Receiver(rank) => self.receives[rank],
                Cause::Link(..) => return false,
            };
            let paths = BTreeSet::from_iter(pairs.iter().map(|&pair| self.places(pair)));
            paths.len() >= TOO_MANY_PLACES || (pairs.len() >= 2 && 2 * pairs.len() > all)
        });
        for &pair in slow {
            if ![Cause::Sender(pair.from), Cause::Receiver(pair.to)].iter().any(|c| causes.contains_key(c)) {
                let (here, there) = self.places(pair);
                causes.entry(Cause::Link(here.min(there), here.max(there))).or_default().push(pair);
            }
        }
        for pairs in causes.values_mut() {
            let mut seen = BTreeSet::new();
            let (first, repeats): (Vec<_>, Vec<_>) =
                pairs.iter().partition(|&&pair| seen.insert(self.places(pair)));
            *pairs = [first, repeats].concat();
        }
        causes
    }
}
