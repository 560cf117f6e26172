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
    /// Of the undisturbed ones, by their run.
    pub costs: BTreeMap<usize, f64>,
    /// Whether one of those came after the burn-in.
    is_warm: bool,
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
    for (index, run) in runs.into_iter().enumerate() {
        let subject = |point: &&Point| match point.work {
            Some(_) => Some(run.host(point.rank)),
            None => (Some(point.case.bytes) == size).then_some(""),
        };
        let is_baseline =
            |point: &&Point| quantity.name == "congestion" && point.case.operation == "quiet_latency";
        for (subject, points) in group_by(run.points.iter().filter(is_its), subject) {
            let series = all.entry(subject).or_default();
            let mut evidence = points.iter().copied().chain(run.points.iter().filter(is_baseline));
            if let Some(host) = evidence.find_map(|point| point.disturbed.as_deref()) {
                series.disturbed.push(host);
            } else if let Some(worst) =
                points.iter().filter_map(|point| cost(quantity, point)).reduce(f64::max)
            {
                series.costs.insert(index, worst);
                series.is_warm |= run.label != "burn-in";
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

/// The highest cost allowed in one run: the user's, and for hosts also that which their peers set. Those
/// are compared within the run, since all slow down as they warm up.
fn limit(quantity: Quantity, all: &BTreeMap<&str, Series>, run: usize, limits: &Limits) -> f64 {
    let peers =
        all.values().filter_map(|series| series.costs.get(&run).or(series.costs.values().last()).copied());
    let (best, median) =
        (peers.clone().fold(f64::INFINITY, f64::min), median_low(peers).unwrap_or(f64::INFINITY));
    let absolute = limits.absolute(quantity, None);
    let usual = (absolute.is_none() || all.len() >= HOSTS_FOR_A_MEDIAN).then_some(USUAL_FACTOR);
    let factor = limits.relative(quantity).or(usual).unwrap_or(f64::INFINITY);
    let is_mostly_slow = !limits.has(quantity) && median > MEDIAN_OVER_BEST * best;
    absolute.unwrap_or(f64::INFINITY).min(factor * if is_mostly_slow { best } else { median })
}

/// Tells whether another run would settle a doubt.
pub fn judge(study: &Study, quantity: Quantity, limits: &Limits, verdict: &mut Verdict) -> bool {
    let (all, Quantity { name, program, .. }) = (measured(study, quantity), quantity);
    if all.is_empty() {
        verdict.doubt(&[], format!("{name} was not measured. Run {program} with what it needs"));
        return false;
    }
    if all.len() == 1 && (!limits.has(quantity) || limits.relative(quantity).is_some()) {
        verdict.doubt(&[], format!("{name}: one host has no other to compare with. Give an absolute limit"));
    }
    let limits =
        Vec::from_iter((0..study.runs_of(program).len()).map(|run| limit(quantity, &all, run, limits)));
    let (mut is_met, mut wants_retest, mut disturbed) = (true, false, BTreeSet::new());
    for (&subject, series) in &all {
        let (hosts, who) =
            if subject.is_empty() { (&[][..], "the whole machine") } else { (&[subject][..], subject) };
        let breach =
            |(&run, &cost): (&usize, &f64)| (cost > limits[run]).then(|| quantity.breach(cost, limits[run]));
        let breaches = Vec::from_iter(series.costs.iter().map(breach));
        // A machine that slows down as it warms up is not cleared by its first run.
        let confirmed = breaches.windows(TRIES).find(|runs| runs.iter().all(Option::is_some));
        match (confirmed, breaches.last()) {
            (None, Some(None)) if series.is_warm => continue,
            (Some([.., Some(text)]), _) => verdict.fail(hosts, format!("{who}: {text}")),
            (_, Some(Some(text))) if series.disturbed.is_empty() => {
                verdict.doubt(hosts, format!("{who}: {text}, but no retest confirms it. Run again"));
            }
            _ => disturbed.extend(series.disturbed.last().or(Some(&subject))),
        }
        is_met = false;
        wants_retest |= confirmed.is_none() && series.disturbed.len() < MOST_TRIES;
    }
    if !disturbed.is_empty() {
        verdict.doubt_disturbed(program, disturbed);
    } else if is_met {
        let subject = if all.contains_key("") { "" } else { " of every host" };
        verdict.met.insert(format!("{name}{subject} is {}", quantity.allowed(limits[limits.len() - 1])));
    }
    wants_retest
}
