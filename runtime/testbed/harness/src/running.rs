//! A started command: its output, its time limit and its end.

use std::fs::{self, File};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub(crate) const DEFAULT_LIMIT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long a launcher gets to end its ranks and remove its files.
const GRACE: Duration = Duration::from_secs(10);

/// How a job ended.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The launcher's exit code, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// The standard output of all ranks and the launcher.
    pub stdout: String,
    /// The standard error of all ranks and the launcher.
    pub stderr: String,
    /// The time from the start to the end.
    pub elapsed: Duration,
}

impl Outcome {
    /// Panics, showing the output, unless the exit code is 0.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        assert!(
            self.code == Some(0),
            "the job ended with code {:?}\n--- stdout\n{}--- stderr\n{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self
    }

    /// The sum over all ranks of a count that the strict model of a NIC has printed.
    pub fn model_count(&self, name: &str) -> u64 {
        let counts = self.stderr.split_whitespace().filter_map(|word| word.split_once('='));
        counts.filter(|count| count.0 == name).map(|count| count.1.parse::<u64>().expect("a count")).sum()
    }
}

/// A job under way. Dropping it ends the job.
#[derive(Debug)]
pub struct Running {
    child: Child,
    command_line: String,
    folder: TempDir,
    started: Instant,
    limit: Duration,
}

impl Running {
    pub(crate) fn start(mut command: Command, folder: TempDir, limit: Duration) -> Running {
        crate::turns::share();
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        let command_line = words.join(" ");
        // Files rather than pipes: they never fill, and a stray process can't hold their end back.
        let log = |name| File::create(folder.path().join(name)).expect("cannot make a log file");
        let child = command
            .stdin(Stdio::null())
            .stdout(log("stdout"))
            .stderr(log("stderr"))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start `{command_line}`: {error}"));
        Running { child, command_line, folder, started: Instant::now(), limit }
    }

    /// The launcher's process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The standard output so far.
    pub fn stdout(&self) -> String {
        self.read_log("stdout")
    }

    /// The standard error so far.
    pub fn stderr(&self) -> String {
        self.read_log("stderr")
    }

    /// The standard output so far, then the standard error.
    pub fn output(&self) -> String {
        self.stdout() + &self.stderr()
    }

    /// Waits until `text` is in the output. Panics if the job ends or reaches its limit first.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        loop {
            // Asked first, so that the output read next is complete if the job has ended.
            let status = self.status();
            if self.output().contains(text) {
                return;
            }
            if let Some(status) = status {
                self.fail(&format!("ended ({status}) without printing {text:?}"));
            }
            self.pause();
        }
    }

    /// Waits for the job's end. At the time limit it ends the job and panics.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        loop {
            if let Some(status) = self.status() {
                return Outcome {
                    code: status.code(),
                    stdout: self.stdout(),
                    stderr: self.stderr(),
                    elapsed: self.started.elapsed(),
                };
            }
            self.pause();
        }
    }

    fn read_log(&self, name: &str) -> String {
        let bytes = fs::read(self.folder.path().join(name)).expect("cannot read a log file");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot wait for the launcher")
    }

    #[track_caller]
    fn pause(&mut self) {
        if self.started.elapsed() > self.limit {
            self.stop();
            self.fail(&format!("passed its time limit of {:?}", self.limit));
        }
        sleep(POLL_INTERVAL);
    }

    #[track_caller]
    fn fail(&self, what: &str) -> ! {
        panic!("`{}` {what}\n--- stdout\n{}--- stderr\n{}", self.command_line, self.stdout(), self.stderr());
    }

    fn stop(&mut self) {
        if self.status().is_some() {
            return;
        }
        // Launchers put ranks in process groups of their own, so no one signal reaches them all.
        let family = family_of(self.child.id());
        signal(self.child.id(), libc::SIGTERM);
        let asked = Instant::now();
        while self.status().is_none() && asked.elapsed() < GRACE {
            sleep(POLL_INTERVAL);
        }
        for process in family {
            if Process::read(process.id).is_some_and(|now| now.start_time == process.start_time) {
                signal(process.id, libc::SIGKILL);
            }
        }
        self.child.wait().expect("cannot wait for the launcher");
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

#[derive(Clone, Copy)]
struct Process {
    id: u32,
    parent: u32,
    /// Tells this process from a later one with the same id.
    start_time: u64,
}

impl Process {
    fn read(id: u32) -> Option<Process> {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        // The name, field 2, may hold spaces and brackets.
        let after_name: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| after_name.get(number - 3);
        Some(Process { id, parent: field(4)?.parse().ok()?, start_time: field(22)?.parse().ok()? })
    }
}

/// The process `root` and its descendants.
fn family_of(root: u32) -> Vec<Process> {
    let all: Vec<_> = fs::read_dir("/proc")
        .expect("cannot list /proc")
        .filter_map(|entry| Process::read(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .collect();
    let mut family = Vec::from_iter(Process::read(root));
    let mut visited = 0;
    while let Some(&member) = family.get(visited) {
        family.extend(all.iter().filter(|process| process.parent == member.id));
        visited += 1;
    }
    family
}

fn signal(id: u32, signal: libc::c_int) {
    // SAFETY: kill touches no memory. It fails only if the process has ended, which is the aim.
    unsafe { libc::kill(id as libc::pid_t, signal) };
}
