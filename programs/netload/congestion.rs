//! How much the traffic of other nodes slows short messages. The method is GPCNeT's: a random fifth
//! of the nodes measure, and the others are shared among four loads.

use std::collections::BTreeMap;
use std::time::Instant;

use spmd::{Reduction, Tag, World};
use spmd_bench::{Bench, Measurement, Mismatch, Result, Samples, Timing, control};

use crate::loads::{self, Load};

/// Two that measure, and two that load.
pub const FEWEST_NODES: usize = 4;
const LEFTWARDS: Tag = 2;
const RIGHTWARDS: Tag = 3;
const STOP: Tag = 4;
const WARM_UP: u64 = 200;

/// Ranks with the same place on their nodes, so that all their traffic crosses the network.
struct Group {
    /// `None` measures.
    load: Option<Load>,
    ranks: Vec<usize>,
}

/// `nodes` has the ranks of each. A load needs two nodes, so a small job has fewer kinds.
fn split(mut nodes: Vec<Vec<usize>>) -> Vec<Group> {
    fastrand::Rng::with_seed(0).shuffle(&mut nodes);
    let (measuring, loading) = nodes.split_at((nodes.len() / 5).max(2));
    let kinds = Load::ALL.len().min(loading.len() / 2);
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    let loads = (0..kinds).cycle().map(Some).zip(loading);
    for (kind, node) in measuring.iter().map(|node| (None, node)).chain(loads) {
        node.iter()
            .enumerate()
            .for_each(|(place, &rank)| groups.entry((kind, place)).or_default().push(rank));
    }
    let group =
        |((kind, _), ranks): ((Option<usize>, _), _)| Group { load: kind.map(|kind| Load::ALL[kind]), ranks };
    groups.into_iter().map(group).filter(|group| group.ranks.len() > 1).collect()
}

/// Collective: records the latency in rings of the measuring nodes, first quiet and then loaded.
pub fn measure(bench: &mut Bench, rounds: u64) -> Result<()> {
    let (world, me) = (bench.world(), bench.world().rank());
    let mut hosts = BTreeMap::<_, Vec<usize>>::new();
    (0..world.size()).for_each(|rank| hosts.entry(world.host_of(rank)).or_default().push(rank));
    let mut nodes = Vec::from_iter(hosts.into_values());
    if nodes.len() < FEWEST_NODES {
        bench.note(format_args!(
            "with fewer than {FEWEST_NODES} hosts, congestion takes each rank for a node"
        ));
        nodes = Vec::from_iter((0..world.size()).map(|rank| vec![rank]));
    }
    let groups = split(nodes);
    let mine = groups
        .iter()
        .enumerate()
        .find_map(|(index, group)| Some((index, group.ranks.iter().position(|&rank| rank == me)?)));
    let team =
        world.split(mine.map_or(groups.len(), |(index, _)| index), mine.map_or(0, |(_, place)| place))?;
    let rings = world.split(usize::from(mine.is_some_and(|(index, _)| groups[index].load.is_none())), 0)?;
    let mut memory =
        loads::Memory::new(world, groups.iter().map(|group| group.ranks.len()).max().unwrap_or(0))?;

    let (leader, mut quiet) = (groups[0].ranks[0], None);
    for (operation, is_loaded) in [("quiet_latency", false), ("loaded_latency", true)] {
        let (pattern, mut timing, mut mismatch) = (bench.fresh_pattern(me), None, None);
        memory.fill(pattern);
        world.barrier()?;
        match mine.map(|(index, place)| (groups[index].load, &groups[index].ranks[..], place)) {
            Some((None, ring, place)) => {
                world.barrier()?;
                (timing, mismatch) = probe(world, ring, place, pattern.from_rank(0).number(), rounds)?;
                rings.barrier()?;
                for group in groups.iter().filter(|group| me == leader && is_loaded && group.load.is_some()) {
                    world.send::<u8>(group.ranks[0], STOP, &[])?;
                }
            }
            Some((Some(load), ranks, place)) if is_loaded => {
                // The first burst makes the connections.
                mismatch = memory.burst(load, world, &team, ranks, pattern)?;
                world.barrier()?;
                while team.allreduce_one(
                    Reduction::Max,
                    u8::from(place == 0 && world.try_probe(leader, STOP)?.is_some()),
                )? == 0
                {
                    mismatch = mismatch.or(memory.burst(load, world, &team, ranks, pattern)?);
                }
                if place == 0 {
                    world.recv::<u8>(leader, STOP, &mut [])?;
                }
            }
            _ => world.barrier()?,
        }
        let verdict = bench.verdict(mismatch)?;
        let timing = control::decide(world, timing, |all| {
            Timing::average(&Vec::from_iter(all.into_iter().flatten()))
        })?;
        bench.record(
            timing.filter(|_| me == 0).map(|timing| row(operation, timing, quiet).verified(&verdict)),
        )?;
        quiet = timing;
    }
    Ok(())
}

/// Swaps a word with both neighbours at once. Each round is a sample of two messages, and is checked.
fn probe(
    world: &World,
    ring: &[usize],
    place: usize,
    first: u64,
    rounds: u64,
) -> Result<(Option<Timing>, Option<Mismatch>)> {
    let [left, right] = [ring.len() - 1, 1].map(|step| ring[(place + step) % ring.len()]);
    let (mut samples, mut mismatch) = (Samples::default(), None);
    for round in 0..WARM_UP.min(rounds) + rounds {
        let (word, mut from_left, mut from_right, start) = ([first ^ round], [0], [0], Instant::now());
        world.scope(|scope| {
            scope.recv(left, RIGHTWARDS, &mut from_left);
            scope.recv(right, LEFTWARDS, &mut from_right);
            scope.send(left, LEFTWARDS, &word);
            scope.send(right, RIGHTWARDS, &word);
            Ok(())
        })?;
        if round >= WARM_UP.min(rounds) {
            samples.add(start.elapsed(), 1);
        }
        let wrong = Mismatch::in_number(left, word[0], from_left[0]);
        mismatch = mismatch.or(wrong).or(Mismatch::in_number(right, word[0], from_right[0]));
    }
    Ok((samples.timing().map(Timing::halved), mismatch))
}

fn row(operation: &str, timing: Timing, quiet: Option<Timing>) -> Measurement {
    let line = format!(
        "{operation:14} {:10} {:12.4}   p99 {:.4} usec",
        size_of::<u64>(),
        timing.usec(),
        timing.p99_ns / 1e3
    );
    let row = Measurement::new(operation, size_of::<u64>(), timing).collective().with("method", "gpcnet");
    let Some(quiet) = quiet else { return row.line(line) };
    let (mean, tail) = (timing.mean_ns / quiet.mean_ns, timing.p99_ns / quiet.p99_ns);
    let line = format!("{line}; {mean:.2} times the quiet mean, and {tail:.2} times its p99");
    row.irregular().measured("slowdown", mean).measured("p99_slowdown", tail).line(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shuffled_fifth_of_the_nodes_measure_and_half_of_the_loads_are_incasts() {
        let groups = split(Vec::from_iter((0..40).map(|node| vec![2 * node, 2 * node + 1])));
        let loads =
            [None, Some(Load::Incast), Some(Load::Alltoall), Some(Load::PutIncast), Some(Load::GetBroadcast)];
        assert!(groups.iter().map(|group| group.load).eq(loads.iter().flat_map(|&load| [load; 2])));
        for (index, Group { ranks, .. }) in groups.iter().enumerate() {
            assert!(ranks.len() == 8 && ranks.iter().all(|rank| rank % 2 == index % 2) && !ranks.is_sorted());
        }
        let smallest = split(Vec::from_iter((0..4).map(|rank| vec![rank])));
        assert!(
            smallest
                .iter()
                .map(|group| (group.load, group.ranks.len()))
                .eq([(None, 2), (Some(Load::Incast), 2)])
        );
    }
}
