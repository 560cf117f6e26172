//! pingpong's arguments, output and rows.

mod support;

use support::steal::StealWatch;
use support::*;

const HEADER: &str = "#bytes\t\tusec\t\tMB/sec";

#[test]
fn the_sweep_prints_what_it_records() {
    for transport in ["shm", "mpi"] {
        let (outcome, run) = measured(job(PINGPONG, "37 20 --transport").args([transport]));
        let lines: Vec<_> = outcome.stdout.lines().collect();
        assert_eq!((lines[0], lines.len()), (HEADER, 6));
        assert_eq!(run.own_columns, ["memory", "touch", "disturbed_host", "disturbed"]);
        assert_eq!(run.rows.len(), 5);

        for ((line, row), bytes) in lines[1..].iter().zip(&run.rows).zip([1, 2, 4, 8, 16]) {
            let numbers: Vec<f64> = line.split("\t\t").map(|n| n.parse().unwrap()).collect();
            let (usec, mb_per_s) = (numbers[1], numbers[2]);
            assert_eq!(*line, format!("{bytes}\t\t{usec:.2}\t\t{mb_per_s:.2}"));
            assert_close(usec, row.mean_ns.unwrap() / 1e3, 0.01);
            assert_close(mb_per_s, row.bytes_per_s.unwrap() / 1048576.0, 0.01);
            assert_eq!((row.bytes, row.iterations), (Some(bytes), Some(37)));
            assert_eq!((row.ranks, row.rank, row.peer), (2, 0, Some(1)));
            assert_eq!(row.operation, "send_recv");
            assert_eq!(row.transport.as_deref(), Some(transport));
            assert_eq!([&row.own["memory"], &row.own["touch"]], ["heap", "false"]);
        }
    }
}

#[test]
fn any_third_argument_selects_non_blocking_calls() {
    for arguments in ["1 2 0 --transport shm", "1 2 a b --transport mpi"] {
        let (outcome, run) = measured(job(PINGPONG, arguments));
        assert!(outcome.stdout.lines().take(2).eq(["Use iRCCE mode", HEADER]));
        assert!(run.rows.iter().map(|r| &r.operation).eq(["isend_irecv"; 2]));
    }
}

#[test]
fn the_switches_work_at_any_size() {
    let switches = "--memory buffer --touch --separate-buffers --no-warm-cache";
    for mode in ["--transport shm", "--transport mpi", "1 x --transport shm"] {
        let arguments = format!("3 {mode} {switches} --sizes 4k,0,1000001");
        let rows = measured(job(PINGPONG, &arguments)).1.rows;
        assert!(rows.iter().map(|r| r.bytes.unwrap()).eq([4096, 0, 1000001]));
        for row in rows {
            assert_eq!([&row.own["memory"], &row.own["touch"]], ["buffer", "true"]);
            assert_eq!(row.iterations, Some(3));
        }
    }
}

#[test]
fn the_default_sweep_ends_at_one_mebibyte() {
    let rows = measured(job(PINGPONG, "2")).1.rows;
    assert_eq!((rows.len(), rows[20].bytes), (21, Some(1 << 20)));
}

#[test]
fn bad_arguments_exit_with_255() {
    for (arguments, message) in [
        ("0", "'0' for '[ROUNDS]': must be at least 1"),
        ("-5", "'-5' for '[ROUNDS]': must not be negative"),
        ("10 junk", "'junk' for '[MAXLEN]'"),
        ("10 65M", "from 1 byte to 64 MiB"),
        ("--sizes 8,99999999999T", "too large"),
        ("--transport pigeon", "'pigeon'"),
    ] {
        assert_refused(job(PINGPONG, arguments), 255, message);
    }
}

#[test]
fn a_wrong_rank_count_exits_with_255() {
    for ranks in [1, 3] {
        assert_refused(job(PINGPONG, "").ranks(ranks), 255, "exactly 2 ranks");
    }
}

#[test]
#[ignore = "needs an idle machine"]
fn ten_real_launches_split_in_two_show_no_regression() {
    let (folder, watch) = (spmd_harness::scratch(), StealWatch::start());
    for side in ["even", "odd"].repeat(5) {
        job(PINGPONG, "1000").env("SPMD_RESULTS", side).dir(folder.path()).run().assert_success();
    }
    let mut compare = std::process::Command::new(report_program());
    let output = compare.args(["compare", "even", "odd"]).current_dir(folder.path()).output().unwrap();
    let table = String::from_utf8_lossy(&output.stdout);
    assert_eq!(table.matches("\n  send_recv ").count(), 21, "{table}");
    // Five launches a side may leave rows too noisy to judge, but must not make one worse.
    watch.assert(matches!(output.status.code(), Some(0 | 3)) && table.contains(" 0 worse,"), &table);
    if table.contains(" 0 same,") {
        spmd_harness::skip(&format!("every row was too noisy to judge:\n{table}"));
    }
}
