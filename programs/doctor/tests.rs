use spmd_record::Binding;

use crate::facts::{Host, Port, by_host};
use crate::findings::Severity::{self, Problem, Warning};
use crate::findings::diagnose;
use crate::pcie::Link;
use crate::report;

const X16: Link = Link { lanes: 16, gigatransfers: 16.0 };

type Fault = fn(&mut Host);

fn healthy(number: usize) -> Host {
    let mut binding = Binding::default();
    (binding.rank, binding.cpus) = (number, vec![0, 1, 2, 5]);
    let port = Port {
        name: "mlx5_0:1".into(),
        active: true,
        link_layer: "Ethernet".into(),
        gbit_per_s: Some(100.0),
        mtu: 4096,
        gid: Some((3, "::ffff:192.0.2.1".parse().unwrap())),
        firmware: "22.1".into(),
        numa_node: Some(0),
        near_cpus: Some(vec![0, 1, 2, 3]),
        software: false,
        shared_receive_queue: true,
        pcie: Some((X16, X16)),
    };
    Host {
        name: format!("node{number}"),
        kernel: Some("6.1".into()),
        cpu: Some("EPYC".into()),
        cores: Some(8),
        memory_bytes: Some((64 << 30) - ((number as u64) << 20)),
        bindings: vec![binding],
        ports: vec![port],
        chosen: Ok(0),
        mpi_fabric: None,
        rdma_demanded: false,
        lockable_bytes: None,
        shm_free_bytes: Ok(1 << 30),
        cpu_counters: Ok(()),
        memory_counters: Err("no permission".into()),
    }
}

fn cluster(size: usize, faults: &[(usize, Fault)]) -> Vec<Host> {
    let mut hosts: Vec<_> = (0..size).map(healthy).collect();
    faults.iter().for_each(|(host, fault)| fault(&mut hosts[*host]));
    hosts
}

fn no_nic(host: &mut Host) {
    (host.ports, host.chosen) = (Vec::new(), Err("no RDMA device".into()));
}

fn slow(host: &mut Host) {
    host.ports[0].gbit_per_s = Some(25.0);
}

fn second_nic_without_srq(host: &mut Host) {
    host.ports.push(Port { name: "irdma0:1".into(), shared_receive_queue: false, ..host.ports[0].clone() });
}

fn link_local(host: &mut Host) {
    host.ports[0].gid = Some((0, "fe80::1".parse().unwrap()));
}

#[test]
fn a_host_by_itself_is_judged() {
    let cases: &[(Fault, Option<(Severity, &str)>)] = &[
        (|_| (), None),
        (no_nic, Some((Warning, "no RDMA device"))),
        (|h| (h.rdma_demanded, ()) = (true, no_nic(h)), Some((Problem, "no RDMA device"))),
        (|h| h.chosen = Err("is down".into()), Some((Problem, "is down"))),
        (|h| h.lockable_bytes = Some(64 << 10), Some((Problem, "verbs can't start"))),
        (|h| h.lockable_bytes = Some(3_355_443), Some((Problem, "verbs can't start"))),
        (
            |h| (h.mpi_fabric, h.chosen) = (Some("EFA".into()), Err("no queue".into())),
            Some((Warning, "no queue")),
        ),
        (|h| h.lockable_bytes = Some(8 << 20), Some((Warning, "LimitMEMLOCK"))),
        (|h| h.lockable_bytes = Some(1 << 30), None),
        (|h| h.shm_free_bytes = Ok(4096), Some((Warning, "--shm-size"))),
        (|h| h.shm_free_bytes = Err("missing".into()), Some((Warning, "/dev/shm"))),
        (|h| h.bindings[0].shared = true, Some((Warning, "share a CPU"))),
        (|h| h.bindings[0].cpus = vec![4], Some((Warning, "--cpunodebind=0"))),
        (
            |h| h.ports[0].pcie = Some((Link { lanes: 4, ..X16 }, X16)),
            Some((Problem, "63 of the port's 100 Gbit/s")),
        ),
        (
            |h| h.ports[0].pcie = Some((Link { lanes: 8, ..X16 }, X16)),
            Some((Warning, "can do x16 at 16 GT/s")),
        ),
        (|h| h.ports[0].gbit_per_s = Some(400.0), Some((Warning, "Expect no more"))),
        (|h| h.ports[0].software = true, Some((Warning, "emulated"))),
        (second_nic_without_srq, Some((Warning, "irdma0:1 has no shared receive queue"))),
        (link_local, Some((Warning, "link-local"))),
        (|h| (h.ports[0].link_layer, ()) = ("InfiniBand".into(), link_local(h)), None),
    ];
    for (case, &(fault, expected)) in cases.iter().enumerate() {
        let hosts = cluster(1, &[(0, fault)]);
        match (&diagnose(&hosts)[0].findings[..], expected) {
            ([], None) => {}
            ([found], Some((severity, text))) if found.severity == severity && found.text.contains(text) => {}
            (found, _) => panic!("case {case}: {found:?}, not {expected:?}"),
        }
    }
}

#[test]
fn the_odd_host_comes_first_and_alone_is_blamed() {
    let cases: &[(Fault, Severity, &str)] = &[
        (no_nic, Problem, "no RDMA device"),
        (slow, Problem, "25 Gbit/s here, but 100 Gbit/s on 3 of 4 hosts"),
        (link_local, Problem, "IPv6 here, but IPv4"),
        (|h| h.ports[0].link_layer = "InfiniBand".into(), Problem, "link layer"),
        (|h| h.ports[0].active = false, Problem, "active RDMA ports is 0 here"),
        (|h| h.ports[0].mtu = 1024, Warning, "MTU is 1024 here, but 4096"),
        (|h| h.ports[0].firmware = "20.0".into(), Warning, "firmware"),
        (|h| h.cpu = Some("Xeon".into()), Warning, "CPU is Xeon"),
        (|h| h.cores = Some(7), Warning, "cores is 7"),
        (|h| h.memory_bytes = Some(48 << 30), Warning, "48 GiB here, but 64 GiB"),
        (|h| h.kernel = Some("5.14".into()), Warning, "kernel"),
        (|h| h.lockable_bytes = Some(2 << 30), Warning, "but unlimited"),
        (|h| h.cpu_counters = Err("no permission".into()), Warning, "refused here"),
    ];
    for &(fault, severity, text) in cases {
        let hosts = cluster(4, &[(2, fault)]);
        let diagnoses = diagnose(&hosts);
        let (odd, finding) = (&diagnoses[0], &diagnoses[0].findings[0]);
        assert_eq!((&*odd.host.name, odd.unlike_majority), ("node2", true), "{text}");
        assert!(finding.severity == severity && finding.text.contains(text), "{finding:?}");
        assert!(diagnoses[1..].iter().all(|other| other.findings.is_empty()), "{text}");
    }
}

#[test]
fn a_tie_warns_both_sides() {
    let hosts = cluster(2, &[(1, slow)]);
    assert!(diagnose(&hosts).iter().all(|host| host.unlike_majority && !host.has_problem()));
}

#[test]
fn a_later_ranks_wrong_device_is_not_hidden() {
    let typo: Fault = |h| (h.rdma_demanded, h.chosen) = (true, Err("typo".into()));
    let hosts = by_host([0, 1, 0].into_iter().zip(cluster(3, &[(2, typo)])).collect());
    let seen: Vec<_> = hosts.iter().map(|host| (host.bindings.len(), host.chosen.is_ok())).collect();
    assert_eq!(seen, [(2, false), (1, true)]);
}

#[test]
fn the_report_has_findings_facts_and_a_summary() {
    let text = report::text(&diagnose(&cluster(3, &[(1, slow)])));
    assert!(text.starts_with("node1 (unlike the others)\n  PROBLEM          the link rate is 25"), "{text}");
    assert!(text.contains("rank 1 on CPU 0-2,5 (as launched)"), "{text}");
    let port = "mlx5_0:1 (chosen): active, Ethernet, rate 25 Gbit/s, MTU 4096, GID 3 (::ffff:192.0.2.1), NUMA node 0";
    assert!(text.contains(port), "{text}");
    assert!(text.ends_with("hosts: 3, unlike the others: 1, with problems: 1"), "{text}");
}

#[test]
fn a_pcie_link_is_read_from_sysfs() {
    let device = spmd_harness::scratch();
    let write = |file: &str, text| std::fs::write(device.path().join(file), text).unwrap();
    write("max_link_width", "16\n");
    write("max_link_speed", "16.0 GT/s PCIe\n");
    write("current_link_width", "8\n");
    write("current_link_speed", "2.5 GT/s\n");
    assert_eq!(Link::current_and_best(device.path()), Some((Link { lanes: 8, gigatransfers: 2.5 }, X16)));
    write("current_link_speed", "Unknown\n");
    assert_eq!(Link::current_and_best(device.path()), None);
}
