//! Turns result files into a page of figures, and compares runs. `docs/report.md` is its manual.

#![forbid(unsafe_code)]

mod columns;
mod compare;
mod figures;
mod input;
mod job;
mod output;
mod page;
mod plot;
mod setup;
mod statistics;
mod study;
mod units;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::job::Verdict;
use crate::job::limits::Limits;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Turns the benchmarks' result files into figures, and tells whether anything changed.
#[derive(Parser)]
#[command(version, after_help = "Exit code: 0 success, 1 a regression or a failed verdict, 2 an error.")]
enum Command {
    /// Writes one self-contained page of findings and figures
    Html {
        /// CSV files, or folders to search for them
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// The page to write
        #[arg(short, long, value_name = "FILE", default_value = "report.html")]
        output: PathBuf,
        /// Also saves each figure in this folder
        #[arg(long, value_name = "DIR")]
        svg: Option<PathBuf>,
    },
    /// Gives each measurement a ratio, a confidence interval and a verdict
    Compare(compare::Options),
    /// Judges the folder of a job by its steps and its limits, and lists the hosts to exclude
    Verdict {
        /// The folder that launch/job has written
        folder: PathBuf,
        /// Fail if anything was not judged
        #[arg(long)]
        strict: bool,
    },
    /// Checks a file of limits, and prints the flags that it means for linkscan
    Limits { file: PathBuf },
}

fn verdict(folder: &PathBuf, strict: bool) -> Result<ExitCode> {
    if !folder.join(job::STEPS).exists() {
        return Err(format!("{} has no {}. Name the folder of a job", folder.display(), job::STEPS).into());
    }
    let verdict = Verdict::of(folder, &input::load(std::slice::from_ref(folder))?, Some(strict))?;
    output::print(&verdict.text())?;
    if verdict.passes() && verdict.is_partial() {
        output::note(
            "warning: this pass does not cover what is NOT JUDGED. With --strict it would be a fail.",
        );
    }
    Ok(ExitCode::from(u8::from(!verdict.passes())))
}

fn html(paths: &[PathBuf], page: PathBuf, svg_folder: Option<PathBuf>) -> Result<()> {
    output::refuse_result_file(&page)?;
    let study = input::load(paths)?;
    let sections = figures::sections(&study)?;
    if let Some(folder) = svg_folder {
        for figure in sections.iter().flat_map(|section| &section.figures) {
            output::replace(&folder.join(format!("{}.svg", figure.name)), &figure.svg)?;
        }
    }
    let job = paths.first().filter(|folder| paths.len() == 1 && folder.join(job::STEPS).exists());
    let verdict = job.map(|folder| Verdict::of(folder, &study, None)).transpose()?;
    output::replace(&page, &page::render(&study, verdict.as_ref(), &sections))?;
    output::note(&format!("the report is in {}", page.display()));
    Ok(())
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Html { paths, output, svg } => html(&paths, output, svg).map(|()| ExitCode::SUCCESS),
        Command::Compare(options) => compare::run(&options),
        Command::Verdict { folder, strict } => verdict(&folder, strict),
        Command::Limits { file } => Limits::read(&file)
            .and_then(|limits| output::print(&limits.linkscan_flags()))
            .map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        output::note(&error.to_string());
        ExitCode::from(2)
    })
}
