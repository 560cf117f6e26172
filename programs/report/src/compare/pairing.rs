//! Finds each measurement's launches on both sides.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::change::Launches;
use crate::statistics::median;
use crate::study::{Case, Point, Run, Study};

/// The same in every launch of one measurement.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub case: Rc<Case>,
    /// The ends of a scanned link. The ranks then mean nothing.
    pub hosts: Option<[Rc<str>; 2]>,
    pub rank: usize,
    pub peer: Option<usize>,
}

pub type Row = (Key, Launches);

/// What the rows of one table share.
pub fn heading(key: &Key) -> (&str, usize, &str) {
    (&key.case.program, key.case.ranks, &key.case.transport)
}

/// Every measurement of either side. One that only one side has is left with no launches on the other.
pub fn pair(before: &Study, after: &Study, across_transports: bool) -> BTreeMap<Key, Launches> {
    // For each side, the undisturbed launches and the others.
    let mut rows = BTreeMap::<Key, [[Vec<f64>; 2]; 2]>::new();
    let by_host = pairs_by_host(before, after);
    // A scan without the hosts that the last one excluded still has the same links.
    let scan_ranks = before.runs_of("linkscan").iter().map(|run| run.ranks).max().unwrap_or(0);
    for (side, study) in [before, after].into_iter().enumerate() {
        for run in &study.runs {
            let places = (by_host && run.program == "linkscan").then(|| places(run));
            let mut launch = BTreeMap::<Key, Vec<&Point>>::new();
            // Only suspects are retested, so those rows say nothing of the machine as a whole.
            for points in
                run.points.chunk_by(|a, b| a.case == b.case).filter(|points| !points[0].case.is("retest"))
            {
                let mut case = comparable(&points[0].case, across_transports);
                case.ranks = if places.is_some() { scan_ranks } else { case.ranks };
                let case = Rc::new(case);
                for point in points {
                    let hosts = places.as_ref().and_then(|places| {
                        Some([places.get(&point.rank)?.clone(), places.get(&point.peer?)?.clone()])
                    });
                    let (rank, peer) = if hosts.is_some() { (0, None) } else { (point.rank, point.peer) };
                    launch.entry(Key { case: case.clone(), hosts, rank, peer }).or_default().push(point);
                }
            }
            // A size that was listed twice is still one launch.
            for (key, points) in launch {
                let is_disturbed = points.iter().any(|point| point.disturbed.is_some());
                rows.entry(key).or_default()[side][usize::from(is_disturbed)]
                    .push(median(points.iter().map(|point| point.median_ns)));
            }
        }
    }
    // Where all launches were disturbed, the fastest is shown, and is too few to judge.
    let usable = |[quiet, disturbed]: [Vec<f64>; 2]| {
        if quiet.is_empty() { Vec::from_iter(disturbed.into_iter().reduce(f64::min)) } else { quiet }
    };
    rows.into_iter()
        .map(|(key, [before, after])| (key, Launches { before: usable(before), after: usable(after) }))
        .collect()
}

/// A scheduler numbers the same hosts differently in each job. Scans of one host, or of two sets
/// with none in common, can only pair by rank.
fn pairs_by_host(before: &Study, after: &Study) -> bool {
    let [old, new] = [before, after].map(|study| {
        BTreeSet::from_iter(study.runs_of("linkscan").into_iter().flat_map(|run| run.hosts.values()))
    });
    old.len() > 1 && !old.is_disjoint(&new)
}

/// Each rank's host, and its place there if it is not the first.
fn places(run: &Run) -> BTreeMap<usize, Rc<str>> {
    let mut counts = BTreeMap::<&str, usize>::new();
    let place =
        |(&rank, host): (&usize, _)| match *counts.entry(host).and_modify(|count| *count += 1).or_default() {
            0 => (rank, host.into()),
            count => (rank, format!("{host}[{count}]").into()),
        };
    run.hosts.iter().map(|(rank, host)| (rank, host.as_str())).map(place).collect()
}

fn comparable(case: &Case, across_transports: bool) -> Case {
    let mut same = case.clone();
    // The runtime's own chunk and an injected delay are causes of a time, not another measurement.
    let is_auto = case.word("topology") == "auto";
    same.settings.retain(|(name, _)| *name != "injected_ns" && !(is_auto && *name == "pipe_bytes"));
    if across_transports {
        same.transport.clear();
    }
    same
}

/// The transports that `program` used.
pub fn transports<'s>(study: &'s Study, program: &str) -> BTreeSet<&'s str> {
    study.runs_of(program).iter().flat_map(|run| run.transports()).collect()
}
