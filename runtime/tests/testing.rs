//! `spmd::test` fails when it should.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use spmd::{Reduction, Result, World};

fn idle(_: &World) -> Result<()> {
    Ok(())
}

#[test]
#[should_panic(expected = "rank 2 disagrees")]
fn each_call_and_rank_count_runs() {
    spmd::test(&[1], idle);
    spmd::test(&[2, 3], |world| {
        assert_eq!(world.allreduce_one(Reduction::Sum, 1)?, world.size());
        assert!(world.rank() != 2, "rank 2 disagrees");
        Result::Ok(())
    });
}

#[test]
#[should_panic(expected = "never ran the body")]
fn a_body_that_never_runs_fails() {
    let thread = std::thread::Builder::new().name("no such test".into());
    std::panic::resume_unwind(thread.spawn(|| spmd::test(&[2], idle)).unwrap().join().unwrap_err());
}

#[test]
#[should_panic(expected = "inside the body of another")]
fn a_nested_call_fails() {
    spmd::test(&[1], |world| {
        spmd::test(&[1], idle);
        idle(world)
    });
}

#[test]
#[ignore = "hangs, for the test below"]
fn sleeper() {
    if std::env::var_os("SPMD_TEST_TIMEOUT").is_some() {
        spmd::test(&[2], |world| {
            if let Some(folder) = std::env::var_os("PROCESSES") {
                std::fs::write(Path::new(&folder).join(std::process::id().to_string()), "").unwrap();
            }
            let seconds = std::env::var("SLEEP").map_or(100, |seconds| seconds.parse().unwrap());
            std::thread::sleep(Duration::from_secs(seconds * world.rank() as u64));
            world.barrier()
        });
    }
}

/// Runs one of the ignored tests in a process of its own.
fn command(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--ignored", "--nocapture"]).stdout(Stdio::null());
    command
}

fn failure_of_the_sleeper(variables: &[(&str, &str)]) -> String {
    let output = command("sleeper").envs(variables.iter().copied()).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_hang_fails_and_shows_who_waits() {
    let output = failure_of_the_sleeper(&[("SPMD_TEST_TIMEOUT", "4")]);
    assert!(output.contains("still running after 4s") && output.contains("rank 1 in barrier"), "{output}");
}

#[test]
fn one_rank_may_work_for_most_of_the_limit() {
    assert!(
        command("sleeper").envs([("SPMD_TEST_TIMEOUT", "10"), ("SLEEP", "6")]).status().unwrap().success()
    );
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[track_caller]
fn wait_until(what: &str, happened: impl Fn() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed().as_secs() < 15, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn the_ranks_end_with_their_test_and_leave_nothing() {
    let [processes, temporary] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut sleeper = command("sleeper");
    sleeper.envs([("PROCESSES", processes.path()), ("TMPDIR", temporary.path())]);
    let mut test = sleeper.envs([("SPMD_TEST_TIMEOUT", "60"), ("SLEEP", "25")]).spawn().unwrap();
    wait_until("the ranks run", || names_in(processes.path()).len() == 2);
    test.kill().and(test.wait()).unwrap();
    for process in names_in(processes.path()) {
        let state = || std::fs::read_to_string(format!("/proc/{process}/stat"));
        wait_until("the rank ends", || state().ok().is_none_or(|state| state.contains(") Z ")));
    }
    wait_until("the launcher's files are gone", || names_in(temporary.path()).is_empty());
}

#[test]
#[ignore = "starts MPI, for the test below"]
fn after_mpi() {
    if std::env::var_os("STARTS_MPI").is_some() {
        let test = || spmd::test(&[2], idle);
        // The ranks have further arguments, and must leave MPI to their job.
        if std::env::args().count() > 5 {
            test();
        }
        let while_mpi_runs = |_: &World| {
            test();
            Result::Ok(())
        };
        assert_eq!(spmd::run(while_mpi_runs), std::process::ExitCode::SUCCESS);
    }
}

#[test]
fn another_test_may_have_started_mpi() {
    assert!(command("after_mpi").env("STARTS_MPI", "1").status().unwrap().success());
}

/// Jobs that share Open MPI's folder race to make and remove it. A file in its place fails them all.
#[test]
fn jobs_share_no_session_folder() {
    let temporary = tempfile::tempdir().unwrap();
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let (host, user) = (host.trim().split('.').next().unwrap(), rustix::process::geteuid().as_raw());
    std::fs::write(temporary.path().join(format!("ompi.{host}.{user}")), "").unwrap();
    let mut sleeper = command("sleeper");
    sleeper.envs([("SPMD_TEST_TIMEOUT", "60"), ("SLEEP", "0")]).env("TMPDIR", temporary.path());
    assert!(sleeper.status().unwrap().success());
}

#[test]
fn bad_settings_are_named() {
    assert!(failure_of_the_sleeper(&[("SPMD_TEST_TIMEOUT", "soon")]).contains("cannot be 'soon'"));
    let no_launcher = [("SPMD_TEST_TIMEOUT", "1"), ("SPMD_MPIRUN", "no-mpirun")];
    assert!(failure_of_the_sleeper(&no_launcher).contains("no-mpirun: No such file"));
}
