//! Choosing among several devices, and proving the choice.

use spmd_harness::{on_guest, softroce};

use super::faults::{Change, REMOVE_RXE0, RESTORE_RXE0};
use super::on_guests;
use super::support::*;

/// Replaces a guest's device with `net0`, `net1` and so on. Each is on the guests' link if
/// `cabled`, and else active but leading nowhere.
fn devices(node: usize, cabled: &[bool]) -> Change {
    let (mut make, mut undo) = (REMOVE_RXE0.to_owned(), String::new());
    for (index, &cabled) in cabled.iter().enumerate() {
        let name = format!("net{index}");
        let kind = if cabled { "link eth0 type macvlan mode bridge" } else { "type dummy" };
        // Interfaces in one subnet must answer ARP only for themselves, and accept each other's packets.
        make += &format!(
            "; ip link add {name} {kind}; cd /proc/sys/net/ipv4/conf/{name}; echo 1 >arp_ignore; \
             echo 1 >accept_local; ip address add 10.0.2.{}{index}/24 dev {name}; ip link set {name} up; \
             rdma link add {name} type rxe netdev {name}",
            node + 1
        );
        undo += &format!("rdma link delete {name}; ip link delete {name}; ");
    }
    let ignore = |value| format!("echo {value} >/proc/sys/net/ipv4/conf/all/arp_ignore");
    let make = format!("{}; {make}; chmod a+rw /dev/infiniband/*", ignore(1));
    Change::new(node, &make, &format!("{undo}{}; {RESTORE_RXE0}", ignore(0)))
}

/// Runs two ranks on each guest. Returns the job's stderr, and the devices that each host used.
fn broadcast() -> (String, Vec<Vec<String>>) {
    let (outcome, run) = measured(on_guests(PIPEBCAST, "--root 3 --sizes 5000 --iters 1").ranks(4));
    assert!(run.rows.iter().all(|row| row.transport.as_deref() == Some("shm+verbs")), "{outcome:?}");
    let mut used = Vec::new();
    for host in run.sidecar.unwrap().hosts {
        let mut names = Vec::from_iter(host.devices.into_iter().map(|device| device.name));
        names.sort();
        used.push(names);
    }
    (outcome.stderr, used)
}

#[test]
fn ranks_spread_over_the_ports_that_work_unless_a_device_is_named() {
    if !softroce() {
        return;
    }
    // In whichever order they are listed, the first leads nowhere.
    let _devices = [devices(0, &[true, true]), devices(1, &[false, true, true, false])];
    let (stderr, used) = broadcast();
    assert_eq!(used, [["net0", "net1"], ["net1", "net2"]], "{stderr}");
    assert_eq!(stderr.matches("on node1: warning: using net").count(), 1, "{stderr}");

    let outcome = on_guests(PINGPONG, "--device net0 --no-csv").run();
    let ends =
        ["net0:1 (GID", "10.0.2.10) of rank 0 on node0 does not reach", "10.0.2.20) of rank 1 on node1"];
    assert_failed(&outcome, &[&ends[..], &["never replaced", "SPMD_DEVICE"]].concat());
}

#[test]
#[ignore = "slow, and make test covers the spread after a search"]
fn ranks_spread_over_two_healthy_devices_in_silence() {
    if softroce() {
        let _devices = [0, 1].map(|node| devices(node, &[true, true]));
        let (stderr, used) = broadcast();
        assert_eq!(used, [["net0", "net1"]; 2], "{stderr}");
        assert!(!stderr.contains("warning: using"), "{stderr}");
    }
}

#[test]
#[ignore = "slow, and make test covers ports that lead nowhere"]
fn ranks_keep_to_one_of_two_separate_networks() {
    if softroce() {
        let add = "rdma link add rxe1 type rxe netdev eth1; chmod a+rw /dev/infiniband/*";
        let _second = [0, 1].map(|node| Change::new(node, add, "rdma link delete rxe1"));
        let (stderr, used) = broadcast();
        assert!(used[0].len() == 1 && used[0] == used[1], "{used:?} {stderr}");
        assert!(stderr.contains("warning: using rxe"), "{stderr}");
    }
}

/// ARP is answered, so the connection is made, and only the probe can tell.
#[test]
fn a_network_that_drops_rdma_names_both_ends() {
    if !softroce() {
        return;
    }
    let drop = "nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; \
                add rule ip wall in udp dport 4791 counter drop'";
    let _wall = Change::new(1, drop, "nft delete table ip wall");
    let outcome = on_guests(PINGPONG, "--timeout 20 --no-csv").run();
    let ends = ["rxe0:1 (GID", "10.0.0.1) of rank 0 on node0 does not reach", "10.0.0.2) of rank 1 on node1"];
    assert_failed(&outcome, &[&ends[..], &["no other ports", "SPMD_TRANSPORT=mpi"]].concat());
    assert!(!on_guest(1, "nft list table ip wall").stdout.contains("packets 0 "), "no probe was sent");
}
