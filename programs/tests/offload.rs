//! offload's arguments, output and rows.

mod support;

use spmd_bench::counters::{CpuEvent, ProcessCounter};
use spmd_harness::scratch;
use spmd_record::Row;
use support::*;

const WAYS: [&str; 6] =
    ["send/server", "write/server", "read/server", "send/client", "write/client", "read/client"];

fn way(row: &Row) -> String {
    format!("{}/{}", row.operation, row.own["place"])
}

/// The numbers of `word: N` lines, which must be all that `stdout` has.
fn rounds(stdout: &str, word: &str) -> Vec<u64> {
    stdout.lines().map(|line| line.strip_prefix(&format!("{word}: ")).unwrap().parse().unwrap()).collect()
}

#[test]
fn each_way_prints_a_line_a_round() {
    for (name, flag) in WAYS.into_iter().zip(["-s", "-w", "-r"].repeat(2)) {
        let place = name.split_once('/').unwrap().1;
        let (outcome, run) = measured(job(OFFLOAD, &format!("{flag} -i 100 -c 7 -f {place} -m time")));
        let (times, [row]) = (rounds(&outcome.stdout, "time"), &run.rows[..]) else { panic!("{outcome:?}") };
        assert_eq!((times.len(), row.iterations, row.batch), (1000, Some(1000), Some(1)));
        assert_eq!(times.into_iter().max(), row.max_ns.map(|ns| ns as u64 / 1000));
        assert_eq!((way(row), row.rank, row.peer), (name.into(), 0, Some(1)));
        assert_eq!(row.bytes, Some(if place == "server" { 4 * 114 } else { 3200 }));
        assert_eq!(["function", "entries", "cost"].map(|column| &row.own[column]), ["primes", "100", "7"]);
        assert!(!outcome.stderr.contains("time"), "{outcome:?}");
    }
}

#[test]
fn not_even_a_path_brings_the_measures_word_into_a_note() {
    let folder = scratch();
    let job = job(OFFLOAD, "-s -i 1 -c 8 -f server -m time --rounds 5000 --csv runtime.csv");
    let outcome = job.dir(folder.path()).run();
    assert_eq!(rounds(&outcome.assert_success().stdout, "time").len(), 5000);
    assert!(outcome.stderr.contains("results are in run[t]ime.csv") && !outcome.stderr.contains("time"));
    assert!(folder.path().join("runtime.csv").exists());
}

#[test]
fn the_sweep_names_the_way_with_the_least_median() {
    for (options, entry_bytes) in [("--transport shm", 32), ("--transport mpi --function filter", 8)] {
        let arguments = format!("--sweep -i 64,4096 -c 2,64 --rounds 50 -m time {options}");
        let (outcome, run) = measured(job(OFFLOAD, &arguments));
        assert!(!outcome.stdout.contains("time"), "{outcome:?}");
        let lines: Vec<Vec<_>> = outcome.stdout.lines().map(|l| l.split_whitespace().collect()).collect();
        assert_eq!((&lines[1][2..8], lines.len(), run.rows.len()), (&WAYS[..], 6, 24));

        let tasks = [(64, 2), (64, 64), (4096, 2), (4096, 64)];
        for ((cells, rows), (entries, cost)) in lines[2..].iter().zip(run.rows.chunks(6)).zip(tasks) {
            assert_eq!(cells[..2], [entries.to_string(), cost.to_string()]);
            assert!(rows.iter().map(way).eq(WAYS));
            let input = entries * entry_bytes;
            assert!(rows.iter().map(|r| r.bytes.unwrap()).eq([[input / cost; 3], [input; 3]].concat()));
            for (cell, row) in cells[2..8].iter().zip(rows) {
                assert_close(cell.parse().unwrap(), row.median_ns.unwrap() / 1e3, 0.001);
            }
            let winner = rows.iter().find(|row| way(row) == cells[8]).unwrap();
            assert!(rows.iter().all(|row| winner.median_ns <= row.median_ns), "{outcome:?}");
        }
    }
}

#[test]
fn a_counter_is_reported_or_refused_with_the_reason() {
    for (word, event, column) in [
        ("cycles", CpuEvent::Cycles, "cycles"),
        ("instrs", CpuEvent::Instructions, "instructions"),
        ("cachemisses", CpuEvent::CacheMisses, "cache_misses"),
    ] {
        let job = job(OFFLOAD, &format!("-r -i 64 -c 64 -f client --rounds 9 -m {word}"));
        if let Err(reason) = ProcessCounter::open(event) {
            assert_refused(job, 1, &format!("cannot count {word}: {reason}"));
            continue;
        }
        let (outcome, run) = measured(job);
        let mut counts = rounds(&outcome.stdout, word);
        counts.sort_unstable();
        assert_close(run.rows[0].own[column].parse().unwrap(), counts[4] as f64, 1.0);
        assert!(!outcome.stderr.contains(word), "{outcome:?}");
    }
}

#[test]
fn bad_arguments_are_refused() {
    for (arguments, code, message) in [
        ("-s -w -i 8 -c 2 -f server", 2, "'-s' cannot be used with '-w'"),
        ("-i 8 -c 2 -f server", 2, "required arguments"),
        ("-s -i 8 -c 0 -f server", 2, "must be at least 1"),
        ("-s -i 8 -c 65 -f client", 2, "at most 64"),
        ("--sweep -i 64,8 -c 9 --function filter", 2, "at most 8"),
        ("-s -i 8,16 -c 2 -f server", 2, "use --sweep"),
        ("-s -i 1T -c 2 -f server", 1, "not enough memory"),
    ] {
        assert_refused(job(OFFLOAD, arguments), code, message);
    }
    assert_refused(job(OFFLOAD, "--sweep -i 8 -c 2").ranks(3), 2, "exactly 2 ranks");
}

/// Runs on the strict model of a NIC, which counts the requests of each rank.
#[cfg(feature = "verbs")]
#[test]
fn writes_and_reads_are_those_of_rdma() {
    let requests = |arguments: &str| {
        let sockets = scratch();
        let job = job(OFFLOAD, &format!("{arguments} -i 16 -c 2 --rounds 45 --transport verbs"));
        let (outcome, _) = measured(job.on_strict_nic(sockets.path()).env("STRICT_VERBS_COUNTS", "1"));
        ["write=", "read="].map(|kind| {
            let counts = outcome.stderr.split_whitespace().filter_map(|word| word.strip_prefix(kind));
            counts.map(|count| count.parse::<u64>().unwrap()).sum::<u64>()
        })
    };
    // 5 + 45 rounds and the check make 51. The runtime adds a few, to return credits and to flush.
    let one_a_round = |arguments: &str| requests(arguments).map(|count| count / 51);
    assert_eq!(one_a_round("-s -f server"), [0, 0]);
    for place in ["server", "client"] {
        assert_eq!(one_a_round(&format!("-w -f {place}")), [1, 0]);
        assert_eq!(one_a_round(&format!("-r -f {place}")), [0, 1]);
    }
}

#[test]
#[ignore = "depends on timing"]
fn the_time_grows_with_the_cost() {
    let job = job(OFFLOAD, "--sweep -i 64 -c 8,64,512 --rounds 50");
    let rows = measured(job).1.rows;
    for index in 0..WAYS.len() {
        let [low, middle, high] = [0, 6, 12].map(|first| rows[first + index].min_ns.unwrap());
        assert!(2.0 * low < middle && 10.0 * middle < high, "{}: {low}, {middle}, {high}", WAYS[index]);
    }
}
