//! Tries pairs of ports, all at once, with every rank taking part.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use super::networks::{self, Candidate, Pair};
use super::ports::Port;
use super::probe::Probe;
use crate::placement::Placement;
use crate::session::Session;
use crate::settings::Settings;

/// The ranks meet after each slice of the wait, so a host that stalls uses up only one.
const SLICE: Duration = Duration::from_millis(100);
const SLICES: usize = 20;

#[derive(Default)]
pub struct Trial {
    /// Every rank's, in the order of ranks.
    pub candidates: Vec<Candidate>,
    pub working: Vec<Pair>,
    pub failed: Vec<Pair>,
    /// Why this rank could not make a probe. Such a pair is neither working nor failed.
    pub refusal: Option<String>,
}

/// Collective. All ranks get the same result, but for its refusal.
pub fn run(
    ports: &[Port],
    exhaustive: bool,
    settings: &Settings,
    placement: &Placement,
    job: &Session,
) -> Trial {
    let all = job.gather(&Vec::from_iter(ports.iter().map(|port| candidate(port, placement))));
    let pairs = networks::pairs(&all, exhaustive);
    if pairs.is_empty() {
        return Trial { candidates: all, ..Trial::default() };
    }
    // Pair n has the ends 2n, which sends, and 2n + 1.
    let ends = pairs.as_flattened();
    let first = all.partition_point(|it| (it.rank as usize) < placement.rank());
    let (mut probes, mut refusal) = (BTreeMap::new(), None);
    for (end, index) in (0u32..).zip(ends) {
        match index.checked_sub(first).and_then(|own| ports.get(own)).map(|port| Probe::new(port, settings)) {
            Some(Ok(probe)) => _ = probes.insert(end, probe),
            Some(Err(reason)) => refusal = Some(reason),
            None => {}
        }
    }
    let numbers = job.gather(&Vec::from_iter(probes.iter().map(|(&end, probe)| [end, probe.number()])));
    let numbers = BTreeMap::from_iter(numbers.into_iter().map(<(u32, u32)>::from));
    probes.retain(|end, _| numbers.contains_key(&(end ^ 1)));

    let connect = |end: u32| probes[&end].connect(&all[ends[end as usize ^ 1]], numbers[&(end ^ 1)]).is_ok();
    let unconnected = job.gather(&those_that_fail(probes.keys().copied(), connect));
    let mut failed = BTreeSet::from_iter(unconnected.into_iter().map(|end| end & !1));
    let senders = probes.iter().filter(|(end, _)| *end % 2 == 0 && !failed.contains(end));
    failed.extend(unacknowledged(
        senders.map(|(&end, probe)| (end, probe, &all[ends[end as usize ^ 1]])).collect(),
        job,
    ));

    let tried = (0u32..).step_by(2).zip(pairs);
    let mut trial = Trial { candidates: all, refusal, ..Trial::default() };
    for (end, pair) in tried.filter(|(end, _)| numbers.contains_key(end) && numbers.contains_key(&(end + 1)))
    {
        if failed.contains(&end) { &mut trial.failed } else { &mut trial.working }.push(pair);
    }
    trial
}

fn candidate(port: &Port, placement: &Placement) -> Candidate {
    let mut name = [0; _];
    name.iter_mut().zip(port.facts.name().bytes()).for_each(|(place, byte)| *place = byte);
    Candidate {
        rank: placement.rank() as u32,
        host: placement.hosts().index_of(placement.rank()) as u32,
        gid: port.facts.gid.map_or([0; 16], |gid| gid.octets()),
        lid: port.link.lid,
        gid_index: port.facts.gid_index.unwrap_or(0),
        ethernet: (port.facts.link_layer == "Ethernet").into(),
        flags: port.link.flags,
        mtu: port.link.active_mtu as u8,
        name,
    }
}

/// Each attempt that fails may block for a second, so each has a thread if one can be had.
fn those_that_fail(ends: impl Iterator<Item = u32>, connect: impl Fn(u32) -> bool + Sync) -> Vec<u32> {
    let connect = &connect;
    thread::scope(|scope| {
        let start = |end| (end, thread::Builder::new().spawn_scoped(scope, move || connect(end)));
        let attempts = Vec::from_iter(ends.map(start)).into_iter();
        let fails = |(end, thread): (u32, std::io::Result<thread::ScopedJoinHandle<bool>>)| {
            (!thread.map_or_else(|_| connect(end), |thread| thread.join().unwrap_or(false))).then_some(end)
        };
        attempts.filter_map(fails).collect()
    })
}

/// Collective. Sends the probes, and returns the ends of all ranks that got no acknowledgement.
fn unacknowledged(mut waiting: Vec<(u32, &Probe, &Candidate)>, job: &Session) -> Vec<u32> {
    let mut missing = BTreeSet::from_iter(waiting.iter().map(|&(end, ..)| end));
    waiting.retain(|(_, probe, peer)| probe.send(peer).is_ok());
    let mut everyones = Vec::new();
    for _ in 0..SLICES {
        let start = Instant::now();
        while !waiting.is_empty() && start.elapsed() < SLICE {
            // An emulated device needs the CPU.
            thread::sleep(Duration::from_micros(50));
            waiting.retain(|(end, probe, _)| {
                let acknowledged = probe.poll();
                if acknowledged == Some(true) {
                    missing.remove(end);
                }
                acknowledged.is_none()
            });
        }
        everyones = job.gather(&Vec::from_iter(missing.iter().copied()));
        if everyones.is_empty() {
            break;
        }
    }
    everyones
}
