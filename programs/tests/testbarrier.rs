//! testbarrier's arguments, output and rows.

mod support;

use support::*;

#[test]
fn both_operations_run_on_any_rank_count() {
    for (transport, ranks) in [("shm", 1), ("shm", 3), ("mpi", 3)] {
        let (outcome, run) =
            measured(job(TESTBARRIER, "--iters 7 --transport").args([transport]).ranks(ranks));
        let rows = run.rows.iter().map(|row| (&*row.operation, row.bytes, row.verified));
        assert_eq!(Vec::from_iter(rows), [("barrier", Some(0), None), ("allreduce", Some(8), Some(true))]);
        assert_eq!(outcome.stdout.lines().count(), 3);
        for (line, row) in outcome.stdout.lines().skip(1).zip(&run.rows) {
            let cells = Vec::from_iter(line.split_whitespace());
            assert_eq!((cells[0], cells[1].parse()), (&*row.operation, Ok(ranks)));
            assert_close(cells[2].parse().unwrap(), row.mean_ns.unwrap() / 1e3, 0.001);
            assert_eq!((row.iterations, row.transport.as_deref()), (Some(7), Some(transport)));
        }
    }
}

#[test]
fn a_bad_count_is_refused() {
    assert_refused(job(TESTBARRIER, "--iters -1"), 2, "must not be negative");
}
