//! linkscan: a matrix of all pairs, with the suspects marked.

use std::collections::BTreeMap;

use spmd_record::median_low;

use super::Section;
use super::overlay::{group_by, median_ns, sources};
use crate::plot::{Axis, Colour, Layer, Mark, Plot};
use crate::study::{Point, Run};
use crate::{Result, units};

/// Beyond this many ranks a side, a cell stands for a block of pairs.
const MOST_CELLS: usize = 64;
/// Up to which multiple of the best time each shade goes. They differ in lightness.
const SHADES: [(f64, Colour, &str); 5] = [
    (1.5, Colour(0xdc, 0xe9, 0xf5), "up to 1.5× the best"),
    (2.0, Colour(0xfd, 0xd9, 0x7c), "up to 2×"),
    (4.0, Colour(0xf5, 0x96, 0x32), "up to 4×"),
    (8.0, Colour(0xc2, 0x4a, 0x0a), "up to 8×"),
    (f64::INFINITY, Colour(0x54, 0x1c, 0x06), "over 8×"),
];

type Pair = (usize, usize);

/// One operation of one run.
struct Scan<'s> {
    /// Each pair's time over the best of its transport. The median would hide a fault that most pairs have.
    ratios: Vec<(Pair, f64)>,
    medians: Vec<String>,
    /// The retests of each suspect.
    suspects: BTreeMap<Pair, Vec<&'s Point>>,
}

fn pair(point: &Point) -> Option<Pair> {
    Some((point.rank, point.peer?))
}

/// One good retest clears a suspect.
fn stayed_slow(retests: &[&Point]) -> bool {
    retests.iter().all(|retest| retest.case.word("verdict") == "slow")
}

fn figure(point: &Point, ns: f64) -> String {
    match &*point.case.operation {
        "bandwidth" => units::bandwidth(point.case.bytes as f64 * 1e9 / ns),
        _ => units::time(ns),
    }
}

impl<'s> Scan<'s> {
    fn of(points: Vec<&'s Point>) -> Self {
        let (retests, rounds): (Vec<_>, Vec<_>) =
            points.into_iter().partition(|point| point.case.is("retest"));
        let suspects =
            group_by(retests, |point| pair(point).filter(|_| point.case.word("verdict") != "reference"));
        let mut scan = Self { ratios: Vec::new(), medians: Vec::new(), suspects };
        for (transport, points) in group_by(rounds, |&point| Some(&point.case.transport)) {
            // As in the program: half of the pairs may be slow.
            let typical_ns = median_low(points.iter().map(|point| point.median_ns)).unwrap_or(f64::NAN);
            scan.medians.push(format!("{} over {transport}", figure(points[0], typical_ns)));
            let best_ns = points.iter().map(|point| point.median_ns).fold(f64::INFINITY, f64::min);
            scan.ratios
                .extend(points.iter().filter_map(|point| Some((pair(point)?, point.median_ns / best_ns))));
        }
        scan
    }

    fn plot(&self, title: String, ranks: usize) -> Plot {
        let block = ranks.div_ceil(MOST_CELLS);
        let title_of = |end: &str| {
            if block == 1 { format!("{end} rank") } else { format!("{end} rank, in blocks of {block}") }
        };
        let axis = |end: &str| {
            Axis::cells(&title_of(end), (0..ranks).step_by(block).map(|rank| rank.to_string()).collect())
        };
        let mut plot = Plot::new(title, axis("receiving"), axis("sending").reversed());
        let cell = |&(from, to): &Pair| Some((to / block, from / block));
        let place = |(x, y): Pair| (x as f64, y as f64);
        for (cell, pairs) in group_by(&self.ratios, |(pair, _)| cell(pair)) {
            let worst = pairs.iter().map(|(_, ratio)| *ratio).fold(0.0, f64::max);
            let shade = SHADES.iter().find(|(limit, ..)| worst <= *limit);
            plot.layers.extend(shade.map(|&(_, colour, _)| Layer::Cell(place(cell), colour)));
        }
        for (cell, suspects) in group_by(&self.suspects, |(pair, _)| cell(pair)) {
            let is_slow = suspects.iter().any(|(_, retests)| stayed_slow(retests));
            plot.layers.push(Layer::Mark(place(cell), if is_slow { Mark::Cross } else { Mark::Ring }));
        }
        plot.legend = SHADES.map(|(_, colour, meaning)| (Mark::Swatch(colour), meaning.into())).into();
        plot.legend.extend([(Mark::Cross, "slow in retest".into()), (Mark::Ring, "fine in retest".into())]);
        plot
    }
}

/// The scan's own, from its JSON file.
fn add_verdict(section: &mut Section, name: &str, run: &Run) {
    let unjudged = run.sidecar.iter().flat_map(|sidecar| sidecar.unjudged.iter().flatten());
    section.alarms.extend(unjudged.map(|what| format!("{name}: not judged: {what}")));
    match &run.sidecar {
        None => section.findings.push(format!("{name}: the verdict is unknown without the run's JSON file.")),
        Some(sidecar) if sidecar.exclude.is_empty() => {}
        Some(sidecar) => {
            let (hosts, causes) = (units::some_of(&sidecar.exclude), &sidecar.slow);
            section.alarms.push(format!("{name}: the scan failed. Check or exclude {hosts}."));
            section.alarms.extend(
                causes.iter().map(|cause| format!("{name}: it blames {}.", cause.replace("MB/sec", "MiB/s"))),
            );
        }
    }
}

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = "A cell's shade is the pair's time over the best of its transport; a block shows its worst \
        pair. A dark row is a slow sender, and a dark column a slow receiver. Marks show the suspects that \
        were measured again alone, up to four for each cause.";
    section.table_header = &["Run", "Operation", "From", "To", "Alone", "Verdict"];
    // If figures have to be left out, the oldest go.
    for run in runs.iter().rev() {
        let name = sources(&[run]).remove(0).name;
        add_verdict(section, &name, run);
        let (mut medians, mut worst) = (Vec::new(), 0.0f64);
        for (operation, points) in
            group_by(&run.points, |&point| Some(&point.case.operation)).into_iter().rev()
        {
            let scan = Scan::of(points);
            medians.extend(scan.medians.iter().map(|median| format!("{operation} {median}")));
            worst = scan.ratios.iter().map(|(_, ratio)| *ratio).fold(worst, f64::max);
            for (&(from, to), retests) in &scan.suspects {
                let [from, to] = [from, to].map(|rank| format!("{rank} on {}", run.host(rank)));
                let alone = figure(retests[0], median_ns(retests));
                let verdict = if stayed_slow(retests) { "slow" } else { "fine" };
                section.table.push(vec![run.name(), operation.clone(), from, to, alone, verdict.into()]);
            }
            let kind = if operation == "latency" { "latency" } else { "bandwidth" };
            section.draw(kind, || scan.plot(format!("linkscan {operation} · {name}"), run.ranks))?;
        }
        section.findings.push(format!(
            "{name}: the median pair has {}. The slowest takes {} times the best.",
            units::some_of(medians),
            units::number(worst)
        ));
    }
    Ok(())
}
