//! The verdict on a job's folder.

mod support;

use support::*;

/// A real job on three nodes that passed, and one of the release before plans.
const JOBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/jobs");

/// A copy of one of them in `job`, which `script` then changes.
#[track_caller]
fn changed(name: &str, script: &str) -> Folder {
    let folder = Folder::new();
    folder.shell(&format!("cp -r '{JOBS}/{name}' job; cd job; {script}")).assert(0, &[]);
    folder
}

/// Replaces the roofline with runs in which each host has these GB/s. A zero was disturbed.
fn with_memory(limits: &str, runs: &[[u32; 3]]) -> Folder {
    let folder =
        changed("planned", &format!("printf 'latency <= 1s\\nbandwidth >= 1kB/s\\n{limits}' >limits.txt"));
    let sidecar = folder.shell("cat job/roofline*.json; rm job/roofline*").stdout;
    let real_id = sidecar.split('"').skip_while(|&word| word != "run_id").nth(2).unwrap();
    for (number, rates) in runs.iter().enumerate() {
        let mut csv =
            Csv::new("roofline", &format!("r{number}"), 3, "level,cache,flops,model_bytes,disturbed");
        for (rank, &rate) in rates.iter().enumerate() {
            let mark = if rate == 0 { "preempted" } else { "" };
            csv.row("peak_f64", (rank, rank), 0, 1000.0, ",,50000,0,");
            csv.row(
                "triad",
                (rank, rank),
                20_000,
                20_000.0 / f64::from(rate.max(1)),
                &format!("memory,,1000,20000,{mark}"),
            );
        }
        folder.write(&format!("job/{number}.csv"), csv.text.replace(",shm,", ",,"));
        folder.write(
            &format!("job/{number}.json"),
            sidecar.replace(real_id, &format!("20260102T030405Z-r{number}")),
        );
    }
    folder
}

#[test]
fn a_pass_names_what_it_covers() {
    let folder = changed("planned", "");
    let covers = "covers: 3 hosts, with 1 core(s) each\ncovers: links over mpi as was chosen";
    folder.report("verdict job --json v.json").assert(0, &[covers, "\nverdict: pass\nexclude: \n"]);
    assert_has(&folder.read("v.json"), &["\"verdict\": \"pass\"", "\"exclude\": []"]);
    folder.report("verdict job --json job/spmd-doctor.json").assert(2, &["looks like a result file"]);
}

#[test]
fn missing_evidence_is_not_judged() {
    let mark_all = r"sed -i '2,$s/,[^,]*,[^,]*$/,node2,preempted/'";
    for (change, reason) in [
        ("sed -i '3,$d' steps.txt; rm linkscan* netload* collectives*", "the step linkscan has not run"),
        ("rm linkscan*.json", "lacks its JSON file"),
        ("sed -i 2d linkscan*.csv", "one row for each pair"),
        ("sed -i 's/^roofline .*/roofline left out/' steps.txt; rm roofline*", "roofline was left out"),
        (&format!("{mark_all} roofline*.csv"), "roofline was disturbed on node2."),
        (&format!("{mark_all} linkscan*.csv"), "linkscan was disturbed on node2."),
        (&format!("{mark_all} netload*.csv"), "netload was disturbed on node2."),
        ("sed -i '/SPMD_TRANSPORT/s/mpi/auto/' *.json", "the ranks fell back to MPI"),
        ("sed -i /^cpus/d plan.txt", "node0, node1, node2: roofline ran on 1 of 2 cores"),
        ("echo port absent0 >>plan.txt", "absent0 was to be judged, but is no usable port"),
        ("truncate -s 50 spmd-doctor.json", "spmd-doctor.json: "),
        ("echo host node3 >>plan.txt", "no scan has all 4 hosts"),
        ("echo 'congestion <= 2x' >>limits.txt", "congestion was not measured"),
        ("echo 'port_errors <= 0' >>limits.txt", "port_errors has a limit"),
        ("echo 'incast_bandwidth >= 200G' >>limits.txt", "could mean bytes or bits"),
    ] {
        changed("planned", change)
            .report("verdict job")
            .assert(3, &[reason, "verdict: not judged\nexclude: \n"]);
    }
}

#[test]
fn a_port_that_no_scan_took_is_not_judged() {
    let device = r#"{"name": "a", "port": 1, "link_layer": "", "mtu": 0, "soft_roce": false}"#;
    let script = format!(
        r#"sed -i 's/"ports": \[/&"a:1", "b:1"/' spmd-doctor.json; sed -i 's/"devices": \[/&{device}/' linkscan*.json"#
    );
    changed("planned", &script).report("verdict job").assert(3, &["node2: b:1 was not scanned"]);
    changed("planned", &format!("{script}; echo port a >>plan.txt")).report("verdict job").assert(0, &[]);
}

#[test]
fn faults_fail_and_name_their_hosts() {
    for (change, reason, exclude) in [
        ("echo 'latency <= 1ns' >limits.txt", "slow: the whole machine", "node0,node1,node2"),
        ("echo node1 >silent.txt", "node1 stopped answering", "node1"),
        ("echo 'netload failed with code 1' >>steps.txt", "see netload.log", ""),
        ("sed -i '2s/,true,/,false,/' linkscan*.csv", "wrong data in linkscan", "node1,node2"),
    ] {
        changed("planned", change)
            .report("verdict job")
            .assert(1, &[reason, &format!("verdict: fail\nexclude: {exclude}\n")]);
    }
}

#[test]
fn a_host_is_retested_before_it_is_blamed() {
    let (fine, slow, disturbed) = ([20, 20, 20], [20, 10, 20], [20, 0, 20]);
    for (runs, code, reason) in [
        (&[slow][..], 3, "no retest confirms it"),
        (&[slow, fine], 0, "memory_bandwidth of every host is at least 15 GB/s"),
        (&[disturbed], 3, "roofline was disturbed on node1."),
        (&[disturbed, fine], 0, "verdict: pass"),
        (
            &[fine, slow, disturbed, slow, slow],
            1,
            "node1: memory_bandwidth is 10 GB/s, but must be at least 15",
        ),
        (&[[40, 40, 40], fine, fine, fine], 0, "verdict: pass"),
        (&[[10, 20, 10]; 3], 1, "exclude: node0,node2\n"),
    ] {
        let folder = with_memory("", runs);
        folder.report("verdict job").assert(code, &[reason]);
        assert_eq!(folder.report("advise job").stdout.contains("retest roofline"), code == 3, "{runs:?}");
    }
    with_memory("memory_bandwidth >= 40%% of median", &[slow]).report("verdict job").assert(0, &[]);
}

#[test]
fn a_burn_in_does_not_stand_in_for_the_run_after_it() {
    let folder = with_memory("", &[[20, 20, 20], [20, 0, 20]]);
    folder.shell("sed -i s/Z,,/Z,burn-in,/ job/0.csv").assert(0, &[]);
    folder.report("verdict job").assert(3, &["roofline was disturbed on node1."]);
}

#[test]
fn congestion_needs_an_undisturbed_baseline() {
    for (mark, code) in [("", 0), ("preempted", 3)] {
        let folder = changed("planned", "echo 'congestion <= 3x' >>limits.txt");
        let mut csv = Csv::new("netload", "c", 3, "measured_p99_slowdown,disturbed");
        csv.row("quiet_latency", (0, 1), 8, 1e3, &format!(",{mark}"));
        csv.row("loaded_latency", (0, 1), 8, 1e3, "1,");
        folder.write("job/c.csv", csv.text);
        folder.report("verdict job").assert(code, &[]);
    }
}

#[test]
fn the_page_leads_with_the_verdict_and_the_odd_host() {
    let folder = with_memory("", &[[20, 20, 10]; 3]);
    folder.shell("sed -i 's/has no RDMA/<b> &/' job/spmd-doctor.json").assert(0, &[]);
    let page = folder.page("job");
    let places = [
        "Verdict: fail",
        "<code>node2<",
        "<tr class=\"fail\"><td>node2<",
        "&lt;b&gt;",
        "<td>node0<",
        "<h2>Findings",
    ];
    assert!(places.map(|part| page.find(part).expect(part)).is_sorted());
}

#[test]
fn a_folder_without_a_plan_is_judged_on_what_it_has() {
    let folder = changed("unplanned", "");
    let reasons =
        ["met: mpi latency of every link", "without plan.txt", "line 3: `memory_bandwidth >= 0.5G`"];
    folder.report("verdict job").assert(3, &reasons);
    assert_has(
        &folder.page("job"),
        &["Verdict: not judged", "linkscan-latency", "roofline-roofs", "netload-bandwidth"],
    );
    changed("unplanned", "echo 'latency <= 1ns' >limits.txt")
        .report("verdict job")
        .assert(1, &["the whole machine"]);
    let measuring =
        changed("unplanned", "rm spmd-doctor*; printf 'netload passed\\nreport passed\\n' >steps.txt");
    measuring.report("verdict job").assert(0, &["verdict: complete\n"]);
}

#[test]
fn rows_of_another_method_do_not_pair() {
    for program in ["netload", "collectives"] {
        let said = Folder::new().report(&format!("compare '{JOBS}'/{{un,}}planned/{program}*.csv"));
        said.assert(2, &["no measurement in common"]);
    }
    Folder::new()
        .report(&format!("compare '{JOBS}'/{{un,}}planned/linkscan*.csv"))
        .assert(3, &["12 too noisy"]);
}
