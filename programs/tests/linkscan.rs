//! linkscan's arguments, rows and verdicts. Its schedule and its judging have tests beside their code.

mod support;

use std::collections::BTreeSet;

use spmd_harness::{Job, Outcome};
use spmd_record::Run;
use support::steal::{StealWatch, hiding_steal};
use support::*;

fn linkscan(arguments: &str) -> Job {
    // A job beside it would disturb the scan, and so change its verdict.
    spmd_harness::alone();
    job(LINKSCAN, arguments).under(hiding_steal())
}

/// Runs a scan that must reach a verdict, again if it asks for that because other load disturbed it.
fn judged(job: Job) -> (Outcome, Run) {
    let mut scans = std::iter::repeat_with(|| recorded(job.clone())).take(5);
    let scan =
        scans.find(|(outcome, _)| outcome.code != Some(3) || !outcome.stdout.contains("was disturbed"));
    scan.expect("other load disturbed every scan")
}

/// What each finding blames.
fn findings(outcome: &Outcome) -> Vec<&str> {
    let findings = outcome.stdout.lines().filter_map(|line| line.strip_prefix("slow: "));
    findings.map(|line| line.split(',').next().unwrap()).collect()
}

#[test]
fn every_ordered_pair_gets_its_rows() {
    for (ranks, arguments) in [(2, ""), (3, "--transport mpi --memory heap --size 70001 --samples 3")] {
        let (outcome, run) = measured(linkscan(&format!("--exit-zero {arguments}")).ranks(ranks));
        let rounds = Vec::from_iter(run.rows.iter().filter(|row| own(row, "retest") == "false"));
        let rows = BTreeSet::from_iter(rounds.iter().map(|r| (r.rank, r.peer.unwrap(), &*r.operation)));
        assert_eq!((rows.len(), rounds.len()), (2 * ranks * (ranks - 1), rows.len()), "{outcome:?}");
        for row in rounds {
            assert_eq!((row.bytes == Some(8), own(row, "injected_ns")), (row.operation == "latency", "0"));
            assert!(own(row, "round").parse::<usize>().unwrap() < 2 * ranks);
        }
    }
}

#[test]
fn what_was_not_judged_is_no_pass() {
    for (arguments, unjudged) in [
        ("", "one link has no other"),
        ("--max-latency 1e9 --min-bandwidth 90% --transport mpi", "no port's rate is known"),
        ("--max-latency 1e9 --min-bandwidth 1kbit --latency-factor 9", "shm latency: one link"),
    ] {
        let (outcome, run) = recorded(linkscan(&format!("--samples 3 {arguments}")));
        assert_stopped(&outcome, 3, "could not judge");
        assert!(
            outcome.stdout.contains(unjudged) && outcome.stdout.ends_with("verdict: not judged\nexclude: \n")
        );
        assert!(run.sidecar.unwrap().unjudged.unwrap().iter().any(|text| text.contains(unjudged)));
    }
    let (outcome, run) = judged(linkscan("--samples 3 --max-latency 1e9 --min-bandwidth 0.001Mbit"));
    assert!(outcome.assert_success().stdout.ends_with("verdict: pass\nexclude: \n"), "{outcome:?}");
    assert_eq!(run.sidecar.unwrap().verdict.as_deref(), Some("pass"));
}

#[test]
fn a_slow_rank_among_three_fails_without_limits() {
    let (outcome, _) = judged(linkscan("--inject-delay 1:50000 --size 64 --samples 1").ranks(3));
    assert_stopped(&outcome, 1, "the scan failed");
    assert!(findings(&outcome).iter().any(|finding| finding.starts_with("rank 1 on")), "{outcome:?}");
}

#[test]
fn a_limit_that_no_machine_meets_fails_a_finished_run() {
    let (outcome, run) = judged(linkscan("--min-bandwidth 1PB/s --size 1 --samples 3").ranks(4));
    assert_stopped(&outcome, 1, "the scan failed");
    assert!(findings(&outcome).contains(&"the whole machine"), "{outcome:?}");
    assert!(outcome.stdout.ends_with(&format!("\nverdict: fail\nexclude: {}\n", run.rows[0].host)));
    assert!(run.rows.iter().any(|row| own(row, "verdict") == "reference"));
    let sidecar = run.sidecar.unwrap();
    assert!(sidecar.finished);
    assert_eq!(sidecar.exclude, [&*run.rows[0].host]);
    assert!(sidecar.slow.iter().any(|line| line.starts_with("the whole machine")), "{sidecar:?}");
}

#[test]
fn the_hosts_to_exclude_have_the_schedulers_names() {
    let host = host_name();
    let folder = spmd_harness::scratch();
    let nodes = folder.path().join("nodes");
    let in_full = format!("{host}.example.org");
    std::fs::write(&nodes, format!("{host}0\n{in_full}\n{in_full}\n")).unwrap();
    for (variable, value, name) in
        [("SLURMD_NODENAME", "n1", "n1"), ("PBS_NODEFILE", nodes.to_str().unwrap(), &in_full)]
    {
        let (outcome, run) =
            judged(linkscan("--min-bandwidth 1PB/s --size 1 --samples 3").env(variable, value));
        assert!(outcome.stdout.ends_with(&format!("\nexclude: {name}\n")), "{outcome:?}");
        assert_eq!(run.sidecar.unwrap().exclude, [name]);
        assert_eq!(run.rows[0].host, host);
    }
}

/// The delay dwarfs the turns that ranks take on a busy CPU. Those may add other findings.
#[test]
fn an_injected_slow_rank_is_named_among_eight() {
    let (outcome, run) = judged(linkscan("--inject-delay 5:60000 --size 64 --samples 1").ranks(8));
    for row in &run.rows {
        let delayed = row.rank == 5 || (row.peer == Some(5) && row.operation == "latency");
        assert_eq!(own(row, "injected_ns"), if delayed { "60000000" } else { "0" });
    }
    assert_eq!(run.rows.iter().filter(|row| own(row, "retest") == "false").count(), 2 * 8 * 7);
    assert_stopped(&outcome, 1, "the scan failed");
    let culprit = format!("rank 5 on {}", run.rows[0].host);
    assert!(findings(&outcome).iter().any(|finding| finding.starts_with(&culprit)), "{outcome:?}");
    assert!(run.rows.iter().any(|row| row.rank == 5 && own(row, "verdict") == "slow"));
}

#[test]
fn bad_arguments_and_rank_counts_are_refused() {
    assert_refused(linkscan("--inject-delay 2:5"), 2, "the ranks are 0 to 1");
    assert_refused(linkscan("--inject-delay 500"), 2, "expected RANK:MICROSECONDS");
    assert_refused(linkscan("--latency-factor nan"), 2, "expected a number above 1");
    assert_refused(linkscan("--min-bandwidth 200G"), 2, "could mean bytes or bits");
    assert_refused(linkscan("--size 1P"), 1, "Lower --size");
    assert_refused(linkscan("").ranks(1), 2, "at least 2 ranks");
}

#[test]
#[ignore = "needs an idle machine"]
fn only_the_injected_rank_is_blamed_among_eight() {
    // On fewer than 8 CPUs, healthy pairs differ by whether their ranks take turns on one.
    let arguments = "--inject-delay 5:50000 --size 16k --latency-factor 100 --bandwidth-factor 100";
    let (outcome, run) = judged(linkscan(arguments).ranks(8));
    assert_stopped(&outcome, 1, "the scan failed");
    let host = &run.rows[0].host;
    let expected = ["as sender", "in round trips"].map(|role| format!("rank 5 on {host} {role}"));
    let mut found = findings(&outcome);
    found.sort();
    assert_eq!(found, expected, "{outcome:?}");
}

#[test]
#[ignore = "needs an idle machine with two cores"]
fn ten_clean_runs_of_ten_pass_on_two_bound_ranks() {
    let watch = StealWatch::start();
    for _ in 0..10 {
        // Two ranks have no median, so without limits they could not fail.
        let (outcome, run) = recorded(linkscan("--max-latency 5 --min-bandwidth 1GB/s"));
        let bindings = &run.sidecar.as_ref().unwrap().hosts[0].binding;
        assert!(bindings.iter().all(|binding| binding.cpus.len() == 1 && !binding.shared), "{bindings:?}");
        let passed = outcome.code == Some(0) && outcome.stdout.ends_with("\nverdict: pass\nexclude: \n");
        watch.assert(passed, &format!("{outcome:?}"));
    }
}
