//! The limits and the verdict of a job, and what disturbed or renumbered runs mean for a comparison.

mod support;

use support::*;

const LIMITS: &str =
    "latency <= 2.5us\nlatency <= 3x median\nbandwidth >= 200Gbit  # the port\nbandwidth >= 50% of median\n";

#[test]
fn limits_are_read_however_they_were_typed_or_saved() {
    let utf16 = format!("\u{feff}{LIMITS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed =
        "Latency ≤ 2.5 µs\n\n  latency<300 %  of the Median\nBANDWIDTH\t= 25GB/s\nbandwidth: 0.5 × median";
    let texts = [
        LIMITS.into(),
        format!("\u{feff}{}", LIMITS.replace('\n', "\r\n")),
        LIMITS.replace('\n', "\r"),
        typed.into(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let folder = Folder::new();
        folder.write("limits", bytes);
        let flags =
            "--max-latency=2.5\n--latency-factor=3\n--min-bandwidth=25000000000\n--bandwidth-factor=2\n";
        folder.report("limits limits").assert(0, &[flags]);
    }
}

#[test]
fn a_bad_limit_is_named_with_its_line() {
    let folder = Folder::new();
    for (line, cause) in [
        ("latncy <= 1us", "the names are"),
        ("latency 1us", "expected a name"),
        ("allreduce_latency <= 1", "with its unit"),
        ("flops <= 1G", "write >="),
        ("flops >= 1,5G", "comma"),
        ("flops >= 2x median", "half of any machine"),
        ("memory_bandwidth >= 90%", "90% of median"),
        ("congestion <= 2x median", "has no median"),
        ("bandwidth >= 90%", "an earlier line"),
    ] {
        folder.write("limits", format!("{LIMITS}{line}\n"));
        folder.report("limits limits").assert(2, &["limits, line 5", cause]);
    }
    folder.write("limits", "# nothing\n");
    folder.report("limits limits").assert(2, &["has no limits"]);
    folder.report("limits /dev/zero").assert(2, &["64 KiB"]);
}

/// Four hosts, of which node2 has half the memory bandwidth.
fn job(steps: &str) -> Folder {
    let (folder, mut csv) = (Folder::new(), Csv::new("roofline", "r", 4, "level,cache,flops,model_bytes"));
    for rank in 0..4 {
        csv.row("peak_f64", (rank, rank), 0, 1000.0, ",,50000,0");
        csv.row("triad", (rank, rank), 20_000, if rank == 2 { 2000.0 } else { 1000.0 }, "memory,,1000,20000");
    }
    folder.write("job/roofline.csv", csv.text);
    folder.write("job/steps.txt", steps);
    folder
}

#[test]
fn a_slow_host_fails_the_job_and_comes_first() {
    let folder = job("spmd-doctor passed\nroofline passed\nverdict failed with code 1\n");
    let doctor =
        r#"[{"host": "node3", "unlike_majority": true, "problems": [], "warnings": ["<old> firmware"]}]"#;
    folder.write("job/spmd-doctor.json", doctor);
    let fault = "node2: memory_bandwidth is 10 GB/s, below the limit of 15 GB/s";
    folder.report("verdict job").assert(1, &[fault, "verdict: fail\nexclude: node2\n"]);
    let page = folder.page("job");
    let places = [
        "Verdict: fail",
        fault,
        "<td>node2<",
        "<td>node3<",
        "&lt;old&gt; firmware",
        "<td>node0<",
        "<h2>Findings",
    ];
    assert!(places.map(|part| page.find(part).expect(part)).is_sorted());

    folder.write("job/limits.txt", "memory_bandwidth >= 0.4x median\nflops >= 60 GFLOP/s");
    folder.report("verdict job").assert(1, &["flops is 50 GFLOP/s", "exclude: node0,node1,node2,node3\n"]);
}

#[test]
fn what_was_not_judged_is_said_and_fails_under_strict() {
    let folder = job("spmd-doctor passed\nroofline passed\n");
    folder.write("job/limits.txt", "memory_bandwidth >= 0.4x median\ncongestion <= 2x");
    folder
        .report("verdict job")
        .assert(0, &["NOT JUDGED: congestion has a limit, but was not measured\nverdict: pass", "--strict"]);
    folder.report("verdict job --strict").assert(1, &["verdict: fail\nexclude: \n"]);
    assert_has(&folder.page("job"), &["Verdict: fail", "has not run to its end"]);
    folder.write("job/steps.txt", "spmd-doctor passed\nverdict passed\n");
    assert_has(&folder.page("job"), &["Verdict: pass, but not everything was judged"]);
}

fn launch(folder: &Folder, side: &str, id: usize, ns: f64, mark: &str) {
    let mut csv = Csv::new("mine", &format!("{side}{id}"), 2, "measured_residual,disturbed");
    csv.row("solve", (0, 1), 8, ns + id as f64, &format!("0.{id}1,{mark}"));
    folder.write(&format!("{side}/{id}.csv"), csv.text);
}

#[test]
fn no_verdict_rests_on_a_disturbed_row() {
    let folder = Folder::new();
    (0..4).for_each(|id| launch(&folder, "before", id, 1000.0, ""));
    (0..4).for_each(|id| launch(&folder, "after", id, 9000.0, "preempted"));
    folder
        .report("compare before after -o page.html")
        .assert(0, &["NOTHING WAS JUDGED", "4 disturbed rows", "\nresult: no regression shown\n"]);
    assert_has(&folder.read("page.html"), &["Result: nothing was judged"]);
    folder.report("compare before after --strict").assert(1, &[]);
    (4..8).for_each(|id| launch(&folder, "after", id, 1000.0, ""));
    folder.report("compare before after --strict").assert(0, &["4+4", "1 same"]);
    assert_has(&folder.page("after"), &["1 of 1 rows were disturbed", "residual is 0.11"]);
}

#[test]
fn scans_pair_by_host() {
    let folder = Folder::new();
    for (side, id) in ["before", "after"].into_iter().flat_map(|side| (0..4).map(move |id| (side, id))) {
        let mut csv = Csv::new("linkscan", &format!("{side}{id}"), 2, "round,retest,verdict,injected_ns");
        let is_swapped = side == "after";
        csv.row("latency", (0, 1), 8, if is_swapped { 5000.0 } else { 1000.0 } + f64::from(id), "0,false,,0");
        csv.row("latency", (1, 0), 8, if is_swapped { 2000.0 } else { 5000.0 } + f64::from(id), "1,false,,0");
        let swapped = csv.text.replace("node0", "x").replace("node1", "node0").replace(",x,", ",node1,");
        folder.write(&format!("{side}/{id}.csv"), if is_swapped { swapped } else { csv.text });
    }
    folder.report("compare before after -o page.html").assert(1, &["1 worse, 0 better, 1 same"]);
    assert_has(&folder.read("page.html"), &["<tr class=\"fail\"><td>latency 8 B, node0 to node1<"]);
}
