//! The suite on one host: over shared memory, MPI, and verbs on the strict model of a NIC.

mod common;

use common::{Route, assert_passed, conform, suite};

/// One module for each row, with a test for each way of connecting.
#[cfg(feature = "verbs")]
macro_rules! suites {
    ($($name:ident: $route:ident $(($hosts:expr))?, $ranks:expr, eager $eager:expr, lazy $lazy:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn eager() {
                suite(Route::$route $(($hosts))?, $ranks, "eager", $eager);
            }

            #[test]
            fn lazy() {
                suite(Route::$route $(($hosts))?, $ranks, "lazy", $lazy);
            }
        }
    )*};
}

/// These routes make no connections, so one test serves each row.
macro_rules! unconnected_suites {
    ($($name:ident: $route:ident, $ranks:expr, $words:expr;)*) => {$(
        #[test]
        fn $name() {
            suite(Route::$route, $ranks, "auto", $words);
        }
    )*};
}

unconnected_suites! {
    shm_1: Shm, 1, "--effort full";
    shm_2: Shm, 2, "--effort full limit";
    shm_3: Shm, 3, "--effort medium";
    shm_5: Shm, 5, "--effort medium";
    shm_8: Shm, 8, "--effort brief";
    shm_2_under_heap: Shm, 2, "--effort medium --heap";
    shm_5_under_heap: Shm, 5, "--effort brief --heap";
    mpi_3_under_heap: Mpi, 3, "--effort brief --heap";
    mpi_1: Mpi, 1, "--effort brief";
    mpi_2: Mpi, 2, "--effort full limit";
    mpi_3: Mpi, 3, "--effort medium";
    mpi_5: Mpi, 5, "--effort brief";
    mpi_8: Mpi, 8, "--effort brief";
}

#[cfg(feature = "verbs")]
mod model {
    use super::*;

    // The model's own message limit is 1 KiB. The larger jobs raise it, to save time.
    suites! {
        verbs_1: Model, 1, eager "--effort brief", lazy "--effort brief";
        verbs_2: Model, 2,
            eager "--effort medium --message-limit 1024 limit",
            lazy "--effort brief STRICT_VERBS_MAX_INLINE=0 STRICT_VERBS_MAX_MSG_SZ=5000";
        verbs_3: Model, 3,
            eager "--effort brief STRICT_VERBS_MAX_MSG_SZ=16384 STRICT_VERBS_ATOMICS=0",
            lazy "--effort brief";
        verbs_5: Model, 5,
            eager "--effort brief STRICT_VERBS_MAX_MSG_SZ=65536",
            lazy "--effort brief STRICT_VERBS_MAX_MSG_SZ=65536 STRICT_VERBS_MAX_QP_WR=256";
        verbs_8: Model, 8,
            eager "--effort brief STRICT_VERBS_MAX_MSG_SZ=65536 STRICT_VERBS_MAX_SRQ_WR=4096",
            lazy "--effort brief STRICT_VERBS_MAX_MSG_SZ=65536";
        mixed_3_under_heap: MixedModel(2), 3,
            eager "--effort brief --heap STRICT_VERBS_MAX_MSG_SZ=65536",
            lazy "--effort brief --heap STRICT_VERBS_MAX_MSG_SZ=16384 STRICT_VERBS_ATOMICS=0";
        mixed_4_on_2_hosts: MixedModel(2), 4,
            eager "--effort brief STRICT_VERBS_MAX_MSG_SZ=65536",
            lazy "--effort brief STRICT_VERBS_MAX_MSG_SZ=65536 STRICT_VERBS_ATOMICS=0";
        mixed_5_on_3_hosts: MixedModel(3), 5,
            eager "--effort brief STRICT_VERBS_MAX_MSG_SZ=65536 STRICT_VERBS_ATOMICS=0",
            lazy "--effort brief STRICT_VERBS_MAX_MSG_SZ=65536";
    }

    /// Three senders hold more credits than there are slots.
    #[test]
    fn overbooked_receive_slots() {
        let words = "STRICT_VERBS_MAX_SRQ_WR=4 STRICT_VERBS_ALLOW_RNR=1 STRICT_VERBS_MAX_MSG_SZ=65536";
        suite(Route::Model, 4, "eager", &format!("--effort brief {words}"));
        flood(Route::Model, 4, &format!("--flood 3000 {words}"));
    }

    /// Writes stay hidden for so long that a missing flush shows on a busy host too.
    fn with_slow_writes(case: &str) {
        assert_passed(&conform(Route::Model, 3, &format!("STRICT_VERBS_HIDE_US=200000 {case}")), case);
    }

    #[test]
    fn publish_flushes_puts() {
        with_slow_writes("visibility::third_rank_sees_a_put_after_a_publish");
    }

    #[test]
    fn a_signal_to_a_third_rank_waits_for_its_put() {
        with_slow_writes("visibility::third_rank_sees_a_put_after_its_signal");
    }

    #[test]
    fn fast_receives_return_credit() {
        credit_returns(Route::Model);
    }

    #[test]
    fn flood_of_one_sender() {
        flood(Route::Model, 2, "--flood 20000");
    }

    #[test]
    fn flood_of_four_senders() {
        flood(Route::Model, 5, "--flood 10000 STRICT_VERBS_MAX_MSG_SZ=65536");
    }
}

/// Bruck's algorithm and the trees start at 16 ranks.
#[test]
fn shm_collectives_of_19_ranks() {
    let outcome =
        conform(Route::Shm, 19, "--effort brief SPMD_EXCHANGE_HOPS=2 random teams collectives exchange");
    assert_passed(&outcome, "random::program_agrees_with_its_reference");
    assert_passed(&outcome, "collectives::one_misfit_is_an_error_on_all");
}

#[test]
fn a_receive_finishes_while_its_sender_sleeps() {
    let outcome = conform(Route::Shm, 2, "passive");
    let is_filtered = !std::fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t0");
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    if outcome.stdout.contains("inapplicable") && (is_filtered || yama.is_ok_and(|scope| scope.trim() != "0"))
    {
        return println!("skipped: this host restricts process_vm_readv");
    }
    assert_passed(&outcome, "passive::sender_sleeps_outside_the_runtime");
}

fn flood(route: Route, ranks: usize, words: &str) {
    let outcome = conform(route, ranks, &format!("flood {words}"));
    assert_passed(&outcome, "flood::short_messages_to_a_sleeper");
}

fn credit_returns(route: Route) {
    let outcome = conform(route, 2, "SPMD_TIMEOUT=20 credits");
    assert_passed(&outcome, "credits::return_when_the_message_came_first");
}

#[test]
fn shm_fast_receives_return_credit() {
    credit_returns(Route::Shm);
}

#[test]
fn shm_flood_of_one_sender() {
    flood(Route::Shm, 2, "--flood 1000000");
}

#[test]
fn shm_flood_of_four_senders() {
    flood(Route::Shm, 5, "--flood 200000");
}

#[test]
fn mpi_flood_of_one_sender() {
    flood(Route::Mpi, 2, "--flood 1000000");
}

#[test]
#[ignore = "needs 13 GiB of memory"]
fn shm_carries_more_than_4_gib() {
    let outcome = conform(Route::Shm, 2, "huge");
    assert_passed(&outcome, "huge::message");
    assert_passed(&outcome, "huge::put_and_get");
}

#[test]
fn published_messages_are_bounded() {
    let outcome = conform(Route::Shm, 3, "broadcast::publishers_wait_for_takers");
    assert_passed(&outcome, "broadcast::publishers_wait_for_takers");
}
