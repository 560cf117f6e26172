//! From files and folders to a [`Study`].

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use spmd_record::{CallSite, Error, Row};
use walkdir::WalkDir;

use crate::columns::{
    bus_factor_of, case_of, disturbed_host, keyword, measured_in, plausible, text, work_of,
};
use crate::output::note;
use crate::study::{Case, Point, Run, Study};
use crate::units::printable;
use crate::{Result, units};

/// About 20 million rows: ten scans of all pairs of 1,000 ranks.
const MOST_BYTES: u64 = 4 << 30;
const TOO_LARGE: &str = "more than the limit of 4 GiB of CSV. Report on fewer files at a time";
/// MPI counts ranks in an `int`.
const MOST_RANKS: usize = i32::MAX as usize;

/// It has runs, or else profiles if those will do.
pub fn load(paths: &[PathBuf], takes_profiles: bool) -> Result<Study> {
    let study = load_any(paths)?;
    if study.runs.is_empty() && (!takes_profiles || study.profiles.is_empty()) {
        let paths = units::some_of(paths.iter().map(|path| path.display().to_string()));
        return Err(
            format!("there are no measurements in {paths}. Name a program's CSV, or its folder").into()
        );
    }
    Ok(study)
}

/// It may have no runs.
pub fn load_any(paths: &[PathBuf]) -> Result<Study> {
    let mut loader = Loader::default();
    let mut allowance = MOST_BYTES;
    for (file, was_meant) in find_files(paths)? {
        let opened = File::open(&file).map_err(|cause| Error::Read(file.clone(), cause))?;
        // A pipe has no size to check beforehand.
        let mut source = opened.take(allowance + 1);
        let outcome = spmd_record::read_rows(&file, &mut source, |row| loader.add(row, &file));
        allowance = source.limit().checked_sub(1).ok_or(format!("{}: {TOO_LARGE}", file.display()))?;
        if matches!(outcome, Err(Error::Foreign(_)))
            && file.is_file()
            && let Some(profile) = spmd_record::read_profile(&file)?
        {
            loader.profiles.push((file, profile));
            continue;
        }
        match outcome {
            Ok(warnings) => loader.warnings.extend(warnings),
            Err(foreign @ Error::Foreign(_)) if !was_meant => {
                loader.warnings.push(format!("{foreign}. It is left out"));
                continue;
            }
            Err(error) => return Err(error.into()),
        }
        loader.attach_sidecar(&file);
    }
    let study = loader.finish();
    study.warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
    Ok(study)
}

/// Each file once, and whether it was clearly meant, and not just swept up by a folder or a pattern.
fn find_files(paths: &[PathBuf]) -> Result<Vec<(PathBuf, bool)>> {
    let (mut files, mut seen, mut bytes) = (Vec::new(), BTreeSet::new(), 0);
    for path in paths {
        let is_hidden = |entry: &walkdir::DirEntry| {
            entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let unreadable = |path: &Path, cause| Error::Read(path.into(), cause);
        path.metadata().map_err(|cause| unreadable(path, cause))?;
        for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(|e| !is_hidden(e)) {
            let entry = entry?;
            let (file, was_named) = (entry.path(), entry.depth() == 0);
            let is_csv = file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("csv"));
            // A pattern such as `results/*` names the sidecars too.
            let is_sidecar = file.extension().is_some_and(|ending| ending == "json") && paths.len() > 1;
            if !(was_named || is_csv) || is_sidecar {
                continue;
            }
            let facts = file.metadata().map_err(|cause| unreadable(file, cause))?;
            let is_wanted = facts.is_file() || (was_named && !facts.is_dir());
            if is_wanted && seen.insert(file.canonicalize().unwrap_or(file.into())) {
                bytes += facts.len();
                if bytes > MOST_BYTES {
                    return Err(format!("{}: with this file there is {TOO_LARGE}", file.display()).into());
                }
                files.push((file.into(), was_named && (is_csv || paths.len() == 1)));
            }
        }
    }
    Ok(files)
}

#[derive(Default)]
struct Loader {
    runs: BTreeMap<String, Run>,
    profiles: Vec<(PathBuf, Vec<CallSite>)>,
    cases: BTreeSet<Rc<Case>>,
    /// Rows without a time, by file.
    untimed: BTreeMap<PathBuf, usize>,
    rows_in_file: usize,
    warnings: Vec<String>,
}

impl Loader {
    fn add(&mut self, row: Row, file: &Path) -> std::result::Result<(), String> {
        self.rows_in_file += 1;
        let (id, case) = (keyword(&row.run_id), case_of(&row)?);
        if id.is_empty() || case.program.is_empty() || case.operation.is_empty() {
            return Err("run_id, program or operation is empty".into());
        }
        if row.ranks > MOST_RANKS {
            return Err(format!("{} ranks is above the limit of {MOST_RANKS}", row.ranks));
        }
        if let Some(rank) = [Some(row.rank), row.peer].into_iter().flatten().find(|&rank| rank >= row.ranks) {
            return Err(format!("there is no rank {rank} among {} ranks", row.ranks));
        }
        let case = self.cases.get(&case).cloned().unwrap_or_else(|| {
            let case = Rc::new(case);
            self.cases.insert(case.clone());
            case
        });
        let run = self.runs.entry(id).or_insert_with(|| Run {
            id: printable(row.run_id.trim()),
            // pandas saves a time that it has parsed like `2026-01-02 03:04:05+00:00`.
            started: printable(row.started_utc.trim()).replacen(' ', "T", 1).replace("+00:00", "Z"),
            label: text(&row.label),
            program: case.program.clone(),
            ranks: row.ranks,
            file: file.into(),
            ..Run::default()
        });
        if (&run.program, run.ranks) != (&case.program, case.ranks) {
            return Err(format!("earlier rows with the run_id {} have another program or ranks", run.id));
        }
        for (rank, host) in [(Some(row.rank), Some(&row.host)), (row.peer, row.peer_host.as_ref())] {
            if let (Some(rank), Some(host)) = (rank, host) {
                run.hosts.entry(rank).or_insert_with(|| printable(host.trim()));
            }
        }
        if row.verified == Some(false) {
            // A collective's row has a transport but no peer, and tells nothing of who is to blame.
            let ends = [Some(row.rank).filter(|_| row.peer.is_some() || case.transport.is_empty()), row.peer];
            run.corrupt.push(ends.into_iter().flatten().map(|rank| run.host(rank).into()).collect());
        } else if let Some(median_ns) = plausible("median_ns", row.median_ns)? {
            let min_ns = plausible("min_ns", row.min_ns)?.unwrap_or(median_ns);
            let p99_ns = plausible("p99_ns", row.p99_ns)?.unwrap_or(median_ns);
            let (bus_factor, work) = (bus_factor_of(&row)?, work_of(&row)?.map(Box::new));
            let (rank, peer) = (row.rank, row.peer);
            let (measured, disturbed) = (measured_in(&row), disturbed_host(&row));
            run.points.push(Point {
                case,
                rank,
                peer,
                min_ns,
                median_ns,
                p99_ns,
                bus_factor,
                work,
                measured,
                disturbed,
            });
        } else {
            *self.untimed.entry(file.into()).or_default() += 1;
        }
        Ok(())
    }

    fn attach_sidecar(&mut self, file: &Path) {
        if std::mem::take(&mut self.rows_in_file) == 0 {
            self.warnings.push(format!("{} has no rows", file.display()));
        }
        match spmd_record::read_sidecar(file) {
            Ok(sidecar) => {
                if let Some(run) =
                    sidecar.as_ref().and_then(|found| self.runs.get_mut(&keyword(&found.run_id)))
                {
                    run.sidecar = sidecar;
                }
            }
            Err(error) => self.warnings.push(format!("{error}. The CSV is used without it")),
        }
    }

    fn finish(mut self) -> Study {
        for (file, rows) in self.untimed {
            let rows = units::count(rows, "row");
            self.warnings.push(format!("{}: left out {rows} without a median time", file.display()));
        }
        let mut runs = Vec::from_iter(self.runs.into_values());
        runs.retain(|run| !run.points.is_empty() || !run.corrupt.is_empty());
        runs.sort_by(|a, b| (&a.started, &a.id).cmp(&(&b.started, &b.id)));
        // One order, however the rows were sorted; and a run that is in two files counts once.
        for run in &mut runs {
            run.points.sort_unstable_by(|a, b| {
                let cases = if Rc::ptr_eq(&a.case, &b.case) { Ordering::Equal } else { a.case.cmp(&b.case) };
                cases.then((a.rank, a.peer).cmp(&(b.rank, b.peer))).then(a.median_ns.total_cmp(&b.median_ns))
            });
            run.points.dedup();
            let is_repeat = |pair: &&[Point]| {
                (pair[0].rank, pair[0].peer, &pair[0].case) == (pair[1].rank, pair[1].peer, &pair[1].case)
                    && !pair[0].case.is("retest")
            };
            if let Some(pair) = run.points.windows(2).find(is_repeat) {
                self.warnings.push(format!(
                    "{}: {} has several times for one measurement, such as {}. Their median is used",
                    run.file.display(),
                    run.name(),
                    pair[0].case
                ));
            }
        }
        Study { runs, profiles: self.profiles, warnings: self.warnings }
    }
}
