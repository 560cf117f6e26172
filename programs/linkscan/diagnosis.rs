//! Judges the pairs of one transport in one operation. All figures are times, so more is worse.

use std::collections::{BTreeMap, BTreeSet};

use crate::blame::{Cause, Layout};
use crate::schedule::Pair;
use spmd_bench::Result;

/// With fewer pairs than four ranks have, one slow rank is in most of them and sets the median.
pub const PAIRS_FOR_A_MEDIAN: usize = 12;
/// Typical pairs that are measured alone, to have something to compare the suspects with.
const REFERENCES: usize = 5;
/// Retested pairs that confirm a cause. A bad host among a thousand needs no more.
pub const WITNESSES: usize = 4;
/// A suspect is slow only if it is so in this many retests in a row.
pub const TRIES: usize = 3;

/// When a pair is slow.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// If it takes more than this many times the median.
    pub factor: f64,
    /// If it takes longer than this.
    pub absolute_ns: Option<f64>,
}

#[derive(Debug)]
pub struct Diagnosis {
    /// Of the scan, if it had enough pairs.
    pub median_ns: Option<f64>,
    /// The time of a typical pair alone, if even that breaks the absolute limit.
    pub all_slow_ns: Option<f64>,
    pub findings: Vec<Finding>,
    /// Suspects that passed alone.
    pub cleared: usize,
}

#[derive(Debug)]
pub struct Finding {
    pub cause: Cause,
    /// Slow in the scan. The first few were retested.
    pub pairs: Vec<Pair>,
    /// Whether they all go the same way along one path.
    pub one_way: bool,
    /// The median of the retests.
    pub alone_ns: f64,
    pub limit_ns: f64,
}

/// `host_of` numbers each rank's host. `retest` measures a pair alone, and is told the limit that
/// it will be held to: none for a reference.
pub fn diagnose(
    scan: &[(Pair, f64)],
    host_of: &[usize],
    limits: Limits,
    mut retest: impl FnMut(Pair, Option<f64>) -> Result<f64>,
) -> Result<Diagnosis> {
    let median_ns = (scan.len() >= PAIRS_FOR_A_MEDIAN).then(|| median(scan.iter().map(|&(_, ns)| ns)));
    let absolute_ns = limits.absolute_ns.unwrap_or(f64::INFINITY);
    let (mut scan_limit_ns, mut limit_ns, mut all_slow_ns) = (absolute_ns, absolute_ns, None);
    if let Some(median_ns) = median_ns {
        scan_limit_ns = absolute_ns.min(limits.factor * median_ns);
        if scan.iter().any(|&(_, ns)| ns > scan_limit_ns) {
            // Pairs that share a NIC or a switch slow each other down, so a slow pair alone may
            // well beat the scan's median.
            let references = nearest(scan, median_ns).map(|pair| retest(pair, None));
            let alone_ns = median(references.collect::<Result<Vec<_>>>()?);
            if alone_ns > absolute_ns {
                all_slow_ns = Some(alone_ns);
                (scan_limit_ns, limit_ns) = (limits.factor * median_ns, limits.factor * alone_ns);
            } else {
                limit_ns = absolute_ns.min(limits.factor * alone_ns);
                if median_ns > absolute_ns {
                    // Only the contention broke the limit, which must not make every pair a suspect.
                    scan_limit_ns = limit_ns * median_ns / alone_ns;
                }
            }
        }
    }

    let layout = Layout::new(host_of, scan.iter().map(|&(pair, _)| pair));
    let mut slow: BTreeSet<_> = scan.iter().filter(|&&(_, ns)| ns > scan_limit_ns).map(|s| s.0).collect();
    let suspects = slow.len();
    let mut confirmed = BTreeMap::new();
    // A witness that passes can change the cause, which then has other witnesses.
    let causes = loop {
        let causes = layout.blame(&slow);
        let before = slow.len();
        for &pair in causes.values().flat_map(|pairs| pairs.iter().take(WITNESSES)) {
            if confirmed.contains_key(&pair) {
                continue;
            }
            let mut best_ns = f64::INFINITY;
            for _ in 0..TRIES {
                best_ns = best_ns.min(retest(pair, Some(limit_ns))?);
                if best_ns <= limit_ns {
                    slow.remove(&pair);
                    break;
                }
            }
            if best_ns > limit_ns {
                confirmed.insert(pair, best_ns);
            }
        }
        if slow.len() == before {
            break causes;
        }
    };

    let finding = |(cause, pairs): (Cause, Vec<Pair>)| Finding {
        cause,
        one_way: pairs.iter().all(|&pair| layout.places(pair) == layout.places(pairs[0])),
        alone_ns: median(pairs.iter().filter_map(|pair| confirmed.get(pair).copied())),
        limit_ns,
        pairs,
    };
    let findings = causes.into_iter().map(finding).collect();
    Ok(Diagnosis { median_ns, all_slow_ns, findings, cleared: suspects - slow.len() })
}

/// The lower one, so that half of the pairs may be slow.
fn median(times: impl IntoIterator<Item = f64>) -> f64 {
    spmd_record::median_low(times).expect("every cause and every scan has a measured pair")
}

/// The references: the pairs at the median and just faster than it.
fn nearest(scan: &[(Pair, f64)], median_ns: f64) -> impl Iterator<Item = Pair> {
    let mut faster = Vec::from_iter(scan.iter().filter(|&&(_, ns)| ns <= median_ns));
    faster.select_nth_unstable_by(REFERENCES, |a, b| b.1.total_cmp(&a.1));
    faster.into_iter().take(REFERENCES).map(|&(pair, _)| pair)
}

// At least half of the pairs are no slower than the median.
const _: () = assert!(REFERENCES < PAIRS_FOR_A_MEDIAN / 2);
