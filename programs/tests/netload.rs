//! netload's arguments, output and rows.

mod support;

use support::*;

#[test]
fn every_load_is_measured_on_any_number_of_ranks() {
    for (ranks, transport) in [(2, "shm"), (5, "shm"), (10, "mpi")] {
        let arguments = format!("--sizes 8,140001 --iters 3 --window 3 --shuffles 2 --transport {transport}");
        let (outcome, run) = measured(job(NETLOAD, &arguments).ranks(ranks));
        let mut expected =
            ["two_way", "many_pairs", "bisection", "bisection", "incast"].map(|load| [load; 2]).concat();
        expected.extend(["quiet_latency", "loaded_latency"].iter().filter(|_| ranks >= 4));
        assert_eq!(Vec::from_iter(run.rows.iter().map(|row| &*row.operation)), expected);
        assert_eq!(outcome.stderr.contains("so it is not measured"), ranks < 4);
        assert_eq!(outcome.stdout.lines().count(), 2 + expected.len());
        let incast = (3 / (ranks - 1)).max(1) * (ranks - 1);
        for row in &run.rows[..10] {
            let (messages, pairs) = match &*row.operation {
                "incast" => (incast, 1),
                "many_pairs" => (3, ranks / 2),
                _ => (6, ranks / 2),
            };
            assert_eq!(row.iterations, Some(3 * messages as u64), "{row:?}");
            assert_eq!([own(row, "memory"), own(row, "method")], ["heap", "osu"]);
            let total = own(row, "measured_total_bytes_per_s").parse().unwrap();
            assert_close(total, pairs as f64 * row.bytes_per_s.unwrap(), 1.0);
        }
        if let [quiet, loaded] = &run.rows[10..] {
            let ratio = loaded.p99_ns.unwrap() / quiet.p99_ns.unwrap();
            assert_close(own(loaded, "measured_p99_slowdown").parse().unwrap(), ratio, 0.0);
        }
    }
}

#[test]
fn bad_arguments_and_rank_counts_are_refused() {
    assert_refused(job(NETLOAD, "--window 0"), 2, "0 is not in 1..");
    assert_refused(job(NETLOAD, "--sizes 1P"), 1, "Lower --sizes");
    assert_refused(job(NETLOAD, "--operations congestion"), 2, "needs at least 4 ranks, but has 2");
    assert_refused(job(NETLOAD, "").ranks(1), 2, "at least 2 ranks");
}
