//! The top of a job's page: the verdict, its reasons and the hosts.

use maud::{Markup, html};

use super::Verdict;
use super::hosts::Host;
use crate::page::{MOST_ROWS, left_out};
use crate::units;

const MOST_REASONS: usize = 20;

type Show = fn(f64) -> String;

const COLUMNS: [(&str, &str, Show); 6] = [
    ("Memory bandwidth", "memory_bandwidth", units::bandwidth),
    ("Peak f64", "flops", units::flop_rate),
    ("Latency", "latency", units::time),
    ("Sends", "sends", units::bandwidth),
    ("Receives", "receives", units::bandwidth),
    ("Port errors", "port_errors", |count| count.to_string()),
];

/// The odder a host, the lower.
fn rank(host: &Host) -> (bool, bool, bool) {
    (
        host.faults.is_empty(),
        !host.is_unlike,
        host.figures.get("port_errors").is_none_or(|&count| count == 0.0),
    )
}

pub fn render(verdict: &Verdict) -> Markup {
    let (class, heading) = match (verdict.passes(), verdict.is_partial(), verdict.judges_speed) {
        (false, ..) => ("fail", "Verdict: fail"),
        (true, true, _) => ("partial", "Verdict: pass, but not everything was judged"),
        (true, false, true) => ("pass", "Verdict: pass"),
        (true, false, false) => ("pass", "Verdict: every step passed. This job does not judge speed"),
    };
    let mut hosts = Vec::from_iter(&verdict.hosts);
    hosts.sort_by_key(|(_, host)| rank(host));
    let columns = Vec::from_iter(COLUMNS.iter().filter(|(_, key, _)| {
        verdict.judges_speed || hosts.iter().any(|(_, host)| host.figures.contains_key(key))
    }));
    html! {
        section #verdict .verdict .(class) {
            h2 { (heading) }
            dl {
                @if !verdict.exclude.is_empty() { dt { "Exclude" } dd { code { (verdict.exclude_list()) } } }
                @for (name, reasons) in [("Failed", &verdict.faults), ("Not judged", &verdict.unjudged), ("Met", &verdict.met)] {
                    @if !reasons.is_empty() {
                        dt { (name) }
                        dd {
                            @for reason in reasons.iter().take(MOST_REASONS) { p { (reason) } }
                            (left_out(reasons.len().saturating_sub(MOST_REASONS), "reason"))
                        }
                    }
                }
            }
        }
        @if !columns.is_empty() {
            h2 #hosts { "Hosts" }
            p.aside {
                "The odd ones come first. Memory bandwidth is that of the triad. A link figure is the median over the host's "
                "peers, and port errors are those that rose during the scans. Of several runs the worst is shown."
            }
            details open {
                summary { "Table of " (units::count(hosts.len(), "host")) }
                table.hosts {
                    tr { th { "Host" } @for (title, ..) in &columns { th { (title) } } th { "Findings" } }
                    @for (name, host) in hosts.iter().take(MOST_ROWS) {
                        tr.fail[!host.faults.is_empty()] {
                            td { (name) @if let Some(node) = host.node.as_ref().filter(|node| node != name) { " (" (node) ")" } }
                            @for (_, key, show) in &columns { td { (host.figures.get(key).map_or("-".into(), |&value| show(value))) } }
                            td.prose {
                                @for fault in &host.faults { p { b { (fault) } } }
                                @for warning in &host.warnings { p { (warning) } }
                            }
                        }
                    }
                }
                (left_out(hosts.len().saturating_sub(MOST_ROWS), "host"))
            }
        }
    }
}
