//! Runs a program in a folder of its own, and reads what it left there.

// Each test target uses its own part.
#![allow(dead_code)]

use std::fs;
use std::path::{Path, PathBuf};

use spmd_harness::{Job, Outcome, scratch};
use spmd_record::{Row, Run};

pub const DOCTOR: &str = env!("CARGO_BIN_EXE_spmd-doctor");
pub const LINKSCAN: &str = env!("CARGO_BIN_EXE_linkscan");
pub const OFFLOAD: &str = env!("CARGO_BIN_EXE_offload");
pub const PINGPONG: &str = env!("CARGO_BIN_EXE_pingpong");
pub const TESTALIGN: &str = env!("CARGO_BIN_EXE_testalign");
pub const PIPEBCAST: &str = env!("CARGO_BIN_EXE_pipebcast");
pub const PUTGET: &str = env!("CARGO_BIN_EXE_putget");
pub const TESTBARRIER: &str = env!("CARGO_BIN_EXE_testbarrier");

/// `spmd-report` is another package's program, so Cargo does not build it for these tests alone.
pub fn report_program() -> PathBuf {
    let report = Path::new(PINGPONG).with_file_name("spmd-report");
    assert!(report.exists(), "there is no spmd-report: use `make test`, or build that package first");
    report
}

/// A job with space-separated arguments, whose results go to the default folder.
pub fn job(program: &str, arguments: &str) -> Job {
    let job = Job::new(program).args(arguments.split_whitespace());
    job.env("SPMD_RESULTS", "")
}

/// Each rank runs `script`, in which `$0` is the program and `$rank` the rank.
pub fn shell_job(program: &str, script: &str) -> Job {
    let script = format!("rank=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}; {script}");
    job("/bin/sh", "-c").args([&script, program])
}

pub fn on_one_cpu(program: &str, arguments: &str) -> Job {
    let cpu = rustix::thread::sched_getcpu();
    shell_job(program, &format!("exec taskset -c {cpu} \"$0\" {arguments}"))
}

pub fn csv_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path());
    let is_csv = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "csv");
    paths.filter(is_csv).collect()
}

/// Runs a job that must leave one record.
#[track_caller]
pub fn recorded(job: Job) -> (Outcome, Run) {
    let folder = scratch();
    let outcome = job.dir(folder.path()).run();
    let results = folder.path().join("results");
    assert!(results.exists(), "{outcome:?}");
    let files = csv_files(&results);
    assert_eq!(files.len(), 1, "{outcome:?}");
    (outcome, spmd_record::read(&files[0]).unwrap())
}

/// Runs a job that must succeed, and leave a finished record of sound rows.
#[track_caller]
pub fn measured(job: Job) -> (Outcome, Run) {
    let (outcome, run) = recorded(job);
    outcome.assert_success();
    assert!(run.sidecar.as_ref().unwrap().finished);
    run.rows.iter().for_each(assert_sound);
    (outcome, run)
}

fn assert_sound(row: &Row) {
    let times = [row.min_ns, row.median_ns, row.p99_ns, row.max_ns].map(Option::unwrap);
    let (mean, bytes) = (row.mean_ns.unwrap(), row.bytes.unwrap());
    assert!(times[0] > 0.0 && times.is_sorted(), "{row:?}");
    assert!((times[0]..=times[3]).contains(&mean), "{row:?}");
    assert_close(row.bytes_per_s.unwrap(), bytes as f64 * 1e9 / mean, 0.001);
    assert!(row.batch <= row.iterations, "{row:?}");
    assert_eq!(row.verified, (bytes > 0).then_some(true), "{row:?}");
}

/// Equal but for rounding: `unit` is the last printed digit.
#[track_caller]
pub fn assert_close(printed: f64, exact: f64, unit: f64) {
    let tolerance = unit + exact * 1e-3;
    assert!((printed - exact).abs() <= tolerance, "{printed}, {exact}");
}

/// Runs a job that must stop with `code`, say `message` once, and leave nothing.
#[track_caller]
pub fn assert_refused(job: Job, code: i32, message: &str) {
    let folder = scratch();
    let outcome = job.dir(folder.path()).run();
    assert_stopped(&outcome, code, message);
    assert_eq!(outcome.stdout, "");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[track_caller]
pub fn assert_stopped(outcome: &Outcome, code: i32, message: &str) {
    assert_eq!(outcome.code, Some(code), "{outcome:?}");
    assert_eq!(outcome.stderr.matches(message).count(), 1, "{outcome:?}");
    assert!(!outcome.stderr.contains("panicked"), "{outcome:?}");
}

/// The launcher must report a failure, with all of `parts` in one line of stderr.
#[track_caller]
pub fn assert_failed(outcome: &Outcome, parts: &[&str]) {
    assert_ne!(outcome.code, Some(0), "{outcome:?}");
    let explains = |line: &str| parts.iter().all(|part| line.contains(part));
    assert!(outcome.stderr.lines().any(explains), "no line has {parts:?}: {outcome:?}");
    assert!(!outcome.stderr.contains("panicked"), "{outcome:?}");
}

/// The record must be readable and marked unfinished. Returns how many rows it has.
#[track_caller]
pub fn assert_unfinished(csv: &Path) -> usize {
    let run = spmd_record::read(csv).unwrap();
    assert!(!run.sidecar.unwrap().finished && run.warnings.is_empty());
    run.rows.iter().for_each(assert_sound);
    run.rows.len()
}
