//! The Markdown table.

use std::collections::BTreeMap;

use crate::figures::{Comparison, Figure, Target, Unit, compare};
use crate::ours;
use crate::plan::{Case, Goal, Heat};

const HEADING: &str = "\
| Case | Size | spmd | Best peer | Its median | Ratio | Spread | Target | Result | Bare limit |
|---|--:|--:|---|--:|--:|---|---|---|---|
";

pub fn table(heats: &[Heat], figures: &[Figure]) -> String {
    let mut goals = Vec::from_iter(heats.iter().flat_map(|heat| heat.goals.iter().map(move |g| (heat, g))));
    goals.sort_by_key(|(_, goal)| (goal.case, goal.memory, goal.operation));
    let mut text = String::from(HEADING);
    for (heat, goal) in goals {
        let figures = figures.iter().filter(|f| f.heat == heat.name && f.reading.bytes == goal.bytes);
        if goal.case == Case::Testalign {
            text += &summary(goal, figures);
        } else {
            let figures = Vec::from_iter(figures.filter(|f| f.reading.operation == goal.operation));
            let found = compare(&figures, &ours::name(goal.memory), goal.target);
            text.extend(found.map(|found| row(&goal.title, goal, &found)));
        }
    }
    text
}

/// The median and the worst of testalign's rows.
fn summary<'a>(goal: &Goal, figures: impl Iterator<Item = &'a Figure>) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for figure in figures {
        groups.entry((&figure.reading.operation, figure.reading.alignment)).or_default().push(figure);
    }
    let us = ours::name(goal.memory);
    let compared = groups.iter().filter_map(|(key, all)| Some((key, compare(all, &us, goal.target)?)));
    let mut rows = Vec::from_iter(compared);
    let ratio = |found: &Comparison| found.peer.as_ref().map_or(f64::INFINITY, |peer| peer.ratio);
    rows.sort_by(|a, b| ratio(&a.1).total_cmp(&ratio(&b.1)));
    let Some(((operation, alignment), worst)) = rows.last() else { return String::new() };
    let met = rows.iter().filter(|(_, found)| goal.target.is_met(ratio(found))).count();
    let (title, alignment) = (&goal.title, alignment.unwrap_or_default());
    row(&format!("{title}, median of {} rows ({met} met)", rows.len()), goal, &rows[rows.len() / 2].1)
        + &row(&format!("{title}, worst row ({operation}, aligned to {alignment})"), goal, worst)
}

fn row(title: &str, goal: &Goal, found: &Comparison) -> String {
    let show = |value| quantity(value, found.unit);
    let (peer, result) = match &found.peer {
        None => ("none | | |".into(), "no peer"),
        Some(peer) => {
            let (low, high) = peer.spread;
            let cells =
                format!("{} | {} | {:.3} | {low:.2} to {high:.2}", peer.name, show(peer.median), peer.ratio);
            (cells, if goal.target.is_met(peer.ratio) { "met" } else { "**missed**" })
        }
    };
    let target = match goal.target {
        Target::AtMost(bound) => format!("≤ {bound:.2}"),
        Target::AtLeast(bound) => format!("≥ {bound:.2}"),
    };
    let limit = found.limit.as_ref().map(|(name, value)| format!("{name}, {} ", show(*value)));
    let (size, ours, limit) = (size(goal.bytes), show(found.ours), limit.unwrap_or_default());
    format!("| {title} | {size} | {ours} | {peer} | {target} | {result} | {limit}|\n")
}

fn quantity(value: f64, unit: Unit) -> String {
    let (value, unit) = match unit {
        Unit::Nanoseconds if value >= 1e6 => (value / 1e6, "ms"),
        Unit::Nanoseconds if value >= 1e3 => (value / 1e3, "µs"),
        Unit::Nanoseconds => (value, "ns"),
        Unit::MibPerSecond => (value, "MiB/s"),
        Unit::Packets => (value, "packets"),
    };
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

fn size(bytes: u64) -> String {
    if bytes == 0 { "-".into() } else { spmd_record::Size::exact(bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figures::Role::{Ours, Peer};
    use crate::figures::tests::series;

    fn rows(case: Case, figures: &[Vec<Figure>]) -> Vec<String> {
        let mut heats = crate::plan::heats(&[case], false);
        (heats[0].name, heats[0].goals[0].bytes) = ("heat", 8);
        table(&heats, &figures.concat()).lines().skip(2).map(String::from).collect()
    }

    #[test]
    fn a_row_is_met_missed_or_without_a_peer() {
        let ours = series(Ours, "spmd heap", "put", &[5.0, 6.0, 7.0]);
        let against = |ns| rows(Case::Put, &[ours.clone(), series(Peer, "MPI", "put", ns)]).remove(0);
        let met = "| blocking put | 8 B | 6.00 ns | MPI | 50.0 ns | 0.120 | 0.10 to 0.14 | ≤ 0.25 | met | |";
        assert_eq!(against(&[50.0; 3]), met);
        assert!(against(&[20.0; 3]).contains("| **missed** |"));
        assert_eq!(against(&[]), "| blocking put | 8 B | 6.00 ns | none | | | | ≤ 0.25 | no peer | |");
    }

    #[test]
    fn testalign_shows_its_median_and_worst_row() {
        let pair =
            |(name, ns)| [series(Ours, "spmd heap", name, &[ns]), series(Peer, "memcpy", name, &[100.0])];
        let rows = rows(Case::Testalign, &[("a", 101.0), ("b", 150.0), ("c", 90.0)].map(pair).concat());
        assert!(rows[0].contains("median of 3 rows (2 met)") && rows[0].contains("| 1.010 |"), "{rows:?}");
        assert!(rows[1].contains("worst row (b,") && rows[1].contains("missed"), "{rows:?}");
    }

    #[test]
    fn sizes_and_times_are_readable() {
        assert_eq!([0, 3000, 4096, 64 << 20].map(size), ["-", "3000 B", "4 KiB", "64 MiB"]);
        assert_eq!(
            [123.4, 12_340.0, 1.234e6].map(|ns| quantity(ns, Unit::Nanoseconds)).join(" "),
            "123 ns 12.3 µs 1.23 ms"
        );
    }
}
