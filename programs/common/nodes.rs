//! What the scheduler calls each rank's host, which need not be its host name.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::{env, fs};

use serde::{Deserialize, Serialize};
use spmd::World;

use crate::{Result, control};

#[derive(Serialize, Deserialize)]
struct RankHost {
    first_rank_of_host: usize,
    host_name: String,
    slurm_name: Option<String>,
}

/// Collective: on rank 0, the name of each rank's node. Empty on the others.
pub fn names(world: &World) -> Result<Vec<String>> {
    let mine = RankHost {
        first_rank_of_host: world.host_ranks()[0],
        host_name: control::host(world).into(),
        slurm_name: env::var("SLURMD_NODENAME").ok().filter(|name| !name.is_empty()),
    };
    Ok(choose(&control::gather(world, mine)?, allocation))
}

/// The job's nodes, as the scheduler lists them. Empty without one.
fn allocation() -> String {
    let listing = match env::var_os("SLURM_JOB_ID") {
        Some(_) => {
            Command::new("scontrol").args(["show", "hostnames"]).output().ok().map(|output| output.stdout)
        }
        None => env::var_os("PBS_NODEFILE").and_then(|file| fs::read(file).ok()),
    };
    String::from_utf8_lossy(&listing.unwrap_or_default()).into()
}

fn choose(ranks: &[RankHost], allocation: impl FnOnce() -> String) -> Vec<String> {
    let mut hosts_called = BTreeMap::<_, BTreeSet<_>>::new();
    for rank in ranks {
        hosts_called.entry(&rank.slurm_name).or_default().insert(rank.first_rank_of_host);
    }
    let listing = std::cell::LazyCell::new(allocation);
    let name = |rank: &RankHost| {
        // A launcher that forwards its environment gives all hosts the name of its own.
        let own = rank.slurm_name.as_deref().filter(|_| hosts_called[&rank.slurm_name].len() == 1);
        own.or_else(|| listed(&rank.host_name, &listing)).unwrap_or(&rank.host_name).to_owned()
    };
    ranks.iter().map(name).collect()
}

/// The entry that is `host`, or the only one that differs from it by just a domain.
fn listed<'l>(host: &str, listing: &'l str) -> Option<&'l str> {
    let extends =
        |long: &str, short: &str| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('.'));
    let akin = |entry: &&str| *entry == host || extends(entry, host) || extends(host, entry);
    let entries = BTreeSet::from_iter(listing.split_whitespace().filter(akin));
    entries.get(host).or(entries.first().filter(|_| entries.len() == 1)).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One rank on each of two hosts.
    fn chosen(slurm_names: [Option<&str>; 2], listing: &str) -> Vec<String> {
        let host = |rank: usize| RankHost {
            first_rank_of_host: rank,
            host_name: ["n1.example.org", "n2"][rank].into(),
            slurm_name: slurm_names[rank].map(Into::into),
        };
        choose(&[0, 1].map(host), || listing.into())
    }

    #[test]
    fn slurms_name_counts_unless_it_was_forwarded() {
        assert_eq!(chosen([Some("a"), Some("b")], "n1\nn2\n"), ["a", "b"]);
        assert_eq!(chosen([Some("n1"), Some("n1")], "n1\nn2\n"), ["n1", "n2"]);
    }

    #[test]
    fn a_listed_name_counts_if_only_a_domain_differs() {
        assert_eq!(chosen([None; 2], "n1\nn1\nn2.cluster\nn20\n"), ["n1", "n2.cluster"]);
        assert_eq!(chosen([None; 2], "n\nn2.a\nn2.b\n"), ["n1.example.org", "n2"]);
        assert_eq!(chosen([None; 2], "n1\nn1.example.org\n"), ["n1.example.org", "n2"]);
    }
}
