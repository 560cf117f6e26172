//! The file of limits.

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
        let understood = "latency: at most 2.5 µs\nlatency: 3 times the median\n\
                          bandwidth: at least 25 GB/s\nbandwidth: 0.5 times the median\n";
        folder.report("limits limits").assert(0, &[understood]);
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
        ("flops >= 2500", "2500GFLOP/s or 2.5TFLOP/s"),
        ("message_rate >= 5", "5M/s"),
        ("incast_bandwidth >= 180", "could mean bytes or bits: write bytes as 24GB/s"),
        ("memory_bandwidth >= 200G", "could mean bytes or bits"),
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
