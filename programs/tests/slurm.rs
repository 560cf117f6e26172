//! The jobs on a real Slurm.

mod support;

use std::collections::BTreeSet;

use support::site::*;
use support::steal::StealWatch;
use support::*;

fn all_jobs_run_under_slurm(settings: &str) {
    let Some(testbed) = slurm() else { return };
    let site = Site::new(&format!("PARTITION=main LEAVE_OUT=(roofline)\n{settings}"));
    // `sbatch --wait` would look at its job only every few seconds.
    let script = r#"
        for job in suite scaling acceptance; do "$launch/submit" slurm $job --nodes 2 --brief; done
        while [[ -n $(squeue --noheader) ]]; do sleep 0.2; done
        cat slurm-*.out
        scontrol show jobs"#;
    let output = site.shell(testbed, script);
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(stdout.matches("JobState=COMPLETED").count(), 2, "{stdout}{stderr}");
    assert!(
        stdout.contains("ExitCode=3:0")
            && stdout.contains("NOT JUDGED: the network: the ranks fell back to MPI")
    );
    assert!(site.read("results/1/verdict.log").ends_with("verdict: complete\nexclude: \n"));
    assert!(!site.read("results/1/report.html").contains("pass"));

    for (job_id, expected) in [("1", &SUITE[..]), ("2", &["collectives", "pipebcast"]), ("3", &ACCEPTANCE)] {
        let runs = site.runs(job_id);
        assert_eq!(programs(&runs), expected);
        for sidecar in runs.iter().flat_map(|run| &run.sidecar) {
            assert_eq!(sidecar.job_id.as_deref(), Some(job_id));
            let hosts: Vec<_> = sidecar.hosts.iter().map(|host| (&*host.name, host.binding.len())).collect();
            assert_eq!(hosts, [("node0", 1), ("node1", 1)]);
        }
    }
    assert!(site.read("results/3/spmd-doctor.log").contains("\nhosts: 2,"));
}

#[test]
fn slurm_runs_the_jobs_through_srun() {
    // Open MPI speaks PMIx, and MPICH speaks PMI-2.
    let pmi = if under_mpich() { "pmi2" } else { "pmix" };
    all_jobs_run_under_slurm(&format!("LAUNCHER=(srun --mpi={pmi})"));
}

#[test]
fn slurm_runs_the_jobs_through_mpirun() {
    all_jobs_run_under_slurm("");
}

/// Two of the three nodes take turns on one CPU.
const LIMITS: &str = "latency <= 15ms\nbandwidth >= 80MB/s\nmemory_bandwidth >= 0.5GB/s\n\
                      memory_bandwidth >= 0.1x median\nflops >= 1GFLOP/s\nflops >= 10% of median\n\
                      message_rate >= 10/s\nallreduce_latency <= 1s\n";

/// In `script`, `accept` submits the next job, and `await` waits until one has a file.
fn on_three_nodes(settings: &str, script: &str) -> Option<Site> {
    let (mut testbed, site) = (slurm()?, Site::new(&format!("export SPMD_TRANSPORT=mpi\n{settings}")));
    site.write("limits", LIMITS);
    // The testbed has a /proc of its own, so `hiding_steal` would not reach it.
    let functions = r#"
        cp /proc/stat stat && mount --bind stat /proc/stat
        accept() { "$launch/submit" slurm acceptance --nodes 3 --brief --limits limits "$@"; }
        await() { until compgen -G "results/$1" >/dev/null; do sleep 0.2; done; }"#;
    testbed.env("SPMD_SLURM_NODES", "3");
    let output = site.shell(testbed, &format!("{functions}\n{script}"));
    assert!(output.status.success(), "{output:?}");
    Some(site)
}

#[track_caller]
fn assert_ends(site: &Site, job: usize, ending: &str) {
    let verdict = site.read(&format!("results/{job}/verdict.log"));
    assert!(verdict.ends_with(ending), "{verdict}");
}

#[test]
#[ignore = "judges times, and takes minutes"]
fn a_healthy_machine_passes_nine_times_of_ten() {
    let watch = StealWatch::start();
    let Some(site) = on_three_nodes("", "for job in {1..10}; do accept; done; await 10/verdict.json") else {
        return;
    };
    let verdicts = Vec::from_iter((1..=10).map(|job| site.read(&format!("results/{job}/verdict.log"))));
    let passed = verdicts.iter().filter(|verdict| verdict.contains("verdict: pass")).count();
    println!("{passed} of 10 passed");
    watch.assert(passed >= 9, &format!("{verdicts:#?}"));
}

#[test]
#[ignore = "judges times, and takes a minute"]
fn a_delayed_node_is_excluded_from_the_next_job() {
    let script = r#"
        accept --with 'linkscan --inject-delay 1:100000' -- --wait && exit 1
        sbatch --wait --nodes 2 --exclude="$(sed -n 's/^exclude: //p' results/1/verdict.log)" --wrap 'srun hostname'"#;
    let Some(site) = on_three_nodes("", script) else { return };
    assert_ends(&site, 1, "verdict: fail\nexclude: node1\n");
    assert!(site.read("results/1/report.html").contains("<tr class=\"fail\"><td>node1<"));
    assert_eq!(BTreeSet::from_iter(site.read("slurm-2.out").lines()), ["node0", "node2"].into());
}

#[test]
#[ignore = "takes minutes"]
fn a_stopped_rank_and_a_stopped_node_are_excluded() {
    // The testbed has process ids of its own, so these can only be its processes.
    let script = r#"
        accept --with 'netload --iters 1000000000'
        await '1/netload-*.csv'
        for rank in $(pgrep -x netload); do
            ! grep -qzxE '(OMPI_COMM_WORLD|PMI)_RANK=1' "/proc/$rank/environ" || kill -STOP "$rank"
        done
        await 1/verdict.json
        accept
        await '2/roofline-*.csv'
        kill -STOP "$(pgrep -fx 'slurmd -D -N node1')"
        await 2/verdict.json"#;
    let Some(site) = on_three_nodes("TIME_LIMIT=00:03:00; export SPMD_TIMEOUT=8", script) else { return };
    assert_ends(&site, 1, "verdict: fail\nexclude: node1\n");
    assert_ends(&site, 2, "verdict: fail\nexclude: node1\n");
    assert!(site.read("results/2/steps.txt").ends_with("collectives finished\n"));
}

#[test]
#[ignore = "judges times, and takes minutes"]
fn a_loaded_node_is_no_pass_and_is_named() {
    let script = r#"
        taskset -p "$(taskset -p "$(pgrep -fx 'slurmd -D -N node1')" | sed 's/.* //')" $$
        while :; do :; done &
        accept
        await 1/verdict.json"#;
    let Some(site) = on_three_nodes("", script) else { return };
    assert_ends(&site, 1, "verdict: not judged\nexclude: \n");
    assert!(site.read("results/1/report.html").contains("roofline was disturbed on node1. "));
}

#[test]
fn a_cancelled_job_is_no_pass() {
    let script = r#"
        accept
        await 1/roofline.log
        scancel 1
        while [[ -n $(squeue --noheader) ]]; do sleep 0.2; done
        source ./site.sh
        ! "$PROGRAMS/spmd-report" verdict results/1 >verdict"#;
    let Some(site) = on_three_nodes("", script) else { return };
    assert!(site.read("verdict").contains("NOT JUDGED: the step collectives has not run"));
}
