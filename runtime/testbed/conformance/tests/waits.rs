//! No wait lasts for ever, no healthy one is called a deadlock, and no queue grows without bound.

mod common;

use std::time::Duration;

use common::{Route, assert_passed, conform};
use spmd_harness::{Job, scratch};

const WAITS: &str = env!("CARGO_BIN_EXE_waits");

fn passes(route: Route, ranks: usize, case: &str) {
    assert_passed(&conform(route, ranks, case), case);
}

#[test]
fn a_wait_for_programs_that_have_ended_ends_the_job() {
    let waits = ["receive", "probe", "any", "published", "signal"];
    let start =
        |ranks, wait| Job::new(WAITS).ranks(ranks).args([wait]).limit(Duration::from_secs(60)).spawn();
    for (ranks, cause) in [(1, "this rank itself"), (3, "the programs of all other ranks have ended")] {
        for job in waits.map(|wait| start(ranks, wait)) {
            let outcome = job.wait();
            assert!(outcome.code != Some(0) && outcome.stderr.contains(cause), "{}", outcome.stderr);
        }
    }
}

#[test]
fn a_suspended_job_goes_on() {
    let folder = scratch();
    let mut job = Job::new(WAITS).args(["suspended"]).env("SPMD_TIMEOUT", "2").dir(folder.path()).spawn();
    job.wait_for("of rank 0");
    job.wait_for("of rank 1");
    let ranks =
        Vec::from_iter(job.stdout().lines().map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()));
    for (signal, millis) in [(libc::SIGCONT, 200), (libc::SIGSTOP, 3500), (libc::SIGCONT, 500)] {
        // SAFETY: these are the job's own ranks, and a signal touches no memory.
        ranks.iter().for_each(|&rank| assert_eq!(unsafe { libc::kill(rank, signal) }, 0));
        std::thread::sleep(Duration::from_millis(millis));
    }
    std::fs::write(folder.path().join("go"), "").unwrap();
    job.wait().assert_success();
}

#[test]
fn polling_calls_give_way_on_one_cpu() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let cpus = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let cpu = cpus.trim().split([',', '-']).next().unwrap();
    let args = ["--routes", "shm", "--scratch", ".", "waits::polling_gives_way"];
    let job = Job::new("taskset").args(["-c", cpu, env!("CARGO_BIN_EXE_conformance")]).args(args);
    assert_passed(job.run().assert_success(), "waits::polling_gives_way");
}

#[test]
fn tiny_messages_wait_for_credit() {
    passes(Route::Shm, 2, "waits::tiny_messages_wait_for_credit");
}

#[test]
fn ranks_that_all_publish_do_not_wait_for_each_other() {
    passes(Route::Shm, 3, "waits::all_publish_beyond_the_budget");
}

#[test]
fn own_published_messages_are_bounded() {
    passes(Route::Shm, 2, "waits::own_published_messages_are_bounded");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_word_takes_one_access() {
    passes(Route::Shm, 1, "words::take_one_access");
}
