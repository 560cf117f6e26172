//! Starts the program `hangs`, and judges what it says.

use std::time::Duration;

use spmd_harness::{Job, Outcome, scratch};

use super::Route;

pub fn job(route: Route, ranks: usize, case: &str, sockets: &std::path::Path) -> Job {
    let job = route.job(env!("CARGO_BIN_EXE_hangs"), ranks, sockets).args(case.split(' '));
    job.env("SPMD_TIMEOUT", "0").limit(Duration::from_secs(90)).ending_at_once()
}

/// The place of the program's line that ends with this comment.
pub fn site(comment: &str) -> String {
    let mut lines = include_str!("../../src/bin/hangs.rs").lines();
    let index = lines.position(|line| line.ends_with(&format!("// {comment}"))).unwrap();
    format!("runtime/testbed/conformance/src/bin/hangs.rs:{}", index + 1)
}

#[track_caller]
pub fn assert_fails_with(outcome: &Outcome, parts: &[String]) {
    let names_it = parts.iter().all(|part| outcome.stderr.contains(part));
    assert!(outcome.code != Some(0) && names_it, "not all of {parts:#?} in\n{}", outcome.stderr);
}

pub fn assert_wrong_tag_is_named(route: Route, timeout: &str) {
    let sockets = scratch();
    let outcome = job(route, 4, "wrong-tag", sockets.path()).env("SPMD_TIMEOUT", timeout).run();
    assert_fails_with(
        &outcome,
        &[
            "deadlock: all 4 ranks are waiting.\n  rank 1 on ".into(),
            format!(
                "at {}: recv of tag 8 from rank 0. Unreceived from rank 0: tag 7, 1 f64\n",
                site("wrong tag")
            ),
            format!("  ranks 0, 2-3 at {}: barrier\n", site("last barrier")),
        ],
    );
}
