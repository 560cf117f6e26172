//! putget's arguments, output and rows.

mod support;

use support::*;

#[test]
fn every_operation_is_measured_at_every_size() {
    for (transport, memory) in [("shm", "heap"), ("shm", "buffer"), ("mpi", "heap")] {
        let arguments = format!("--sizes 0,8,70001 --iters 65 --transport {transport} --memory {memory}");
        let (outcome, run) = measured(job(PUTGET, &arguments));
        let operations = [
            ("put", 65),
            ("put_quiet", 65),
            ("get", 65),
            ("put_pingpong", 65),
            ("put_nb", 128),
            ("get_nb", 128),
            ("send_nb", 128),
        ];
        let mut expected = [0, 8, 70001].map(|bytes| operations.map(|(name, n)| (name, bytes, n))).concat();
        expected.push(("fetch_add", 8, 65));
        let rows = run.rows.iter().map(|row| (&*row.operation, row.bytes.unwrap(), row.iterations.unwrap()));
        assert_eq!(Vec::from_iter(rows), expected);

        assert_eq!(outcome.stdout.lines().count(), 1 + expected.len());
        for (line, row) in outcome.stdout.lines().skip(1).zip(&run.rows) {
            let cells = Vec::from_iter(line.split_whitespace());
            assert_eq!((cells[0], cells[1].parse().ok()), (&*row.operation, row.bytes));
            assert_close(cells[2].parse().unwrap(), row.mean_ns.unwrap() / 1e3, 0.0001);
            assert_close(cells[3].parse().unwrap(), row.bytes_per_s.unwrap() / 1e6, 0.01);
            assert_eq!((row.rank, row.peer, row.transport.as_deref()), (0, Some(1), Some(transport)));
            assert_eq!(own(row, "method") == "osu", row.operation.ends_with("_nb"));
            assert_eq!(own(row, "memory"), if row.operation == "fetch_add" { "" } else { memory });
        }
    }
}

#[test]
fn a_window_is_chosen_and_its_overlap_measured() {
    let (outcome, run) = measured(job(PUTGET, "--sizes 200k --iters 7 --window 3 --overlap --one-place"));
    let rows =
        run.rows[4..10].iter().map(|row| (&*row.operation, row.iterations.unwrap(), own(row, "window")));
    let names = ["put_nb", "put_work", "get_nb", "get_work", "send_nb", "send_work"];
    assert_eq!(Vec::from_iter(rows), names.map(|name| (name, 9, "3")));
    for pair in run.rows[4..10].chunks(2) {
        assert!(pair[1].min_ns >= pair[0].median_ns, "the work lasts as long as the transfer: {pair:?}");
        assert!((0.0..=1.0).contains(&own(&pair[1], "measured_overlap").parse::<f64>().unwrap()));
    }
    assert_eq!(outcome.stdout.lines().filter(|line| line.ends_with('%')).count(), 3);
}

#[test]
fn bad_arguments_and_rank_counts_are_refused() {
    assert_refused(job(PUTGET, "--iters 0"), 2, "must be at least 1");
    assert_refused(job(PUTGET, "--sizes 1P"), 1, "its ranks need 256.0 PiB");
    assert_refused(job(PUTGET, "").ranks(3), 2, "exactly 2 ranks");
}
