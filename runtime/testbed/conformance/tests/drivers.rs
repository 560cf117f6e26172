//! What real drivers do and Soft-RoCE does not, played by the strict model of a NIC.

#![cfg(feature = "verbs")]

mod common;

use std::path::Path;

use common::{Route, conform};
use spmd_harness::{Job, Outcome, scratch};

/// `drivers`, with the variables (`NAME=VALUE`) and arguments in `words`.
fn job(ranks: usize, folder: &Path, words: &str) -> Job {
    let job = Route::Model.job(env!("CARGO_BIN_EXE_drivers"), ranks, folder).dir(folder);
    words.split_whitespace().fold(job, |job, word| match word.split_once('=') {
        Some((name, value)) => job.env(name, value),
        None => job.args([word]),
    })
}

fn run(ranks: usize, words: &str) -> Outcome {
    job(ranks, scratch().path(), words).run()
}

/// One line must name a rank and its host, and hold all the `parts`.
#[track_caller]
fn assert_fails(outcome: &Outcome, parts: &[&str]) {
    let tells = |line: &str| ["rank ", " on "].iter().chain(parts).all(|part| line.contains(part));
    assert!(outcome.code != Some(0) && outcome.stderr.lines().any(tells), "no {parts:?} in {outcome:#?}");
    assert!(!outcome.stderr.contains("strict-verbs:"), "{}", outcome.stderr);
}

#[test]
fn only_the_granted_inline_size_is_used() {
    for granted in [0, 28] {
        run(2, &format!("STRICT_VERBS_GRANT_INLINE={granted} all-pairs")).assert_success();
    }
}

#[test]
fn a_full_membership_comes_before_a_limited_one() {
    run(2, "STRICT_VERBS_PKEYS=7fff,8000,8001 all-pairs").assert_success();
    run(2, "STRICT_VERBS_PKEYS=ffff,0002,8002 SPMD_PKEY=0x2 all-pairs").assert_success();
}

#[test]
fn two_limited_members_are_told_so() {
    let outcome = run(2, "STRICT_VERBS_PKEYS=7fff all-pairs");
    assert_fails(&outcome, &["strict0:1", "limited members of partition 0x7fff", "SPMD_PKEY"]);
}

#[test]
fn a_port_that_needs_a_global_route_gets_one() {
    run(2, "STRICT_VERBS_GRH_REQUIRED=1 all-pairs").assert_success();
}

#[test]
fn a_fatal_event_is_named() {
    for (event, what) in [
        (0, "completion queue overran"),
        (1, "connection with rank"),
        (8, "device failed"),
        (14, "shared receive queue failed"),
    ] {
        let outcome = run(2, &format!("STRICT_VERBS_EVENTS=4,{event} ping-pong go"));
        assert_fails(&outcome, &["strict0:1", what]);
    }
}

/// The model checks that each is acknowledged. 1000 stands for an event of a later rdma-core.
#[test]
fn harmless_events_are_ignored_and_a_port_that_goes_down_is_a_warning() {
    let folder = scratch();
    let mut running =
        job(2, folder.path(), "STRICT_VERBS_EVENTS=4,13,16,17,18,1000,10,9 ping-pong go").spawn();
    running.wait_for("warning: strict0:1 went down");
    std::fs::write(folder.path().join("go"), "").unwrap();
    running.wait().assert_success();
}

#[test]
fn a_port_that_is_down_for_five_seconds_costs_nothing() {
    let outcome = conform(Route::Model, 2, "STRICT_VERBS_DOWN_MS=5000 --effort brief random");
    assert!(outcome.stderr.contains("warning: strict0:1 went down"), "{}", outcome.stderr);
}

#[test]
fn a_port_that_stays_down_ends_the_job_after_the_retry_time() {
    let outcome = run(2, "STRICT_VERBS_DOWN_MS=5000 SPMD_RETRY_TIME=1 all-pairs");
    assert_fails(&outcome, &["strict0", "retry", "SPMD_RETRY_TIME"]);
}

#[test]
fn a_switch_with_a_small_mtu_is_found_at_the_start() {
    let outcome = run(2, "STRICT_VERBS_HOSTS=2 STRICT_VERBS_SWITCH_MTU=512 overwrite");
    assert_fails(&outcome, &["does not reach", "MTU"]);
    assert_eq!(outcome.stdout, "");
}

#[test]
fn iwarp_is_not_taken_for_roce() {
    assert_fails(&run(2, "STRICT_VERBS_DECOYS=iwarp0 SPMD_DEVICE=iwarp0 overwrite"), &["iwarp0:1 is iWARP"]);
}

#[test]
fn another_port_may_go_down() {
    // The event comes before the one that ends the job, so it has been read.
    let outcome = run(2, "STRICT_VERBS_EVENTS=10,0 STRICT_VERBS_EVENT_PORT=2 ping-pong go");
    assert_fails(&outcome, &["completion queue"]);
    assert!(!outcome.stderr.contains("went down"), "{}", outcome.stderr);
}

#[test]
fn relaxed_ordering_keeps_the_order_of_signals() {
    let words = "SPMD_RELAXED_ORDERING=on STRICT_VERBS_COUNTS=1 STRICT_VERBS_MAX_MSG_SZ=65536";
    conform(Route::Model, 3, &format!("{words} --effort brief messages::every_memory visibility"));
    let outcome = run(2, &format!("{words} overwrite"));
    // Each rank's slots, but neither its credit bytes nor the region.
    assert_eq!(outcome.assert_success().model_count("relaxed"), 2);
}

#[test]
fn relaxed_ordering_is_on_for_the_cpus_that_need_it() {
    let relaxed = |words: &str| {
        run(2, &format!("STRICT_VERBS_COUNTS=1 {words} overwrite")).assert_success().model_count("relaxed")
            > 0
    };
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    assert_eq!(relaxed(""), cpus.contains("AuthenticAMD") || cpus.contains("implementer\t: 0x46"));
    assert!(!relaxed("SPMD_RELAXED_ORDERING=off"));
}

/// Each rank's connections would fit, but not those of the host's three.
#[test]
fn a_job_too_large_for_max_qp_says_so() {
    for (connect, remedy) in [("eager", "SPMD_CONNECT=lazy"), ("lazy", "transport auto")] {
        let outcome = run(3, &format!("STRICT_VERBS_MAX_QP=5 SPMD_CONNECT={connect} all-pairs"));
        assert_fails(&outcome, &["strict0 allows 5", "max_qp", remedy]);
    }
}

#[test]
fn a_device_without_a_shared_receive_queue_is_skipped() {
    let outcome = run(2, "STRICT_VERBS_DECOYS=nosrq0 overwrite");
    assert_eq!(outcome.assert_success().stdout, "device strict0\n");
}

#[test]
fn the_only_or_the_named_device_needs_a_shared_receive_queue() {
    assert_fails(&run(2, "STRICT_VERBS_MAX_SRQ_WR=0 overwrite"), &["strict0", "no shared receive queue"]);
    let outcome = run(2, "STRICT_VERBS_DECOYS=nosrq0 SPMD_DEVICE=nosrq0 overwrite");
    assert_fails(&outcome, &["nosrq0", "no shared receive queue"]);
}

#[test]
fn infiniband_comes_before_ethernet_at_an_equal_rate() {
    let outcome = run(2, "STRICT_VERBS_DECOYS=ethernet0 overwrite");
    assert_eq!(outcome.assert_success().stdout, "device strict0\n");
}

#[test]
fn one_refused_registration_does_not_end_zero_copy() {
    let words = "STRICT_VERBS_COUNTS=1 STRICT_VERBS_MAX_MSG_SZ=1048576 long-messages 4";
    let [usual, refused] =
        ["", "STRICT_VERBS_REFUSE_FROM=5000000"].map(|more| run(2, &format!("{words} {more}")));
    let [all, fewer] =
        [&usual, &refused].map(|outcome| outcome.assert_success().model_count("registrations"));
    // A refusal costs each end one message, and the sender registers nothing for the receiver's.
    assert!((1..=3).contains(&(all - fewer)), "{fewer} of {all} registrations");
    assert_eq!(refused.stderr.matches("large transfers are copied").count(), 2, "{}", refused.stderr);
}
