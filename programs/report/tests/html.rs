//! What the page says and shows.

mod support;

use std::time::Instant;

use spmd_harness::skip;
use support::{Csv, Folder, PROGRAMS, assert_has, pingpong, real, scan};

const FIGURES: [&str; 14] = [
    "pingpong-latency",
    "pingpong-bandwidth",
    "putget-bandwidth",
    "testalign-throughput",
    "pipebcast-time",
    "testbarrier-time",
    "collectives-time",
    "collectives-time-2",
    "collectives-bandwidth",
    "collectives-bandwidth-2",
    "offload-map",
    "roofline-roofs",
    "linkscan-latency",
    "linkscan-bandwidth",
];

fn page_of(files: &[String]) -> String {
    let folder = Folder::new();
    files.iter().enumerate().for_each(|(index, csv)| folder.write(&format!("{index}.csv"), csv));
    folder.page(".")
}

/// The page allows no script, so one in a frame around it does the looking.
const INSPECTOR: &str = r#"<iframe src="report.html" width="1300" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, lines = [];
  for (const figure of page.querySelectorAll('figure')) {
    const box = figure.querySelector('svg').getBoundingClientRect();
    const texts = [...figure.querySelectorAll('text')].map(text => text.getBoundingClientRect());
    const inside = text => text.left >= box.left && text.right <= box.right && text.bottom <= box.bottom;
    const readable = box.width > 400 && box.height > 250 && texts.length > 4 && texts.every(inside);
    lines.push(figure.id + (readable ? ' is drawn' : ' is cut'));
  }
  lines.push(page.querySelectorAll('script, link, [src]').length + ' outside parts');
  document.querySelector('pre').textContent = lines.join('\n');
}</script>"#;

#[test]
fn chromium_draws_each_figure_of_real_runs() {
    let folder = Folder::new();
    let found =
        folder.shell("command -v chromium || command -v chromium-browser || command -v google-chrome");
    if found.code != 0 {
        return skip("there is no Chromium: run `launch/packages report`");
    }
    folder.page("\"$runs\"");
    folder.write("inspector.html", INSPECTOR);
    let flags = "--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --allow-file-access-from-files \
                 --disable-background-networking --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND' \
                 --user-data-dir=profile --dump-dom";
    let seen =
        folder.shell(&format!("HOME=$PWD {} {flags} \"file://$PWD/inspector.html\"", found.stdout.trim()));
    let expected: String = FIGURES.iter().map(|figure| format!("{figure} is drawn\n")).collect();
    seen.assert(0, &[&format!("<pre>{expected}0 outside parts</pre>")]);
}

#[test]
fn real_runs_show_their_findings_and_making_and_save_their_figures() {
    let folder = Folder::new();
    let page = folder.page("\"$runs\" --svg paper/figures");
    let (findings, _) = page.split_once("<figure").unwrap();
    assert_has(findings, &["had a delay injected", "modelled, not measured"]);
    assert_has(&page, &["<dt>command</dt><dd><code>pingpong", "<dt>MPI</dt><dd>Open MPI", "<dt>kernel</dt>"]);
    for figure in FIGURES {
        assert!(page.contains(&folder.read(&format!("paper/figures/{figure}.svg"))), "{figure}");
    }
}

#[test]
fn runs_overlay_and_many_are_merged() {
    let page = page_of(&[pingpong("one", |_| 1.0), pingpong("two", |_| 2.0)]);
    assert_eq!(page.matches("<figure").count(), 2);
    assert_has(&page, &["\nrun one, shm\n", "\nrun two, shm\n", "send_recv takes 800 ns at 1 B"]);
    assert_has(&page, &["<td>800 ns at 1 B</td><td>12.4 GB/s at 1 MiB</td></tr>"]);

    let many = Vec::from_iter((1..=9).map(|n| pingpong(&format!("r{n}"), |_| f64::from(n))));
    assert_has(&page_of(&many), &["run r1 and 8 more, shm: send_recv takes 4 µs at 1 B"]);
}

#[test]
fn the_best_broadcast_is_named_for_each_size() {
    let runs = [4, 8].map(|ranks| {
        let mut csv =
            Csv::new("pipebcast", &format!("n{ranks}"), ranks, "topology,pipe_bytes,root,concurrent");
        for (plan, short, long) in
            [("hypercube,8196", 1e3, 9e5), ("linear,512", 4e3, 3e5), ("auto,8", 2e3, 6e5)]
        {
            csv.row("broadcast", (0, 1), 8, short, &format!("{plan},0,false"));
            csv.row("broadcast", (0, 1), 1 << 20, long, &format!("{plan},0,false"));
        }
        csv.text
    });
    let rows = [
        "8 B</td><td>hypercube, pipe 8196 B</td><td>1 µs</td><td>auto</td><td>2.00",
        "1 MiB</td><td>linear, pipe 512 B",
    ];
    assert_has(&page_of(&runs), &[rows[0], rows[1], "id=\"pipebcast-time-2\"", "id=\"pipebcast-scaling\""]);
}

#[test]
fn collectives_show_their_bus_bandwidth_by_size_and_by_ranks() {
    let folder = Folder::new();
    for (ranks, factor) in [(2, 1.0), (4, 1.5)] {
        let mut csv = Csv::new("collectives", &format!("n{ranks}"), ranks, "memory,bus_factor");
        for (bytes, ns) in [(8, 500.0), (8192, 1024.0)] {
            csv.row("allreduce", (0, 1), bytes, ns, &format!("heap,{factor}"));
            csv.row("exact_sum", (0, 1), bytes, ns, "heap,");
        }
        folder.write(&format!("{ranks}.csv"), csv.text);
    }
    assert_has(
        &folder.page(". --svg figures"),
        &[
            "4 ranks, shm: the best bus bandwidth is 12 GB/s at 8 KiB, by [allreduce, heap].",
            "allreduce, heap</td><td>500 ns at 8 B</td><td>8 GB/s at 8 KiB",
            "exact_sum, heap</td><td>500 ns at 8 B</td><td>-",
        ],
    );
    for kind in ["time", "time-2", "scaling-time", "bandwidth", "bandwidth-2", "scaling-bandwidth"] {
        let svg = folder.read(&format!("figures/collectives-{kind}.svg"));
        assert_eq!(
            (svg.contains("allreduce"), svg.contains("exact_sum")),
            (true, kind.contains("time")),
            "{kind}"
        );
    }
}

#[test]
fn separate_offload_runs_make_one_map() {
    let runs = [("server", [1e3, 8e3, 1e3]), ("client", [3e3, 2e3, 1.02e3])].map(|(place, times)| {
        let mut csv = Csv::new("offload", place, 2, "place,function,entries,cost");
        for (cost, ns) in [2, 4, 8].into_iter().zip(times) {
            csv.row("send", (0, 1), 64, ns, &format!("{place},primes,64,{cost}"));
        }
        csv.text
    });
    let finding = "of 3 cases, the server wins in 1, the client wins in 1, they tie within 5% in 1.";
    assert_has(&page_of(&runs), &[finding, "<td>4</td><td>send/client</td><td>2 µs</td><td>4.00</td>"]);
}

#[test]
fn measured_traffic_is_shown_only_where_there_is_some() {
    let page = |traffic: &str| {
        let columns = "level,cache,flops,model_bytes,dram_read_bytes,dram_write_bytes";
        let mut csv = Csv::new("roofline", "r", 2, columns);
        csv.row("peak_f64", (0, 1), 0, 1e3, ",,50000,0,,");
        csv.row("load", (0, 1), 20000, 1e3, "memory,,0,20000,,");
        csv.row("sum", (0, 1), 8192, 1e3, &format!("memory,cold,1024,8192,{traffic}"));
        page_of(&[csv.text])
    };
    let (modelled, measured) = (page(","), page("12288,4096"));
    assert_has(
        &modelled,
        &["peak is 50 GFLOP/s, and its memory bandwidth 20 GB/s", "8 KiB</td><td>not measured"],
    );
    assert!(!modelled.contains("solid: traffic measured"));
    assert_has(&measured, &["8 KiB</td><td>16 KiB", "solid: traffic measured", "hollow: traffic modelled"]);
}

#[test]
fn a_large_scan_is_drawn_in_blocks() {
    let page = page_of(&[scan(130)]);
    assert_has(
        &page,
        &["in blocks of 3", "<td>3 on node3</td><td>4 on node4</td><td>5 µs</td><td>fine</td>"],
    );
    // Rank 17's row of 44 blocks, the block of the pair from 3 to 4, and the legend.
    assert_eq!(page.matches("#541C06").count(), 44 + 1 + 1);
}

#[test]
fn the_map_shows_a_fault_that_most_links_have() {
    let mut csv = Csv::new("linkscan", "scan", 3, "round,retest,verdict,injected_ns");
    for pair in [(0, 1), (1, 0), (1, 2), (2, 1), (0, 2), (2, 0)] {
        csv.row("latency", pair, 8, if pair.0 + pair.1 == 2 { 1e3 } else { 2e5 }, "0,false,,0");
    }
    assert_eq!(page_of(&[csv.text]).matches("#541C06").count(), 4 + 1);
}

#[test]
fn only_what_waits_for_the_peer_is_drawn_as_latency() {
    let mut csv = Csv::new("putget", "p", 2, "memory");
    ["put", "get", "put_nb", "put_pingpong"]
        .iter()
        .for_each(|operation| csv.row(operation, (0, 1), 8, 3.0, "heap"));
    let folder = Folder::new();
    folder.write("p.csv", csv.text);
    folder.page(". --svg .");
    let svg = folder.read("putget-latency.svg");
    assert!(svg.contains("put_pingpong, heap") && svg.matches(", heap").count() == 1, "{svg}");
}

#[test]
fn the_disturbed_host_is_named_and_not_that_of_rank_0() {
    let mut csv = Csv::new("collectives", "c", 2, "memory,disturbed_host,disturbed");
    csv.row("allreduce", (0, 1), 8, 1e3, "heap,node1,preempted");
    assert_has(&page_of(&[csv.text]), &["1 of 1 rows were disturbed, on node1:"]);
}

#[test]
fn a_kernel_above_its_roof_is_marked() {
    let mut csv = Csv::new("roofline", "r", 2, "level,cache,flops,model_bytes,efficiency");
    csv.row("sum", (0, 1), 8192, 1e3, "memory,cold,1024,8192,1.46");
    assert_has(&page_of(&[csv.text]), &["146%: the roof was measured too low"]);
}

#[test]
fn a_scan_that_failed_without_suspects_leads_the_page() {
    let folder = Folder::new();
    let csv = real("linkscan.csv");
    folder.write("scan.csv", csv.replace(",slow,", ",,"));
    folder.report("html .").assert(2, &["the column verdict is empty or missing"]);
    let rounds = csv.split_inclusive('\n').filter(|row| !row.contains(",,true,"));
    folder.write("scan.csv", String::from_iter(rounds));
    assert_has(&folder.page("."), &["the verdict is unknown"]);

    let verdict = r#"{"slow": ["the whole machine"], "exclude": ["a", "<b>\u001b"],"#;
    folder.write("scan.json", real("linkscan.json").replacen('{', verdict, 1));
    let page = folder.page(".");
    let (findings, _) = page.split_once("<figure").unwrap();
    assert_has(
        findings,
        &["the scan failed. Check or exclude a, &lt;b&gt; .", "it blames the whole machine."],
    );
    assert!(!findings.contains("is unknown"));
}

#[test]
fn wrong_data_an_unfinished_run_and_emulation_lead_the_page() {
    let folder = Folder::new();
    folder.shell("cp \"$sample\".* .; sed -i '/finished/s/true/false/' *.json").assert(0, &[]);
    folder.write("wrong.csv", pingpong("wrong", |_| 1.0).replace("true", "false"));
    let page = folder.page(".");
    let (findings, figures) = page.split_once("<figure").unwrap();
    assert_has(
        findings,
        &["run wrong delivered wrong data", "did not finish", "say nothing about hardware", "988 ns"],
    );
    assert_has(figures, &["Soft-RoCE\n</text>"]);
}

#[test]
fn labels_hosts_and_names_stay_text() {
    let folder = Folder::new();
    let evil = "</text><script>\u{1b}&amp;'";
    for program in ["pingpong", "offload", "roofline", "linkscan"] {
        let csv = real(&format!("{program}.csv"));
        let host = csv.lines().nth(1).unwrap().split(',').nth(10).unwrap();
        let csv =
            csv.replace(&format!(",{host},"), &format!(",{evil},")).replace("Z,,", &format!("Z,{evil},"));
        folder.write(&format!("{program}.csv"), csv);
    }
    folder.write("pingpong.json", real("pingpong.json").replace("Open MPI", "<script>"));
    folder.write("<script>.csv", pingpong("own", |_| 1.0).replace("pingpong", "../<script>"));
    let page = folder.page(". --svg figures");
    assert!(!page.contains("<script") && !page.contains('\u{1b}'));
    assert_has(&folder.read("figures/roofline-roofs.svg"), &["&lt;/text&gt;&lt;script&gt; &amp;amp;"]);
    assert_has(&folder.read("figures/other1-latency.svg"), &["../&lt;script&gt; latency"]);
}

#[test]
fn any_single_row_gives_a_page() {
    for program in PROGRAMS {
        let csv = real(&format!("{program}.csv"));
        let lines = Vec::from_iter(csv.split_inclusive('\n'));
        for row in lines[1..].iter().step_by(lines.len().div_ceil(12)) {
            let page = page_of(&[[lines[0], row].concat()]);
            assert!(page.contains("<h2 id") && !page.contains("NaN") && !page.contains("inf "), "{row}");
        }
    }
}

#[test]
fn many_lines_get_a_figure_for_each_operation_and_folders_stay_apart() {
    let folder = Folder::new();
    for launch in 0..10 {
        let csv = real("testalign.csv").replace("Z-", &format!("Z-{launch}"));
        folder.write(&format!("{}/{launch}.csv", ["old", "new"][launch % 2]), csv);
    }
    let page = folder.page(".");
    let counts = ["<figure", " and 4 more in old, shm\n", " and 4 more in new, shm\n"]
        .map(|part| page.matches(part).count());
    assert_eq!(counts, [6; 3]);
}

#[test]
fn no_result_is_overwritten_and_a_failed_write_is_an_error() {
    let folder = Folder::new();
    for name in ["run.csv", "run.1"] {
        folder.write(name, real("putget.csv"));
        folder.report(&format!("html \"$runs\" -o {name}")).assert(2, &["looks like a result file"]);
        assert_eq!(folder.read(name), real("putget.csv"));
    }
    folder.report("html run.csv -o /dev/full").assert(2, &["cannot write /dev/full", "No space"]);
    folder.report("html run.csv -o run.1/page.html").assert(2, &["cannot write run.1/page.html"]);
}

#[test]
fn the_program_links_neither_mpi_nor_rdma_core() {
    let libraries = Folder::new().shell("ldd \"$report\" | awk '{ print $1 }'");
    libraries.assert(0, &["libc.so"]);
    assert!(["mpi", "verbs", "rdma"].iter().all(|name| !libraries.stdout.contains(name)), "{libraries:?}");
}

#[test]
#[ignore = "timed"]
fn a_million_rows_take_seconds_and_the_cost_is_linear() {
    let folder = Folder::new();
    let [quarter, whole] = [500, 1001].map(|ranks| {
        folder.write("scan.csv", scan(ranks));
        let start = Instant::now();
        folder.shell("ulimit -v 1048576; \"$report\" html scan.csv").assert(0, &[]);
        start.elapsed().as_secs_f64()
    });
    let page = folder.read("report.html");
    println!("{quarter:.2} s for a quarter of a million rows, {whole:.2} s for all, {} bytes", page.len());
    assert_has(&page, &["17 on node17"]);
    assert!(whole < 15.0 && whole < 6.0 * quarter && page.len() < 10_000_000);
}
