//! `SPMD_PROFILE`.

use std::fs;
use std::path::Path;

use spmd_harness::{Job, scratch};

const SLOW_RANK: &str = env!("CARGO_BIN_EXE_example-slow-rank");

fn rows(file: &Path) -> Vec<Vec<String>> {
    let text = fs::read_to_string(file).unwrap();
    assert!(text.starts_with("site,call,ranks,calls,bytes,min_s,mean_s,max_s,slowest_rank\n"), "{text}");
    text.lines().skip(1).map(|line| line.split(',').map(String::from).collect()).collect()
}

#[test]
fn the_top_row_is_the_call_that_waits_for_the_slow_rank() {
    spmd_harness::alone();
    let folder = scratch();
    let outcome = Job::new(SLOW_RANK).ranks(5).dir(folder.path()).env("SPMD_PROFILE", "p.csv").run();
    let stderr = &outcome.assert_success().stderr;
    let rows = rows(&folder.path().join("p.csv"));
    let (top, outside) = (&rows[0], &rows[rows.len() - 1]);
    let line = include_str!("../../../examples/slow_rank.rs")
        .lines()
        .position(|line| line.contains(".allreduce("))
        .unwrap()
        + 1;
    assert!(top[0].ends_with(&format!("slow_rank.rs:{line}")), "{rows:?}");
    assert_eq!([&top[1..5], &top[8..]].concat(), ["allreduce", "5", "100", "800000", "2"], "{rows:?}");
    assert_eq!([&outside[..3], &outside[8..]].concat(), ["", "outside", "5", "2"], "{rows:?}");
    let [least, mean, most] = [5, 6, 7].map(|column| top[column].parse::<f64>().unwrap());
    assert!(least < mean && mean < most && outside[7].parse::<f64>().unwrap() >= 0.6, "{rows:?}");
    assert!(rows.len() == 4 && stderr.lines().nth(2).unwrap().contains("allreduce"), "{stderr}");
}

#[test]
fn every_call_is_profiled_at_its_place_in_the_program() {
    let folder = scratch();
    let job =
        Job::new(env!("CARGO_BIN_EXE_conformance")).ranks(3).dir(folder.path()).env("SPMD_PROFILE", "p.csv");
    job.args("--routes shm --scratch . --effort brief random scopes owned".split(' ')).run().assert_success();
    let rows = rows(&folder.path().join("p.csv"));
    for row in &rows[..rows.len() - 1] {
        assert!(row[0].contains("conformance/src/") && row[3] != "0", "{row:?}");
    }
    let calls = "send recv put get scope wait wait_any exchange exclusive split send_owned recv_vec scatterv wait_until run";
    calls.split(' ').for_each(|call| assert!(rows.iter().any(|row| row[1] == call), "no {call}"));
}

#[test]
fn a_file_that_cannot_be_written_is_refused_at_the_start() {
    let folder = scratch();
    for file in ["absent/p.csv", "."] {
        let outcome = Job::new(env!("CARGO_BIN_EXE_example-hello"))
            .dir(folder.path())
            .env("SPMD_PROFILE", file)
            .ending_at_once()
            .run();
        assert_eq!(outcome.stderr.matches("cannot write the profile").count(), 1, "{outcome:?}");
        assert!(outcome.code == Some(2) && !outcome.stdout.contains("heard"), "{outcome:?}");
    }
}

#[test]
fn a_full_disk_fails_the_job_and_the_top_rows_are_still_shown() {
    let outcome =
        Job::new(env!("CARGO_BIN_EXE_example-hello")).env("SPMD_PROFILE", "/dev/full").ending_at_once().run();
    let says_it = outcome.stderr.contains("cannot write the profile") && outcome.stderr.contains("barrier");
    assert!(outcome.code == Some(1) && says_it, "{outcome:?}");
}

#[test]
fn a_failed_job_leaves_an_older_profile_and_no_new_one() {
    let folder = scratch();
    fs::write(folder.path().join("old.csv"), "older").unwrap();
    for file in ["old.csv", "new.csv"] {
        let job = Job::new(env!("CARGO_BIN_EXE_hangs")).args(["mismatch"]).dir(folder.path());
        assert_ne!(job.env("SPMD_PROFILE", file).ending_at_once().run().code, Some(0));
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(folder.path().join("old.csv")).unwrap(), "older");
}
