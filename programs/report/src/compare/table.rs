//! A comparison as text, and as a page.

use maud::html;

use super::pairing::{Key, Row, heading};
use super::verdict::{Judgement, Verdict};
use crate::page::{MOST_ROWS, document, left_out};
use crate::units;

const HEADER: [&str; 7] = ["measurement", "launches", "before", "after", "ratio", "95% interval", "verdict"];

/// The rows of one program.
pub struct Table {
    title: String,
    rows: Vec<(Verdict, [String; 7])>,
}

impl Table {
    pub fn new(rows: &[Row], judged: &[Judgement]) -> Self {
        let (program, ranks, transport) = heading(&rows[0].0);
        let over = if transport.is_empty() { String::new() } else { format!(" over {transport}") };
        let has_several_ranks = rows.iter().any(|(key, _)| key.rank != rows[0].0.rank);
        let name = |key: &Key| match (&key.hosts, key.peer) {
            (Some([from, to]), _) => format!("{}, {from} to {to}", key.case),
            _ if !has_several_ranks => key.case.to_string(),
            (_, Some(peer)) => format!("{}, rank {} to {peer}", key.case, key.rank),
            (_, None) => format!("{}, rank {}", key.case, key.rank),
        };
        let cells = |((key, launches), row): (&Row, &Judgement)| {
            let cells = [
                name(key),
                format!("{}+{}", launches.before.len(), launches.after.len()),
                units::time(row.before_ns),
                units::time(row.after_ns),
                format!("{:.3}", row.after_ns / row.before_ns),
                row.interval.map_or("-".into(), |(low, high)| format!("{low:.3} to {high:.3}")),
                row.verdict.to_string(),
            ];
            (row.verdict, cells)
        };
        Self {
            title: format!("{program} on {}{over}", units::count(ranks, "rank")),
            rows: rows.iter().zip(judged).map(cells).collect(),
        }
    }

    pub fn text(&self) -> String {
        let width =
            self.rows.iter().map(|(_, cells)| cells[0].chars().count()).max().unwrap_or(0).clamp(11, 100);
        let line = |[name, launches, before, after, ratio, interval, verdict]: [&str; 7]| {
            format!(
                "  {name:width$} {launches:>8} {before:>8} {after:>8} {ratio:>6}  {interval:14}  {verdict}\n"
            )
        };
        let rows = self.rows.iter().map(|(_, cells)| line(cells.each_ref().map(String::as_str)));
        format!("{}\n{}{}\n", self.title, line(HEADER), String::from_iter(rows))
    }
}

/// `class` colours the result. The worse rows of each table come first.
pub fn page(tables: &mut [Table], result: &str, class: &str, remarks: &str) -> String {
    tables.iter_mut().for_each(|table| table.rows.sort_by_key(|(verdict, _)| *verdict));
    let body = html! {
        section.verdict.(class) {
            h2 { "Result: " (result) }
            @for remark in remarks.lines() { p { (remark) } }
        }
        p.aside { "Times are medians over the launches, and a ratio is after over before." }
        @for table in tables.iter() {
            h2 { (table.title) }
            details open {
                summary { "Table of " (units::count(table.rows.len(), "row")) }
                table {
                    tr { @for name in HEADER { th { (name) } } }
                    @for (verdict, cells) in table.rows.iter().take(MOST_ROWS) {
                        tr.fail[*verdict == Verdict::Worse].pass[*verdict == Verdict::Better] { @for cell in cells { td { (cell) } } }
                    }
                }
                (left_out(table.rows.len().saturating_sub(MOST_ROWS), "row"))
            }
        }
    };
    document("spmd comparison", body)
}
