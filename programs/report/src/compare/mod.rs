//! `spmd-report compare`: the table and the exit code.

mod change;
mod notes;
mod pairing;
mod table;

use std::path::PathBuf;
use std::slice;

use change::{Change, FEWEST_LAUNCHES};
use notes::{differences, doubts, left_out, unlike_transports};
use pairing::{Row, heading};
use spmd_verdict::Verdict;
use table::Table;

use crate::{Result, input, output, units};

#[derive(clap::Args)]
pub struct Options {
    /// A CSV file or a folder of them, with a run for each launch
    before: PathBuf,
    /// The same, after the change
    after: PathBuf,
    /// The smallest change that matters
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = share)]
    threshold: f64,
    /// Pair measurements even if their transports differ
    #[arg(long)]
    across_transports: bool,
    /// Also write the comparison as a page
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write it as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

fn share(percent: &str) -> std::result::Result<f64, &'static str> {
    let percent = percent.trim_end_matches('%').parse::<f64>().ok();
    percent.filter(|&p| p > 0.0 && p.is_finite()).map(|p| p / 100.0).ok_or("expected a number above 0")
}

/// Returns the exit code.
pub fn run(options: &Options) -> Result<u8> {
    options.output.iter().try_for_each(|page| output::refuse_result_file(page, "html"))?;
    let before = input::load(slice::from_ref(&options.before), false)?;
    let after = input::load(slice::from_ref(&options.after), false)?;
    let (paired, unpaired): (Vec<Row>, Vec<Row>) = pairing::pair(&before, &after, options.across_transports)
        .into_iter()
        .partition(|(_, row)| !row.before.is_empty() && !row.after.is_empty());
    let (mut verdict, mut notes) =
        (Verdict::default(), unlike_transports(&before, &after, options.across_transports)?);
    let (lost, new): (Vec<Row>, Vec<Row>) = unpaired.into_iter().partition(|(_, row)| row.after.is_empty());
    notes.extend(left_out(&new, "AFTER"));
    for run in after.runs.iter().filter(|run| !run.corrupt.is_empty()) {
        verdict.fail_wrong_data(&format!("AFTER's {} {}", run.program, run.name()), &[]);
    }
    if paired.is_empty() && verdict.failed.is_empty() {
        notes.extend(left_out(&lost, "BEFORE"));
        return Err(format!("the two sides have no measurement in common. {}", notes.join(" ")).into());
    }
    left_out(&lost, "BEFORE")
        .into_iter()
        .for_each(|text| verdict.doubt(&[], format!("{text} Run them in AFTER too")));
    if after.runs.iter().any(|run| before.runs.iter().any(|old| old.id == run.id)) {
        verdict.doubt(
            &[],
            "both sides hold the same run, which hides any change. Keep them in separate folders".into(),
        );
    }

    let tested = paired.iter().filter(|(_, row)| row.are_enough()).count();
    let programs = paired.chunk_by(|(a, _), (b, _)| heading(a) == heading(b));
    let mut tables = Vec::from_iter(programs.map(|rows| {
        Table::new(
            rows,
            change::judge(&Vec::from_iter(rows.iter().map(|(_, row)| row)), tested, options.threshold),
        )
    }));
    let all = [Change::Worse, Change::Better, Change::Same, Change::TooNoisy];
    let [worse, better, same, noisy] =
        all.map(|change| tables.iter().map(|table| table.count(change)).sum::<usize>());
    let of_all = |count: usize| format!("{count} of {}", units::count(paired.len(), "measurement"));
    if worse > 0 {
        verdict.fail(&[], format!("a regression in {}", of_all(worse)));
    }
    if noisy > 0 {
        let remedy =
            format!("Add undisturbed launches: each side needs {FEWEST_LAUNCHES}, and 5 or more are better");
        verdict.doubt(&[], format!("too noisy, or too few launches, in {}. {remedy}", of_all(noisy)));
    }
    notes.extend(doubts(&before, &after));
    let (differences, threshold) = (differences(&before, &after), units::number(options.threshold * 100.0));
    let mut text = String::from_iter(differences.iter().map(|difference| format!("differs: {difference}\n")));
    text.extend(notes.iter().map(|note| format!("note: {note}\n")));
    text += &format!(
        "summary: {worse} worse, {better} better, {same} same, {noisy} too noisy; a change counts from {threshold}%\n"
    );

    // A comparison blames no host.
    let ending = verdict.text().replace("\nexclude: ", "\n");
    output::print(&format!("{}{text}{ending}", String::from_iter(tables.iter().map(Table::text))))?;
    if let Some(path) = &options.json {
        let mut json = verdict.json();
        json["measurements"] = tables.iter().flat_map(Table::json).collect();
        (json["differs"], json["notes"]) = (differences.into(), notes.into());
        output::write_json(Some(path), json)?;
    }
    if let Some(page) = &options.output {
        output::replace(page, &table::page(&mut tables, &verdict, &text))?;
    }
    Ok(verdict.answer().1)
}
