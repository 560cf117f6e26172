//! The job scripts: submitted to a real Slurm, and run here in their PBS and hostfile forms.

mod support;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::{env, fs};

use spmd_harness::{Job, TempDir, scratch, skip};
use spmd_record::Run;
use support::*;

const LAUNCH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../launch");

/// roofline takes longer than all the others together, so only `make acceptance` runs it in a job.
const SUITE: [&str; 6] = ["offload", "pingpong", "pipebcast", "putget", "testalign", "testbarrier"];
/// What acceptance measures when the site leaves out roofline.
const ACCEPTANCE: [&str; 3] = ["collectives", "linkscan", "netload"];
const ONLY_SCAN: &str = "LEAVE_OUT=(roofline netload collectives)";
/// Two names of this host, so that the launcher needs no remote shell.
const HOSTS: &str = "localhost\nlocalhost slots=4 # again\n\n127.0.0.1:2\n";

/// A folder to submit from, with a site file.
struct Site(TempDir);

impl Site {
    fn new(settings: &str) -> Self {
        let site = Self(scratch());
        let report = report_program();
        let programs = report.parent().unwrap().display();
        fs::write(site.path("site.sh"), format!("PROGRAMS='{programs}'\n{settings}\n")).unwrap();
        fs::write(site.path("hosts"), HOSTS).unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs `script`, in which `$launch` is the folder of the job scripts.
    fn shell(&self, mut command: Command, script: &str) -> Output {
        let inherited = env::vars_os().map(|(name, _)| name).filter(|name| {
            let name = name.to_string_lossy();
            !["SPMD_MPIRUN", "SPMD_SLURM_NODES"].contains(&&*name)
                && ["SPMD_", "SLURM_", "PBS_"].iter().any(|start| name.starts_with(start))
        });
        for name in inherited {
            command.env_remove(name);
        }
        command.args(["timeout", "300", "bash", "-ec", script]).current_dir(self.0.path());
        command.env("launch", LAUNCH).env("SPMD_SITE", "site.sh").output().unwrap()
    }

    fn here(&self, script: &str) -> Output {
        let mut command = Command::new("env");
        command.envs(Job::local_settings());
        self.shell(command, script)
    }

    /// The programs that left a CSV in a job's folder. All must have finished, with sound data,
    /// and be in the job's report.
    #[track_caller]
    fn runs(&self, job_id: &str) -> Vec<Run> {
        let mut files = csv_files(&self.path("results").join(job_id));
        files.sort();
        let runs: Vec<_> = files.iter().map(|file| spmd_record::read(file).unwrap()).collect();
        let report = self.read(&format!("results/{job_id}/report.html"));
        for run in &runs {
            assert!(run.warnings.is_empty() && report.contains(&run.rows[0].run_id));
            assert!(run.sidecar.as_ref().unwrap().finished && !run.rows.is_empty());
            assert!(run.rows.iter().all(|row| row.verified != Some(false)));
        }
        runs
    }

    /// The id of the only job so far.
    fn job_id(&self) -> String {
        let folder = fs::read_dir(self.path("results")).unwrap().next().unwrap();
        folder.unwrap().file_name().into_string().unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

fn programs(runs: &[Run]) -> Vec<&str> {
    runs.iter().map(|run| &*run.rows[0].program).collect()
}

fn slurm() -> Option<Command> {
    let testbed = || Command::new(format!("{LAUNCH}/slurm"));
    let check = testbed().arg("--check").output().unwrap();
    if !check.status.success() {
        skip(String::from_utf8_lossy(&check.stderr).trim());
    }
    check.status.success().then(testbed)
}

fn all_jobs_pass_under_slurm(settings: &str) {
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
    assert_eq!(stdout.matches("JobState=COMPLETED").count(), 3, "{stdout}{stderr}");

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
    all_jobs_pass_under_slurm(&format!("LAUNCHER=(srun --mpi={pmi})"));
}

#[test]
fn slurm_runs_the_jobs_through_mpirun() {
    all_jobs_pass_under_slurm("");
}

/// With two nodes, a slow one can't be told from their link.
#[test]
#[ignore = "judges times, and takes minutes"]
fn acceptance_passes_a_healthy_machine_and_names_a_slow_node() {
    let Some(mut testbed) = slurm() else { return };
    let site = Site::new("");
    // Two of the nodes take turns on one CPU.
    let limits = "latency <= 15ms\nbandwidth >= 80MB/s\nmemory_bandwidth >= 0.5G\nmemory_bandwidth >= 0.1x median\n\
              flops >= 1GFLOP/s\nflops >= 10% of median\nmessage_rate >= 10/s\nallreduce_latency <= 1s\n";
    fs::write(site.path("limits"), limits).unwrap();
    let script = r#"
        accept() { "$launch/submit" slurm acceptance --nodes 3 --brief --limits limits "$@" -- --wait; }
        accept || { cat slurm-1.out; exit 1; }
        accept --with 'linkscan --inject-delay 1:100000' && exit 1
        sbatch --wait --nodes 2 --exclude="$(sed -n 's/^exclude: //p' results/2/verdict.log)" --wrap 'srun hostname'"#;
    testbed.env("SPMD_SLURM_NODES", "3");
    let output = site.shell(testbed, script);
    assert!(output.status.success(), "{output:?}");
    assert_eq!(programs(&site.runs("1")), ["collectives", "linkscan", "netload", "roofline"]);
    assert!(site.read("results/1/report.html").contains("Verdict: pass"));
    let page = site.read("results/2/report.html");
    assert!(
        page.contains("Verdict: fail")
            && page.contains("<code>node1</code>")
            && page.contains("<tr class=\"fail\"><td>node1<")
    );
    assert_eq!(BTreeSet::from_iter(site.read("slurm-3.out").lines()), ["node0", "node2"].into());
}

#[test]
fn options_reach_the_steps_and_the_verdict() {
    let site = Site::new("LEAVE_OUT=(roofline collectives)");
    fs::write(site.path("my limits"), "latency <= 1s\nbandwidth >= 1kbit\nincast_bandwidth >= 1 PB/s\n")
        .unwrap();
    let script = r#"
        "$launch/submit" pbs acceptance --nodes 2 --print --brief --limits 'my limits' --repeat 2 --burn-in 1s \
            --with "linkscan --samples 3 --label 'a \$b *'" >batch
        PBS_JOBID=7 PBS_NODEFILE=$PWD/hosts env -C / bash "$PWD/batch""#;
    let output = site.here(script);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(site.read("batch").contains("walltime=00:30:01\n"));
    let runs = site.runs("7");
    let count = |program, label| {
        runs.iter().filter(|run| (&*run.rows[0].program, &*run.rows[0].label) == (program, label)).count()
    };
    assert!(
        count("linkscan", "a $b *") == 2 && count("netload", "") == 2 && count("netload", "burn-in") >= 1
    );
    let verdict = site.read("results/7/verdict.log");
    for part in [
        "met: the latency and bandwidth of every link",
        "FAILED: incast_bandwidth is",
        "NOT JUDGED: roofline was left out",
    ] {
        assert!(verdict.contains(part), "{verdict}");
    }
}

#[test]
fn strict_fails_a_job_that_judged_nothing() {
    let site = Site::new(ONLY_SCAN);
    let output = site.here(r#""$launch/job" acceptance --hostfile hosts --strict"#);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let page = site.read(&format!("results/{}/report.html", site.job_id()));
    assert!(page.contains("Verdict: fail") && page.contains("a median needs 12 pairs"));
}

/// The launcher here records its words, and then puts all ranks on this host.
#[test]
fn intel_mpi_is_told_the_placement_and_a_step_checks_it() {
    let site = Site::new(&format!("{ONLY_SCAN} LAUNCHER=(bash intel)"));
    let launcher = r#"[[ $1 != --version ]] || exec echo 'Intel(R) MPI Library for Linux* OS, Version 2021'
        echo "$I_MPI_JOB_RESPECT_PROCESS_PLACEMENT ${*:1:6}" >given
        exec "${SPMD_MPIRUN:-mpirun}" "${@:5}""#;
    fs::write(site.path("intel"), launcher).unwrap();
    let output = site.here(r#""$launch/job" acceptance --hostfile <(printf 'a\nb\n')"#);
    assert_eq!(
        (output.status.code(), &*site.read("given")),
        (Some(1), "0 -hosts a,b -ppn 1 -n 2\n"),
        "{output:?}"
    );
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("linkscan: the launcher put 2 rank(s) on"),
        "{output:?}"
    );
}

#[test]
fn the_pbs_scripts_run_with_pbs_variables() {
    let site = Site::new("ACCOUNT=physics PARTITION=short RANKS_PER_NODE=2 LEAVE_OUT=(roofline)");
    // As PBS does, this starts each script elsewhere and without the submitter's variables.
    let script = r#"
        for job in suite scaling acceptance; do
            "$launch/submit" pbs $job --nodes 2 --brief --print >$job.pbs
            PBS_JOBID=$job.head PBS_NODEFILE=$PWD/hosts env -C / -u SPMD_SITE bash "$PWD/$job.pbs"
        done"#;
    let output = site.here(script);
    assert!(output.status.success(), "{output:?}");
    let batch = site.read("scaling.pbs");
    for directive in
        ["-l select=2:ncpus=2:mpiprocs=2:mem=16gb", "-l place=scatter:exclhost", "-A physics", "-q short"]
    {
        assert!(batch.contains(&format!("\n#PBS {directive}\n")), "{batch}");
    }
    assert_eq!(programs(&site.runs("suite.head")), SUITE);
    assert_eq!(programs(&site.runs("acceptance.head")), ACCEPTANCE);
    let runs = site.runs("scaling.head");
    let steps: BTreeSet<_> = runs.iter().map(|run| (&*run.rows[0].program, run.rows[0].ranks)).collect();
    assert_eq!(steps, [("collectives", 2), ("collectives", 4), ("pipebcast", 2), ("pipebcast", 4)].into());
}

#[test]
fn a_failed_step_loses_no_other_on_a_hostfile() {
    // The doctor objects to the device, which linkscan does not need over MPI.
    let site = Site::new(&format!("{ONLY_SCAN}; export SPMD_DEVICE=absent0 SPMD_TRANSPORT=mpi"));
    let output = site.here(r#""$launch/job" acceptance --hostfile hosts --brief"#);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let job_id = site.job_id();
    let steps = site.read(&format!("results/{job_id}/steps.txt"));
    let ran = Vec::from_iter(steps.lines().filter(|line| !line.ends_with("left out")));
    assert_eq!(
        ran,
        ["spmd-doctor failed with code 1", "linkscan passed", "verdict failed with code 1", "report passed"]
    );
    assert!(
        site.read(&format!("results/{job_id}/verdict.log")).contains(&format!("FAILED: {}: ", host_name()))
    );
    assert_eq!(programs(&site.runs(&job_id)), ["linkscan"]);
}

#[test]
fn paths_may_hold_any_character() {
    let site = Site::new("");
    let script = r#"
        source ./site.sh
        built=$PROGRAMS PROGRAMS='-a=b [c]* $d' RESULTS='-r=s [t]*' LEAVE_OUT=(spmd-doctor roofline netload collectives)
        mkdir -- "$PROGRAMS"
        ln -s -- "$built"/{linkscan,spmd-report} "$PROGRAMS"
        declare -p PROGRAMS RESULTS LEAVE_OUT >'-s ite'
        mv -- hosts '-h osts'
        SPMD_SITE='-s ite' "$launch/job" acceptance --hostfile '-h osts'
        mv -- "$RESULTS" results"#;
    let output = site.here(script);
    assert!(output.status.success(), "{output:?}");
    assert_eq!(programs(&site.runs(&site.job_id())), ["linkscan"]);
}

#[test]
fn a_step_fails_if_the_launcher_succeeds_without_its_program() {
    let site = Site::new("LAUNCHER=(true)");
    // An earlier run in the same allocation has left its log.
    let script = r#"
        mkdir -p results/7 && echo 'linkscan: results are in a.csv' >results/7/linkscan.log
        PBS_JOBID=7 PBS_NODEFILE=hosts "$launch/job" acceptance"#;
    let output = site.here(script);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let steps = site.read("results/7/steps.txt");
    assert_eq!(steps.matches(" failed without finishing\n").count(), 5, "{steps}");
}

/// The launcher here only shows the hosts that it is given, so none is contacted.
#[test]
fn hostfiles_are_read_in_every_form() {
    for (hosts, given) in [
        ("fd00::1\nfd00::2\n", "fd00::1 slots=1\nfd00::2 slots=1\n"),
        ("[fd00::1]:4\r\n[fd00::2]\r\nfd00::1 slots=2\r\n", "fd00::1 slots=1\nfd00::2 slots=1\n"),
        ("fd00:0:0:0:0:0:0:1#c\nb:2", "fd00:0:0:0:0:0:0:1 slots=1\nb slots=1\n"),
        ("# c: d\r\n\r\n  a slots=4 max_slots=8\r\nme@b.c:2 # e\r\n\ta:4:ifhn=f\r\n", "a:1,me@b.c:1\n"),
    ] {
        let show = r#"'if [ "$0" = -hostfile ]; then cat "$1"; else echo "$1"; fi >given'"#;
        let site = Site::new(&format!("LAUNCHER=(sh -c {show})"));
        fs::write(site.path("hosts"), hosts).unwrap();
        let output = site.here(r#"mkdir tmp; TMPDIR=$PWD/tmp "$launch/job" acceptance --hostfile hosts"#);
        assert_eq!(site.read("given"), given, "{output:?}");
        assert_eq!(fs::read_dir(site.path("tmp")).unwrap().count(), 0);
    }
}

#[test]
fn the_batch_script_carries_the_library_path() {
    let site = Site::new(r#"LAUNCHER=(sh -c 'printenv LD_LIBRARY_PATH >given')"#);
    let script = r#"
        LD_LIBRARY_PATH='/a b/$c' "$launch/submit" pbs suite --print >batch
        PBS_JOBID=7 PBS_NODEFILE=hosts env -u LD_LIBRARY_PATH bash batch"#;
    let output = site.here(script);
    assert_eq!(site.read("given"), "/a b/$c\n", "{output:?}");
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    for (settings, command, message) in [
        ("", "job suite", "no Slurm or PBS job"),
        ("", "job sweep --hostfile hosts", "no job 'sweep'"),
        ("", "job suite --hostfile absent", "cannot read the hostfile"),
        ("", "job suite --hostfile <(echo localhost)", "needs 2 or more different hosts, but has 1"),
        ("LAUNCHER=(true)", "job acceptance --hostfile <(echo -x)", "'-x' is no host"),
        ("LAUNCHER=(true)", "job acceptance --hostfile <(echo a,b)", "'a,b' is no host"),
        ("LAUNCHER=(true)", "job acceptance --hostfile <(echo 'n[1-4]')", "'n[1-4]' is no host"),
        ("LAUNCHER=(true) RESULTS=", "job suite --hostfile hosts", "RESULTS is empty"),
        ("ACCOUNT='a b'", "submit slurm suite --print", "ACCOUNT must be one plain word"),
        ("PARTITION=a\r", "submit pbs suite --print", "DOS line ends"),
        ("LAUNCHER=(a", "submit pbs suite --print", "is not valid bash"),
        ("LAUNCHER=(absent)", "job suite --hostfile hosts", "'absent' is not in PATH"),
        ("PROGRAMS=absent", "job suite --hostfile hosts", "make build"),
        ("module() { false; }; MODULES=(mpi)", "job suite --hostfile hosts", "cannot load the modules mpi"),
        ("RANKS_PER_NODE=all", "submit pbs scaling --nodes 2 --print", "RANKS_PER_NODE must be"),
        ("", "submit pbs scaling --print", "needs --nodes"),
        ("", "submit pbs scaling --nodes 0 --print", "positive number"),
        ("", "submit slurm suite --nodes 3 --print", "runs on 2 nodes"),
        ("", "job acceptance --hostfile hosts --limits hosts", "hosts, line 1: `localhost`"),
        ("", "submit slurm acceptance --nodes 2 --print --limits hosts", "hosts, line 1"),
        ("", "job acceptance --hostfile hosts --limits absent", "cannot read the file of limits"),
        ("", "job suite --hostfile hosts --burn-in 1h", "are for acceptance"),
        ("", "job acceptance --hostfile hosts --burn-in 5", "such as 90s"),
        ("", "job suite --hostfile hosts --with 'linkscan --strict'", "must start with a program of suite"),
        ("", "job suite --hostfile hosts --with \"putget 'a\"", "quote is not closed"),
        ("", "job suite --hostfile hosts --repeat", "positive number"),
        ("", "submit lsf suite --print", "no scheduler 'lsf'"),
    ] {
        let site = Site::new(settings);
        let output = site.here(&format!("\"$launch\"/{command}"));
        assert_eq!(output.status.code(), Some(2), "{command}: {output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{command}: {output:?}");
        assert!(!site.path("results").exists());
    }
}
