//! The first rounds of `make soak`.

use spmd_harness::{Job, scratch};

#[test]
fn a_short_soak_loses_no_byte_and_stays_flat() {
    let folder = scratch();
    let arguments = "--routes shm --scratch . --effort brief --soak 0 random atomics reductions \
                     broadcast::every_root_and_size broadcast::all_ranks_publish_at_once broadcast::busy_ranks_forward";
    let job = Job::new(env!("CARGO_BIN_EXE_conformance")).args(arguments.split(' '));
    let outcome = job.ranks(4).dir(folder.path()).run();
    assert_eq!(outcome.assert_success().stdout.matches("stayed flat").count(), 4, "{outcome:?}");
}
