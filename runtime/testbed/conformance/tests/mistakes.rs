//! Whatever one rank gets wrong in the random program, no rank gets wrong data.

mod common;

use common::Route;
use common::mistakes::{KINDS, assert_is_noticed};

/// Tries each kind of mistake so many times, times `MISTAKE_ROUNDS`, with the seeds from `SEED` on.
fn try_mistakes(route: Route, rounds: usize) {
    let number = |name| std::env::var(name).map_or(1, |value| value.parse::<usize>().unwrap());
    let kinds = KINDS.iter().cycle().take(KINDS.len() * rounds * number("MISTAKE_ROUNDS"));
    for (seed, kind) in (1000 * number("SEED") + 100 * format!("{route:?}").len()..).zip(kinds) {
        assert_is_noticed(route, 2 + seed % 5, kind, seed);
    }
}

#[test]
fn on_shm() {
    try_mistakes(Route::Shm, 4);
}

#[test]
fn on_mpi() {
    try_mistakes(Route::Mpi, 1);
}

#[test]
#[cfg(feature = "verbs")]
fn on_the_model() {
    try_mistakes(Route::Model, 1);
}
