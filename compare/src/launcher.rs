//! Starts a job in a given layout under Open MPI's, MPICH's or Slurm's launcher.

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::Result;
use crate::plan::Layout;

/// Only a job that hangs takes this long.
pub const LONG_LIMIT: Duration = Duration::from_secs(300);
/// The exit code of `timeout` and of `launch/softroce` at the time limit.
const TIMED_OUT: i32 = 124;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    OpenMpi,
    Hydra,
    Slurm,
    Other,
}

#[derive(Clone, Debug)]
pub struct Launcher {
    words: Vec<String>,
    kind: Kind,
    /// The script that runs a command on the Soft-RoCE guests.
    guests: Option<PathBuf>,
    /// The file in which a pair of ranks times cache lines.
    page: PathBuf,
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    CutOff(Duration),
    Failed(String),
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

/// The words of a command whose arguments hold no spaces.
pub fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

pub fn text_of(path: &Path) -> String {
    path.to_string_lossy().into()
}

impl Launcher {
    pub fn new(command: &str, guests: Option<PathBuf>, scratch: &Path) -> Result<Self> {
        let words = words(command);
        let program = words.first().ok_or("the launcher's name is empty")?;
        let output = Command::new(program).arg("--version").output();
        let output = output.map_err(|cause| format!("cannot run {program}: {cause}"))?;
        let version = String::from_utf8_lossy(&output.stdout);
        let marks = [
            ("Open MPI", Kind::OpenMpi),
            ("OpenRTE", Kind::OpenMpi),
            ("HYDRA", Kind::Hydra),
            ("slurm", Kind::Slurm),
        ];
        let kind = marks.iter().find(|(mark, _)| version.contains(mark)).map_or(Kind::Other, |found| found.1);
        Ok(Self { words, kind, guests, page: scratch.join("page") })
    }

    /// Runs `command` on every rank, and returns the job's standard output.
    pub fn run(&self, layout: Layout, command: &[String], limit: Duration) -> Result<String, Failure> {
        let seconds = limit.as_secs().to_string();
        let mut job = Command::new(self.guests.as_deref().unwrap_or("timeout".as_ref()));
        match self.guests {
            Some(_) => job.args(["--limit", &seconds]),
            None => job.args(["--foreground", "--kill-after=10", &seconds]),
        };
        let this = env::current_exe().map_err(|cause| format!("cannot find this program: {cause}"))?;
        job.args(&self.words).args(placement(self.kind, layout));
        job.arg(this).args(["bind", &format!("{layout:?}").to_lowercase()]).args(command);
        job.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        if matches!(layout, Layout::Pair | Layout::PairAmongMany) {
            // In place, so that all contestants time the same page of memory.
            let file = File::options().create(true).write(true).truncate(false).open(&self.page);
            file.and_then(|mut file| file.write_all(&[0; 4096]))
                .map_err(|cause| format!("cannot write {:?}: {cause}", self.page))?;
            job.env("COMPARE_PAGE", &self.page);
        }
        let output = job.stdin(Stdio::null()).output();
        let output = output.map_err(|cause| format!("cannot start {job:?}: {cause}"))?;
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        match output.status.code() {
            Some(0) => Ok(stdout.into()),
            Some(TIMED_OUT) => Err(Failure::CutOff(limit)),
            _ => Err(format!("`{}` failed ({}):\n{stdout}{stderr}", command.join(" "), output.status).into()),
        }
    }
}

/// The launcher only chooses hosts. The ranks bind themselves, so that all MPIs get the same cores.
fn placement(kind: Kind, layout: Layout) -> Vec<String> {
    let (hosts, each) = match layout {
        Layout::Pair => (1, 2),
        Layout::PairAmongMany => (1, 64),
        Layout::Oversubscribed => (1, 8),
        Layout::Hosts => (2, 1),
    };
    let flags = match kind {
        Kind::OpenMpi => format!("--map-by ppr:{each}:node --oversubscribe --bind-to none"),
        Kind::Hydra => format!("-ppn {each} -bind-to none"),
        Kind::Slurm => format!("-N {hosts} --ntasks-per-node {each} --overcommit --cpu-bind=none"),
        Kind::Other => String::new(),
    };
    words(&format!("-n {} {flags}", hosts * each))
}
