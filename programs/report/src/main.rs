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

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use spmd_verdict::limits::Limits;
use spmd_verdict::units;

use crate::job::folder::Folder;
use crate::study::Study;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Turns the benchmarks' result files into figures, and tells whether anything changed.
#[derive(Parser)]
#[command(version, after_help = "Exit code: 0 pass or complete, 1 fail, 3 not judged, 2 an error.")]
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
        /// Also write the verdict as JSON
        #[arg(long, value_name = "FILE")]
        json: Option<PathBuf>,
    },
    /// Checks a file of limits, and prints them as they are understood
    Limits { file: PathBuf },
    /// Tells launch/job what to run next
    #[command(hide = true)]
    Advise { folder: PathBuf },
}

fn read_job(path: &Path) -> Result<(Folder, Study)> {
    if !Folder::is_at(path) {
        return Err(
            format!("{} has no plan.txt or steps.txt. Name the folder of a job", path.display()).into()
        );
    }
    Ok((Folder::read(path)?, input::load_any(&[path.into()])?))
}

fn html(paths: &[PathBuf], page: &Path, svg_folder: Option<PathBuf>) -> Result<()> {
    output::refuse_result_file(page, "html")?;
    let (study, top) = match paths {
        [path] if Folder::is_at(path) => {
            let (folder, study) = read_job(path)?;
            let verdict = job::judge(&folder, &study)?.0;
            let top =
                maud::html! { (job::page::verdict(&verdict)) (job::page::hosts(&folder, &study, &verdict)) };
            (study, top)
        }
        _ => (input::load(paths, true)?, maud::html! {}),
    };
    let sections = figures::sections(&study)?;
    if let Some(folder) = svg_folder {
        for figure in sections.iter().flat_map(|section| &section.figures) {
            output::replace(&folder.join(format!("{}.svg", figure.name)), &figure.svg)?;
        }
    }
    output::replace(page, &page::render(&study, top, &sections))?;
    output::note(&format!("the report is in {}", page.display()));
    Ok(())
}

/// Returns the exit code.
fn run(command: Command) -> Result<u8> {
    match command {
        Command::Html { paths, output, svg } => html(&paths, &output, svg)?,
        Command::Compare(options) => return compare::run(&options),
        Command::Verdict { folder, json } => {
            let (folder, study) = read_job(&folder)?;
            let verdict = job::judge(&folder, &study)?.0;
            output::print(&format!("{}\n", verdict.text()))?;
            return output::write_json(json.as_deref(), verdict.json()).map(|()| verdict.answer().1);
        }
        Command::Limits { file } => match Limits::read(&file)? {
            (limits, faults) if faults.is_empty() => output::print(&limits.text())?,
            (_, faults) => return Err(faults[0].as_str().into()),
        },
        Command::Advise { folder } => {
            let (folder, study) = read_job(&folder)?;
            output::print(&job::advice(&folder, &job::judge(&folder, &study)?.1))?;
        }
    }
    Ok(0)
}

fn main() -> ExitCode {
    run(Command::parse()).map(ExitCode::from).unwrap_or_else(|error| {
        output::note(&error.to_string());
        ExitCode::from(2)
    })
}
