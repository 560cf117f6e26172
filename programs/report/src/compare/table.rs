//! A comparison as text, and as a page.

use maud::html;
use serde_json::{Value, json};
use spmd_verdict::Verdict;

use super::change::{Change, Judgement};
use super::pairing::{Key, Row, heading};
use crate::page::{MOST_ROWS, document, left_out};
use crate::{job, units};

const HEADER: [&str; 7] = ["measurement", "launches", "before", "after", "ratio", "95% interval", "verdict"];

/// The rows of one program.
pub struct Table {
    title: String,
    rows: Vec<(Judgement, [String; 7])>,
}

impl Table {
    pub fn new(rows: &[Row], judged: Vec<Judgement>) -> Self {
        let (program, ranks, transport) = heading(&rows[0].0);
        let over = if transport.is_empty() { String::new() } else { format!(" over {transport}") };
        let has_several_ranks = rows.iter().any(|(key, _)| key.rank != rows[0].0.rank);
        let name = |key: &Key| match (&key.hosts, key.peer) {
            (Some([from, to]), _) => format!("{}, {from} to {to}", key.case),
            _ if !has_several_ranks => key.case.to_string(),
            (_, Some(peer)) => format!("{}, rank {} to {peer}", key.case, key.rank),
            (_, None) => format!("{}, rank {}", key.case, key.rank),
        };
        let cells = |((key, launches), row): (&Row, Judgement)| {
            let cells = [
                name(key),
                format!("{}+{}", launches.before.len(), launches.after.len()),
                units::time(row.before_ns),
                units::time(row.after_ns),
                format!("{:.3}", row.after_ns / row.before_ns),
                row.interval.map_or("-".into(), |(low, high)| format!("{low:.3} to {high:.3}")),
                row.change.to_string(),
            ];
            (row, cells)
        };
        Self {
            title: format!("{program} on {}{over}", units::count(ranks, "rank")),
            rows: rows.iter().zip(judged).map(cells).collect(),
        }
    }

    pub fn count(&self, change: Change) -> usize {
        self.rows.iter().filter(|(row, _)| row.change == change).count()
    }

    pub fn json(&self) -> impl Iterator<Item = Value> {
        self.rows.iter().map(|(row, cells)| {
            json!({
                "table": self.title, "measurement": cells[0], "verdict": cells[6], "before_ns": row.before_ns,
                "after_ns": row.after_ns, "ratio": row.after_ns / row.before_ns, "interval": row.interval,
            })
        })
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

/// The worse rows of each table come first.
pub fn page(tables: &mut [Table], verdict: &Verdict, remarks: &str) -> String {
    tables.iter_mut().for_each(|table| table.rows.sort_by_key(|(row, _)| row.change));
    let body = html! {
        (job::page::verdict(verdict))
        @for remark in remarks.lines() { p { (remark) } }
        p.aside { "Times are medians over the launches, and a ratio is after over before." }
        @for table in tables.iter() {
            h2 { (table.title) }
            details open {
                summary { "Table of " (units::count(table.rows.len(), "row")) }
                table {
                    tr { @for name in HEADER { th { (name) } } }
                    @for (row, cells) in table.rows.iter().take(MOST_ROWS) {
                        tr.fail[row.change == Change::Worse].good[row.change == Change::Better] { @for cell in cells { td { (cell) } } }
                    }
                }
                (left_out(table.rows.len().saturating_sub(MOST_ROWS), "row"))
            }
        }
    };
    document("spmd comparison", body)
}
