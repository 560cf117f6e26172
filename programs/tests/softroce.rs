//! The programs over RDMA verbs, between two guests. Emulation is slow, so the counts are small.
//! pingpong and testalign run in `faults`.

#![cfg(feature = "verbs")]

#[path = "softroce/faults.rs"]
mod faults;
#[path = "softroce/ports.rs"]
mod ports;
mod support;

use std::collections::BTreeSet;

use spmd_harness::{Job, Testbed, softroce};
use support::*;

fn on_guests(program: &str, arguments: &str) -> Job {
    job(program, arguments).on(Testbed::SoftRoce)
}

#[test]
fn the_programs_run_over_verbs_and_mixed_routes() {
    if softroce() {
        let broadcast = on_guests(PIPEBCAST, "--root 3 --sizes 16393 --iters 2").ranks(4);
        assert_measured_over(broadcast, "shm+verbs", 3);
        assert_measured_over(on_guests(PUTGET, "--sizes 8,5000 --iters 2"), "verbs", 15);
        assert_measured_over(on_guests(TESTBARRIER, "--iters 3"), "verbs", 2);
        let collectives = on_guests(COLLECTIVES, "--sizes 200 --iters 1").ranks(4);
        assert_measured_over(collectives, "shm+verbs", 11);
        let loads = on_guests(NETLOAD, "--sizes 20k --iters 1 --window 2 --shuffles 1").ranks(4);
        assert_measured_over(loads, "shm+verbs", 6);
        assert_measured_over(on_guests(OFFLOAD, "--sweep -i 512 -c 64 --rounds 2"), "verbs", 6);
    }
}

#[test]
fn linkscan_scans_the_link_and_reads_its_error_counters() {
    if !softroce() {
        return;
    }
    let (outcome, run) = measured(on_guests(LINKSCAN, "--size 20k --samples 3 --exit-zero"));
    let pairs = run.rows.iter().map(|row| (&*row.host, row.peer_host.as_deref(), row.transport.as_deref()));
    let both_ways = [("node0", Some("node1"), Some("verbs")), ("node1", Some("node0"), Some("verbs"))];
    assert_eq!((run.rows.len(), BTreeSet::from_iter(pairs)), (4, both_ways.into()));
    assert!(outcome.stdout.contains("covers: links over verbs, through rxe0:1 (Soft-RoCE)"), "{outcome:?}");
    let ports = run.sidecar.unwrap().port_errors;
    assert_eq!(Vec::from_iter(ports.iter().map(|port| &*port.host)), ["node0", "node1"]);
    assert!(ports.iter().all(|port| !port.before.is_empty() && port.before.keys().eq(port.after.keys())));
}

#[test]
#[ignore = "slow under emulation"]
fn linkscan_holds_the_link_to_a_share_of_its_rate() {
    if softroce() {
        // Soft-RoCE's own work takes a guest's only CPU, and a scan that sees that judges nothing.
        let hide_waits = r#"mount --bind /dev/null /proc/$$/task/$$/schedstat; exec "$@""#;
        let job = on_guests("unshare", "--mount sh -ec").args([hide_waits, "sh", LINKSCAN]);
        let (outcome, _) = recorded(job.args("--size 4k --samples 1 --min-bandwidth 90%".split(' ')));
        assert!(outcome.stdout.contains("slow: the whole machine"), "{outcome:?}");
        assert!(outcome.stdout.ends_with("\nverdict: fail\nexclude: node0,node1\n"), "{outcome:?}");
    }
}

#[test]
#[ignore = "slow under emulation"]
fn an_unknown_device_is_refused() {
    if softroce() {
        let job = on_guests(PINGPONG, "--transport verbs --device absent0");
        assert_refused(job, 1, "absent0");
    }
}
