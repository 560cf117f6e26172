//! roofline's arguments, output and rows, and its rates beside likwid-bench's.

mod support;

use std::process::Command;

use spmd_record::Row;
use support::peer::assert_best_times_agree;
use support::steal::StealWatch;
use support::*;

const ROOFLINE: &str = env!("CARGO_BIN_EXE_roofline");
const BANDWIDTHS: [&str; 5] = ["load", "store", "store_nt", "copy", "triad"];

fn number(row: &Row, column: &str) -> f64 {
    row.own[column].parse().unwrap()
}

fn level(row: &Row) -> &str {
    own(row, "level")
}

/// The roofs and the kernels.
fn split(rows: &[Row]) -> (Vec<&Row>, Vec<&Row>) {
    rows.iter().partition(|row| !row.own.contains_key("cache"))
}

/// Per second, in the fastest sample.
fn best_rate(row: &Row, column: &str) -> f64 {
    number(row, column) * 1e9 / row.min_ns.unwrap()
}

#[test]
fn a_host_gets_its_platform_its_roofs_and_its_kernels() {
    let (outcome, run) = measured(job(ROOFLINE, "--size 6k --reps 2"));
    let columns = "level cache flops flops_per_s model_bytes dram_read_bytes dram_write_bytes efficiency";
    assert_eq!(run.own_columns.join(" "), format!("{columns} above_roof disturbed_host disturbed"));
    assert!(run.rows.iter().all(|row| (row.rank, row.ranks) == (0, 2)));

    let (roofs, kernels) = split(&run.rows);
    assert_eq!([&roofs[0].operation, &roofs[1].operation], ["peak_f32", "peak_f64"]);
    assert_eq!(number(roofs[0], "flops"), 2.0 * number(roofs[1], "flops"));
    for rows in roofs[2..].chunks(BANDWIDTHS.len()) {
        assert!(rows.iter().map(|row| &row.operation).eq(BANDWIDTHS));
    }
    assert_eq!([level(roofs[2]), level(roofs[roofs.len() - 1])], ["L1", "memory"]);

    // Both ranks' 768 numbers.
    let flops = [("sum", 1536), ("dot", 1536), ("triad", 1024), ("stencil", 3072), ("matmul", 16384)];
    assert_eq!(kernels.len(), 2 * flops.len());
    for (pair, (name, flops)) in kernels.chunks(2).zip(flops) {
        for (row, (cache, holder)) in pair.iter().zip([("warm", "L1"), ("cold", "memory")]) {
            assert_eq!([&row.operation, &row.own["cache"], level(row)], [name, cache, holder]);
            assert_eq!([number(row, "flops"), number(row, "model_bytes")], [flops as f64, 12288.0]);
            assert_close(number(row, "flops_per_s"), flops as f64 * 1e9 / row.mean_ns.unwrap(), 0.001);
            let same_level = roofs.iter().filter(|roof| level(roof) == holder);
            let bandwidth = same_level.map(|roof| best_rate(roof, "model_bytes")).fold(0.0, f64::max);
            let roof = best_rate(roofs[1], "flops").min(bandwidth * flops as f64 / 12288.0);
            assert_close(number(row, "efficiency"), number(row, "flops_per_s") / roof, 0.0001);
            assert!(own(row, "above_roof") == "true" || number(row, "efficiency") < 1.0501, "{row:?}");
        }
        assert_eq!((pair[1].iterations, pair[1].batch), (Some(2), Some(1)));
    }

    let after = |start: &'static str| outcome.stdout.lines().filter_map(move |line| line.strip_prefix(start));
    assert!(after("Platform:").eq([""]));
    for start in ["  number of physical cores: ", "LLC cache_linesize: "] {
        assert!(after(start).map(|count| count.parse::<u32>().unwrap() > 0).eq([true]), "{start}");
    }
    assert_eq!(after("Runtime: ").count(), kernels.len());
    for line in after("Runtime: ") {
        let (cycles, seconds) = line.strip_suffix(" [s]").unwrap().split_once(" [cycles] ").unwrap();
        assert!(cycles.parse::<u64>().is_ok() && seconds.parse::<f64>().is_ok(), "{line}");
    }

    let counted = !outcome.stderr.contains("memory traffic is not measured");
    assert_eq!(after("MemoryTraffic: ").count(), if counted { 2 * kernels.len() } else { 0 });
    for column in ["dram_read_bytes", "dram_write_bytes"] {
        assert!(run.rows.iter().all(|row| row.own.contains_key(column) == counted));
    }
}

#[test]
fn one_rank_runs_the_chosen_kernel_in_portable_code() {
    let arguments = "--kernel dot --size 4k,8k --cache cold --reps 1 --vector portable";
    let (outcome, run) = measured(job(ROOFLINE, arguments).ranks(1));
    let found = split(&run.rows).1.into_iter().map(|row| (&*row.operation, &*row.own["cache"], row.bytes));
    assert!(found.eq([("dot", "cold", Some(4096)), ("dot", "cold", Some(8192))]));
    assert!(outcome.stdout.contains("128 bits (portable)"), "{outcome:?}");
    assert!(outcome.stderr.contains("store_nt is an ordinary store"), "{outcome:?}");
}

#[test]
fn what_cannot_run_is_refused() {
    let foreign = if cfg!(target_arch = "aarch64") { "--vector avx2" } else { "--vector neon" };
    for (arguments, code, message) in [
        ("--kernel fft", 2, "invalid value 'fft'"),
        ("--size 100", 2, "must be at least 4096 bytes"),
        ("--reps 0", 2, "must be at least 1"),
        ("--size 7E", 1, "not enough memory"),
        (foreign, 1, "the CPU has no"),
    ] {
        assert_refused(job(ROOFLINE, arguments), code, message);
    }
}

#[test]
#[ignore = "depends on timing"]
fn no_kernel_stands_above_its_roof() {
    // The listed sizes lie just beyond common caches.
    for (ranks, arguments) in [(1, ""), (2, ""), (1, "--kernel sum,dot,triad,stencil --size 40k,600k,40M")] {
        // A hypervisor may put both ranks on one core while a roof is measured, and not while its kernels
        // are. That hits other rows in each launch, whereas a wrong roof would always hit the same.
        let (mut lowest, watch) = (Vec::<f64>::new(), StealWatch::start());
        let all_fit = (0..10).any(|_| {
            let rows = measured(job(ROOFLINE, arguments).ranks(ranks)).1.rows;
            let kernels = split(&rows).1;
            lowest.resize(kernels.len(), f64::INFINITY);
            for (lowest, row) in lowest.iter_mut().zip(kernels) {
                *lowest = lowest.min(number(row, "efficiency"));
            }
            lowest.iter().all(|&efficiency| efficiency <= 1.05)
        });
        watch.assert(all_fit, &format!("-n {ranks} {arguments}: efficiencies of at least {lowest:.2?}"));
    }
}

/// The rate in the line `unit`, and the CPU that likwid-bench chose.
fn likwid(test: &str, bytes: u64, iterations: u32, unit: &str) -> (f64, String) {
    let (group, iterations) = (format!("N:{}kB:1", bytes / 1000), iterations.to_string());
    let output = Command::new("likwid-bench").args(["-t", test, "-w", &group, "-i", &iterations]).output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    let word_after =
        |key| text.split_once(key).and_then(|(_, rest)| rest.split_whitespace().next()).expect(&text);
    (word_after(unit).parse::<f64>().unwrap() * 1e6, word_after("running on hwthread").into())
}

#[test]
#[ignore = "depends on timing"]
fn the_roofs_match_likwid_bench() {
    let flags = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    if !flags.contains(" avx2") || Command::new("likwid-bench").arg("-h").output().is_err() {
        return spmd_harness::skip("the comparison needs likwid-bench and AVX2");
    }
    let cpu = likwid("peakflops_sp_avx_fma", 16_000, 1, "MFlops/s:").1;
    let pairs = [
        ("peak_f32", "", "flops", "peakflops_sp_avx_fma", 50_000, "MFlops/s:"),
        ("load", "memory", "model_bytes", "load_avx", 10, "MByte/s:"),
        ("copy", "memory", "model_bytes", "copy_mem_avx", 10, "MByte/s:"),
    ];
    let rows = pairs.map(|pair| (format!("{} beside {}", pair.0, pair.3), Some(0.8..1.0 / 0.95)));
    assert_best_times_agree(rows, || {
        let pinned = job("taskset", "-c").args([&cpu, ROOFLINE]).ranks(1);
        let rows =
            measured(pinned.args("--vector avx2 --kernel sum --size 4k --cache warm".split(' '))).1.rows;
        // In nanoseconds for each flop or byte.
        pairs.map(|(operation, holder, column, test, iterations, unit)| {
            let row = rows.iter().find(|row| row.operation == operation && level(row) == holder).unwrap();
            let theirs = likwid(test, row.bytes.unwrap().max(16_000), iterations, unit).0;
            [row.mean_ns.unwrap() / number(row, column), 1e9 / theirs]
        })
    });
}
