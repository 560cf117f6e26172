//! A slip in a program never passes in silence, and never gives wrong data.

mod common;

use std::time::Duration;

use common::Route;
use spmd_harness::{Job, Outcome, scratch};

const SLIPS: &str = env!("CARGO_BIN_EXE_slips");

/// With default settings, so a hang runs into the harness's limit.
fn job(route: Route, ranks: usize, program: &str) -> Job {
    let job = route.job(program, ranks, "/nonexistent".as_ref());
    job.env("SPMD_TIMEOUT", "0").limit(Duration::from_secs(30)).ending_at_once()
}

#[track_caller]
fn assert_says(outcome: &Outcome, succeeds: bool, mentions: &[&str]) {
    let is_as_expected = (outcome.code == Some(0)) == succeeds
        && mentions.iter().all(|text| outcome.stderr.contains(text))
        && !outcome.stderr.contains("panicked");
    assert!(is_as_expected, "expected {mentions:?}, but the code is {:?}\n{}", outcome.code, outcome.stderr);
}

/// Runs the slip in each of these calls, side by side.
#[track_caller]
fn assert_each_fails(ranks: usize, slip: &str, calls: &str, mentions: &[&str]) {
    let start = |call| (call, job(Route::Shm, ranks, SLIPS).args([slip, call]).spawn());
    for (call, running) in Vec::from_iter(calls.split(' ').map(start)) {
        println!("{slip} in {call}");
        assert_says(&running.wait(), false, mentions);
    }
}

#[test]
fn a_collective_that_one_rank_refuses_keeps_its_place() {
    let calls = "broadcast chunk allreduce scoped reduce reduce_scatter scan gather gatherv scatter region";
    assert_each_fails(2, "refused", calls, &["collective number 1 is", "(refused) on rank 1"]);
}

#[test]
fn every_collective_checks_its_element_type() {
    let calls = "broadcast long-broadcast gather scatter allgather allgatherv gatherv alltoall alltoallv \
                 allreduce_with exchange region";
    assert_each_fails(3, "other-type", calls, &["Weight", "i64"]);
}

#[test]
fn teams_never_get_each_others_data() {
    assert_says(&job(Route::Shm, 2, SLIPS).args(["crossed-teams"]).run(), true, &[]);
}

#[test]
fn a_mismatch_that_nobody_waits_on_ends_the_job() {
    for route in [Route::Shm, Route::Mpi] {
        for slip in ["two-roots", "two-roots-earlier"] {
            let outcome = job(route, 2, SLIPS).args([slip]).run();
            assert_says(&outcome, false, &["collective number 1 of a team of 2", "root 0", "root 1"]);
        }
        let outcome = job(route, 4, SLIPS).args(["extra-call"]).run();
        assert_says(&outcome, false, &["number 2 of a team of 4", "broadcast", "the end of the team"]);
    }
}

#[track_caller]
fn assert_warns_once(job: Job, slip: &str, mentions: &[&str]) {
    let outcome = job.args([slip]).run();
    assert_says(&outcome, true, mentions);
    assert_eq!(outcome.stderr.matches("warning").count(), 1, "{}", outcome.stderr);
}

#[test]
fn a_message_that_nobody_received_gets_one_warning() {
    for route in [Route::Shm, Route::Mpi] {
        let job = || job(route, 5, SLIPS);
        assert_warns_once(
            job(),
            "unreceived",
            &["rank 0 on", "rank 4 with tag 7", "12 bytes", "4 more rank"],
        );
        assert_warns_once(job(), "to-dropped-team", &["rank 4 on", "rank 0 with tag 9", "1048576 bytes"]);
        assert_warns_once(job(), "untaken", &["rank 4 published", "5 bytes"]);
    }
}

#[test]
#[cfg(feature = "verbs")]
fn a_message_that_is_still_in_the_nic_gets_its_warning() {
    let sockets = scratch();
    let job = Route::Model.job(SLIPS, 5, sockets.path());
    assert_warns_once(job, "unreceived", &["rank 4 with tag 7", "4 more rank"]);
}

#[test]
fn too_much_for_the_address_space_is_named() {
    for call in ["allgatherv", "gatherv", "alltoallv", "send", "recv_vec"] {
        let limited = ["-c", r#"ulimit -v 2000000 && exec "$@""#, "sh", SLIPS, "too-much", call];
        let outcome = job(Route::Shm, 2, "sh").args(limited).run();
        assert_says(&outcome, false, &["rank ", "cannot allocate", "ulimit -v"]);
    }
}

#[test]
fn a_failed_scope_waits_for_a_late_peer_and_says_why() {
    for running in [Route::Shm, Route::Mpi].map(|route| job(route, 2, SLIPS).args(["late-peer"]).spawn()) {
        assert_says(&running.wait(), true, &["rank 0 on", "there is no rank 4242"]);
    }
}

#[test]
fn a_collective_in_a_handler_is_named() {
    let outcome = job(Route::Shm, 2, SLIPS).args(["in-handler"]).run();
    assert_says(&outcome, false, &["rank 1 on", "exchange", "collective call"]);
}

#[test]
fn a_wait_for_an_ended_rank_ends_after_a_teams_call_too() {
    let outcome = job(Route::Shm, 2, SLIPS).args(["never-sent"]).run();
    assert_says(&outcome, false, &["rank 1", "whose program has ended"]);
}

#[test]
fn recv_vec_never_mixes_a_withdrawn_message_with_the_next() {
    assert_says(&job(Route::Shm, 2, SLIPS).args(["withdrawn"]).run(), true, &[]);
}

#[test]
fn the_closure_of_a_reduction_may_own_a_region() {
    assert_says(&job(Route::Shm, 2, SLIPS).args(["owning-closure"]).run(), true, &[]);
}

#[test]
fn a_team_that_outlives_its_job_keeps_its_memory_and_refuses_calls() {
    assert_says(&job(Route::Shm, 2, SLIPS).args(["escaped-team", "none"]).run(), true, &[]);
    assert_each_fails(2, "escaped-team", "barrier region", &["after its spmd::run had ended"]);
}
