//! The Markdown table.

use std::collections::BTreeMap;

use crate::figures::{Comparison, Figure, Unit, compare};
use crate::ours;
use crate::plan::{Case, Heat, Memory, Row};

const HEADING: &str = "\
| Loop | Size | spmd | Best peer | Its median | Ratio | Over the other checkout | Limit |
|---|--:|--:|---|--:|--:|--:|--:|
";

/// A table for each heat.
pub fn tables(heats: &[Heat], figures: &[Figure], distance: Option<f64>) -> String {
    let mut text = String::new();
    for heat in heats {
        text += &format!("## {}\n\n{HEADING}", heat.name);
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for row in &heat.rows {
            let figures = figures.iter().filter(|f| f.heat == heat.name && f.reading.bytes == row.bytes);
            if row.case == Case::Testalign {
                text += &testalign(row, figures);
                continue;
            }
            let figures = Vec::from_iter(figures.filter(|f| f.reading.operation == row.operation));
            let found = compare(&figures, &ours::name(row.memory), distance);
            text += &line(&title(row), row.bytes, found.as_ref());
            if row.case == Case::Touch {
                steps.entry(row.memory).or_default().extend(found);
            }
        }
        for (memory, found) in steps {
            let over_peers = geometric_mean(found.iter().filter_map(Comparison::ratio));
            let over_checkout = geometric_mean(found.iter().filter_map(|it| Some(it.ours / it.checkout?)));
            let (peers, checkout, memory) = (shown(over_peers), shown(over_checkout), memory.name());
            text += &format!("| geometric mean of the steps, {memory} | | | | | {peers} | {checkout} | |\n");
        }
        text += "\n";
    }
    text
}

fn geometric_mean(ratios: impl Iterator<Item = f64>) -> Option<f64> {
    let logarithms = Vec::from_iter(ratios.map(f64::ln));
    (!logarithms.is_empty()).then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}

fn title(row: &Row) -> String {
    let name =
        row.operation.replace("step_", "step: ").replace("_barrier", ", then barrier").replace('_', " ");
    if row.memory == Memory::Vec { name } else { format!("{name}, {}", row.memory.name()) }
}

/// The median and the worst of testalign's rows.
fn testalign<'a>(row: &Row, figures: impl Iterator<Item = &'a Figure>) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for figure in figures {
        groups.entry((&figure.reading.operation, figure.reading.alignment)).or_default().push(figure);
    }
    let us = ours::name(row.memory);
    let mut rows =
        Vec::from_iter(groups.iter().filter_map(|(key, all)| Some((key, compare(all, &us, None)?))));
    let ratio = |found: &Comparison| found.ratio().unwrap_or(f64::INFINITY);
    rows.sort_by(|a, b| ratio(&a.1).total_cmp(&ratio(&b.1)));
    let Some(((operation, alignment), worst)) = rows.last() else { return String::new() };
    let alignment = alignment.unwrap_or_default();
    line(&format!("median of {} rows", rows.len()), row.bytes, Some(&rows[rows.len() / 2].1))
        + &line(&format!("worst row ({operation}, aligned to {alignment})"), row.bytes, Some(worst))
}

fn shown(ratio: Option<f64>) -> String {
    ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default()
}

fn line(title: &str, bytes: u64, found: Option<&Comparison>) -> String {
    let size = size(bytes);
    let Some(found) = found else {
        return format!("| {title} | {size} | no sample at this distance | | | | | |\n");
    };
    let show = |value: Option<f64>| value.map(|value| quantity(value, found.unit)).unwrap_or_default();
    let (mut peer, median) =
        found.peer.clone().map_or(("none".into(), None), |(name, median)| (name, Some(median)));
    if !found.left_out.is_empty() {
        peer += &format!(" (without {})", found.left_out.join(", "));
    }
    let (ratio, checkout) = (shown(found.ratio()), shown(found.checkout.map(|theirs| found.ours / theirs)));
    let [ours, median, limit] = [Some(found.ours), median, found.limit].map(show);
    format!("| {title} | {size} | {ours} | {peer} | {median} | {ratio} | {checkout} | {limit} |\n")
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
    use crate::figures::Role::{Checkout, Ours, Peer};
    use crate::figures::tests::{FAR, NEAR, series};

    fn lines(case: Case, figures: &[Vec<Figure>]) -> Vec<String> {
        let mut heats = crate::plan::heats(&[case], false);
        (heats[0].name, heats[0].rows[0].bytes) = ("heat", 8);
        tables(&heats, &figures.concat(), Some(NEAR[0])).lines().skip(4).map(String::from).collect()
    }

    #[test]
    fn a_row_shows_its_ratios_and_who_is_missing() {
        let line = |ours, theirs| {
            let put = |role, name, ns, distances| series(role, name, "put_quiet", &[(ns, distances)]);
            let before = put(Checkout, "spmd vec", 5.0, NEAR);
            lines(Case::Put, &[put(Ours, "spmd vec", 6.0, ours), put(Peer, "MPI", 50.0, theirs), before])
                .remove(0)
        };
        assert_eq!(line(NEAR, NEAR), "| put quiet | 8 B | 6.00 ns | MPI | 50.0 ns | 0.12 | 1.20 |  |");
        assert_eq!(line(NEAR, FAR), "| put quiet | 8 B | 6.00 ns | none (without MPI) |  |  | 1.20 |  |");
        assert_eq!(line(FAR, NEAR), "| put quiet | 8 B | no sample at this distance | | | | | |");
    }

    #[test]
    fn testalign_shows_its_median_and_worst_row() {
        let pair = |(name, ns)| {
            [series(Ours, "spmd vec", name, &[(ns, NEAR)]), series(Peer, "memcpy", name, &[(100.0, NEAR)])]
        };
        let rows = lines(Case::Testalign, &[("a", 101.0), ("b", 150.0), ("c", 90.0)].map(pair).concat());
        assert!(rows[0].contains("median of 3 rows") && rows[0].contains("| 1.01 |"), "{rows:?}");
        assert!(rows[1].contains("worst row (b,") && rows[1].contains("| 1.50 |"), "{rows:?}");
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
