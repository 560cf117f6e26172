//! Runs the schedules of whole jobs in one process, and counts those of jobs too large to run.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use super::group::even;
use super::reduce::Operands;
use super::select::Grouping;
use super::{Membership, agreement, alltoall, gather, number, reduce, scan};
use crate::memory::{Source, Span};
use crate::placement::Hosts;
use crate::protocol::Context;
use crate::schedule::{Merge, Plan, Schedule, Step, Steps, Tree, legs, relay};

type Placement = fn(usize) -> usize;
const ONE_HOST: Placement = |_| 0;

fn hosts(size: usize, host_of: Placement) -> Rc<Hosts> {
    Hosts::new((0..size).map(|rank| (host_of(rank), String::new()))).into()
}

fn team(rank: usize, hosts: &Rc<Hosts>) -> Membership {
    Membership::new(Context::WORLD, rank, (0..hosts.size()).collect(), hosts.clone(), hosts.count() == 1)
}

const NAMES: [&str; 10] = [
    "broadcast",
    "allreduce",
    "reduce",
    "reduce_scatter",
    "scan",
    "exscan",
    "allgather",
    "gather",
    "scatter",
    "alltoall",
];

/// `one` is a block of `len` bytes. `all` and `more` have one for each rank.
fn schedule(
    name: &str,
    team: &Membership,
    root: usize,
    grouping: Grouping,
    [one, all, more]: [Span<'static>; 3],
) -> Schedule {
    let (mut schedule, group, operands) =
        (Schedule::default(), team.group(), Operands { element: 8, grouping });
    let steps = &mut schedule;
    match name {
        "barrier" => agreement::barrier(steps, team, one),
        "allreduce" => reduce::allreduce(steps, team, one, operands),
        "reduce" => reduce::reduce(steps, team, root, one, operands),
        "reduce_scatter" => reduce::reduce_scatter(steps, team, all.source(), one, operands),
        "scan" => scan::scan(steps, group, one),
        "exscan" => scan::exscan(steps, group, one),
        "allgather" => gather::allgather(steps, team, one.source(), even(all, one.len()), one.len()),
        "gather" => gather::gather(steps, group, root, one.source(), all),
        "scatter" => gather::scatter(steps, group, root, all.source(), one),
        "broadcast" => {
            let tree =
                Tree::new(team.hosts(), root, one.len(), Plan::default().chunk(one.len().max(800) / 100));
            legs(one, tree.chunk())
                .for_each(|leg| relay(steps, &tree.edges(team.rank()), leg, tree.chunk(), None))
        }
        _ => alltoall::alltoall(steps, group, all.source(), more, one.len()),
    }
    schedule.settle();
    schedule
}

/// Set when a send or a receive has finished.
type Done = Rc<Cell<bool>>;
type Channel = (VecDeque<(Source<'static>, Done)>, VecDeque<(Span<'static>, Done)>);

#[derive(Clone, Default)]
struct Waits {
    posted: Vec<Done>,
    expected: VecDeque<Done>,
    awaited: Vec<Done>,
}

/// No send finishes before its receive, as on a link without credit.
fn simulate(mut schedules: Vec<Schedule>, combine: fn(u64, u64) -> u64) {
    let (mut channels, mut waits) =
        (HashMap::<(usize, usize), Channel>::new(), vec![Waits::default(); schedules.len()]);
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        for (rank, (schedule, Waits { posted, expected, awaited })) in
            schedules.iter_mut().zip(&mut waits).enumerate()
        {
            while awaited.iter().all(|done| done.get())
                && let Some(step) = schedule.steps.pop_front()
            {
                let (done, mut pair) = (Done::default(), None);
                match step {
                    Step::Post(to, data) => {
                        channels
                            .entry(*pair.insert((rank, to)))
                            .or_default()
                            .0
                            .push_back((data, done.clone()));
                        posted.push(done);
                    }
                    Step::Expect(from, into) => {
                        channels
                            .entry(*pair.insert((from, rank)))
                            .or_default()
                            .1
                            .push_back((into, done.clone()));
                        expected.push_back(done);
                    }
                    Step::Settle(count) => *awaited = posted.split_off(posted.len().saturating_sub(count)),
                    Step::AwaitExpected => *awaited = Vec::from_iter(expected.pop_front()),
                    Step::Merge(from, into, Merge::Replace) => into.fill_from(from),
                    Step::Merge(from, into, merge) => number::in_order(from, into, merge, combine),
                }
                let channel = pair.and_then(|pair| channels.get_mut(&pair));
                if let Some((sends, receives)) =
                    channel.filter(|(sends, receives)| sends.len().min(receives.len()) > 0)
                {
                    let ((data, sent), (into, received)) =
                        (sends.pop_front().unwrap(), receives.pop_front().unwrap());
                    assert_eq!(data.len(), into.len());
                    into.fill_from(data);
                    [sent, received].iter().for_each(|done| done.set(true));
                }
                has_moved = true;
            }
        }
    }
    assert!(schedules.iter().all(|schedule| schedule.steps.is_empty()), "the ranks are deadlocked");
    assert!(channels.values().all(|(sends, receives)| sends.is_empty() && receives.is_empty()));
}

/// Tells any two orders and groupings apart.
fn scramble(first: u64, second: u64) -> u64 {
    (first.rotate_left(7) ^ second).wrapping_mul(0x2545_f491_4f6c_dd1d)
}

/// Composes maps of the form `a x + b`, which is associative but does not commute.
fn compose(first: u64, second: u64) -> u64 {
    let [[a, b], [c, d]] = [first | 1 << 32, second | 1 << 32].map(|map| [(map >> 32) as u32, map as u32]);
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

/// The first ranks pair off until a power of two is left, and then neighbours meet.
fn paired(mut values: Vec<u64>) -> u64 {
    for place in 0..values.len() - (1 << values.len().ilog2()) {
        values[place] = scramble(values[place], values.remove(place + 1));
    }
    while values.len() > 1 {
        values = values.chunks(2).map(|pair| scramble(pair[0], pair[1])).collect();
    }
    values[0]
}

#[test]
fn every_schedule_agrees_with_a_serial_reference() {
    let mut random = fastrand::Rng::with_seed(12);
    let placements: [Placement; 7] = [
        ONE_HOST,
        |rank| rank.isqrt(),
        |rank| rank / 19,
        |rank| rank / 4,
        |rank| rank / 3,
        |rank| rank % 3,
        |rank| rank,
    ];
    for round in 0..2500 {
        let (name, size) =
            (NAMES[round % NAMES.len()], [random.usize(1..40), 1 << random.u32(..6)][round % 2]);
        let (root, hosts) = (random.usize(..size), hosts(size, placements[random.usize(..7)]));
        let len = [0, 1, 5, 129, 1025, 2049, 40_000, 150_000][random.usize(..if size > 5 { 6 } else { 8 })];
        let (grouping, combine): (_, fn(u64, u64) -> u64) = match (name, random.u8(..3)) {
            ("allreduce" | "reduce", 0) => (Grouping::Fixed, scramble),
            ("allreduce", 1) | ("scan" | "exscan", _) => (Grouping::InRankOrder, compose),
            _ => (Grouping::Free, u64::wrapping_add),
        };
        let mut words = |len| Vec::from_iter((0..len).map(|_| random.u64(..) | 1 << 32));
        let many = if ["broadcast", "allreduce", "reduce", "scan", "exscan"].contains(&name) {
            0
        } else {
            size * len
        };
        let before = Vec::from_iter((0..size).map(|_| [words(len), words(many), vec![0; many]]));
        let mut after = before.clone();
        let schedules = after.iter_mut().enumerate().map(|(rank, memory)| {
            // SAFETY: the vectors outlive the simulation.
            let spans = memory.each_mut().map(|words| unsafe { Span::of_mut(words).lend() });
            schedule(name, &team(rank, &hosts), root, grouping, spans)
        });
        simulate(schedules.collect(), combine);

        let reduced = |ranks: usize, of: usize, first: usize| {
            let column = |index| before[..ranks].iter().map(move |memory| memory[of][index]);
            Vec::from_iter((first..first + len).map(|index| match grouping {
                Grouping::Fixed => paired(column(index).collect()),
                _ => column(index).reduce(combine).unwrap(),
            }))
        };
        let joined = |of: usize, block: usize| {
            Vec::from_iter(before.iter().flat_map(|memory| &memory[of][block * len..][..len]).copied())
        };
        for (rank, (before_here, after)) in before.iter().zip(after).enumerate() {
            let mut expected = before_here.clone();
            match name {
                "reduce" | "gather" if rank != root => {}
                "exscan" if rank == 0 => {}
                "broadcast" => expected[0] = before[root][0].clone(),
                "allreduce" | "reduce" => expected[0] = reduced(size, 0, 0),
                "reduce_scatter" => expected[0] = reduced(size, 1, rank * len),
                "scan" => expected[0] = reduced(rank + 1, 0, 0),
                "exscan" => expected[0] = reduced(rank, 0, 0),
                "allgather" | "gather" => expected[1] = joined(0, 0),
                "scatter" => expected[0] = before[root][1][rank * len..][..len].into(),
                _ => expected[2] = joined(1, rank),
            }
            assert!(
                after == expected,
                "round {round}: {name} of {len} on rank {rank} of {size}, {grouping:?}"
            );
        }
    }
}

/// The peer and the bytes of each send, and the number of receives. No memory is touched.
fn count(name: &str, team: &Membership, grouping: Grouping, len: usize) -> (Vec<(usize, usize)>, usize) {
    // SAFETY: the steps are never taken.
    let at = |place: usize, len| unsafe { Span::from_raw((place << 44) as *mut u8, len) };
    let spans = [at(1, len), at(2, len * team.size()), at(3, len * team.size())];
    let (mut sends, mut steps) = (Vec::new(), 0);
    for step in schedule(name, team, team.size() / 3, grouping, spans).steps {
        match step {
            Step::AwaitExpected => steps += 1,
            Step::Post(to, data) => sends.push((to, data.len())),
            _ => {}
        }
    }
    (sends, steps)
}

fn some_ranks(size: usize, host_of: Placement) -> impl Iterator<Item = Membership> {
    let hosts = hosts(size, host_of);
    let ranks = (0..size).step_by(size / 13 + 1).chain([1, size / 3, size - 1]);
    ranks.map(move |rank| team(rank, &hosts))
}

#[test]
fn a_long_allreduce_sends_about_twice_its_size() {
    const LEN: usize = 16 << 20;
    for size in [2usize, 3, 8, 48, 64, 1000, 1024, 16_383, 16_384] {
        let limit = if size.is_power_of_two() { 2.1 } else { 3.6 };
        for team in some_ranks(size, ONE_HOST) {
            let sent: usize =
                count("allreduce", &team, Grouping::Fixed, LEN).0.iter().map(|send| send.1).sum();
            assert!(sent >= LEN && sent as f64 <= limit * LEN as f64, "{sent} bytes from one of {size}");
        }
    }
}

#[test]
fn short_collectives_take_a_logarithmic_number_of_steps() {
    for (size, host_of) in [64usize, 1000, 1024, 16_384]
        .into_iter()
        .flat_map(|size| [(size, ONE_HOST), (size, |rank| rank / 16)])
    {
        for team in some_ranks(size, host_of) {
            for name in NAMES.into_iter().chain(["barrier"]) {
                let (sends, steps) = count(name, &team, Grouping::Fixed, 8);
                // A leader has up to seven children on each level of its host's tree.
                let most = 3 * size.ilog2() as usize + 3;
                assert!((1..=most).contains(&steps.max(sends.len())), "{name} on {size}: {steps} steps");
            }
        }
    }
}

#[test]
fn a_host_sends_its_data_over_the_network_as_one() {
    let table: [(&str, usize, Placement, Grouping, usize, f64); 7] = [
        // One rank's data in each of log 64 steps, where each of its 16 ranks would send as much.
        ("allreduce", 1024, |rank| rank / 16, Grouping::Fixed, 8, 6.0),
        ("allreduce", 1024, |rank| rank % 64, Grouping::Free, 8, 6.0),
        ("allreduce", 1024, |rank| rank / 16, Grouping::Fixed, 1 << 20, 2.0),
        ("allreduce", 1024, |rank| rank % 64, Grouping::Free, 1 << 20, 2.0),
        ("allreduce", 768, |rank| rank / 12, Grouping::InRankOrder, 1 << 20, 2.0),
        ("reduce", 1024, |rank| rank % 64, Grouping::Free, 1 << 20, 2.0),
        ("allgather", 1024, |rank| rank / 16, Grouping::Free, 8, 1024.0),
    ];
    for (name, size, host_of, grouping, len, limit) in table {
        let hosts = hosts(size, host_of);
        let sends = hosts.ranks(1).iter().flat_map(|&rank| count(name, &team(rank, &hosts), grouping, len).0);
        let crossing: usize = sends.filter(|&(to, _)| host_of(to) != 1).map(|send| send.1).sum();
        assert!(crossing > 0 && crossing as f64 <= limit * len as f64, "{name} of {len}: {crossing} bytes");
    }
}

/// The packets that the ranks of a host send to other hosts, and those that they take from there.
fn through_the_nic(name: &str, hosts: &Rc<Hosts>, host: usize) -> [usize; 2] {
    // SAFETY: the steps are never taken.
    let at = |place: usize, len| unsafe { Span::from_raw((place << 44) as *mut u8, len) };
    let (mut packets, spans) = ([0; 2], [at(1, 8), at(2, 8 * hosts.size()), Span::EMPTY]);
    for &rank in hosts.ranks(host) {
        for step in schedule(name, &team(rank, hosts), 0, Grouping::Fixed, spans).steps {
            match step {
                Step::Post(to, _) => packets[0] += usize::from(hosts.index_of(to) != host),
                Step::Expect(from, _) => packets[1] += usize::from(hosts.index_of(from) != host),
                _ => {}
            }
        }
    }
    packets
}

#[test]
fn a_barrier_or_a_short_sum_of_floats_crosses_the_network_only_between_leaders() {
    let placements: [Placement; 3] =
        [|rank| rank / 6, |rank| (rank + 1).ilog2().max(1) as usize, |rank| rank % 4];
    for name in ["barrier", "allreduce"] {
        for hosts in placements.map(|host_of| hosts(24, host_of)) {
            let sent: usize = (0..4).map(|host| through_the_nic(name, &hosts, host)[0]).sum();
            assert!(hosts.count() == 4 && (6..=12).contains(&sent), "{name}: {sent} packets");
        }
        for (count, host) in [(1024, 0), (1024, 777), (1000, 2)] {
            let packets: usize =
                through_the_nic(name, &hosts(count * 128, |rank| rank / 128), host).iter().sum();
            assert!((1..=24).contains(&packets), "{name} on {count} hosts: {packets} packets");
        }
    }
}
