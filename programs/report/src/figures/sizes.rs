//! Time and bandwidth against size: pingpong, putget, netload, and any program that is not known here.

use std::collections::BTreeMap;

use super::Section;
use super::overlay::{Quantity, SIZE, Track, median_ns, sources, tracks, variant};
use crate::statistics::median;
use crate::study::{Case, Point, Run};
use crate::{Result, units};

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = match &*section.program {
        "netload" => {
            "A rate is that of the slowest pair, with both directions added where both send. In incast it is \
            what rank 0 receives. A line of the bisection is the median of its pairings."
        }
        _ => {
            "Times are per operation, and one way in a ping-pong. Only what waits for the other rank is drawn as \
            latency. Size 0 is in the table only."
        }
    };
    let sources = sources(runs);
    let of = |is_shown: fn(&Case) -> bool| {
        tracks(&sources, |case| variant(case, &["shuffle"]), |case| is_shown(case).then_some(case.bytes))
    };
    summarise(section, &of(|_| true), Point::bytes_per_s);
    let program = section.program.clone();
    section.lines("latency", &format!("{program} latency"), &of(is_latency), SIZE, Quantity::TimeAndTail)?;
    let has_rate = |case: &Case| case.program != "netload" || !is_latency(case);
    section.lines("bandwidth", &format!("{program} bandwidth"), &of(has_rate), SIZE, Quantity::Bandwidth)
}

/// A put ends before its target sees it, and within a host any one-sided call is a local load or store.
fn is_latency(case: &Case) -> bool {
    match (&*case.program, &*case.operation) {
        ("netload", operation) => operation.ends_with("latency"),
        ("putget", "put_quiet" | "get" | "fetch_add") => case.transport != "shm",
        ("putget", operation) => operation == "put_pingpong",
        _ => true,
    }
}

/// A table row for each track, and findings for each source.
pub fn summarise(section: &mut Section, tracks: &[Track], rate: fn(&Point) -> f64) {
    let bandwidth = if section.program == "collectives" { "bus bandwidth" } else { "bandwidth" };
    section.table_header = &["Run", "Operation", "Time at the smallest size", "Best bandwidth"];
    let at = |figure: String, bytes: f64| format!("{figure} at {}", units::size(bytes));
    for tracks in tracks.chunk_by(|a, b| a.source == b.source) {
        let (source, mut latencies, mut rates) = (tracks[0].source, Vec::new(), Vec::new());
        let mut measured = BTreeMap::<&str, Vec<String>>::new();
        for track in tracks {
            let (Some((&least, first)), Some((&most, last))) =
                (track.points.first_key_value(), track.points.last_key_value())
            else {
                continue;
            };
            let time = at(units::time(median_ns(first)), least as f64);
            latencies.extend(
                is_latency(&first[0].case).then(|| format!("{} takes {time}", first[0].case.operation)),
            );
            let peak = track
                .curve(rate)
                .into_iter()
                .filter(|&(_, rate)| rate > 0.0)
                .max_by(|a, b| a.1.total_cmp(&b.1));
            let text = peak.map_or("-".into(), |(bytes, rate)| at(units::bandwidth(rate), bytes));
            rates.extend(peak.map(|(_, rate)| (rate, format!("{text}, by [{}]", track.variant))));
            section.table.push(vec![source.into(), track.variant.clone(), time, text]);
            for (name, _) in &last[0].measured {
                let value = median(last.iter().filter_map(|point| point.measured(name)));
                let value = if name.ends_with("bytes_per_s") {
                    units::bandwidth(value)
                } else {
                    units::number(value)
                };
                measured
                    .entry(name)
                    .or_default()
                    .push(at(format!("{value} in [{}]", track.variant), most as f64));
            }
        }
        section
            .findings
            .extend((!latencies.is_empty()).then(|| format!("{source}: {}.", units::some_of(latencies))));
        let best = rates.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
        section.findings.extend(best.map(|(_, text)| format!("{source}: the best {bandwidth} is {text}.")));
        measured.remove("slowest_ns");
        section.findings.extend(
            measured
                .into_iter()
                .map(|(name, values)| format!("{source}: {name} is {}.", units::some_of(values))),
        );
    }
}
