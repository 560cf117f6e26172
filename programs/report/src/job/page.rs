//! A verdict on a page, and the table of a job's hosts.

use std::collections::BTreeMap;

use maud::{Markup, html};
use spmd_verdict::limits::{OF_HOSTS, OF_LINKS, PORT_ERRORS, Quantity};
use spmd_verdict::{Verdict, network};

use super::folder::Folder;
use super::{sidecars, speeds};
use crate::figures::overlay::group_by;
use crate::page::{MOST_ROWS, left_out};
use crate::statistics::median;
use crate::study::{Point, Study};
use crate::units::{self, printable};

const MOST_REASONS: usize = 20;

pub fn verdict(verdict: &Verdict) -> Markup {
    let (word, exclude) = (verdict.answer().0, verdict.exclude());
    html! {
        section #verdict .verdict .(word.replace(' ', "-").replace("pass", "good")) {
            h2 { "Verdict: " (word) @if word == "complete" { ". This job measures, and judges nothing" } }
            dl {
                @if !exclude.is_empty() { dt { "exclude" } dd { code { (printable(&exclude.join(","))) } } }
                @for (name, reasons) in verdict.reasons().iter().rev().filter(|(_, reasons)| !reasons.is_empty()) {
                    dt { (name.to_lowercase()) }
                    dd {
                        @for reason in reasons.iter().take(MOST_REASONS) { p { (printable(reason)) } }
                        (left_out(reasons.len().saturating_sub(MOST_REASONS), "reason"))
                    }
                }
            }
        }
    }
}

/// Each host's figure under each heading.
fn columns(study: &Study) -> Vec<(&str, Quantity, BTreeMap<&str, f64>)> {
    let roof = |quantity| {
        let all = speeds::measured(study, quantity).into_iter();
        all.filter_map(|(host, series)| Some((host, *series.costs.values().last()?))).collect()
    };
    let links = |quantity: Quantity, end: fn(&Point) -> Option<usize>| {
        let rows = study
            .runs_of("linkscan")
            .into_iter()
            .flat_map(|run| run.points.iter().map(move |point| (run, point)));
        let rounds =
            rows.filter(|(_, point)| point.case.operation == quantity.operation && !point.case.is("retest"));
        let cost = |(_, point): &(_, &Point)| quantity.cost_of(point.median_ns, point.case.bytes as f64);
        let hosts = group_by(rounds, |&(run, point)| Some(run.host(end(point)?)));
        hosts.into_iter().map(|(host, rows)| (host, median(rows.iter().map(cost)))).collect()
    };
    let readings = Vec::from_iter(sidecars(study, "linkscan").flat_map(|sidecar| &sidecar.port_errors));
    let ([memory, flops], [[latency, _], [bandwidth, _]]) = (OF_HOSTS, OF_LINKS);
    vec![
        ("Memory bandwidth", memory, roof(memory)),
        ("Peak f64", flops, roof(flops)),
        ("Latency", latency, links(latency, |point| Some(point.rank))),
        ("Sends", bandwidth, links(bandwidth, |point| Some(point.rank))),
        ("Receives", bandwidth, links(bandwidth, |point| point.peer)),
        ("Port errors", PORT_ERRORS, network::errors_by_host(&readings)),
    ]
}

pub fn hosts(folder: &Folder, study: &Study, verdict: &Verdict) -> Markup {
    let mut columns = columns(study);
    columns.retain(|(.., figures)| !figures.is_empty());
    let mut hosts = BTreeMap::from_iter(
        columns.iter().flat_map(|(.., figures)| figures.keys()).map(|&name| (name, None)),
    );
    hosts.extend(folder.examinations.iter().map(|seen| (&*seen.host, Some(seen))));
    let mut rows = Vec::from_iter(hosts.into_iter().map(|(name, seen)| {
        let node = verdict.nodes.get(name).filter(|node| *node != name);
        let is_about = |hosts: &std::collections::BTreeSet<String>| {
            hosts.contains(name) || node.is_some_and(|node| hosts.contains(node))
        };
        let [faults, doubts] = [&verdict.failed, &verdict.not_judged].map(|findings| {
            Vec::from_iter(findings.iter().filter(|finding| is_about(&finding.hosts)).take(MOST_REASONS))
        });
        (name, node, seen, faults, doubts)
    }));
    rows.sort_by_key(|(_, _, seen, faults, doubts)| {
        (faults.is_empty(), doubts.is_empty(), !seen.is_some_and(|seen| seen.unlike_majority))
    });
    html! {
        @if !rows.is_empty() {
            h2 #hosts { "Hosts" }
            p.aside {
                "The odd ones come first. The roofs are from the last undisturbed run, and memory bandwidth is "
                "that of the triad. A link figure is the median over the host's peers, and "
                "port errors are those that rose during the scans."
            }
            details open {
                summary { "Table of " (units::count(rows.len(), "host")) }
                table.hosts {
                    tr { th { "Host" } @for (title, ..) in &columns { th { (title) } } th { "Findings" } }
                    @for (name, node, seen, faults, doubts) in rows.iter().take(MOST_ROWS) {
                        tr.fail[!faults.is_empty()]."not-judged"[faults.is_empty() && !doubts.is_empty()] {
                            td { (printable(name)) @if let Some(node) = node { " (" (printable(node)) ")" } }
                            @for (_, quantity, figures) in &columns { td { (figures.get(name).map_or("-".into(), |&cost| quantity.show(cost))) } }
                            td.prose {
                                @for finding in faults.iter().chain(doubts) { p { b { (printable(&finding.text)) } } }
                                @for warning in seen.iter().flat_map(|seen| &seen.warnings) { p { (printable(warning)) } }
                            }
                        }
                    }
                }
                (left_out(rows.len().saturating_sub(MOST_ROWS), "host"))
            }
        }
    }
}
