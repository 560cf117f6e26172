//! offload: a map of where computing at the server or at the client wins.

use std::collections::{BTreeMap, BTreeSet};

use super::Section;
use super::overlay::{CLEAR_LEAD, group_by, median_ns, merged};
use crate::plot::{Axis, Colour, Layer, Mark, Plot};
use crate::study::{Point, Run};
use crate::{Result, units};

const OUTCOMES: [(Colour, &str); 4] = [
    (Colour(0x8e, 0xc9, 0xee), "the server wins"),
    (Colour(0xf5, 0xbe, 0x5c), "the client wins"),
    (Colour(0xdd, 0xdd, 0xdd), "they tie within 5%"),
    (Colour(0xf6, 0xf6, 0xf6), "one place was measured"),
];

/// The fastest way at one input and cost.
struct Winner {
    way: String,
    ns: f64,
    /// The best time at the other place, over this one.
    lead: Option<f64>,
    /// An index into [`OUTCOMES`].
    outcome: usize,
}

fn winner(points: Vec<&Point>) -> Winner {
    let ways =
        group_by(points, |point| Some((point.case.word("place").to_owned(), point.case.operation.clone())));
    let mut ways = Vec::from_iter(ways.into_iter().map(|(way, points)| (way, median_ns(&points))));
    ways.sort_by(|a, b| a.1.total_cmp(&b.1));
    let ((place, operation), ns) = &ways[0];
    let lead = ways.iter().find(|((other, _), _)| other != place).map(|(_, other_ns)| other_ns / ns);
    let outcome = match lead {
        Some(lead) if lead >= CLEAR_LEAD => usize::from(place != "server"),
        Some(_) => 2,
        None => 3,
    };
    Winner { way: format!("{operation}/{place}"), ns: *ns, lead, outcome }
}

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = "A cell names the fastest of the ways that were measured, and how many times longer the \
        best way at the other place takes. Runs with the same label, transport, hosts and folder make one map.";
    section.table_header =
        &["Run", "Function", "Entries", "Cost", "Fastest way", "Its time", "Other place over it"];
    for source in merged(runs, true) {
        for (function, points) in
            group_by(source.points(), |point| Some(point.case.word("function").to_owned()))
        {
            let cells = group_by(points, |point| point.case.count("entries").zip(point.case.count("cost")));
            let winners = BTreeMap::from_iter(cells.into_iter().map(|(cell, points)| (cell, winner(points))));
            if winners.is_empty() {
                continue;
            }
            for ((entries, cost), winner) in &winners {
                let lead = winner.lead.map_or("-".into(), |lead| format!("{lead:.2}"));
                let place = [source.name.clone(), function.clone(), entries.to_string(), cost.to_string()];
                section
                    .table
                    .push([&place[..], &[winner.way.clone(), units::time(winner.ns), lead]].concat());
            }
            section.findings.push(format!("{}, {function}: {}.", source.name, finding(&winners)));
            section.draw("map", || map(format!("offload of {function} · {}", source.name), &winners))?;
        }
    }
    Ok(())
}

fn finding(winners: &BTreeMap<(u64, u64), Winner>) -> String {
    if let [((entries, cost), Winner { way, ns, outcome, .. })] = Vec::from_iter(winners)[..] {
        let (time, outcome) = (units::time(*ns), OUTCOMES[*outcome].1);
        return format!("{way} takes {time} for {entries} entries at cost {cost}; {outcome}");
    }
    let outcomes = group_by(winners.values(), |winner| Some(winner.outcome));
    let counts =
        outcomes.iter().map(|(&outcome, cells)| format!("{} in {}", OUTCOMES[outcome].1, cells.len()));
    format!("of {} cases, {}", winners.len(), units::some_of(counts))
}

fn map(title: String, winners: &BTreeMap<(u64, u64), Winner>) -> Plot {
    let entries = Vec::from_iter(BTreeSet::from_iter(winners.keys().map(|cell| cell.0)));
    let costs = Vec::from_iter(BTreeSet::from_iter(winners.keys().map(|cell| cell.1)));
    let axis = |title: &str, values: &[u64]| Axis::cells(title, values.iter().map(u64::to_string).collect());
    let mut plot =
        Plot::new(title, axis("input (entries)", &entries), axis("cost (input over output)", &costs));
    let cell = |values: &[u64], value: &u64| values.partition_point(|other| other < value) as f64;
    let has_room_for_text = entries.len() <= 6 && costs.len() <= 8;
    for ((input, cost), winner) in winners {
        let place = (cell(&entries, input), cell(&costs, cost));
        plot.layers.push(Layer::Cell(place, OUTCOMES[winner.outcome].0));
        let lead = winner.lead.map_or(units::time(winner.ns), |lead| format!("{}×", units::number(lead)));
        plot.layers.extend(has_room_for_text.then(|| Layer::Text(place, format!("{}\n{lead}", winner.way))));
    }
    plot.legend = OUTCOMES.map(|(colour, meaning)| (Mark::Swatch(colour), meaning.into())).into();
    plot
}
