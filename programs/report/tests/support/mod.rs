//! Runs spmd-report, and makes up result files for it.

// Each test target uses its own part.
#![allow(dead_code)]

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use spmd_harness::{TempDir, scratch};
use spmd_record::COMMON_COLUMNS;

pub const REPORT: &str = env!("CARGO_BIN_EXE_spmd-report");
/// Rows from a real run of every program. linkscan's has 8 ranks and a delay injected into rank 5.
pub const RUNS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runs");
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../record/tests/format-1/sample");

pub const PROGRAMS: [&str; 9] = [
    "pingpong",
    "putget",
    "testalign",
    "pipebcast",
    "testbarrier",
    "offload",
    "roofline",
    "linkscan",
    "collectives",
];

#[derive(Debug)]
pub struct Said {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Said {
    #[track_caller]
    pub fn assert(&self, code: i32, parts: &[&str]) {
        assert_eq!(self.code, code, "{self:#?}");
        assert_has(&format!("{}{}", self.stdout, self.stderr), parts);
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text:.6000}");
    }
}

pub struct Folder(pub TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(scratch())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// In `script`, `$report` is the program, `$runs` is [`RUNS`] and `$sample` is [`SAMPLE`].
    pub fn shell(&self, script: &str) -> Said {
        let mut command = Command::new("timeout");
        command.args(["120", "bash", "-ec", script]);
        command.envs([("report", REPORT), ("runs", RUNS), ("sample", SAMPLE)]);
        let output = command.current_dir(self.0.path()).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Said { code: output.status.code().unwrap(), stdout, stderr }
    }

    pub fn report(&self, arguments: &str) -> Said {
        self.shell(&format!("\"$report\" {arguments}"))
    }

    #[track_caller]
    pub fn page(&self, paths: &str) -> String {
        self.report(&format!("html {paths}")).assert(0, &[]);
        self.read("report.html")
    }
}

pub fn real(name: &str) -> String {
    fs::read_to_string(Path::new(RUNS).join(name)).unwrap()
}

/// A made-up run.
pub struct Csv {
    pub text: String,
    start: String,
    ranks: usize,
}

impl Csv {
    pub fn new(program: &str, id: &str, ranks: usize, own_columns: &str) -> Self {
        let text = format!("{},{own_columns}\n", COMMON_COLUMNS.join(","));
        Self { text, start: format!("1,20260102T030405Z-{id},2026-01-02T03:04:05Z,,{program}"), ranks }
    }

    pub fn row(&mut self, operation: &str, (rank, peer): (usize, usize), bytes: u64, ns: f64, own: &str) {
        let (start, ranks, rate, tail) = (&self.start, self.ranks, bytes as f64 * 1e9 / ns, 1.5 * ns);
        let ends = format!("{ranks},{rank},{peer},node{rank},node{peer}");
        let times = format!("{ns:.3},{ns:.3},{ns:.3},{tail:.3},{tail:.3},{rate:.3}");
        writeln!(self.text, "{start},{operation},shm,{ends},{bytes},1000,1,{times},true,{own}").unwrap();
    }
}

/// 800 ns and 12.5 GB/s, times `factor` of each size.
pub fn pingpong(id: &str, mut factor: impl FnMut(u64) -> f64) -> String {
    let mut csv = Csv::new("pingpong", id, 2, "memory,touch");
    for bytes in (0..=20).map(|power| 1 << power) {
        csv.row("send_recv", (0, 1), bytes, (800.0 + bytes as f64 / 12.5) * factor(bytes), "heap,false");
    }
    csv.text
}

/// A latency scan in which rank 17 sends slowly, and the pair from 3 to 4 was slow only in its round.
pub fn scan(ranks: usize) -> String {
    let mut csv = Csv::new("linkscan", "scan", ranks, "round,retest,verdict,injected_ns");
    let mut random = fastrand::Rng::with_seed(1);
    for pair in
        (0..ranks).flat_map(|from| (0..ranks).map(move |to| (from, to))).filter(|(from, to)| from != to)
    {
        let ns = if pair.0 == 17 || pair == (3, 4) { 9000.0 } else { 995.0 + 10.0 * random.f64() };
        csv.row("latency", pair, 8, ns, &format!("{},false,,0", (pair.0 + pair.1) % ranks));
    }
    (0..4).for_each(|to| csv.row("latency", (17, to), 8, 9000.0, ",true,slow,0"));
    csv.row("latency", (3, 4), 8, 9000.0, ",true,slow,0");
    csv.row("latency", (3, 4), 8, 1000.0, ",true,ok,0");
    csv.row("latency", (5, 6), 8, 1000.0, ",true,reference,0");
    csv.text
}
