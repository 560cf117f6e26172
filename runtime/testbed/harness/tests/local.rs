//! The harness on this host, with shell commands as ranks.

use std::fs;
use std::panic::catch_unwind;
use std::time::Duration;

use spmd_harness::{Job, scratch};

fn shell(script: &str) -> Job {
    Job::new("sh").args(["-c", script])
}

#[test]
fn every_rank_gets_the_variables_and_the_folder() {
    let folder = scratch();
    fs::write(folder.path().join("greeting"), "hello").unwrap();
    let outcome =
        shell(r#"echo "$(cat greeting) $WHO""#).ranks(5).env("WHO", "to all").dir(folder.path()).run();
    assert_eq!(outcome.assert_success().stdout, "hello to all\n".repeat(5));
}

#[test]
fn a_failure_comes_back_with_its_code_and_message() {
    let outcome = shell("echo broken >&2; exit 3").ranks(1).run();
    assert_eq!(outcome.code, Some(3));
    assert!(outcome.stderr.contains("broken"), "{outcome:?}");
}

#[test]
fn dropping_a_job_ends_ranks_that_ignore_sigterm() {
    let mut running = shell("trap '' TERM; echo $$ ready; exec sleep 600").ranks(1).spawn();
    running.wait_for("ready");
    let stdout = running.stdout();
    let rank = stdout.split(' ').next().unwrap();
    // Empty once the process is gone or a zombie.
    let command_line = || fs::read(format!("/proc/{rank}/cmdline")).unwrap_or_default();
    drop(running);
    let ended = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        command_line().is_empty()
    });
    assert!(ended, "process {rank} outlived its job");
}

#[test]
fn the_time_limit_is_a_panic() {
    let job = shell("exec sleep 600").limit(Duration::from_secs(1));
    let panic = catch_unwind(|| job.run()).unwrap_err();
    let message = panic.downcast_ref::<String>().unwrap();
    assert!(message.contains("time limit"), "{message}");
}

#[test]
fn a_program_with_an_equals_sign_in_its_path_runs() {
    let folder = scratch();
    let program = folder.path().join("a=b c");
    std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
    let outcome = Job::new(program).args(["-c", "echo $WHO"]).env("WHO", "me").ranks(1).run();
    assert_eq!(outcome.assert_success().stdout, "me\n");
}
