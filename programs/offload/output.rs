//! The table of `--sweep`. It never uses a measure's word, which scripts search for.

use super::args::Way;
use super::function::Task;
use super::meter::Measure;

pub fn header(measure: Measure, ways: &[Way]) -> String {
    let unit = if measure == Measure::Time { "microseconds" } else { "count" };
    let names: String = ways.iter().map(|way| format!(" {way:>13}")).collect();
    format!("# median {unit} per round, for operation/place\n{:>10} {:>8}{names}  winner", "entries", "cost")
}

pub fn row(task: Task, measure: Measure, ways: &[Way], medians: &[f64]) -> String {
    let decimals = if measure == Measure::Time { 3 } else { 0 };
    let cells: String = medians.iter().map(|median| format!(" {median:>13.decimals$}")).collect();
    let least = ways.iter().zip(medians).min_by(|a, b| a.1.total_cmp(b.1));
    let winner = least.map(|(way, _)| way.to_string()).unwrap_or_default();
    format!("{:>10} {:>8}{cells}  {winner}", task.entries, task.cost)
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}
