//! Many ranks on each of several hosts, played by the strict model of a NIC.

#![cfg(feature = "verbs")]

mod common;

use common::{Route, assert_passed, conform, suite};
use spmd_harness::{Outcome, scratch};

const NIC: &str = "STRICT_VERBS_MAX_MSG_SZ=1048576 STRICT_VERBS_MAX_SRQ_WR=4096 STRICT_VERBS_MAX_QP_WR=64";
const FALLBACK: &str = "got no RDMA connection";

/// The cases that depend most on where ranks lie.
fn collectives(route: Route, ranks: usize, words: &str) -> Outcome {
    let words = format!("--effort brief SPMD_CONNECT=lazy {NIC} {words} random reductions teams collectives");
    let outcome = conform(route, ranks, &words);
    assert_passed(&outcome, "random::program_agrees_with_its_reference");
    outcome
}

#[test]
fn collectives_on_uneven_hosts() {
    collectives(Route::MixedModel(3), 11, "STRICT_VERBS_PLACEMENT=uneven");
}

#[test]
fn collectives_on_hosts_filled_in_turn() {
    collectives(Route::MixedModel(3), 7, "STRICT_VERBS_PLACEMENT=round-robin");
}

fn whole_suite(route: Route, ranks: usize, connect: &str, words: &str) {
    let outcome = suite(route, ranks, connect, &format!("--effort brief {NIC} {words}"));
    let warnings = usize::from(matches!(route, Route::RationedModel(_)));
    assert_eq!(outcome.stderr.matches(FALLBACK).count(), warnings, "{}", outcome.stderr);
}

/// Each rank's share is its loopback and two more.
#[test]
fn suite_past_the_budget() {
    whole_suite(Route::RationedModel(2), 6, "lazy", "STRICT_VERBS_MAX_QP=18");
}

#[test]
fn suite_past_the_budget_from_the_start() {
    whole_suite(Route::RationedModel(2), 5, "eager", "STRICT_VERBS_MAX_QP=12");
}

#[test]
#[ignore = "is slow where ranks outnumber cores"]
fn suite_of_24_ranks_in_each_placement() {
    for placement in ["even", "uneven", "round-robin"] {
        whole_suite(Route::MixedModel(4), 24, "lazy", &format!("STRICT_VERBS_PLACEMENT={placement}"));
    }
}

#[test]
#[ignore = "is slow where ranks outnumber cores"]
fn suite_of_24_ranks_with_too_few_queue_pairs() {
    whole_suite(Route::RationedModel(4), 24, "lazy", "STRICT_VERBS_MAX_QP=120");
}

/// Repeats a collective, which checks its data, on 24 ranks in blocks on 4 hosts.
fn repeat(collective: &str, bytes: usize, count: usize, words: &str) -> Outcome {
    let sockets = scratch();
    let job = Route::MixedModel(4).job(env!("CARGO_BIN_EXE_costs"), 24, sockets.path());
    let job = job.args(["collective", collective, &bytes.to_string(), &count.to_string()]);
    let words = format!("STRICT_VERBS_COUNTS=1 SPMD_CONNECT=lazy {NIC} {words}");
    let variables = words.split_whitespace().filter_map(|word| word.split_once('='));
    variables.fold(job, |job, (name, value)| job.env(name, value)).run()
}

#[test]
fn a_barrier_and_a_float_sum_send_few_packets_between_hosts() {
    for collective in ["barrier", "allreduce"] {
        let [few, many] =
            [10, 110].map(|count| repeat(collective, 8, count, "").assert_success().model_count("send"));
        let packets = (many - few) as f64 / 100.0;
        println!("{collective}: {packets} packets");
        assert!((6.0..=12.0).contains(&packets), "{collective}: {packets} packets");
    }
}

#[test]
fn a_short_alltoallv_does_not_connect_every_pair() {
    let [short, long] = [8, 20_000]
        .map(|bytes| repeat("alltoallv", bytes, 1, "").assert_success().model_count("queue_pairs"));
    println!("{short} queue pairs, and {long} for long blocks");
    assert!(long >= 24 * 18 && short <= 24 * 10, "{short} queue pairs, and {long} for long blocks");
}

#[test]
fn a_long_alltoallv_outlasts_the_queue_pairs() {
    let outcome = repeat("alltoallv", 20_000, 2, "STRICT_VERBS_MAX_QP=300");
    assert_eq!(outcome.assert_success().stderr.matches(FALLBACK).count(), 1, "{}", outcome.stderr);
}
