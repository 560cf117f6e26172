//! pipebcast's arguments, trees and rows.

mod support;

use support::*;

#[test]
fn by_default_all_topologies_run_from_rank_0() {
    let (outcome, run) = measured(job(PIPEBCAST, "--sizes 8,100k --iters 3"));
    assert_eq!(
        run.own_columns,
        ["topology", "pipe_bytes", "root", "concurrent", "disturbed_host", "disturbed"]
    );
    let plans = run.rows.iter().map(|row| [&row.own["topology"], &row.own["pipe_bytes"]]);
    let (hypercube, linear) = (["hypercube", "8196"], ["linear", "8196"]);
    // Between two ranks the runtime sends a message whole.
    assert_eq!(
        Vec::from_iter(plans),
        [hypercube, hypercube, linear, linear, ["auto", "8"], ["auto", "102400"]]
    );
    assert_eq!(outcome.stdout.lines().count(), 7);
    for (line, row) in outcome.stdout.lines().skip(1).zip(&run.rows) {
        let cells = Vec::from_iter(line.split_whitespace());
        assert_eq!(cells[..3], [&row.own["topology"], &row.own["pipe_bytes"], "0"]);
        assert_eq!(cells[3].parse().ok(), row.bytes);
        assert_close(cells[4].parse().unwrap(), row.mean_ns.unwrap() / 1e3, 0.01);
        assert_close(cells[5].parse().unwrap(), row.bytes_per_s.unwrap() / 1e6, 0.01);
        assert_eq!([&row.operation, &row.own["root"], &row.own["concurrent"]], ["broadcast", "0", "false"]);
        assert_eq!((row.iterations, row.peer), (Some(3), None));
    }
}

#[test]
fn each_root_and_pipe_gets_a_row_but_auto_ignores_the_pipe() {
    for transport in ["shm", "mpi"] {
        let arguments = "--topology linear,auto --pipe 100,1k --root all --sizes 2049 --iters 2 --transport";
        let rows =
            assert_measured_over(job(PIPEBCAST, arguments).args([transport]).ranks(3), transport, 9).rows;
        assert!(rows.iter().map(|row| &row.own["root"]).eq(["0", "1", "2"].repeat(3)));
        assert!(rows.iter().step_by(3).map(|row| &row.own["pipe_bytes"]).eq(["100", "1024", "131072"]));
    }
}

#[test]
fn concurrent_rows_are_marked_and_have_no_root() {
    for (transport, ranks) in [("shm", 3), ("mpi", 3), ("shm", 1)] {
        let arguments = "--concurrent --sizes 0,16391,16393 --iters 2 --transport";
        let rows = measured(job(PIPEBCAST, arguments).args([transport]).ranks(ranks)).1.rows;
        assert_eq!(rows.len(), 9);
        assert!(rows.iter().all(|row| row.own["concurrent"] == "true" && !row.own.contains_key("root")));
    }
}

#[test]
fn show_tree_prints_the_senders_and_leaves_no_file() {
    for (arguments, ranks, trees) in [
        ("--topology hypercube --root 3", 6, "3: 5 1 2\n5: 4\n1: 0\n"),
        (
            "--root 1 --sizes 8,9,1M",
            3,
            "# hypercube, root 1\n1: 2 0\n# linear, root 1\n1: 2\n2: 0\n\
             # auto, root 1, 8 bytes\n1: 0\n0: 2\n",
        ),
    ] {
        let job = job(PIPEBCAST, &format!("--show-tree {arguments}"));
        assert_eq!(unrecorded(job.ranks(ranks)).assert_success().stdout, trees);
    }
}

#[test]
fn bad_arguments_are_refused() {
    for (arguments, code, message) in [
        ("--root 2", 2, "--root 2 is not a rank"),
        ("--root -1", 2, "expected a rank or `all`"),
        ("--pipe 8,0", 2, "at least 1 byte"),
        ("--topology ring", 2, "'ring'"),
        ("--concurrent --root 1", 2, "cannot be used with"),
        ("--concurrent --sizes 1P", 1, "its ranks need 6.0 PiB"),
    ] {
        assert_refused(job(PIPEBCAST, arguments), code, message);
    }
}
