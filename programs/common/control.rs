//! Agreement among the ranks, outside timed code. Values travel as JSON along a binomial tree, so
//! that no rank has to connect to all others.

use serde::Serialize;
use serde::de::DeserializeOwned;
use spmd::{Tag, World};

use crate::{Error, Result};

/// The tag of the shared code's own messages. Experiments use any other.
pub const CONTROL_TAG: Tag = 0x7fff_ffff;

/// What can travel between ranks.
pub trait Value: Serialize + DeserializeOwned {}
impl<T: Serialize + DeserializeOwned> Value for T {}

/// Collective: rank 0 runs `judge` on the values of all ranks, in rank order, and all ranks get its
/// answer.
pub fn decide<T: Value, D: Value>(world: &World, mine: T, judge: impl FnOnce(Vec<T>) -> D) -> Result<D> {
    let (parent, children) = family(world.rank(), world.size());
    let mut values = vec![mine];
    for &child in &children {
        values.extend(receive::<Vec<T>>(world, child)?);
    }
    let decision = match parent {
        None => judge(values),
        Some(parent) => {
            send(world, parent, &values)?;
            receive(world, parent)?
        }
    };
    for &child in children.iter().rev() {
        send(world, child, &decision)?;
    }
    Ok(decision)
}

/// Collective: like [`decide`], for work on rank 0 whose failure ends the run on all ranks.
pub(crate) fn settle<T: Value>(
    world: &World,
    mine: T,
    work: impl FnOnce(Vec<T>) -> std::result::Result<(), String>,
) -> Result<()> {
    decide(world, mine, work)?.map_err(Error::Failed)
}

/// Collective: the values of all ranks on rank 0, and none on the others.
pub fn gather<T: Value>(world: &World, mine: T) -> Result<Vec<T>> {
    let mut gathered = Vec::new();
    decide(world, mine, |all| gathered = all)?;
    Ok(gathered)
}

/// Collective: rank 0's `value`.
pub fn broadcast<T: Value>(world: &World, value: T) -> Result<T> {
    decide(world, (), |_| value)
}

/// The name of this rank's host.
pub fn host(world: &World) -> &str {
    world.host_of(world.rank()).unwrap_or_default()
}

/// How messages refer to a rank.
pub fn name(world: &World, rank: usize) -> String {
    match world.host_of(rank) {
        Some(host) => format!("rank {rank} on {host}"),
        None => format!("rank {rank}"),
    }
}

/// A rank's parent and children. The subtrees of the children follow each other in rank order.
fn family(rank: usize, ranks: usize) -> (Option<usize>, Vec<usize>) {
    let parent = rank.checked_sub(1).map(|below| rank & below);
    let children = (0..rank.trailing_zeros()).map(|bit| rank + (1 << bit));
    (parent, children.take_while(|&c| c < ranks).collect())
}

fn send(world: &World, to: usize, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(value)
        .map_err(|cause| Error::Local(format!("cannot encode a message to rank {to}: {cause}")))?;
    Ok(world.send(to, CONTROL_TAG, &json)?)
}

fn receive<T: DeserializeOwned>(world: &World, from: usize) -> Result<T> {
    let mut json = vec![0_u8; world.probe(from, CONTROL_TAG)?.bytes];
    world.recv(from, CONTROL_TAG, &mut json)?;
    serde_json::from_slice(&json).map_err(|cause| {
        Error::Local(format!(
            "cannot understand {} ({cause}). Run the same build on every host.",
            name(world, from)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gathered(rank: usize, ranks: usize) -> Vec<usize> {
        let mut values = vec![rank];
        for child in family(rank, ranks).1 {
            assert_eq!(family(child, ranks).0, Some(rank));
            values.extend(gathered(child, ranks));
        }
        values
    }

    #[test]
    fn the_tree_gathers_every_rank_in_order() {
        for ranks in 1..=33 {
            assert_eq!(gathered(0, ranks), Vec::from_iter(0..ranks));
        }
    }
}
