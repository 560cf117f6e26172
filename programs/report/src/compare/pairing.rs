//! Finds each measurement's launches on both sides.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::verdict::Launches;
use crate::statistics::median;
use crate::study::{Case, Point, Study};

/// The same in every launch of one measurement.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub case: Rc<Case>,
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
    let mut rows = BTreeMap::<Key, Launches>::new();
    for (study, is_after) in [(before, false), (after, true)] {
        for run in &study.runs {
            let mut times = BTreeMap::<Key, Vec<f64>>::new();
            for points in run.points.chunk_by(|a, b| a.case == b.case) {
                // Only suspects are retested, so those rows say nothing of the machine as a whole.
                if points[0].case.is("retest") {
                    continue;
                }
                let case = Rc::new(comparable(&points[0].case, across_transports));
                for &Point { rank, peer, median_ns, .. } in points {
                    times.entry(Key { case: case.clone(), rank, peer }).or_default().push(median_ns);
                }
            }
            // A size that was listed twice is still one launch.
            for (key, times) in times {
                let row = rows.entry(key).or_default();
                if is_after { &mut row.after } else { &mut row.before }.push(median(times));
            }
        }
    }
    rows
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
