//! Runs a program in a folder of its own, and reads what it left there.

// Each test target uses its own part.
#![allow(dead_code)]

pub mod peer;
pub mod site;
pub mod steal;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use spmd_harness::{Job, Outcome, scratch};
use spmd_record::{Row, Run};

pub const COLLECTIVES: &str = env!("CARGO_BIN_EXE_collectives");
pub const DOCTOR: &str = env!("CARGO_BIN_EXE_spmd-doctor");
pub const LINKSCAN: &str = env!("CARGO_BIN_EXE_linkscan");
pub const NETLOAD: &str = env!("CARGO_BIN_EXE_netload");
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

pub fn first_cpu() -> usize {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    (0..).find(|&cpu| allowed.is_set(cpu)).unwrap()
}

pub fn on_one_cpu(program: &str, arguments: &str) -> Job {
    shell_job(program, &format!("exec taskset -c {} \"$0\" {arguments}", first_cpu()))
}

/// The words that run a command with the mounts that `script` makes before it runs `"$@"`, if this user
/// may make any.
pub fn own_mounts(script: &str) -> Option<Vec<&str>> {
    let unshare = ["unshare", "--map-root-user", "--mount"];
    let tried = Command::new(unshare[0]).args(&unshare[1..]).arg("true").output();
    tried
        .is_ok_and(|output| output.status.success())
        .then(|| [&unshare[..], &["sh", "-ec", script, "sh"]].concat())
}

pub fn under_mpich() -> bool {
    let launcher = env::var("SPMD_MPIRUN").unwrap_or("mpirun".into());
    Command::new(launcher).arg("--version").output().unwrap().stdout.starts_with(b"HYDRA")
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_str().unwrap().into()
}

/// One of the program's own cells, which may be empty.
pub fn own<'r>(row: &'r Row, column: &str) -> &'r str {
    row.own.get(column).map_or("", String::as_str)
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

/// Runs a job that must leave no file.
#[track_caller]
pub fn unrecorded(job: Job) -> Outcome {
    let folder = scratch();
    let outcome = job.dir(folder.path()).run();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0, "{outcome:?}");
    outcome
}

/// Runs a job that must stop with `code`, say `message` once, and leave nothing.
#[track_caller]
pub fn assert_refused(job: Job, code: i32, message: &str) {
    // The ranks end by themselves, yet Open MPI would sleep a second before each signal to them.
    let outcome = unrecorded(job.under(["env", "OMPI_MCA_odls_base_sigkill_timeout=0"]));
    assert_stopped(&outcome, code, message);
    assert_eq!(outcome.stdout, "");
}

/// Runs a job whose `rows` rows must all have used `transport`.
#[track_caller]
pub fn assert_measured_over(job: Job, transport: &str, rows: usize) -> Run {
    let run = measured(job).1;
    assert_eq!(
        Vec::from_iter(run.rows.iter().map(|row| row.transport.as_deref())),
        vec![Some(transport); rows]
    );
    run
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
