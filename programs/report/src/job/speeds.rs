//! Judges the speed of each host, and that of the machine as a whole.

use std::collections::{BTreeMap, BTreeSet};

use spmd_record::median_low;
use spmd_verdict::limits::{Limits, Quantity};
use spmd_verdict::{MOST_TRIES, TRIES, Verdict};

use crate::figures::overlay::group_by;
use crate::study::{Point, Study};

/// Like hosts differ by less than this, and one that lacks a memory channel of four by as much.
const USUAL_FACTOR: f64 = 1.0 / 0.75;
/// If the best host leads the median by this much, most hosts are slow.
const MEDIAN_OVER_BEST: f64 = 1.6;
const HOSTS_FOR_A_MEDIAN: usize = 3;

/// The measurements of one thing, in the order of their runs.
#[derive(Default)]
pub struct Series<'s> {
    /// Of the undisturbed ones.
    pub costs: Vec<f64>,
    /// The hosts that disturbed the others.
    disturbed: Vec<&'s str>,
}

/// By host, or under an empty name for a figure of the whole machine.
pub fn measured(study: &Study, quantity: Quantity) -> BTreeMap<&str, Series<'_>> {
    let (mut all, runs) = (BTreeMap::<_, Series>::new(), study.runs_of(quantity.program));
    let is_its = |point: &&Point| {
        point.case.operation == quantity.operation
            && point.case.word("cache").is_empty()
            && ["", "memory"].contains(&point.case.word("level"))
    };
    let sizes = runs.iter().flat_map(|run| &run.points).filter(is_its).map(|point| point.case.bytes);
    let size = if quantity.name.ends_with("bandwidth") { sizes.max() } else { sizes.min() };
    for run in runs {
        let subject = |point: &&Point| match point.work {
            Some(_) => Some(run.host(point.rank)),
            None => (Some(point.case.bytes) == size).then_some(""),
        };
        for (subject, points) in group_by(run.points.iter().filter(is_its), subject) {
            let series = all.entry(subject).or_default();
            match points.iter().find_map(|point| point.disturbed.as_deref()) {
                Some(host) => series.disturbed.push(host),
                None => series
                    .costs
                    .extend(points.iter().filter_map(|point| cost(quantity, point)).reduce(f64::max)),
            }
        }
    }
    all
}

fn cost(quantity: Quantity, point: &Point) -> Option<f64> {
    Some(match (quantity.name, &point.work) {
        // A roof is the best of its samples.
        ("flops", Some(work)) => quantity.cost_of(point.min_ns, work.flops),
        (_, Some(work)) => quantity.cost_of(point.min_ns, work.model_bytes),
        ("congestion", _) => point.measured("p99_slowdown")?,
        ("message_rate", _) => quantity.cost_of(point.median_ns, 1.0),
        _ => quantity.cost_of(point.median_ns, point.case.bytes as f64),
    })
}

/// The highest cost allowed: the user's, and for hosts also that which their peers set.
fn limit(
    quantity: Quantity,
    all: &BTreeMap<&str, Series>,
    limits: &Limits,
    verdict: &mut Verdict,
) -> Option<f64> {
    let bests =
        Vec::from_iter(all.values().filter_map(|series| series.costs.iter().copied().reduce(f64::min)));
    let (absolute, chosen) = (limits.absolute(quantity, None), limits.relative(quantity));
    let is_usual = !all.contains_key("") && (absolute.is_none() || all.len() >= HOSTS_FOR_A_MEDIAN);
    let Some(factor) = chosen.or(is_usual.then_some(USUAL_FACTOR)) else { return absolute };
    if all.len() < 2 {
        verdict.doubt(
            &[],
            format!("{}: one host has no other to compare with. Give an absolute limit", quantity.name),
        );
        return absolute;
    }
    let (best, median) =
        (bests.iter().copied().fold(f64::INFINITY, f64::min), median_low(bests).unwrap_or(f64::INFINITY));
    let is_mostly_slow = !limits.has(quantity) && median > MEDIAN_OVER_BEST * best;
    Some(absolute.unwrap_or(f64::INFINITY).min(factor * if is_mostly_slow { best } else { median }))
}

/// Tells whether another run would settle a doubt.
pub fn judge(study: &Study, quantity: Quantity, limits: &Limits, verdict: &mut Verdict) -> bool {
    let all = measured(study, quantity);
    if all.is_empty() {
        verdict.doubt(
            &[],
            format!(
                "{} was not measured. Run {} with what it needs, or remove its limit",
                quantity.name, quantity.program
            ),
        );
        return false;
    }
    let Some(limit) = limit(quantity, &all, limits, verdict) else { return false };
    let (mut is_met, mut wants_retest, mut disturbed) = (true, false, BTreeSet::new());
    for (&subject, Series { costs, disturbed: by }) in &all {
        let (hosts, name) =
            if subject.is_empty() { (&[][..], "the whole machine") } else { (&[subject][..], subject) };
        // A machine that slows down as it warms up is not cleared by its first run.
        let confirmed = costs.windows(TRIES).find(|run| run.iter().all(|&cost| cost > limit));
        match (confirmed, costs.last()) {
            (None, Some(&last)) if last <= limit => continue,
            (Some(run), _) => {
                verdict.fail(hosts, format!("{name}: {}", quantity.breach(run[TRIES - 1], limit)))
            }
            (None, Some(&last)) if by.is_empty() => {
                let text = quantity.breach(last, limit);
                verdict.doubt(
                    hosts,
                    format!("{name}: {text}, but no retest confirms it. Run again with these limits"),
                );
            }
            _ => disturbed.extend(by),
        }
        is_met = false;
        wants_retest |= confirmed.is_none() && by.len() < MOST_TRIES;
    }
    if !disturbed.is_empty() {
        verdict.doubt_disturbed(quantity.program, disturbed);
    } else if is_met {
        let subject = if all.contains_key("") { "" } else { " of every host" };
        verdict.met.insert(format!("{}{subject} is {}", quantity.name, quantity.allowed(limit)));
    }
    wants_retest
}
