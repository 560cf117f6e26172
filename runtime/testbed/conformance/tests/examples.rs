//! Whole programs. The library's other examples test themselves.

mod common;

use common::Route;
use spmd_harness::{Job, scratch};

#[test]
fn hello_hears_from_its_neighbour() {
    let outcome = Job::new(env!("CARGO_BIN_EXE_example-hello")).ranks(3).run();
    let mut lines = Vec::from_iter(outcome.assert_success().stdout.lines());
    lines.sort_unstable();
    assert_eq!(lines, ["rank 0 heard from rank 2", "rank 1 heard from rank 0", "rank 2 heard from rank 1"]);
}

#[test]
fn a_program_on_mpi_calls_run_twice() {
    let model = cfg!(feature = "verbs").then_some(Route::Model);
    for route in [Route::Shm, Route::Mpi].into_iter().chain(model) {
        let sockets = scratch();
        let outcome = route.job(env!("CARGO_BIN_EXE_inside_mpi"), 3, sockets.path()).run();
        assert_eq!(outcome.assert_success().stdout.matches("ran spmd twice").count(), 3);
        for cause in ["already running", "another thread has started MPI", "started and ended"] {
            assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
        }
    }
}
