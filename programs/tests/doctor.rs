//! spmd-doctor on this host, with the strict model as its NIC.

mod support;

use std::process::Command;

use spmd_harness::scratch;
use support::*;

#[test]
fn it_runs_without_a_launcher_and_leaves_no_file() {
    let folder = scratch();
    let mut alone = Command::new(DOCTOR);
    alone.envs([("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self"), ("OMPI_MCA_oob_tcp_if_include", "lo")]);
    let output = alone.env("UCX_TLS", "self").current_dir(folder.path()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    for fact in
        ["CPU", "binding", "RDMA port", "locked memory", "/dev/shm", "CPU counters", "memory counters"]
    {
        assert!(report.contains(&format!("\n  {fact}  ")), "{fact}: {output:?}");
    }
    assert_eq!(output.status.success(), !report.contains("PROBLEM"), "{output:?}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_ranks_of_a_host_share_one_entry() {
    let outcome = job(DOCTOR, "--device strict0").on_strict_nic(scratch().path()).ranks(3).run();
    let report = &outcome.stdout;
    assert_eq!(report.matches("strict0:1 (chosen): active, InfiniBand").count(), 1, "{outcome:?}");
    assert!((0..3).all(|rank| report.contains(&format!("rank {rank} on CPU"))), "{report}");
    assert!(report.contains("\nhosts: 1, unlike the others: 0"), "{report}");
}

#[test]
fn a_wrong_device_is_reported_although_verbs_cannot_start() {
    let by_variable = job(DOCTOR, "").env("SPMD_DEVICE", "absent0").env("SPMD_TRANSPORT", "verbs");
    for job in [job(DOCTOR, "--transport verbs --device absent0"), by_variable] {
        let outcome = job.on_strict_nic(scratch().path()).run();
        assert_stopped(&outcome, 1, "there are problems on");
        let problem = outcome.stdout.lines().find(|line| line.contains("PROBLEM")).unwrap();
        assert!(problem.contains("absent0") && problem.contains("strict0:1"), "{problem}");
        assert!(!outcome.stdout.contains("(chosen)"), "{outcome:?}");
    }
}

#[test]
fn a_csv_is_refused() {
    assert_refused(job(DOCTOR, "--csv report.csv"), 2, "writes no files");
}
