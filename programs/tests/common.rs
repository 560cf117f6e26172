//! What all programs share: flags, files and failures. pingpong stands for them.

mod support;

use std::process::Command;

use spmd_harness::scratch;
use support::*;

#[test]
fn help_and_version_print_once_with_or_without_a_launcher() {
    let version = concat!(" ", env!("CARGO_PKG_VERSION"), " (commit ");
    for (program, flag, text) in [
        (PINGPONG, "--help", "Usage: pingpong"),
        (TESTALIGN, "--help", "Usage: testalign [-in|-out]"),
        (PINGPONG, "--version", version),
    ] {
        let alone = Command::new(program).arg(flag).output().unwrap();
        assert!(alone.status.success(), "{alone:?}");
        let alone = String::from_utf8(alone.stdout).unwrap();
        assert_eq!(alone.matches(text).count(), 1, "{alone}");
        let launched = job(program, flag).ranks(3).run();
        assert_eq!(launched.assert_success().stdout, alone);
    }
}

#[test]
fn the_sidecar_says_how_the_run_was_made() {
    let label = "=a, \"b\"";
    let job = job(PINGPONG, "1 1 --label").args([label]);
    let run = measured(job.env("PBS_JOBID", "17.head")).1;
    let (sidecar, row) = (run.sidecar.unwrap(), &run.rows[0]);
    assert_eq!(sidecar.command, [PINGPONG, "1", "1", "--label", label]);
    assert_eq!((&*row.label, &row.run_id), (label, &sidecar.run_id));
    assert!(sidecar.compiler.unwrap().starts_with("rustc "));
    assert!(sidecar.commit.is_none_or(|commit| commit.len() >= 40));
    assert!(sidecar.mpi_library.contains("MPI") && sidecar.job_id.is_some());
    assert!(sidecar.clock_resolution_ns.unwrap() > 0.0);
    let [host] = &sidecar.hosts[..] else { panic!("{:?}", sidecar.hosts) };
    assert!(host.name == row.host && host.kernel.is_some());
    let [first, second] = &host.binding[..] else { panic!("{host:?}") };
    assert!(first.shared || first.cpus.iter().all(|cpu| !second.cpus.contains(cpu)));
}

#[test]
fn ranks_on_one_cpu_are_warned_about() {
    let (outcome, run) = measured(on_one_cpu(PINGPONG, "1 1"));
    assert_stopped(&outcome, 0, "ranks share a CPU");
    for binding in &run.sidecar.unwrap().hosts[0].binding {
        assert_eq!((binding.shared, &binding.cpus[..]), (true, &[first_cpu()][..]));
    }
}

#[test]
fn a_second_job_keeps_off_the_cpus_of_the_first_or_says_so() {
    // The jobs of other tests would claim the CPUs.
    spmd_harness::alone();
    let bindings = |run: spmd_record::Run| run.sidecar.unwrap().hosts.remove(0).binding;
    let folder = scratch();
    let mut first = job(PINGPONG, "20000 --sizes 1,64M --csv run.csv").dir(folder.path()).spawn();
    first.wait_for("\n1\t\t");
    let held = bindings(spmd_record::read(&folder.path().join("run.csv")).unwrap());
    let held = Vec::from_iter(held.iter().filter(|binding| !binding.shared && binding.cpus.len() == 1));
    let Some(cpu) = held.first().map(|binding| binding.cpus[0]) else {
        return spmd_harness::skip("the first job found no free CPU");
    };

    let (outcome, run) = measured(job(PINGPONG, "1 1"));
    for binding in bindings(run) {
        let apart = held.iter().all(|other| other.cpus != binding.cpus);
        assert!(if binding.shared { outcome.stderr.contains("another job") } else { apart }, "{outcome:?}");
    }
    // As when two launchers bind their ranks to the same cores.
    let bound = job("taskset", &format!("-c {cpu}")).args([TESTBARRIER, "--iters", "1"]);
    let (outcome, run) = measured(bound.ranks(1));
    assert_stopped(&outcome, 0, "another job");
    assert!(bindings(run)[0].shared);
}

#[test]
fn a_flag_overrides_the_environment() {
    for (arguments, used) in [("1 1", "mpi"), ("1 1 --transport auto", "shm")] {
        assert_measured_over(job(PINGPONG, arguments).env("SPMD_TRANSPORT", "mpi"), used, 1);
    }
}

#[test]
fn verbs_without_a_device_is_refused() {
    let outcome = unrecorded(job(PINGPONG, "--transport verbs --device absent0"));
    assert_eq!((outcome.code, &*outcome.stdout), (Some(1), ""));
    let mentions = outcome.stderr.lines().filter(|line| line.contains("rank 0"));
    assert_eq!(mentions.count(), 1, "{outcome:?}");
}

#[test]
fn an_unwritable_path_is_refused_before_measuring() {
    let missing = job(PINGPONG, "--csv missing/run.csv");
    assert_refused(missing, 1, "cannot write missing/run.csv");
    let under_a_file = job(PINGPONG, "").env("SPMD_RESULTS", format!("{PINGPONG}/results"));
    assert_refused(under_a_file, 1, "cannot create the folder");
}

#[test]
fn a_named_file_is_written_once() {
    let folder = scratch();
    let run = |arguments| job(PINGPONG, arguments).dir(folder.path()).run();
    unrecorded(job(PINGPONG, "1 1 --no-csv")).assert_success();
    assert_stopped(&run("1 2 --csv a.csv"), 0, "results are in a.csv");
    assert_stopped(&run("1 4 --csv a.csv"), 1, "a.csv exists");
    let kept = spmd_record::read(&folder.path().join("a.csv")).unwrap();
    assert_eq!(kept.rows.len(), 2);
}

#[test]
fn two_jobs_share_a_folder() {
    let folder = scratch();
    let results = folder.path().join("new/folder");
    let start = |_| job(PINGPONG, "1 1").env("SPMD_RESULTS", &results).spawn();
    for running in [0, 1].map(start) {
        running.wait().assert_success();
    }
    let files = csv_files(&results);
    assert_eq!(files.len(), 2);
    for file in files {
        let run_id = &spmd_record::read(&file).unwrap().rows[0].run_id;
        assert!(file.ends_with(format!("pingpong-{run_id}.csv")));
    }
}

#[test]
fn ranks_with_different_arguments_are_refused() {
    // With `$rank` alone, only rank 0's arguments are invalid.
    for rounds in ["1$rank", "$rank"] {
        let job = shell_job(PINGPONG, &format!("exec \"$0\" {rounds}"));
        assert_refused(job, 255, "different arguments");
    }
}

#[test]
fn sizes_beyond_memory_are_refused() {
    assert_refused(job(PINGPONG, "--sizes 8,1P"), 1, "its ranks need 2.0 PiB");
}

#[test]
fn a_broken_stdout_fails_the_run() {
    let (outcome, run) = recorded(shell_job(PINGPONG, "exec \"$0\" 1 1 >/dev/full"));
    assert_stopped(&outcome, 1, "cannot write to stdout");
    assert!(!run.sidecar.unwrap().finished);
}

#[test]
fn a_killed_run_keeps_its_rows() {
    let folder = scratch();
    // The second size would take hours.
    let endless = job(PINGPONG, "20000 --sizes 1,256M --csv run.csv");
    let mut running = endless.dir(folder.path()).spawn();
    running.wait_for("\n1\t\t");
    drop(running);
    let run = spmd_record::read(&folder.path().join("run.csv")).unwrap();
    assert_eq!(run.rows.len(), 1);
    assert!(!run.sidecar.unwrap().finished);
}
