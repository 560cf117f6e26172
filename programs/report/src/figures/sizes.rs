//! Latency and bandwidth against size: pingpong, putget, and any program that is not known here.

use std::collections::BTreeMap;

use super::Section;
use super::overlay::{Quantity, Together, Track, median_ns, overlays, sources, tracks, variant};
use crate::statistics::{Fit, median};
use crate::study::{Point, Run};
use crate::{Result, units};

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = "Times are per operation, and one way in pingpong. The fitted columns come from the model \
        time = start-up + size / peak, and are not measurements. Caches and protocol changes bend the real \
        curve; the last column says how far it strays from the model. Size 0 is in the table only.";
    section.table_header = &[
        "Run",
        "Operation",
        "Time at the smallest size",
        "Best bandwidth",
        "Fitted start-up latency",
        "Fitted peak bandwidth",
        "Fitted half-performance size",
        "Worst misfit",
    ];
    let sources = sources(runs);
    let tracks = tracks(&sources, |case| variant(case, &[]), |case| Some(case.bytes));
    for tracks in tracks.chunk_by(|a, b| a.source == b.source) {
        section.findings.push(finding(tracks));
        section.findings.extend(measured(tracks));
    }
    for track in &tracks {
        let fitted = match Fit::of(&track.curve(|point| point.median_ns)) {
            Some(fit) => [
                units::time(fit.startup_ns),
                units::bandwidth(fit.peak_bytes_per_s),
                units::size(fit.half_size()),
                format!("{:.0}%", 100.0 * fit.worst_error),
            ],
            None => ["too narrow a range of sizes", "-", "-", "-"].map(String::from),
        };
        let best = best_bandwidth(track).map_or("-".into(), |(_, text)| text);
        let measured = [track.source.into(), track.variant.clone(), smallest(track), best];
        section.table.push([measured, fitted].concat());
    }
    for overlay in overlays(&tracks, Together::RunsOfAVariant) {
        for (kind, quantity) in [("latency", Quantity::TimeAndTail), ("bandwidth", Quantity::Bandwidth)] {
            let subject = format!("{} {kind}", section.program);
            section.draw(kind, || overlay.plot(&subject, ("size", units::size), quantity))?;
        }
    }
    Ok(())
}

fn finding(tracks: &[Track]) -> String {
    let operation = |track: &Track| track.variant.split(',').next().unwrap_or_default().to_owned();
    let latencies = tracks.iter().map(|track| format!("{} takes {}", operation(track), smallest(track)));
    let best = tracks.iter().filter_map(|track| Some((best_bandwidth(track)?, operation(track))));
    let best = best.max_by(|(a, _), (b, _)| a.0.total_cmp(&b.0));
    let best =
        best.map_or(String::new(), |((_, text), name)| format!(" The best bandwidth is {text}, by {name}."));
    format!("{}: {}.{best}", tracks[0].source, units::some_of(latencies))
}

/// A sentence for each result beside the time, at each track's largest size.
fn measured(tracks: &[Track]) -> Vec<String> {
    let mut values = BTreeMap::<&str, Vec<String>>::new();
    for (track, (&bytes, points)) in
        tracks.iter().filter_map(|track| Some((track, track.points.last_key_value()?)))
    {
        for (name, _) in &points[0].measured {
            let value = units::number(median(points.iter().filter_map(|point| point.measured(name))));
            values.entry(name).or_default().push(format!(
                "{value} in [{}] at {}",
                track.variant,
                units::size(bytes as f64)
            ));
        }
    }
    values
        .into_iter()
        .map(|(name, values)| format!("{}: {name} is {}.", tracks[0].source, units::some_of(values)))
        .collect()
}

fn smallest(track: &Track) -> String {
    let first = track.points.first_key_value();
    let text = |(&bytes, points): (&u64, &Vec<&Point>)| {
        format!("{} at {}", units::time(median_ns(points)), units::size(bytes as f64))
    };
    first.map(text).unwrap_or_default()
}

fn best_bandwidth(track: &Track) -> Option<(f64, String)> {
    let (bytes, rate) = track.curve(Point::bytes_per_s).into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some((rate, format!("{} at {}", units::bandwidth(rate), units::size(bytes))))
}
