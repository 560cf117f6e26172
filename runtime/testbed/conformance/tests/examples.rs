//! The library's examples, which are built here as programs so that tests can find them.

use spmd_harness::Job;

#[test]
fn hello_hears_from_its_neighbour() {
    let outcome = Job::new(env!("CARGO_BIN_EXE_example-hello")).ranks(3).run();
    let mut lines = Vec::from_iter(outcome.assert_success().stdout.lines());
    lines.sort_unstable();
    assert_eq!(lines, ["rank 0 heard from rank 2", "rank 1 heard from rank 0", "rank 2 heard from rank 1"]);
}

#[test]
fn jacobi_gives_the_serial_result() {
    let solve = |ranks| Job::new(env!("CARGO_BIN_EXE_example-jacobi")).ranks(ranks).run();
    let serial = solve(1).assert_success().stdout.clone();
    let centre: f64 = serial.split([' ', ',']).nth(4).unwrap().parse().unwrap();
    // By symmetry it tends to a quarter, from below.
    assert!((0.15..0.25).contains(&centre), "{serial}");
    for ranks in 2..=4 {
        assert_eq!(solve(ranks).assert_success().stdout, serial);
    }
}
