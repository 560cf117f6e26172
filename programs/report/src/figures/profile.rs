//! A profile: the time at each call site.

use std::path::PathBuf;

use spmd_record::CallSite;

use super::Section;
use crate::plot::{Axis, COLOURS, GREY, Layer, Mark, Plot};
use crate::units::printable;
use crate::{Result, units};

const MOST_BARS: usize = 7;
const LONGEST_LABEL: usize = 50;

fn time(seconds: f64) -> String {
    units::time(seconds * 1e9)
}

fn name(row: &CallSite) -> String {
    printable(&if row.site.is_empty() {
        "outside the runtime".into()
    } else {
        format!("{} at {}", row.call, row.site)
    })
}

/// The end of a path tells the most.
fn label(row: &CallSite) -> String {
    let name = name(row);
    match name.char_indices().rev().nth(LONGEST_LABEL) {
        Some(_) => {
            printable(&format!("{} at …/{}", row.call, row.site.rsplit('/').next().unwrap_or_default()))
        }
        None => name,
    }
}

fn plot(title: String, rows: &[&CallSite]) -> Plot {
    let x = Axis::from_zero("time of a rank", rows.iter().map(|row| row.seconds[2]), time);
    let y = Axis::cells("slowest", rows.iter().map(|row| format!("rank {}", row.slowest_rank)).collect());
    let middle = rows.iter().map(|row| row.seconds[2]).fold(0.0, f64::max) * 0.54;
    let mut plot = Plot::new(title, x, y.reversed());
    for (index, row) in rows.iter().enumerate() {
        let ([least, mean, most], y) = (row.seconds, index as f64 + 0.22);
        let colour = if row.site.is_empty() { GREY } else { COLOURS[0] };
        plot.layers.extend([
            Layer::Band(vec![(0.0, y - 0.17), (mean, y - 0.17), (mean, y + 0.17), (0.0, y + 0.17)], colour),
            Layer::Line(vec![(least, y), (most, y)], colour),
            Layer::Mark((mean, y), Mark::Solid(0, colour)),
            Layer::Text((middle, y - 0.42), label(row)),
        ]);
    }
    plot.legend =
        vec![(Mark::Solid(0, COLOURS[0]), "mean".into()), (Mark::Line(COLOURS[0]), "least to most".into())];
    plot
}

pub fn describe(section: &mut Section, profiles: &[(PathBuf, Vec<CallSite>)]) -> Result<()> {
    section.guide = "Where ranks differ much in a call, the others wait there for the slowest rank.";
    section.table_header =
        &["Call", "Ranks", "Calls", "Bytes", "Least", "Mean", "Most", "Slowest rank", "File"];
    for (file, rows) in profiles {
        let (file, mut rows) = (printable(&file.display().to_string()), Vec::from_iter(rows));
        let total = |row: &CallSite| row.seconds[1] * row.ranks as f64;
        rows.sort_by(|a, b| a.site.is_empty().cmp(&b.site.is_empty()).then(total(b).total_cmp(&total(a))));
        let (calls, outside) = rows.split_at(rows.partition_point(|row| !row.site.is_empty()));
        let Some(top) = calls.first() else {
            section.alarms.push(format!("{file} has no calls."));
            continue;
        };
        let share =
            100.0 * total(top) / rows.iter().map(|row| total(row)).sum::<f64>().max(f64::MIN_POSITIVE);
        let ([least, _, most], rank) = (top.seconds.map(time), top.slowest_rank);
        section.findings.push(format!(
            "{file}: {} takes {share:.0}% of the ranks' time, from {least} to {most} each. The slowest rank is {rank}.",
            name(top)
        ));
        let drawn = Vec::from_iter(calls.iter().take(MOST_BARS).chain(outside.first()).copied());
        section.draw("time", || plot(format!("Time by call site: {file}"), &drawn))?;
        section.table.extend(rows.iter().map(|row| {
            let counts =
                [name(row), row.ranks.to_string(), row.calls.to_string(), units::size(row.bytes as f64)];
            [&counts[..], &row.seconds.map(time), &[row.slowest_rank.to_string(), file.clone()]].concat()
        }));
    }
    Ok(())
}
