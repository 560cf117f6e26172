//! testalign: throughput against the alignment of the source.

use spmd_record::Size;

use super::Section;
use super::overlay::{Quantity, group_by, sources, tracks, variant};
use crate::statistics::median;
use crate::study::{Case, Point, Run};
use crate::{Result, units};

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = "The source starts this many bytes into a page. A point is the median of all senders.";
    let sources = sources(runs);
    for source in &sources {
        let by_alignment = group_by(source.points(), |point| point.case.count("alignment"));
        let rate = |(alignment, points): (u64, Vec<&Point>)| {
            (units::size(alignment as f64), median(points.into_iter().map(Point::bytes_per_s)))
        };
        let mut rates = Vec::from_iter(by_alignment.into_iter().map(rate));
        rates.sort_by(|a, b| a.1.total_cmp(&b.1));
        if let [(worst, low), .., (best, high)] = &rates[..] {
            section.findings.push(format!(
                "{}: the slowest alignment ({worst}, {}) is {:.0}% below the fastest ({best}, {}).",
                source.name,
                units::bandwidth(*low),
                100.0 * (1.0 - low / high.max(f64::MIN_POSITIVE)),
                units::bandwidth(*high),
            ));
        }
    }
    let name = |case: &Case| format!("{}, {}", variant(case, &["alignment"]), Size::exact(case.bytes));
    let tracks = tracks(&sources, name, |case| case.count("alignment"));
    section.lines(
        "throughput",
        "testalign throughput",
        &tracks,
        ("alignment of the source", units::size),
        Quantity::Bandwidth,
    )
}
