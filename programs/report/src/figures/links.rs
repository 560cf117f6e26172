//! linkscan: a matrix of all pairs, with the suspects marked.

use std::collections::{BTreeMap, BTreeSet};

use spmd_record::median_low;

use super::Section;
use super::overlay::{group_by, median_ns, sources};
use crate::plot::{Axis, Colour, Layer, Mark, Plot};
use crate::study::{Point, Run};
use crate::{Result, units};

/// Beyond this many ranks a side, a cell stands for a block of pairs.
const MOST_CELLS: usize = 64;
/// Up to which multiple of the median time each shade goes. They differ in lightness.
const SHADES: [(f64, Colour, &str); 5] = [
    (1.2, Colour(0xdc, 0xe9, 0xf5), "up to 1.2× median"),
    (1.5, Colour(0xfd, 0xd9, 0x7c), "up to 1.5×"),
    (2.0, Colour(0xf5, 0x96, 0x32), "up to 2×"),
    (4.0, Colour(0xc2, 0x4a, 0x0a), "up to 4×"),
    (f64::INFINITY, Colour(0x54, 0x1c, 0x06), "over 4×"),
];

type Pair = (usize, usize);

/// One operation of one run.
struct Scan<'s> {
    /// Each pair's time over the median of its transport.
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
            scan.ratios
                .extend(points.iter().filter_map(|point| Some((pair(point)?, point.median_ns / typical_ns))));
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

/// Names the ranks that several slow pairs share, and then the pairs that are left.
fn common_ends(run: &Run, slow: &BTreeSet<Pair>) -> String {
    let mut links = BTreeSet::from_iter(slow.iter().map(|&(from, to)| (from.min(to), from.max(to))));
    let named = |rank: usize| format!("rank {rank} on {}", run.host(rank));
    let mut parts = Vec::new();
    // Only the first few are shown, and the search for each is a pass over all links.
    while parts.len() < 6 {
        let ends = group_by(links.iter().flat_map(|&(a, b)| [a, b]), |&rank| Some(rank));
        let busiest =
            ends.iter().rev().map(|(&rank, links)| (rank, links.len())).max_by_key(|&(_, peers)| peers);
        let Some((rank, peers @ 2..)) = busiest else { break };
        parts.push(format!("{} with {peers} peers", named(rank)));
        links.retain(|&(a, b)| a != rank && b != rank);
    }
    units::some_of(
        parts.into_iter().chain(links.iter().map(|&(a, b)| format!("{} with {}", named(a), named(b)))),
    )
}

/// The rows can't tell that a uniformly slow machine failed, since they lack the limits.
fn add_verdict(section: &mut Section, name: &str, run: &Run) {
    let unjudged = run.sidecar.iter().flat_map(|sidecar| sidecar.unjudged.iter().flatten());
    section.alarms.extend(unjudged.map(|what| format!("{name}: not judged: {what}")));
    match &run.sidecar {
        None => section.findings.push(format!("{name}: the verdict is unknown without the run's JSON file.")),
        Some(sidecar) if sidecar.exclude.is_empty() => {}
        Some(sidecar) => {
            let (hosts, causes) = (units::some_of(&sidecar.exclude), &sidecar.slow);
            section.alarms.push(format!("{name}: the scan failed. Check or exclude {hosts}."));
            section
                .alarms
                .extend(causes.iter().map(|cause| format!("{name}: it blames {}.", units::restated(cause))));
        }
    }
}

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = "A cell's shade is the pair's time over the median of its transport; a block shows its worst \
        pair. A dark row is a slow sender, and a dark column a slow receiver. Marks show the suspects that \
        were measured again alone, up to four for each cause.";
    section.table_header = &["Run", "Operation", "From", "To", "Alone", "Verdict"];
    // If figures have to be left out, the oldest go.
    for run in runs.iter().rev() {
        let name = sources(&[run]).remove(0).name;
        add_verdict(section, &name, run);
        let (mut medians, mut slow, mut worst) = (Vec::new(), BTreeSet::new(), 0.0f64);
        let mut far_above = BTreeSet::new();
        for (operation, points) in
            group_by(&run.points, |&point| Some(&point.case.operation)).into_iter().rev()
        {
            let scan = Scan::of(points);
            medians.extend(scan.medians.iter().map(|median| format!("{operation} {median}")));
            worst = scan.ratios.iter().map(|(_, ratio)| *ratio).fold(worst, f64::max);
            far_above.extend(scan.ratios.iter().filter(|(_, ratio)| *ratio > 2.0).map(|(pair, _)| *pair));
            for (&(from, to), retests) in &scan.suspects {
                slow.extend(stayed_slow(retests).then_some((from, to)));
                let [from, to] = [from, to].map(|rank| format!("{rank} on {}", run.host(rank)));
                let alone = figure(retests[0], median_ns(retests));
                let verdict = if stayed_slow(retests) { "slow" } else { "fine" };
                section.table.push(vec![run.name(), operation.clone(), from, to, alone, verdict.into()]);
            }
            let kind = if operation == "latency" { "latency" } else { "bandwidth" };
            section.draw(kind, || scan.plot(format!("linkscan {operation} · {name}"), run.ranks))?;
        }
        section.findings.push(format!(
            "{name}: the median pair has {}. The slowest takes {} times the median.",
            units::some_of(medians),
            units::number(worst)
        ));
        if !far_above.is_empty() {
            let (pairs, ends) = (units::count(far_above.len(), "pair"), common_ends(run, &far_above));
            section
                .findings
                .push(format!("{name}: in the scan, {pairs} took over twice the median: {ends}."));
        }
        if !slow.is_empty() {
            let pairs = units::count(slow.len(), "pair");
            section.alarms.push(format!(
                "{name}: {pairs} stayed slow when retested alone: {}.",
                common_ends(run, &slow)
            ));
        }
    }
    Ok(())
}
