//! `spmd-report compare`: the table and the exit code.

mod notes;
mod pairing;
mod table;
mod verdict;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::slice;

use notes::{doubts, left_out, unlike_transports, write_differences};
use pairing::{Row, heading};
use table::Table;
use verdict::{FEWEST_LAUNCHES, Verdict};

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
    /// Also exit with 1 if a measurement is too noisy to judge, or is missing from AFTER
    #[arg(long)]
    strict: bool,
    /// Pair measurements even if their transports differ
    #[arg(long)]
    across_transports: bool,
    /// Also write the comparison as a page
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn share(percent: &str) -> std::result::Result<f64, &'static str> {
    let percent = percent.trim_end_matches('%').parse::<f64>().ok();
    percent.filter(|&p| p > 0.0 && p.is_finite()).map(|p| p / 100.0).ok_or("expected a number above 0")
}

pub fn run(options: &Options) -> Result<ExitCode> {
    options.output.iter().try_for_each(|page| output::refuse_result_file(page))?;
    let before = input::load(slice::from_ref(&options.before))?;
    let after = input::load(slice::from_ref(&options.after))?;
    let (paired, unpaired): (Vec<Row>, Vec<Row>) = pairing::pair(&before, &after, options.across_transports)
        .into_iter()
        .partition(|(_, row)| !row.before.is_empty() && !row.after.is_empty());
    let mut notes = unlike_transports(&before, &after, options.across_transports)?;
    notes.extend(left_out(&unpaired));
    let has_wrong_data = after.runs.iter().any(|run| !run.corrupt.is_empty());
    if paired.is_empty() && !has_wrong_data {
        return Err(format!("the two sides have no measurement in common. {}", notes.join(" ")).into());
    }

    let (mut tables, mut text, mut counts) = (Vec::new(), String::new(), BTreeMap::<Verdict, usize>::new());
    let tested = paired.iter().filter(|(_, row)| row.are_enough()).count();
    for rows in paired.chunk_by(|(a, _), (b, _)| heading(a) == heading(b)) {
        let judged =
            verdict::judge(&Vec::from_iter(rows.iter().map(|(_, row)| row)), tested, options.threshold);
        judged.iter().for_each(|row| *counts.entry(row.verdict).or_default() += 1);
        tables.push(Table::new(rows, &judged));
    }
    if tested < paired.len() {
        notes.push(format!(
            "Too few launches to tell for {}: each side needs at least {FEWEST_LAUNCHES}, and 5 or more are better.",
            units::count(paired.len() - tested, "measurement")
        ));
    }
    notes.extend(doubts(&before, &after));
    write_differences(&mut text, &before, &after)?;
    notes.iter().try_for_each(|note| writeln!(text, "note: {note}"))?;

    let count = |verdict: Verdict| counts.get(&verdict).copied().unwrap_or(0);
    let all = [Verdict::Worse, Verdict::Better, Verdict::Same, Verdict::TooNoisy];
    let summary = all.map(|verdict| format!("{} {verdict}", count(verdict))).join(", ");
    writeln!(text, "summary: {summary}; a change counts from {}%", units::number(options.threshold * 100.0))?;
    let lost = unpaired.iter().filter(|(_, row)| row.after.is_empty()).count();
    let open = count(Verdict::TooNoisy) + lost;
    let (result, code) = match count(Verdict::Worse) > 0 || has_wrong_data {
        true => ("regression", 1),
        false if options.strict && open > 0 => ("not proven free of regressions (--strict)", 1),
        false => ("no regression shown", 0),
    };
    if open > 0 {
        writeln!(text, "not judged: {open} of the {} measurements in BEFORE", paired.len() + lost)?;
    }
    let judged_nothing = count(Verdict::TooNoisy) == paired.len() && !has_wrong_data;
    if judged_nothing {
        writeln!(text, "NOTHING WAS JUDGED, so this result shows nothing. Add undisturbed launches.")?;
    }
    output::print(&format!("{}{text}result: {result}\n", String::from_iter(tables.iter().map(Table::text))))?;
    if code == 0 && open > 0 {
        output::note(
            "warning: this result does not cover what was not judged. With --strict it would be a failure.",
        );
    }
    if let Some(page) = &options.output {
        let class = if code > 0 {
            "fail"
        } else if open > 0 {
            "partial"
        } else {
            "pass"
        };
        let result = if judged_nothing { "nothing was judged" } else { result };
        output::replace(page, &table::page(&mut tables, result, class, &text))?;
    }
    Ok(ExitCode::from(code))
}
