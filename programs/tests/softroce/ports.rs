//! Choosing among several devices, and proving the choice.

use spmd_harness::{Change, PacketLoss, on_guest, softroce};

use super::faults::{REMOVE_RXE0, RESTORE_RXE0};
use super::on_guests;
use super::support::*;

/// Replaces a guest's device with `net0`, `net1` and so on. Each is on the guests' link if
/// `cabled`, and else active but leading nowhere.
fn devices(node: usize, cabled: &[bool]) -> Change {
    // Starting a program is slow under emulation, so each gets all its commands at once.
    let batch = |program: &str, line: &dyn Fn(usize) -> String| {
        let lines = Vec::from_iter((0..cabled.len()).map(line)).join("\n");
        format!("echo '{lines}' | {program} -b -")
    };
    let interfaces = batch("ip", &|n| {
        let kind = if cabled[n] { "link eth0 type macvlan mode bridge" } else { "type dummy" };
        format!("link add net{n} up {kind}\naddress add 10.0.2.{}{n}/24 dev net{n}", node + 1)
    });
    let add = batch("rdma", &|n| format!("link add net{n} type rxe netdev net{n}"));
    // Interfaces in one subnet must answer ARP only for themselves, and accept each other's packets.
    let share =
        |on| format!("cd /proc/sys/net/ipv4/conf/all; echo {on} >arp_ignore; echo {on} >accept_local");
    let [unlink, delete] = ["rdma", "ip"].map(|program| batch(program, &|n| format!("link delete net{n}")));
    Change::new(
        node,
        &format!("{REMOVE_RXE0}; {}; {interfaces}; {add}; chmod a+rw /dev/infiniband/*", share(1)),
        &format!("{unlink}; {delete}; {}; {RESTORE_RXE0}", share(0)),
    )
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
#[ignore = "slow under emulation"]
fn ranks_spread_over_the_ports_that_work() {
    if !softroce() {
        return;
    }
    // In whichever order they are listed, the first leads nowhere.
    let _devices = [devices(0, &[true, true]), devices(1, &[false, true, true, false])];
    let (stderr, used) = broadcast();
    assert_eq!(used, [["net0", "net1"], ["net1", "net2"]], "{stderr}");
    assert_eq!(stderr.matches("on node1: warning: using net").count(), 1, "{stderr}");
}

#[test]
#[ignore = "slow, and a unit test shows that a named device has no alternative"]
fn a_named_device_is_never_replaced() {
    if !softroce() {
        return;
    }
    let _devices = [devices(0, &[true]), devices(1, &[false, true])];
    let outcome = on_guests(PINGPONG, "--device net0 --no-csv").run();
    let ends =
        ["net0:1 (GID", "10.0.2.10) of rank 0 on node0 does not reach", "10.0.2.20) of rank 1 on node1"];
    assert_failed(&outcome, &[&ends[..], &["never replaced", "SPMD_DEVICE"]].concat());
}

#[test]
#[ignore = "slow under emulation"]
fn ranks_spread_over_two_healthy_devices_in_silence() {
    if softroce() {
        let _devices = [0, 1].map(|node| devices(node, &[true, true]));
        let (stderr, used) = broadcast();
        assert_eq!(used, [["net0", "net1"]; 2], "{stderr}");
        assert!(!stderr.contains("warning: using"), "{stderr}");
    }
}

#[test]
#[ignore = "slow under emulation"]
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
    let wall = PacketLoss::new(1, "");
    let outcome = on_guests(PINGPONG, "--timeout 20 --no-csv").run();
    let ends = ["rxe0:1 (GID", "10.0.0.1) of rank 0 on node0 does not reach", "10.0.0.2) of rank 1 on node1"];
    assert_failed(&outcome, &[&ends[..], &["no other ports", "SPMD_TRANSPORT=mpi"]].concat());
    assert!(wall.count() > 0, "no probe was sent");
}

#[test]
#[ignore = "slow under emulation"]
fn acceptance_scans_each_port() {
    if !softroce() {
        return;
    }
    let add = "rdma link add rxe1 type rxe netdev eth1; chmod a+rw /dev/infiniband/*";
    let _second = [0, 1].map(|node| Change::new(node, add, "rdma link delete rxe1"));
    let (folder, programs) = (spmd_harness::scratch(), report_program().with_file_name(""));
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("site.sh", &format!("PROGRAMS={programs:?} {}", site::ONLY_SCAN));
    write("hosts", "node0\nnode1\n");
    write("limits", "latency <= 1s\nbandwidth >= 1kB/s\nport_errors <= 1000000\n");
    let job = "acceptance --hostfile hosts --limits limits --with 'linkscan --size 4k --samples 1'";
    let said =
        on_guest(0, &format!("cd {:?} && SPMD_SITE=site.sh {}/job {job}", folder.path(), site::LAUNCH))
            .stdout;
    let verdict = said.split("=== verdict").nth(1).expect(&said);
    for part in ["verbs, through rxe0:1", "verbs, through rxe1:1", "met: port_errors", "verdict: not judged"]
    {
        assert!(verdict.contains(part) && !verdict.contains("was not scanned"), "{said}");
    }
}
