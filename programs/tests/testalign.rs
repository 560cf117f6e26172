//! testalign's arguments, output and rows.

mod support;

use std::collections::BTreeSet;

use spmd_bench::platform::page_size;
use support::*;

fn throughput(line: &str) -> f64 {
    line.split_whitespace().nth(12).unwrap().parse().unwrap()
}

#[test]
fn rows_come_in_the_originals_order_and_form() {
    let mut expected = Vec::new();
    for handles in ["", "_nbi", "_nb"] {
        for alignment in (0..=page_size().ilog2()).map(|bit| 1 << bit) {
            expected.push((format!("put{handles}_bulk"), alignment));
            expected.push((format!("get{handles}_bulk"), alignment));
        }
    }
    for transport in ["shm", "mpi"] {
        let (outcome, run) = measured(job(TESTALIGN, "7 0 --transport").args([transport]));
        let lines: Vec<_> = outcome.stdout.lines().collect();
        assert_eq!([lines.len(), run.rows.len()], [expected.len(); 2]);
        assert_eq!(run.own_columns, ["alignment", "memory", "disturbed_host", "disturbed"]);

        for ((line, row), (name, alignment)) in lines.iter().zip(&run.rows).zip(&expected) {
            let rate = throughput(line);
            let form = format!(
                "Proc  0 - 32768 byte {alignment:5} byte aligned :       7 iters, \
                 throughput {rate:11.3} KB/sec ({name} throughput)"
            );
            assert_eq!(*line, form);
            assert_close(rate, row.bytes_per_s.unwrap() / 1024.0, 0.001);
            assert_eq!((&row.operation, row.bytes), (name, Some(32768)));
            assert_eq!((row.batch, row.iterations), (Some(7), Some(35)));
            assert_eq!(row.transport.as_deref(), Some(transport));
            assert_eq!(row.own["alignment"], alignment.to_string());
            assert_eq!(row.own["memory"], "heap");
        }
    }
}

#[test]
fn the_originals_flags_work() {
    for (arguments, memory, direction, iters) in [
        ("-out -in -m -p 0 1 --transport shm", "region", "put", 1000),
        ("-in -m -g 2 100001 --transport mpi", "region", "get", 2),
        ("-in -out -m -p -g 2 9", "heap", "get", 2),
    ] {
        let (outcome, run) = measured(job(TESTALIGN, arguments));
        assert_eq!(run.rows.len(), 3 * (page_size().ilog2() as usize + 1));
        for (line, row) in outcome.stdout.lines().zip(&run.rows) {
            let rate = throughput(line);
            assert!(line.contains(&format!(" {rate:11.6} MB/sec ({direction}_")));
            assert_close(rate, row.bytes_per_s.unwrap() / 1048576.0, 1e-6);
            assert_eq!((&*row.own["memory"], row.batch), (memory, Some(iters)));
        }
    }
}

#[test]
fn rank_0_reports_for_every_pair() {
    for (arguments, pairs) in [("-p 2 64", [(0, 1), (2, 3)]), ("-c -g 2 64", [(0, 2), (1, 3)])] {
        let (outcome, run) = measured(job(TESTALIGN, arguments).ranks(4));
        let found = run.rows.iter().map(|row| (row.rank, row.peer.unwrap()));
        assert_eq!(BTreeSet::from_iter(found), pairs.into());
        assert_eq!(outcome.stdout.lines().count(), run.rows.len());
        for (line, row) in outcome.stdout.lines().zip(&run.rows) {
            assert!(line.starts_with(&format!("Proc  {} - ", row.rank)));
        }
    }
}

#[test]
fn an_odd_rank_count_is_skipped() {
    for ranks in [1, 3] {
        assert_refused(job(TESTALIGN, "").ranks(ranks), 0, "even number of ranks");
    }
}

#[test]
fn bad_arguments_exit_with_1() {
    for (arguments, message) in [
        ("-x", "unexpected argument '-x'"),
        ("1 2 3", "unexpected argument '3'"),
        ("ten", "'ten' for '[ITERS]'"),
        ("10 -1", "must not be negative"),
        ("1 7E", "not enough memory"),
        ("18446744073709551615 8", "not enough memory"),
    ] {
        assert_refused(job(TESTALIGN, arguments), 1, message);
    }
}
