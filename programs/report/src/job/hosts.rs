//! What a job's runs say about each host, and about the machine as a whole.

use std::collections::BTreeMap;

use spmd_record::Examination;

use super::limits::Quantity;
use crate::figures::overlay::group_by;
use crate::output::printable;
use crate::statistics::median;
use crate::study::{Point, Study};

#[derive(Default)]
pub struct Host {
    /// The scheduler's name, if a scan has told it.
    pub node: Option<String>,
    /// Why it fails.
    pub faults: Vec<String>,
    pub warnings: Vec<String>,
    pub is_unlike: bool,
    /// By name. Of several runs, the worst.
    pub figures: BTreeMap<&'static str, f64>,
}

pub type Hosts = BTreeMap<String, Host>;

pub fn gather(study: &Study, examinations: Vec<Examination>) -> Hosts {
    let mut hosts = Hosts::new();
    let mut note = |host: &str, name, value: f64, worse: fn(f64, f64) -> f64| {
        let figure = hosts.entry(host.into()).or_default().figures.entry(name).or_insert(value);
        *figure = worse(*figure, value);
    };
    for run in study.runs_of("roofline") {
        for point in run.points.iter().filter(|point| point.case.word("cache").is_empty()) {
            // A roof is the best of its samples.
            let (host, calls_per_s) = (run.host(point.rank), 1e9 / point.min_ns);
            match (&*point.case.operation, point.case.word("level"), &point.work) {
                ("peak_f64", _, Some(work)) => note(host, "flops", work.flops * calls_per_s, f64::min),
                ("triad", "memory", Some(work)) => {
                    note(host, "memory_bandwidth", work.model_bytes * calls_per_s, f64::min)
                }
                _ => {}
            }
        }
    }
    for run in study.runs_of("linkscan") {
        let of = |operation, end: fn(&Point) -> Option<usize>| {
            let rounds = run
                .points
                .iter()
                .filter(|point| point.case.operation == operation && !point.case.is("retest"));
            group_by(rounds, |point| end(point).map(|rank| run.host(rank)))
        };
        for (host, points) in of("latency", |point| Some(point.rank)) {
            note(host, "latency", median(points.iter().map(|point| point.median_ns)), f64::max);
        }
        for (name, ends) in [
            ("sends", of("bandwidth", |point| Some(point.rank))),
            ("receives", of("bandwidth", |point| point.peer)),
        ] {
            for (host, points) in ends {
                note(host, name, median(points.iter().map(|point| point.bytes_per_s())), f64::min);
            }
        }
    }
    for sidecar in study.runs.iter().flat_map(|run| &run.sidecar) {
        for seen in &sidecar.hosts {
            let host = hosts.entry(printable(seen.name.trim())).or_default();
            host.node = host.node.take().or(seen.node.as_deref().map(printable));
        }
        for port in sidecar.port_errors.iter().filter(|port| !port.after.is_empty()) {
            let rises = port.after.iter().filter_map(|(name, &now)| now.checked_sub(*port.before.get(name)?));
            let host = hosts.entry(printable(port.host.trim())).or_default();
            *host.figures.entry("port_errors").or_default() += rises.map(|rise| rise as f64).sum::<f64>();
        }
    }
    for Examination { host, unlike_majority, problems, warnings, .. } in examinations {
        let host = hosts.entry(printable(host.trim())).or_default();
        host.faults.extend(problems.iter().map(|text| printable(text)));
        host.warnings.extend(warnings.iter().map(|text| printable(text)));
        host.is_unlike = unlike_majority;
    }
    hosts
}

/// A figure of the whole machine: the worst of all runs, at the size that shows it.
pub fn whole_machine(study: &Study, quantity: Quantity) -> Option<f64> {
    let (operation, value): (_, fn(&Point) -> Option<f64>) = match quantity.name {
        "two_way_bandwidth" => ("two_way", |point| Some(point.bytes_per_s())),
        "bisection_bandwidth" => ("bisection", |point| Some(point.bytes_per_s())),
        "incast_bandwidth" => ("incast", |point| Some(point.bytes_per_s())),
        "message_rate" => ("many_pairs", |point| Some(1e9 / point.median_ns)),
        "congestion" => ("loaded_latency", |point| point.measured("p99_slowdown")),
        _ => ("allreduce", |point| Some(point.median_ns)),
    };
    let points = study.runs_of(quantity.program).into_iter().flat_map(|run| &run.points);
    let mut sizes = group_by(points, |point| (point.case.operation == operation).then_some(point.case.bytes));
    let (_, points) =
        if quantity.name.ends_with("bandwidth") { sizes.pop_last() } else { sizes.pop_first() }?;
    points.into_iter().filter_map(value).reduce(if quantity.is_rate() { f64::min } else { f64::max })
}
