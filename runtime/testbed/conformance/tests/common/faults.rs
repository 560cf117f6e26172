//! Starts a job in which rank 1 goes wrong, and checks how it ends.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use spmd_conformance::outside::{signal, sleep_until};
use spmd_harness::{Testbed, on_guest, scratch};

use super::Route;

const PROMISED: Duration = Duration::from_secs(10);

/// What the output must mention, in any letter case. `a|b` accepts either.
fn cause(fault: &str) -> &'static [&'static str] {
    match fault {
        "error" | "panic" | "panic-in-scope" => &["rank 1 on ", "the input is mouldy"],
        "caught-panic-in-scope" => &["rank 1 on ", "the input is mouldy", "inside a scope"],
        "caught-panic-in-exclusive" => &["rank 1 on ", "the input is mouldy", "inside region::exclusive"],
        "caught-panic-in-exchange" => &["rank 1 on ", "the input is mouldy", "inside exchange"],
        "repeated-packets" => &["rank 1 on ", "repeated or lost a packet"],
        "stray-completion" => &["rank 1 on "],
        "other-broadcast-of-a-pair" => &["broadcast (100 bytes", "broadcast (200 bytes"],
        "exit-zero" | "exit-three" => &["rank 1 on ", "exit"],
        "kill" => &["signal 9|killed|exit code: 9"],
        "error-in-scope" => &["rank 1 on ", "rank 4242"],
        "other-collective" => &["barrier", "exclusive"],
        "other-region" => &["free", "region"],
        "reduce-in-broadcast" => &["broadcast (1000 bytes", "allreduce (1000 bytes, sum of u8"],
        "other-call-in-team" | "other-call-in-dropped-team" => {
            &["of a team of 2", "scan (8 bytes", "allreduce (8 bytes", "on rank 1", "on rank 2"]
        }
        "other-broadcast-long-ago" => &["broadcast (8 bytes", "broadcast (16 bytes"],
        "barrier-in-scope" => &["a scope's barrier on rank 1", "is barrier on|but barrier on"],
        "call-in-operation" => &["rank 0 on |rank 1 on |rank 2 on ", "closure of allreduce_with"],
        "leaves-team" => &["allreduce", "rank 1, whose program has ended|the end of the team on rank 1"],
        "never-sends" => &["recv of tag 7 at ", "rank 1, whose program has ended"],
        "early-return" => &["barrier", "rank 1"],
        "silence" => &["timeout|timed out", "rank 1"],
        _ => panic!("no fault is called {fault}"),
    }
}

/// The job must fail in time, say why, and leave neither processes nor files in /dev/shm.
pub fn assert_ends_the_job(route: Route, ranks: usize, fault: &str) {
    assert_ends_the_job_with(route, ranks, fault, &[]);
}

/// [`assert_ends_the_job`], with these variables set in the ranks.
pub fn assert_ends_the_job_with(route: Route, ranks: usize, fault: &str, variables: &[(&str, &str)]) {
    let (folder, sockets) = (scratch(), scratch());
    let go = folder.path().join("go");
    let mut job = route
        .job(env!("CARGO_BIN_EXE_misbehave"), ranks, sockets.path())
        .args([fault, "--culprit", "1"])
        .args([Path::new("--go"), &go])
        .limit(Duration::from_secs(60));
    if fault == "silence" {
        job = job.env("SPMD_TIMEOUT", "3");
    }
    let job = variables.iter().fold(job, |job, (name, value)| job.env(name, value));
    let mut running = job.spawn();
    (0..ranks).for_each(|rank| running.wait_for(&format!("rank {rank} is ready")));
    let start = Instant::now();
    signal(&go);
    let outcome = running.wait();
    let took = start.elapsed();

    let output = format!("{}{}", outcome.stdout, outcome.stderr);
    let expect = |holds: bool, what: &str| assert!(holds, "{fault} on {route:?}: {what}\n{output}");
    expect(outcome.code.is_some_and(|code| code != 0), "the exit code is not a failure");
    expect(!output.contains("carried on"), "a rank carried on");
    expect(!output.contains("strict-verbs:"), "the NIC was misused");
    // MPICH's launcher reports a signal on stdout. The runtime reports on stderr.
    let report = if fault == "kill" { &output } else { &outcome.stderr }.to_lowercase();
    for choices in cause(fault) {
        let mentioned = choices.split('|').any(|text| report.contains(text));
        expect(mentioned, &format!("no mention of {choices:?}"));
    }

    let listed = |prefix| outcome.stdout.lines().filter_map(move |line| line.strip_prefix(prefix));
    expect(listed("process ").count() == ranks, "not every rank described itself");
    // An emulated host's times say nothing about the promise.
    if route.testbed() == Testbed::Local {
        expect(took < PROMISED, &format!("the job lived for another {took:.1?}"));
        for process in listed("process ") {
            sleep_until(&format!("process {process} is gone"), || !is_alive(process));
        }
        expect(start.elapsed() < PROMISED, "a rank outlived the job");
        for file in listed("uses ") {
            expect(!Path::new(file).exists(), &format!("{file} is left"));
        }
    } else {
        let files = Vec::from_iter(listed("uses ")).join(" ");
        let leftovers = format!(
            "ranks() {{ grep -s '(misbehave) [^Z]' /proc/[0-9]*/stat; }}; \
             while [[ -n $(ranks) ]] && ((SECONDS < 60)); do sleep 1; done; ranks; \
             for file in {files}; do ls $file; done 2>/dev/null; true"
        );
        for node in 0..2 {
            let left = on_guest(node, &leftovers).assert_success().stdout.clone();
            expect(left.is_empty(), &format!("left on node{node}: {left}"));
        }
    }
}

/// An orphan stays a zombie where nothing reaps it, as in many containers.
fn is_alive(process: &str) -> bool {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"));
    stat.is_ok_and(|stat| stat.contains("(misbehave)") && !stat.contains(") Z "))
}
