//! A deadlock or a mismatch is named with its places, and a healthy wait never is.

mod common;

use std::time::{Duration, Instant};

use common::Route;
use common::hangs::{assert_fails_with, assert_wrong_tag_is_named, job, site};
use spmd_harness::{Outcome, scratch};

/// The jobs mostly sleep, so they run side by side.
fn run_all<const N: usize>(route: Route, ranks: usize, cases: [&str; N]) -> [Outcome; N] {
    let folders = cases.map(|case| (case, scratch()));
    folders
        .each_ref()
        .map(|(case, sockets)| job(route, ranks, case, sockets.path()).spawn())
        .map(|job| job.wait())
}

fn local_routes() -> impl Iterator<Item = Route> {
    [Route::Shm, Route::Mpi, Route::Model, Route::MixedModel(2)]
        .into_iter()
        .take(if cfg!(feature = "verbs") { 4 } else { 2 })
}

#[test]
fn a_wrong_tag_is_named_on_every_route() {
    local_routes().for_each(|route| assert_wrong_tag_is_named(route, "0"));
}

#[test]
fn a_timeout_does_not_hide_a_deadlock() {
    assert_wrong_tag_is_named(Route::Shm, "2");
}

#[test]
fn each_kind_of_wait_is_named() {
    let cases = ["both-send", "no-signal", "crossed-teams", "scope-in-a-ring", "probe-of-itself"];
    let lines = [
        format!("ranks 0-1 at {}, such as rank 0 on ", site("both send")),
        format!("ranks 0-1 at {}: wait_signal\n", site("no signal")),
        format!("ranks 0-1 at {}, such as rank 0 on ", site("crossed")),
        format!("ranks 0-1 at {}, such as rank 0 on ", site("ring")),
        format!("ranks 0-1 at {}, such as rank 0 on ", site("itself")),
    ];
    let details = [
        ": send of tag 3 to rank 1. Unreceived from rank 1: tag 3, 262144 u32\n",
        "all 2 ranks",
        ": barrier of a team, for rank 1\n",
        ": recv from rank 1\n",
        ": probe of tag 4 from rank 0\n",
    ];
    for route in [Route::Shm, Route::Mpi] {
        for ((outcome, line), detail) in run_all(route, 2, cases).iter().zip(&lines).zip(details) {
            assert_fails_with(outcome, &["deadlock: all".into(), line.clone(), detail.into()]);
        }
    }
}

#[test]
#[cfg(feature = "verbs")]
fn a_lazy_job_is_counted_over_few_connections() {
    let sockets = scratch();
    let job = job(Route::Model, 19, "no-signal", sockets.path()).env("SPMD_CONNECT", "lazy");
    let line = format!("all 19 ranks are waiting.\n  ranks 0-18 at {}: wait_signal\n", site("no signal"));
    assert_fails_with(&job.env("STRICT_VERBS_MAX_QP", "220").run(), &[line]);
}

#[test]
fn a_mismatch_names_both_calls() {
    let [plain, dropped] = run_all(Route::Shm, 2, ["mismatch", "mismatch-in-a-dropped-team"]);
    let calls = [
        format!("Sum of u64) on rank 0 at {}", site("one call")),
        format!("barrier on rank 1 at {}", site("the other call")),
    ];
    assert_fails_with(&plain, &calls);
    assert_fails_with(&dropped, &[0, 1].map(|rank| format!("on rank {rank} at {}", site("dropped"))));
}

#[test]
fn a_mismatch_in_the_background_is_named_whatever_the_program_waits_for() {
    let cases = [
        "polled-mismatch",
        "mismatch-in-wait-any",
        "mismatch-behind-a-wildcard",
        "mismatch-far-back",
        "mismatch-of-empty-calls",
    ];
    let calls = [(0, 16), (1, 8)]
        .map(|(rank, bytes)| format!("({bytes} bytes, Sum of u64) on rank {rank} at {}", site("sum")));
    run_all(Route::Shm, 2, cases).iter().for_each(|outcome| assert_fails_with(outcome, &calls));
}

#[test]
fn a_rank_that_is_not_blocked_is_waited_for() {
    run_all(Route::Shm, 3, ["sleeps", "polls", "waits-until", "waits-in-mpi"])
        .iter()
        .for_each(|outcome| _ = outcome.assert_success());
}

/// Stops and resumes the ranks at random, while they sleep at random themselves.
fn stay_restless(route: Route, seconds: u64) {
    let (sockets, ranks) = (scratch(), 4);
    let job = job(route, ranks, &format!("restless --seconds {seconds}"), sockets.path());
    let mut job = job.limit(Duration::from_secs(seconds + 120)).spawn();
    (0..ranks).for_each(|rank| job.wait_for(&format!("of rank {rank}")));
    let processes = Vec::from_iter(
        job.stdout().lines().take(ranks).map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()),
    );
    let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(seconds));
    // The job outlasts this loop, unless it fails.
    while start.elapsed().as_secs() + 5 < seconds && job.stderr().is_empty() {
        let stopped: Vec<_> = processes.iter().filter(|_| random.u8(..3) == 0).collect();
        for signal in [libc::SIGSTOP, libc::SIGCONT] {
            // SAFETY: these are the job's own ranks, and a signal touches no memory.
            stopped.iter().for_each(|&&process| _ = unsafe { libc::kill(process, signal) });
            std::thread::sleep(Duration::from_millis(random.u64(..3000)));
        }
    }
    let outcome = job.wait();
    assert!(
        outcome.assert_success().stderr.is_empty() && outcome.stdout.matches(" rounds").count() == ranks,
        "{outcome:?}"
    );
    println!("{route:?}: {}", outcome.stdout.lines().last().unwrap());
}

#[test]
#[ignore = "takes ten minutes"]
fn ranks_that_sleep_and_are_stopped_raise_no_false_alarm() {
    let routes = local_routes().filter(|route| matches!(route, Route::Shm | Route::Model));
    std::thread::scope(|threads| {
        routes.for_each(|route| _ = threads.spawn(move || stay_restless(route, 600)))
    });
}
