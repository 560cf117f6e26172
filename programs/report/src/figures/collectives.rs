//! collectives: time and bus bandwidth against size, and against the number of ranks.

use std::cmp::Reverse;

use super::Section;
use super::overlay::{
    Quantity, Source, Together, Track, group_by, median_ns, merged, overlays, sources, tracks, variant,
};
use crate::study::{Case, Point, Run};
use crate::{Result, units};

/// Their times include a barrier. Apart from the others, each kind also has colours enough.
const WITH_BARRIER: [&str; 5] = ["broadcast", "reduce", "scan", "gather", "scatter"];

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = "A time is that of the slowest rank, and a size that of the whole array. Bus bandwidth is the \
        size over the time, corrected for the number of ranks as in nccl-tests, so that it compares with \
        the speed of one link. exact_sum has none.";
    section.table_header = &["Run", "Operation", "Time at the smallest size", "Best bus bandwidth"];
    if runs.iter().any(|run| run.ranks != runs[0].ranks) {
        draw_scaling(section, &merged(runs, false))?;
    }
    // If figures must be left out, they are those of the small jobs.
    for runs in group_by(runs.iter().copied(), |run| Some(Reverse(run.ranks))).into_values() {
        let sources = sources(&runs);
        let by_size = || tracks(&sources, |case| variant(case, &[]), |case| Some(case.bytes));
        by_size().chunk_by(|a, b| a.source == b.source).for_each(|tracks| summarise(section, tracks));
        let size = ("size", units::size as Label);
        draw(section, "time", "time", by_size(), size, Quantity::Time)?;
        draw(section, "bandwidth", "bus bandwidth", by_size(), size, Quantity::BusBandwidth)?;
    }
    Ok(())
}

/// Sizes are rounded to the number of ranks, so a line follows the smallest or largest of each job.
fn draw_scaling(section: &mut Section, sources: &[Source]) -> Result<()> {
    let at = |pick: fn(u64, u64) -> u64| {
        let mut tracks = tracks(sources, |case| variant(case, &[]), |case| Some(case.ranks as u64));
        for points in tracks.iter_mut().flat_map(|track| track.points.values_mut()) {
            let bytes = points.iter().map(|point| point.case.bytes).reduce(pick);
            points.retain(|point| Some(point.case.bytes) == bytes);
        }
        tracks
    };
    let ranks = ("ranks", units::number as Label);
    draw(section, "scaling-time", "smallest size", at(u64::min), ranks, Quantity::Time)?;
    draw(section, "scaling-bandwidth", "largest size", at(u64::max), ranks, Quantity::BusBandwidth)
}

type Label = fn(f64) -> String;

fn draw(
    section: &mut Section,
    kind: &str,
    subject: &str,
    mut tracks: Vec<Track>,
    x: (&str, Label),
    y: Quantity,
) -> Result<()> {
    if matches!(y, Quantity::BusBandwidth) {
        for track in &mut tracks {
            track.points.retain(|_, points| points.iter().all(|point| point.bus_factor > 0.0));
        }
    }
    let has_barrier = |case: &Case| WITH_BARRIER.contains(&&*case.operation);
    let kinds = group_by(tracks, |track| Some(has_barrier(&track.points.values().next()?[0].case)));
    for (has_barrier, tracks) in kinds {
        let subject = format!("collectives{}, {subject}", if has_barrier { " with a barrier" } else { "" });
        for overlay in overlays(&tracks, Together::RunsOfAVariant) {
            section.draw(kind, || overlay.plot(&subject, x, y))?;
        }
    }
    Ok(())
}

/// A table row for each track of one source, and a finding for them all.
fn summarise(section: &mut Section, tracks: &[Track]) {
    let mut best: Option<(f64, String)> = None;
    for track in tracks {
        let smallest = track.points.first_key_value().map(|(&bytes, points)| {
            format!("{} at {}", units::time(median_ns(points)), units::size(bytes as f64))
        });
        let rates = track.curve(Point::bus_bytes_per_s).into_iter().filter(|&(_, rate)| rate > 0.0);
        let peak = rates.max_by(|a, b| a.1.total_cmp(&b.1));
        let peak =
            peak.map(|(bytes, rate)| (rate, format!("{} at {}", units::bandwidth(rate), units::size(bytes))));
        if let Some((rate, text)) = &peak
            && best.as_ref().is_none_or(|(most, _)| rate > most)
        {
            best = Some((*rate, format!("{text}, by {}", track.variant)));
        }
        let [smallest, peak] = [smallest, peak.map(|(_, text)| text)].map(|cell| cell.unwrap_or("-".into()));
        section.table.push(vec![track.source.into(), track.variant.clone(), smallest, peak]);
    }
    let finding = |(_, text)| format!("{}: the best bus bandwidth is {text}.", tracks[0].source);
    section.findings.extend(best.map(finding));
}
