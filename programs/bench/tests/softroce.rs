//! The programs over RDMA verbs, between two guests. Emulation is slow, so the counts are small.

#![cfg(feature = "verbs")]

mod support;

use std::time::Duration;

use spmd_harness::{Bed, Job, softroce};
use support::{OFFLOAD, PINGPONG, PIPEBCAST, PUTGET, TESTALIGN, TESTBARRIER, assert_refused, job, measured};

fn on_guests(program: &str, arguments: &str) -> Job {
    // On a busy host the guests crawl.
    let limit = Duration::from_secs(600);
    job(program, arguments).on(Bed::SoftRoce).limit(limit)
}

#[test]
fn pingpong_runs_over_verbs() {
    if !softroce() {
        return;
    }
    for mode in ["", "1 nonblocking --memory buffer --touch"] {
        let arguments = format!("3 {mode} --sizes 1,4k,300000");
        let (outcome, run) = measured(on_guests(PINGPONG, &arguments));
        assert!(outcome.stderr.contains("Soft-RoCE"), "{outcome:?}");
        assert_eq!(run.rows.len(), 3);
        for row in &run.rows {
            assert_eq!(row.transport.as_deref(), Some("verbs"));
            assert_ne!(row.peer_host.as_ref().unwrap(), &row.host);
        }
        let hosts = run.sidecar.unwrap().hosts;
        assert_eq!(hosts.len(), 2);
        for host in hosts {
            assert!(host.devices[0].soft_roce && host.devices[0].mtu >= 256);
        }
    }
}

#[test]
fn testalign_runs_over_verbs() {
    if !softroce() {
        return;
    }
    for (arguments, ranks) in [("2 5000", 2), ("-in -c -g 2 100", 4)] {
        let job = on_guests(TESTALIGN, arguments).ranks(ranks);
        let rows = measured(job).1.rows;
        assert_eq!(rows.len(), 78);
        assert!(rows.iter().all(|r| r.transport.as_deref() == Some("verbs")));
    }
}

/// Runs a job whose `rows` rows must all have used `transport`.
#[track_caller]
fn assert_measured_over(job: Job, transport: &str, rows: usize) {
    let used = measured(job).1.rows.into_iter().map(|row| row.transport.unwrap());
    assert_eq!(Vec::from_iter(used), vec![transport; rows]);
}

#[test]
fn pipebcast_runs_over_mixed_routes() {
    if softroce() {
        let job = on_guests(PIPEBCAST, "--root 3 --sizes 16393 --iters 2").ranks(4);
        assert_measured_over(job, "shm+verbs", 3);
    }
}

#[test]
fn putget_runs_over_verbs() {
    if softroce() {
        assert_measured_over(on_guests(PUTGET, "--sizes 8,5000 --iters 2"), "verbs", 11);
    }
}

#[test]
fn testbarrier_runs_over_verbs() {
    if softroce() {
        assert_measured_over(on_guests(TESTBARRIER, "--iters 3"), "verbs", 2);
    }
}

#[test]
fn offload_runs_all_six_ways_over_verbs() {
    if softroce() {
        assert_measured_over(on_guests(OFFLOAD, "--sweep -i 512 -c 64 --rounds 2"), "verbs", 6);
    }
}

#[test]
fn an_unknown_device_is_refused() {
    if softroce() {
        let job = on_guests(PINGPONG, "--transport verbs --device absent0");
        assert_refused(job, 1, "absent0");
    }
}
