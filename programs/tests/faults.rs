//! What goes wrong on one host: the job works, or ends with rank, host, cause and remedy.

mod support;

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use spmd_harness::{Job, Outcome, Running, TempDir, scratch, skip};
use support::*;

/// How the programs name a rank of this host.
fn name(rank: usize) -> String {
    format!("rank {rank} on {}", host_name())
}

fn send(signal: &str, process: &str) {
    assert!(Command::new("sh").args(["-c", "kill -s $0 $1", signal, process]).status().unwrap().success());
}

/// A run that would take minutes.
struct LongRun {
    running: Running,
    folder: TempDir,
}

impl LongRun {
    fn start(program: &str, arguments: &str, first_output: &str) -> Self {
        // A shell's background jobs ignore SIGINT, and pass that on.
        let script = format!("echo $$ >$rank; exec env --default-signal \"$0\" {arguments} --csv run.csv");
        let folder = scratch();
        let mut running = shell_job(program, &script).dir(folder.path()).spawn();
        running.wait_for(first_output);
        Self { running, folder }
    }

    /// pingpong, once it has one row.
    fn with_a_row(flags: &str) -> Self {
        Self::start(PINGPONG, &format!("4000 --sizes 1,128M {flags}"), "\n1\t\t")
    }

    fn signal_rank(&self, rank: usize, signal: &str) {
        send(signal, fs::read_to_string(self.folder.path().join(rank.to_string())).unwrap().trim());
    }

    #[track_caller]
    fn ends_with_rows(self, rows: usize) -> Outcome {
        let outcome = self.running.wait();
        assert_eq!(assert_unfinished(&self.folder.path().join("run.csv")), rows);
        outcome
    }
}

#[test]
fn the_timeout_names_a_stopped_rank_and_the_operation() {
    let run = LongRun::with_a_row("--timeout 2");
    run.signal_rank(1, "STOP");
    let waiter = format!("{}: timed out", name(0));
    let parts = [&waiter, "waiting for rank 1 in ", "Rank 1 does not answer from ", "raise the timeout"];
    assert_failed(&run.ends_with_rows(1), &parts);
}

/// Rank 1 waits in one barrier all along, and over shared memory rank 0 sends it nothing.
#[test]
fn a_healthy_run_outlasts_its_timeout() {
    let run = LongRun::start(PUTGET, "--sizes 256k --iters 1000000000 --timeout 1", "usec");
    thread::sleep(Duration::from_secs(4));
    assert!(!run.running.stderr().contains("timed out"), "{}", run.running.stderr());
    run.signal_rank(1, "TERM");
    assert_failed(&run.ends_with_rows(0), &[&format!("{}: ended by SIGTERM.", name(1))]);
}

#[test]
fn a_rank_says_which_signal_ended_it() {
    for (rank, signal) in [(0, "TERM"), (1, "INT")] {
        let run = LongRun::with_a_row("");
        run.signal_rank(rank, signal);
        let cause = format!("{}: ended by SIG{signal}.", name(rank));
        assert_failed(&run.ends_with_rows(1), &[&cause, "ask for a longer one"]);
    }
}

#[test]
fn a_signal_to_the_launcher_ends_the_run_unfinished() {
    for signal in ["INT", "TERM"] {
        let run = LongRun::with_a_row("");
        send(signal, &run.running.id().to_string());
        let outcome = run.ends_with_rows(1);
        // MPICH's launcher can exit with 0 after a signal, whatever its ranks did. Either launcher
        // can kill rank 0 before it has spoken, so its line is not checked here.
        assert!(outcome.code != Some(0) || under_mpich(), "{outcome:?}");
    }
}

/// The job, with the mounts that `script` makes before it runs `"$@"`.
fn with_own_mounts(job: Job, script: &str) -> Option<Job> {
    let Some(words) = own_mounts(script) else {
        skip("this user may not make a mount namespace");
        return None;
    };
    Some(job.under(words))
}

#[test]
fn a_small_or_full_dev_shm_does_not_matter() {
    let small = "mount -t tmpfs -o size=48m shm /dev/shm";
    let full = "mount -t tmpfs -o size=4k shm /dev/shm; head -c 4096 /dev/zero >/dev/shm/filler";
    // MPICH itself can't start without room there.
    let mount = if under_mpich() { small } else { full };
    let job = job(PINGPONG, "1 --sizes 8,64M --memory buffer");
    if let Some(job) = with_own_mounts(job, &format!("{mount}; exec \"$@\"")) {
        assert_measured_over(job, "shm", 2);
    }
}

#[test]
fn a_full_disk_keeps_whole_rows() {
    let folder = scratch();
    let job = job(PINGPONG, &format!("1 --csv disk/run.csv --sizes {}", ["8"; 9].join(",")));
    let job = job.args(["--label", &"x".repeat(1500)]).dir(folder.path());
    let script = "mkdir disk; mount -t tmpfs -o size=16k disk disk; trap 'cp disk/* .' EXIT; \"$@\"";
    if let Some(job) = with_own_mounts(job, script) {
        let cause = format!("{}: cannot write disk/run.csv", name(0));
        assert_failed(&job.run(), &[&cause, "space left", "Choose another place with --csv"]);
        assert!((1..9).contains(&assert_unfinished(&folder.path().join("run.csv"))));
    }
}

#[test]
fn a_pipe_without_a_reader_fails_the_run() {
    let script = "mkfifo $rank; exec 3<>$rank >$rank 3<&-; exec \"$0\" 1 1";
    let (outcome, run) = recorded(shell_job(PINGPONG, script));
    let cause = format!("{}: cannot write to stdout: Broken pipe", name(0));
    assert_failed(&outcome, &[&cause, "Send it to a file"]);
    assert!(!run.sidecar.unwrap().finished);
}

#[test]
fn a_run_started_without_stdout_still_writes_its_rows() {
    assert_eq!(measured(shell_job(PINGPONG, "exec \"$0\" 1 2 >&-")).1.rows.len(), 2);
}

#[test]
fn another_mpis_launcher_is_refused() {
    let names = match under_mpich() {
        true => ["/usr/bin/mpirun.openmpi", "/usr/lib64/openmpi/bin/mpirun"],
        false => ["/usr/bin/mpirun.mpich", "/usr/lib64/mpich/bin/mpirun"],
    };
    let Some(launcher) = names.into_iter().find(|path| Path::new(path).exists()) else {
        return skip(&format!("there is no second MPI at {}", names.join(" or ")));
    };
    // Alone, each of these ranks would measure happily.
    let outcome = unrecorded(job(TESTBARRIER, "--iters 1").launcher(launcher));
    let cause = format!("{}: the launcher started 2 processes", name(0));
    assert_failed(&outcome, &[&cause, "each is a job of one rank", "Use the mpirun of "]);
}

#[test]
fn rank_0s_settings_hold_with_a_warning() {
    let script = "[ $rank = 0 ] || export SPMD_TRANSPORT=mpi; exec \"$0\" 1 1";
    let (outcome, run) = measured(shell_job(PINGPONG, script));
    let warning = format!("{}: warning: SPMD_TRANSPORT is mpi here but unset on rank 0", name(1));
    assert_stopped(&outcome, 0, &warning);
    assert_eq!(run.rows[0].transport.as_deref(), Some("shm"));
}

#[test]
fn two_builds_in_one_job_are_refused() {
    // The runtime's fingerprint is 16 hexadecimal digits in brackets after its version.
    let (folder, mut program) = (scratch(), fs::read(PINGPONG).unwrap());
    let prefix = concat!("spmd ", env!("CARGO_PKG_VERSION"), " (").as_bytes();
    let found = program.windows(prefix.len()).position(|bytes| bytes == prefix).expect("no fingerprint");
    program[found + prefix.len()..][..16].copy_from_slice(b"of another build");
    fs::write(folder.path().join("bytes"), program).unwrap();
    // The rank makes the copy that it runs: a file that this process had open could be busy.
    let script = "[ $rank = 0 ] && exec \"$0\" 1 1; install bytes other; exec ./other 1 1";
    let outcome = shell_job(PINGPONG, script).dir(folder.path()).run();
    let cause = format!("{}: this rank runs spmd", name(1));
    assert_failed(&outcome, &[&cause, "(of another build) but rank 0 runs", "Install one build"]);
    assert!(!folder.path().join("results").exists());
}

#[test]
fn six_ranks_work_on_one_cpu() {
    let (outcome, run) = measured(on_one_cpu(TESTBARRIER, "--iters 20").ranks(6));
    assert_stopped(&outcome, 0, "ranks share a CPU");
    assert_eq!(run.rows.len(), 2);
}
