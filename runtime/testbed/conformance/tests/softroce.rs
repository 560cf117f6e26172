//! The suite over real verbs, between two guests with Soft-RoCE.

#![cfg(feature = "verbs")]

mod common;

use std::time::Duration;

use common::faults::assert_ends_the_job;
use common::memory_faults::with_an_outsider;
use common::mistakes::{HANGS, KINDS, assert_is_noticed};
use common::{Route, assert_passed, conform, suite};
use spmd_harness::{PacketLoss, Testbed, on_guest, scratch, softroce};

fn on_guests(test: impl FnOnce()) {
    if softroce() {
        test();
    }
}

/// Soft-RoCE retries for ever, so only its counters show a send that found no receive.
fn with_receivers_always_ready(test: impl FnOnce()) {
    let counts = || {
        let read = "cd /sys/class/infiniband/rxe0/ports/1/hw_counters && \
                    grep . rcvd_rnr_err send_rnr_err retry_rnr_exceeded_err";
        [0, 1].map(|node| on_guest(node, read).assert_success().stdout.clone())
    };
    on_guests(|| {
        let before = counts();
        test();
        assert_eq!(counts(), before, "receiver-not-ready errors");
    });
}

fn brief(route: Route, ranks: usize, connect: &str) {
    with_receivers_always_ready(|| _ = suite(route, ranks, connect, "--effort brief"));
}

#[test]
fn verbs_2_eager() {
    with_receivers_always_ready(|| {
        let words = "--effort medium --message-limit 8388608 limit counters";
        let outcome = suite(Route::SoftRoce, 2, "eager", words);
        assert_passed(&outcome, "limit::either_side_of_the_message_limit");
        assert_passed(&outcome, "counters::payload_crosses_the_device");
    });
}

#[test]
#[ignore = "slow under emulation"]
fn verbs_3_lazy() {
    brief(Route::SoftRoce, 3, "lazy");
}

#[test]
fn mixed_4_lazy_under_heap() {
    with_receivers_always_ready(|| _ = suite(Route::Mixed, 4, "lazy", "--effort brief --heap"));
}

#[test]
#[ignore = "slow under emulation"]
fn mixed_5_eager() {
    brief(Route::Mixed, 5, "eager");
}

#[test]
#[ignore = "slow under emulation"]
fn mixed_8_lazy() {
    brief(Route::Mixed, 8, "lazy");
}

#[test]
#[ignore = "slow under emulation"]
fn verbs_flood() {
    with_receivers_always_ready(|| {
        let outcome = conform(Route::SoftRoce, 2, "--flood 3000 flood");
        assert_passed(&outcome, "flood::long_messages_to_a_sleeper");
    });
}

#[test]
#[ignore = "slow under emulation"]
fn mpi_between_hosts() {
    let words = "--effort brief first_contact visibility random";
    on_guests(|| _ = conform(Route::MpiOverGuests, 2, words));
}

#[test]
fn mpi_over_verbs() {
    on_guests(|| {
        let outcome = suite(Route::MpiOverVerbs, 2, "auto", "--effort brief");
        assert_passed(&outcome, "regions::buffers_are_replaced");
        assert_passed(&outcome, "regions::are_replaced");
    });
}

#[test]
#[ignore = "slow under emulation"]
fn mpi_over_verbs_under_heap() {
    on_guests(|| _ = suite(Route::MpiOverVerbs, 2, "auto", "--effort brief --heap"));
}

#[test]
fn a_wrong_type_in_the_random_program_is_noticed() {
    on_guests(|| assert_is_noticed(Route::SoftRoce, 2, "type", 1));
}

#[test]
fn a_deadlock_is_named() {
    on_guests(|| common::hangs::assert_wrong_tag_is_named(Route::Mixed, "0"));
}

fn assert_are_noticed(kinds: &[&str]) {
    for route in [Route::SoftRoce, Route::MpiOverVerbs] {
        on_guests(|| (2..).zip(kinds).for_each(|(seed, kind)| assert_is_noticed(route, 2, kind, seed)));
    }
}

#[test]
#[ignore = "slow under emulation"]
fn every_hang_in_the_random_program_is_named() {
    assert_are_noticed(HANGS);
}

#[test]
#[ignore = "slow under emulation"]
fn every_other_mistake_in_the_random_program_is_noticed() {
    assert_are_noticed(&KINDS[..KINDS.len() - HANGS.len()]);
}

#[test]
fn a_link_that_is_down_for_five_seconds_costs_nothing() {
    on_guests(|| {
        let folder = scratch();
        let job = Route::SoftRoce.job(env!("CARGO_BIN_EXE_conformance"), 2, folder.path());
        // Tied to a packet in the middle of the job, which could otherwise end before the cut is made.
        let first_cut = PacketLoss::new(0, "numgen inc mod 1000000 >= 100");
        let mut running =
            job.args("--routes verbs --hosts 2 --scratch . --effort brief random".split(' ')).spawn();
        running.wait_for("running random");
        assert!((0..100).any(|_| first_cut.count() > 0), "no packet was lost");
        let cuts = [first_cut, PacketLoss::new(1, "")];
        std::thread::sleep(Duration::from_secs(5));
        drop(cuts);
        assert_passed(running.wait().assert_success(), "random::program_agrees_with_its_reference");
    });
}

#[test]
fn a_kill_on_the_other_host_ends_the_job() {
    on_guests(|| assert_ends_the_job(Route::SoftRoce, 2, "kill"));
}

#[test]
fn a_panic_with_operations_in_flight_ends_the_job() {
    on_guests(|| assert_ends_the_job(Route::Mixed, 3, "panic-in-scope"));
}

#[test]
fn one_host_that_cannot_share_memory_leaves_it_to_the_others() {
    if softroce() {
        let stdout = with_an_outsider(4).on(Testbed::SoftRoce).run().assert_success().stdout.clone();
        assert!(stdout.contains("0 to 1: shm") && !stdout.contains("2 to 3: shm"), "{stdout}");
    }
}
