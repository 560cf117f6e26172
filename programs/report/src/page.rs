//! The HTML page. `maud` escapes all text; only the style sheet and the figures go in as they are.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::figures::Section;
use crate::study::{Run, Study, caveats};
use crate::units::printable;
use crate::{setup, units};

const MOST_FINDINGS: usize = 8;
pub const MOST_ROWS: usize = 1000;
/// A longer table starts folded.
const ROWS_IN_VIEW: usize = 12;

pub fn document(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    };
    page.into_string() + "\n"
}

pub fn render(study: &Study, top: Markup, sections: &[Section]) -> String {
    let body = html! {
        (top)
        (findings(study, sections))
        @for section in sections { (program(section)) }
        @if !study.runs.is_empty() { h2 id="runs" { "How each run was made" } }
        @for run in study.runs.iter().take(MOST_ROWS) { (provenance(run)) }
        (left_out(study.runs.len().saturating_sub(MOST_ROWS), "run"))
    };
    document("spmd report", body)
}

pub fn left_out(count: usize, noun: &str) -> Markup {
    html! {
        @if count > 0 {
            p.aside { "Not shown: " (units::count(count, noun)) ". Report on fewer files to see them." }
        }
    }
}

fn findings(study: &Study, sections: &[Section]) -> Markup {
    let (_, hosts) = setup::host_names(&Vec::from_iter(&study.runs));
    html! {
        p.aside hidden[study.runs.is_empty()] {
            a href="#runs" { (units::count(study.runs.len(), "run")) }
            " on " (units::some_of(hosts)) ". Times and rates come from each row's median sample, unless noted. "
            "Here MB/s and GB/s are 10^6 and 10^9 bytes a second, and KiB and MiB are powers of two. The MB/sec of "
            "pingpong and testalign is a MiB/s."
        }
        h2 { "Findings" }
        ul.alarms {
            @for section in sections {
                @for alarm in section.alarms.iter().take(MOST_ROWS) { li { b { (section.program) } " " (printable(alarm)) } }
            }
            @for caveat in caveats(&study.runs) { li { (caveat) } }
            @for warning in study.warnings.iter().take(MOST_ROWS) { li { (printable(warning)) } }
        }
        dl {
            @for section in sections {
                dt { a href={ "#" (section.slug) } { (section.program) } }
                dd {
                    @for finding in section.findings.iter().take(MOST_FINDINGS) { p { (finding) } }
                    (left_out(section.findings.len().saturating_sub(MOST_FINDINGS), "finding"))
                }
            }
        }
    }
}

fn program(section: &Section) -> Markup {
    html! {
        h2 id=(section.slug) { (section.program) }
        p.aside { (section.guide) }
        ul.alarms { @for text in section.disturbed.iter().take(MOST_FINDINGS) { li { (text) } } }
        div.figures {
            @for figure in &section.figures {
                figure id=(figure.name) role="img" aria-label=(figure.title) { (PreEscaped(&figure.svg)) }
            }
        }
        (left_out(section.figures_left_out, "figure"))
        @if !section.table.is_empty() {
            details open[section.table.len() <= ROWS_IN_VIEW] {
                summary { "Table of " (units::count(section.table.len(), "row")) }
                table {
                    tr { @for name in section.table_header { th { (name) } } }
                    @for row in section.table.iter().take(MOST_ROWS) { tr { @for cell in row { td { (cell) } } } }
                }
                (left_out(section.table.len().saturating_sub(MOST_ROWS), "row"))
            }
        }
    }
}

fn provenance(run: &Run) -> Markup {
    html! {
        details {
            summary { b { (run.program) } " " (run.name()) ", " (units::count(run.ranks, "rank")) ", " (run.started) }
            dl {
                dt { "file" } dd { (printable(&run.file.display().to_string())) }
                dt { "run_id" } dd { (run.id) }
                @if let Some(sidecar) = &run.sidecar {
                    dt { "command" } dd { code { (printable(&sidecar.command.join(" "))) } }
                    @if let Some(job) = &sidecar.job_id { dt { "job" } dd { (printable(job)) } }
                } @else {
                    dt { "the rest" } dd { "unknown: the run has no JSON file" }
                }
                @for setting in setup::settings(std::slice::from_ref(run)).into_iter().flatten() { dt { "setting" } dd { code { (setting) } } }
                @for (name, values) in setup::facts(&[run]) {
                    @if !values.is_empty() { dt { (name) } dd { (units::some_of(values)) } }
                }
            }
        }
    }
}
