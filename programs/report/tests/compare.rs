//! compare's output and exit codes. The error rates of its verdicts are tested beside their code.

mod support;

use support::*;

/// Launches with uniform noise whose standard deviation is `noise`.
fn launches(folder: &Folder, side: &str, count: usize, noise: f64, factor: impl Fn(u64) -> f64) {
    let mut random = fastrand::Rng::with_seed(side.bytes().map(u64::from).sum());
    for launch in 0..count {
        let noisy = |bytes| factor(bytes) * (1.0 + noise * 12f64.sqrt() * (random.f64() - 0.5));
        folder.write(&format!("{side}/{launch}.csv"), pingpong(&format!("{side}{launch}"), noisy));
    }
}

#[test]
fn one_slower_row_is_a_regression_and_the_reverse_is_none() {
    let folder = Folder::new();
    launches(&folder, "old", 5, 0.02, |_| 1.0);
    launches(&folder, "new", 5, 0.02, |bytes| if bytes == 4096 { 1.1 } else { 1.0 });
    let said = folder.report("compare old new");
    said.assert(1, &["pingpong on 2 ranks over shm\n", "summary: 1 worse, 0 better", "verdict: fail\n"]);
    let row = said.stdout.lines().find(|line| line.ends_with("worse")).unwrap();
    assert!(row.starts_with("  send_recv 4 KiB, heap ") && row.contains(" 5+5 "), "{row}");
    folder.report("compare new old --threshold 8").assert(0, &["0 worse, 1 better", "verdict: pass\n"]);
    folder.report("compare old new --threshold 30").assert(0, &["0 worse, 0 better, 21 same"]);
}

#[test]
fn noise_and_too_few_launches_are_not_judged() {
    let folder = Folder::new();
    for (side, count, noise, factor) in
        [("old", 5, 0.002, 1.0), ("calm", 5, 0.002, 1.0), ("wild", 5, 0.3, 1.0), ("two", 2, 0.002, 3.0)]
    {
        launches(&folder, side, count, noise, |_| factor);
    }
    folder.report("compare old calm").assert(0, &["21 same", "verdict: pass\n"]);
    folder.report("compare old wild").assert(3, &[" too noisy", "verdict: not judged\n"]);
    folder
        .report("compare old two --json two.json")
        .assert(3, &["too few launches, in 21 of 21 measurements"]);
    assert_has(
        &folder.read("two.json"),
        &["\"verdict\": \"not judged\"", "\"measurement\": \"send_recv 1 B, heap\""],
    );
}

#[test]
fn launches_are_told_apart_by_run_and_not_by_file() {
    let folder = Folder::new();
    launches(&folder, "old", 5, 0.01, |_| 1.0);
    launches(&folder, "new", 5, 0.01, |_| 1.2);
    folder
        .shell("cat new/* >joined.csv; mkdir copies; for n in 1 2 3 4 5; do cp new/0.csv copies/$n.csv; done")
        .assert(0, &[]);
    assert_eq!(folder.report("compare old joined.csv").stdout, folder.report("compare old new").stdout);
    folder.report("compare old copies").assert(3, &[" 5+1 ", "too few launches"]);
    folder.report("compare old old").assert(3, &["both sides hold the same run"]);
}

#[test]
fn unlike_transports_are_paired_only_on_request() {
    let folder = Folder::new();
    launches(&folder, "old", 3, 0.01, |_| 1.0);
    launches(&folder, "new", 3, 0.01, |_| 2.0);
    folder.shell("sed -i s/,shm,/,mpi,/ new/*; cat old/* new/* >both.csv").assert(0, &[]);
    let unlike = "pingpong ran over shm before and over mpi after";
    folder.report("compare old new").assert(2, &[unlike, "--across-transports"]);
    folder
        .report("compare old new --across-transports")
        .assert(1, &[unlike, "21 worse", "differs: transport: shm -> mpi"]);
    folder.report("compare both.csv old").assert(3, &["Only in BEFORE: 21 measurements"]);
    folder.report("compare both.csv old --across-transports").assert(2, &["different transports"]);
}

#[test]
fn what_else_differed_is_listed() {
    let folder = Folder::new();
    let script = r#"
        for side in old new; do mkdir $side; cp "$sample".* $side; done
        sed -i -E 's/("(kernel|firmware|mpi_library)": )[^,]*/\1"new \2"/' new/sample.json
        sed -i 's/"hosts"/"settings": {"UCX_TLS": "rc", "FI_A": "1"}, &/' old/sample.json
        sed -i 's/"hosts"/"settings": {"UCX_TLS": "dc", "FI_A": "1"}, &/' new/sample.json
        sed -i -E 's/("firmware": )[^,]*/\1"20.1"/; s/"shared": false/"shared": true/' old/sample.json"#;
    folder.shell(script).assert(0, &[]);
    let said = folder.report("compare old new");
    said.assert(3, &["differs: firmware: 20.1 -> new firmware\n", "-> new kernel\n", "-> new mpi_library\n"]);
    assert_eq!(said.stdout.matches("differs: ").count(), 6, "{said:?}");
    said.assert(3, &["differs: only BEFORE has UCX_TLS=rc\ndiffers: only AFTER has UCX_TLS=dc\n"]);
    said.assert(3, &["differs: binding", "say nothing about hardware"]);
}

#[test]
fn wrong_data_is_a_regression_and_a_lost_row_is_not_judged() {
    let folder = Folder::new();
    for side in ["old", "wrong", "short"] {
        launches(&folder, side, 4, 0.002, |_| 1.0);
    }
    folder.shell("sed -i '$s/true/false/' wrong/0.csv; sed -i '$d' short/*").assert(0, &[]);
    folder.report("compare old wrong").assert(1, &["AFTER: pingpong run wrong0 delivered wrong data"]);
    folder.report("compare old short").assert(3, &["Only in BEFORE: 1 measurement of pingpong", "20 same"]);
}

#[test]
fn every_row_of_every_program_is_its_own_measurement() {
    for program in PROGRAMS {
        let is_retest = |line: &&str| program == "linkscan" && line.contains(",,true,");
        let rows = real(&format!("{program}.csv")).lines().skip(1).filter(|line| !is_retest(line)).count();
        let said = Folder::new().report(&format!("compare \"$runs\"/{program}.csv{{,}}"));
        said.assert(3, &[&format!(" {rows} too noisy")]);
    }
}

#[test]
fn collectives_pair_whatever_their_bus_bandwidth() {
    let folder = Folder::new();
    for (side, base) in [("old", 1000.0), ("new", 2000.0)] {
        for launch in 0..3 {
            let (id, ns) = (format!("{side}{launch}"), base + f64::from(launch));
            let mut csv = Csv::new("collectives", &id, 2, "memory,bus_factor,bus_bytes_per_s");
            for memory in ["heap", "buffer"] {
                csv.row("allreduce", (0, 1), 1024, ns, &format!("{memory},1,{}", 1024e9 / ns));
            }
            folder.write(&format!("{side}/{launch}.csv"), csv.text);
        }
    }
    folder.report("compare old new").assert(1, &["allreduce 1 KiB, buffer", "summary: 2 worse"]);
}

#[test]
fn errors_exit_with_2() {
    let folder = Folder::new();
    folder.report("compare \"$runs\" absent").assert(2, &["cannot read absent"]);
    folder.report("compare \"$runs\"/{putget,offload}.csv").assert(2, &["no measurement in common"]);
    folder.report("compare \"$runs\"{,} --threshold nan").assert(2, &["expected a number above 0"]);
    folder.report("compare \"$runs\"{,} >/dev/full").assert(2, &["cannot print"]);
}

#[test]
fn a_users_own_columns_keep_rows_apart_and_repeats_are_reported() {
    let folder = Folder::new();
    folder
        .write("own.csv", real("testalign.csv").replace("testalign", "mine").replace("alignment", "stride"));
    folder.report("compare own.csv own.csv").assert(3, &["stride 4096", "18 too noisy"]);
    folder.write("twice.csv", pingpong("same", |_| 1.0) + &pingpong("same", |_| 2.0));
    folder
        .report("compare twice.csv twice.csv")
        .assert(3, &["run same has several times for one measurement"]);
}

#[test]
fn other_arguments_and_mixed_labels_are_pointed_out() {
    let folder = Folder::new();
    folder.write("new/a.csv", real("pingpong.csv"));
    folder.write("new/a.json", real("pingpong.json").replace("\"1000\"", "\"--separate-buffers\""));
    folder.write("new/b.csv", real("pingpong.csv").replace("Z-", "Z-b").replace("Z,,", "Z,tuned,"));
    folder.report("compare \"$runs\"/pingpong.csv new").assert(
        3,
        &[
            "differs: command: pingpong 1000 -> pingpong --separate-buffers\n",
            "AFTER: the launches of pingpong differ in their labels: \"\", \"tuned\".",
        ],
    );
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
        .assert(3, &["4 disturbed rows", "\nverdict: not judged\n"]);
    assert_has(&folder.read("page.html"), &["Verdict: not judged"]);
    (4..8).for_each(|id| launch(&folder, "after", id, 1000.0, ""));
    folder.report("compare before after").assert(0, &["4+4", "1 same"]);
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
