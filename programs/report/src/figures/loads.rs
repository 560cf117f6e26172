//! netload: the rates of the slowest pair, and the latency under load.

use super::Section;
use super::overlay::{Quantity, Together, overlays, sources, tracks, variant};
use crate::study::{Case, Run};
use crate::{Result, units};

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = "A rate is that of the slowest pair, with both directions added where both send. In incast it is \
        what rank 0 receives. The total is that rate for all pairs, from the mean. A line of the bisection is the \
        median of its pairings.";
    section.table_header =
        &["Run", "Load", "Time of a message", "99th percentile", "Bandwidth", "Messages", "Total"];
    let is_rate = |case: &Case| !case.operation.ends_with("latency");
    for run in runs {
        for point in &run.points {
            let rates = [units::bandwidth(point.bytes_per_s()), units::message_rate(1e9 / point.median_ns)];
            let [bandwidth, messages] =
                rates.map(|rate| if is_rate(&point.case) { rate } else { "-".into() });
            let total = point.measured("total_bytes_per_s").map_or("-".into(), units::bandwidth);
            let (time, tail) = (units::time(point.median_ns), units::time(point.p99_ns));
            section.table.push(vec![
                run.name(),
                point.case.to_string(),
                time,
                tail,
                bandwidth,
                messages,
                total,
            ]);
        }
        let largest =
            run.points.iter().filter(|point| is_rate(&point.case)).map(|point| point.case.bytes).max();
        let worst = ["two_way", "many_pairs", "bisection", "incast"].into_iter().filter_map(|load| {
            let rows = run
                .points
                .iter()
                .filter(|point| point.case.operation == load && Some(point.case.bytes) == largest);
            Some(format!(
                "{load} {}",
                units::bandwidth(rows.map(|point| point.bytes_per_s()).reduce(f64::min)?)
            ))
        });
        section.findings.extend(largest.map(|bytes| {
            format!("{}: at {}, {}.", run.name(), units::size(bytes as f64), units::some_of(worst))
        }));
        for point in &run.points {
            if let Some((mean, tail)) = point.measured("slowdown").zip(point.measured("p99_slowdown")) {
                let (name, mean, tail) = (run.name(), units::number(mean), units::number(tail));
                section.findings.push(format!("{name}: under load the latency is {mean} times the quiet one, and its 99th percentile {tail} times."));
            }
        }
    }
    let sources = sources(runs);
    let tracks =
        tracks(&sources, |case| variant(case, &["shuffle"]), |case| is_rate(case).then_some(case.bytes));
    for overlay in overlays(&tracks, Together::RunsOfAVariant) {
        section.draw("bandwidth", || overlay.plot("netload", ("size", units::size), Quantity::Bandwidth))?;
    }
    Ok(())
}
