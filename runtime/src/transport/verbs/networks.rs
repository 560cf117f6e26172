//! Which pairs of ports to try, and what the results say about who is on which network.

use std::collections::{BTreeMap, BTreeSet};

use bytemuck::{Pod, Zeroable};

/// A port that a rank could use, as told to all ranks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Candidate {
    pub rank: u32,
    pub host: u32,
    pub gid: [u8; 16],
    pub lid: u16,
    pub gid_index: u8,
    pub ethernet: u8,
    /// Those of `ibv_port_attr`.
    pub flags: u8,
    /// As an `ibv_mtu`.
    pub mtu: u8,
    /// Such as `mlx5_0:1`, padded with zeroes.
    pub name: [u8; 66],
}

/// Two indices of candidates.
pub type Pair = [usize; 2];

/// For each candidate, the first that is the same port. That one stands for it in every pair.
fn representatives(all: &[Candidate]) -> Vec<usize> {
    let mut first = BTreeMap::new();
    let ports = all.iter().enumerate();
    ports.map(|(index, it)| *first.entry((it.host, it.gid_index, &it.name)).or_insert(index)).collect()
}

/// Pairs each host's ports with the next host's and with each other, within a link layer. Unless
/// `exhaustive`, only enough to join them all: at most three pairs for each port.
pub fn pairs(all: &[Candidate], exhaustive: bool) -> Vec<Pair> {
    let mut hosts = BTreeMap::<_, Vec<usize>>::new();
    for port in BTreeSet::from_iter(representatives(all)) {
        hosts.entry((all[port].ethernet, all[port].host)).or_default().push(port);
    }
    let mut pairs = Vec::new();
    for (&(layer, host), ours) in &hosts {
        let next = hosts.range((layer, host + 1)..=(layer, u32::MAX)).next();
        for (place, &own) in ours.iter().enumerate() {
            let theirs = next.map_or(&[][..], |(_, theirs)| theirs).iter().chain(&ours[place + 1..]);
            let count = if exhaustive || place == 0 { usize::MAX } else { next.iter().len() };
            pairs.extend(theirs.take(count).map(|&other| [own, other]));
        }
    }
    pairs
}

/// What is known after trying the exhaustive pairs.
pub struct Networks<'a> {
    all: &'a [Candidate],
    port: Vec<usize>,
    /// For each candidate, the lowest that it is joined to.
    network: Vec<usize>,
    /// Hosts where two ports of a network do not reach each other, with that network.
    split: BTreeSet<(u32, usize)>,
}

impl<'a> Networks<'a> {
    pub fn new(all: &'a [Candidate], working: &[Pair], failed: &[Pair]) -> Self {
        let port = representatives(all);
        let mut parent = port.clone();
        let root = |parent: &[usize], mut at: usize| {
            while parent[at] != at {
                at = parent[at];
            }
            at
        };
        let local = |&&[a, b]: &&Pair| all[a].host == all[b].host;
        // A host may loop packets back between ports that are cabled to different networks.
        let one_host = all.iter().all(|it| it.host == all[0].host);
        for pair in working.iter().filter(|pair| one_host || !local(pair)) {
            let [a, b] = pair.map(|end| root(&parent, end));
            parent[a.max(b)] = a.min(b);
        }
        let network = Vec::from_iter((0..all.len()).map(|index| root(&parent, index)));
        let split = failed.iter().filter(local).filter(|&&[a, b]| network[a] == network[b]);
        let split = split.map(|&[a, _]| (all[a].host, network[a])).collect();
        Self { all, port, network, split }
    }

    /// Whether those of these candidates that share a link layer all reach each other.
    pub fn joins(&self, chosen: &[usize]) -> bool {
        let (mut of_layer, mut of_host) = (BTreeMap::new(), BTreeMap::new());
        chosen.iter().all(|&index| {
            let (it, network, port) = (&self.all[index], self.network[index], self.port[index]);
            let place = (it.host, network);
            *of_layer.entry(it.ethernet).or_insert(network) == network
                && (!self.split.contains(&place) || *of_host.entry(place).or_insert(port) == port)
        })
    }

    /// The candidates on a network that has one of every rank's. Of several such networks it is
    /// the one that the first rank lists first.
    pub fn common(&self) -> Option<Vec<usize>> {
        let ranks = |members: &[usize]| BTreeSet::from_iter(members.iter().map(|&it| self.all[it].rank));
        let everyone = Vec::from_iter(0..self.all.len());
        let members = |&first: &usize| {
            let mut members = everyone.clone();
            let mut of_host = BTreeMap::new();
            members.retain(|&index| {
                let (place, port) = ((self.all[index].host, self.network[index]), self.port[index]);
                self.network[index] == self.network[first]
                    && (!self.split.contains(&place) || *of_host.entry(place).or_insert(port) == port)
            });
            members
        };
        let firsts = everyone.iter().take_while(|&&index| self.all[index].rank == self.all[0].rank);
        firsts.map(members).find(|members| ranks(members) == ranks(&everyone))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts are parted by `|` and ranks by spaces. A port is a letter, which tells its network in
    /// either case. `i` is InfiniBand.
    fn job(text: &str) -> Vec<Candidate> {
        let ranks = text.split('|').zip(0..).flat_map(|(it, host)| it.split(' ').map(move |it| (host, it)));
        let ports = ranks.zip(0..).flat_map(|((host, it), rank)| it.bytes().map(move |it| (host, rank, it)));
        let candidate = |(host, rank, letter)| Candidate {
            rank,
            host,
            ethernet: (letter != b'i').into(),
            name: [letter; _],
            ..Candidate::zeroed()
        };
        ports.map(candidate).collect()
    }

    /// `local` says whether a host's ports reach each other, whatever their networks.
    fn tried(all: &[Candidate], local: bool) -> Networks<'_> {
        let works = |&[a, b]: &Pair| match all[a].host == all[b].host {
            true => local,
            false => all[a].name.eq_ignore_ascii_case(&all[b].name),
        };
        let (working, failed): (Vec<_>, Vec<_>) = pairs(all, true).into_iter().partition(works);
        Networks::new(all, &working, &failed)
    }

    #[test]
    fn few_pairs_join_all_ports_of_a_large_job() {
        let all = job(&["a b c d a b c d"; 1250].join("|"));
        let pairs = pairs(&all, false);
        assert!(pairs.len() <= 3 * 4 * 1250);
        assert!(pairs.iter().flatten().filter(|&&end| all[end].rank == 8).count() <= 11);
        assert!(Networks::new(&all, &pairs, &[]).joins(&Vec::from_iter(0..10_000)));
        assert!(super::pairs(&job("a a a"), false).is_empty());
    }

    #[test]
    fn the_common_network_is_found() {
        for (text, local, expected) in [
            ("xa|a|a", true, Some("aaa")),
            ("a|xa|ay", true, Some("aaa")),
            ("ab ab|ba ba", true, Some("aaaa")),
            ("aAx|aA", true, Some("aAaA")),
            ("aA aA|aA", false, Some("aaa")),
            ("ia|a|ia", true, Some("aaa")),
            ("ab b|ab", true, Some("bbb")),
            ("ab ab", false, Some("aa")),
            ("a|b", true, None),
            ("a|ab|b", true, None),
        ] {
            let all = job(text);
            let letters = |it: Vec<usize>| String::from_iter(it.iter().map(|&it| all[it].name[0] as char));
            assert_eq!(tried(&all, local).common().map(letters).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn link_layers_are_judged_apart() {
        let joins = |text, local| tried(&job(text), local).joins(&[0, 1, 2, 3]);
        assert!(joins("i|a|i|a", true) && !joins("i|a|i|b", true));
        assert!(joins("a A|a A", true) && !joins("a A|a A", false));
    }
}
