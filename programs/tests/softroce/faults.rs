//! What goes wrong with RDMA. A launch is slow, so those that must work combine their faults.

use spmd_harness::{Change, Job, PacketLoss, scratch, softroce};

use super::on_guests;
use super::support::*;

pub const REMOVE_RXE0: &str = "rdma link delete rxe0";
pub const RESTORE_RXE0: &str = "[ -e /sys/class/infiniband/rxe0 ] || rdma link add rxe0 type rxe netdev eth0; \
                            chmod a+rw /dev/infiniband/*";

/// Without its capabilities, root is held to the limit like any user, yet can still read the checkout.
fn with_memlock(soft_and_hard: &str, program: &str, arguments: &str) -> Job {
    let words = format!("--memlock={soft_and_hard} setpriv --bounding-set -all --inh-caps -all");
    on_guests("prlimit", &words).args([program]).args(arguments.split_whitespace())
}

/// 64 KiB is too little to start with, so it has to be raised.
const WITHIN_8_MIB: &str = "65536:8388608";

#[test]
fn pingpong_works_within_8_mib() {
    if !softroce() {
        return;
    }
    let (outcome, run) = measured(with_memlock(WITHIN_8_MIB, PINGPONG, "1 --sizes 1,4k,300000,6M"));
    assert!(outcome.stderr.contains("Soft-RoCE"), "{outcome:?}");
    assert_stopped(&outcome, 0, "rank 1 on node1: warning: large transfers are copied");
    assert_eq!(run.rows.len(), 4);
    for row in &run.rows {
        assert_eq!(row.transport.as_deref(), Some("verbs"));
        assert_ne!(row.peer_host.as_ref().unwrap(), &row.host);
    }
    let hosts = run.sidecar.unwrap().hosts;
    assert!(hosts.len() == 2 && hosts.iter().all(|host| host.devices[0].soft_roce), "{hosts:?}");
}

#[test]
#[ignore = "slow under emulation"]
fn testalign_works_within_8_mib() {
    if softroce() {
        assert_measured_over(with_memlock(WITHIN_8_MIB, TESTALIGN, "1"), "verbs", 78);
    }
}

#[test]
fn a_low_hard_memlock_limit_gives_the_remedy() {
    if softroce() {
        let outcome = with_memlock("65536:65536", PINGPONG, "--transport verbs --no-csv").run();
        assert_failed(
            &outcome,
            &["rank 0 on node0: ", "locked-memory limit is 64 KiB", "ulimit -l unlimited"],
        );
    }
}

fn lose_one_packet_in_100() -> PacketLoss {
    PacketLoss::new(1, "numgen inc mod 100 == 50")
}

/// Few and short messages: a loss can cost a timeout of 4 s, and Soft-RoCE in Linux 6.1 can repeat
/// packets when it resends many.
#[test]
#[ignore = "slow under emulation"]
fn different_mtus_a_dead_first_device_and_packet_loss_work() {
    if !softroce() {
        return;
    }
    let add_dead = "ip link add dead type dummy; rdma link add dead0 type rxe netdev dead";
    let remove_dead = "rdma link delete dead0; ip link delete dead";
    // The hosts add their devices in opposite orders, so one of them lists the dead one first.
    let _node0 = Change::new(
        0,
        &format!("{REMOVE_RXE0}; {add_dead}; {RESTORE_RXE0}"),
        &format!("{remove_dead}; {RESTORE_RXE0}"),
    );
    let _node1 = Change::new(
        1,
        &format!("{add_dead}; ip link set eth0 mtu 1500"),
        &format!("{remove_dead}; ip link set eth0 mtu 9000"),
    );
    let loss = lose_one_packet_in_100();

    let job = on_guests(PINGPONG, "5 1 nonblocking --memory buffer --touch --sizes 1,4k");
    let run = assert_measured_over(job, "verbs", 2);
    let mtus = run.sidecar.unwrap().hosts.into_iter().map(|host| host.devices[0].mtu);
    assert_eq!(Vec::from_iter(mtus), [4096, 1024]);
    assert!(loss.count() > 0);
}

#[test]
#[ignore = "slow: each loss can cost 4 s"]
fn long_messages_puts_and_gets_survive_packet_loss() {
    if softroce() {
        let loss = lose_one_packet_in_100();
        assert_measured_over(on_guests(PINGPONG, "3 --sizes 100000,1M"), "verbs", 2);
        assert_measured_over(on_guests(TESTALIGN, "1"), "verbs", 78);
        assert!(loss.count() > 0);
    }
}

#[test]
#[ignore = "slow under emulation"]
fn the_timeout_names_the_peer_behind_a_cut_link() {
    if !softroce() {
        return;
    }
    let folder = scratch();
    // The second size would take many minutes.
    let job = on_guests(PINGPONG, "300 --sizes 1,32M --timeout 5 --csv run.csv");
    let mut running = job.dir(folder.path()).spawn();
    running.wait_for("\n1\t\t");
    let _cut = PacketLoss::new(1, "");
    let outcome = running.wait();
    // Either end may notice first.
    let (waiter, peer) = if outcome.stderr.contains("rank 0 on node0: timed out") { (0, 1) } else { (1, 0) };
    let (who, wait) = (format!("rank {waiter} on node{waiter}: "), format!("waiting for rank {peer} in "));
    assert_failed(&outcome, &[&who, &wait, "its link is cut", "raise the timeout"]);
    assert_eq!(assert_unfinished(&folder.path().join("run.csv")), 1);
}

#[test]
#[ignore = "slow under emulation"]
fn a_wrong_gid_index_is_refused() {
    if softroce() {
        let outcome = on_guests(PINGPONG, "--gid-index 200 --no-csv").run();
        assert_failed(&outcome, &["rank 0 on node0: ", "rxe0:1 has no GID at index 200", "ibv_devinfo -v"]);
    }
}

#[test]
fn with_a_device_on_one_host_auto_falls_back_verbs_fails_and_the_doctor_says_why() {
    if !softroce() {
        return;
    }
    let _removed = Change::new(1, REMOVE_RXE0, RESTORE_RXE0);
    let (outcome, run) = measured(on_guests(PINGPONG, "1 1"));
    let warning =
        "rank 1 on node1: warning: falling back to MPI between hosts, because this host has no RDMA";
    assert_stopped(&outcome, 0, warning);
    assert_eq!(run.rows[0].transport.as_deref(), Some("mpi"));

    let outcome = on_guests(PINGPONG, "--transport verbs --no-csv").run();
    assert_failed(&outcome, &["rank 1 on node1: cannot use verbs", "no RDMA device", "ibv_devices"]);

    let outcome = on_guests(DOCTOR, "").run();
    assert_stopped(&outcome, 1, "there are problems on");
    let (node1, node0) = outcome.stdout.split_once("\nnode0").expect("node0 is not listed after node1");
    assert!(node1.contains("PROBLEM") && !node0.contains("PROBLEM"), "{outcome:?}");
    assert!(node0.contains("rxe0:1 (chosen): active, Ethernet") && node0.contains("MTU 4096"), "{outcome:?}");
}
