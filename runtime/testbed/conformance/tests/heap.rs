//! Jobs under `spmd::Heap`. The suite runs under it in `local.rs` and `softroce.rs`.

mod common;

use common::{Route, UNDER_HEAP};
use spmd_harness::{Outcome, scratch};

fn run(route: Route, program: &str, settings: &[(&str, &str)]) -> Outcome {
    let sockets = scratch();
    let job = route.job(UNDER_HEAP, 2, sockets.path()).args([program]);
    settings.iter().fold(job, |job, (name, value)| job.env(name, value)).run().assert_success().clone()
}

#[test]
fn vectors_from_before_a_job_travel_in_it_and_others_outlive_it() {
    for route in [Route::Shm, Route::Mpi] {
        assert_eq!(run(route, "replace", &[]).stderr, "");
    }
}

#[test]
fn a_job_says_once_that_the_heap_had_no_room() {
    let stderr = run(Route::Shm, "file-size", &[]).stderr;
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert!(
        stderr.contains("spmd::Heap gave out ordinary memory") && stderr.contains("`ulimit -f`"),
        "{stderr}"
    );
}

#[test]
#[cfg(feature = "verbs")]
fn any_thread_gives_back_what_a_nic_has_pinned() {
    let with_limit = |mib: usize| {
        let limit = (mib << 20).to_string();
        run(
            Route::Model,
            "replace",
            &[("STRICT_VERBS_MAX_MSG_SZ", "1048576"), ("STRICT_VERBS_PIN_LIMIT", &limit)],
        )
    };
    // The link takes 3.5 MiB, and the longest two vectors 4.
    assert_eq!(with_limit(8).stderr, "");
    assert_eq!(with_limit(5).stderr.matches("warning: large transfers are copied").count(), 2);
}
