//! The job scripts, in their PBS and hostfile forms.

mod support;

use std::collections::BTreeSet;
use std::fs;

use support::site::*;
use support::*;

#[test]
fn options_reach_the_steps_and_the_verdict() {
    let site = Site::new("LEAVE_OUT=(spmd-selftest roofline collectives)");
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
        count("linkscan", "a $b *") == 2 && count("netload", "") >= 2 && count("netload", "burn-in") >= 1
    );
    let verdict = site.read("results/7/verdict.log");
    for part in [
        "met: shm latency of every link is at most 1 s",
        "FAILED: the whole machine: incast_bandwidth is",
        "NOT JUDGED: roofline was left out",
    ] {
        assert!(verdict.contains(part), "{verdict}");
    }
}

#[test]
fn each_attempt_is_judged_alone_and_overwrites_nothing() {
    let site = Site::new(ONLY_SCAN);
    site.write("limits", "latency <= 1ns\n");
    let script = r#"
        export PBS_JOBID=7 PBS_NODEFILE=hosts
        "$launch/job" acceptance --limits limits && exit 9
        "$launch/job" acceptance"#;
    let output = site.here(script);
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    for (attempt, verdict) in [("7", "fail"), ("7-2", "not judged")] {
        assert_eq!(programs(&site.runs(attempt)), ["linkscan"]);
        assert!(
            site.read(&format!("results/{attempt}/verdict.json"))
                .contains(&format!("\"verdict\": \"{verdict}\""))
        );
    }
}

/// The launcher here gives the ranks a folder that the job has not written to.
#[test]
fn a_first_node_that_does_not_share_the_results_is_named() {
    let site = Site::new(&format!("{ONLY_SCAN} LAUNCHER=(bash apart)"));
    site.write(
        "apart",
        r#"exec "${SPMD_MPIRUN:-mpirun}" "${@/#SPMD_JOB_FOLDER=*/SPMD_JOB_FOLDER=$PWD/other}""#,
    );
    let output = site.here(r#""$launch/job" acceptance --hostfile hosts"#);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("does not share the job's folder"),
        "{output:?}"
    );
}

/// The launcher here starts nothing, and hangs if it is given the host b.
#[test]
fn a_step_ends_at_its_limit_and_a_silent_host_is_left_out() {
    let site = Site::new(&format!("{ONLY_SCAN} TIME_LIMIT=0:01 LAUNCHER=(bash hang)"));
    site.write("hang", r#"echo "$2" >>given; case $2 in b:1) exit 1 ;; *b:1*) exec sleep 100 ;; esac"#);
    let output = site.here(r#""$launch/job" acceptance --hostfile <(printf '%s\n' a b c)"#);
    let verdict = site.read(&format!("results/{}/verdict.log", site.job_id()));
    assert!(
        verdict.contains("spmd-doctor ran out of its 15 s") && verdict.ends_with("fail\nexclude: b\n"),
        "{output:?}"
    );
    assert!(site.read("given").ends_with("\na:1,c:1\n"));
}

/// The launcher here fails every step, the first time that it is given b alone, and always for c.
#[test]
fn a_launcher_that_stumbles_once_excludes_no_host() {
    let site = Site::new(&format!("{ONLY_SCAN} LAUNCHER=(bash stumble)"));
    let launcher = r#"case $2 in
        a:1) exit 0 ;;
        b:1) mkdir stumbled 2>/dev/null || exit 0 ;;
        c:1) echo 'no route to c' >&2 ;;
        esac; exit 1"#;
    site.write("stumble", launcher);
    let output = site.here(r#""$launch/job" acceptance --hostfile <(printf '%s\n' a b c)"#);
    let read = |name| site.read(&format!("results/{}/{name}", site.job_id()));
    assert_eq!(read("silent.txt"), "c\n", "{output:?}");
    assert!(read("roll-call.log").contains("no route to c"));
}

/// The launcher here stands in for the doctor, and records each step's ranks and last argument.
#[test]
fn acceptance_plans_all_cores_and_each_port() {
    let site = Site::new("LEAVE_OUT=(netload collectives) LAUNCHER=(bash plan)");
    let host = |name| {
        format!(
            r#"{{"host": "{name}", "cores": 48, "ports": ["x:1", "y:2"], "unlike_majority": false, "problems": [], "warnings": []}}"#
        )
    };
    site.write("doctor", format!("[{}, {}]", host("a"), host("b")));
    site.write("plan", r#"[[ $1 == --version ]] || echo "$2 ${*: -1}" >>given; [[ ${*: -2:1} != --json ]] || cp doctor "${*: -1}""#);
    let output = site.here(r#""$launch/job" acceptance --hostfile <(printf '%s\n' a b)"#);
    let given = site.read("given");
    assert!(
        given.lines().next().is_some_and(|first| first.ends_with("/spmd-selftest"))
            && given.ends_with("\na:48,b:48 warm\na:1,b:1 --device=x:1\na:1,b:1 --device=y:2\n"),
        "{given} {output:?}"
    );
}

/// The launcher here records its words, and then puts all ranks on this host.
#[test]
fn intel_mpi_is_told_the_placement_and_a_step_checks_it() {
    let site = Site::new(&format!("{ONLY_SCAN} LAUNCHER=(bash intel)"));
    let launcher = r#"[[ $1 != --version ]] || exec echo 'Intel(R) MPI Library for Linux* OS, Version 2021'
        [[ ${*: -1} == true ]] || echo "$I_MPI_JOB_RESPECT_PROCESS_PLACEMENT ${*:1:6}" >given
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
            PBS_JOBID=$job.head PBS_NODEFILE=$PWD/hosts env -C / -u SPMD_SITE bash "$PWD/$job.pbs" || [[ $job$? == acceptance3 ]]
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
    assert_eq!(ran, ["spmd-doctor failed with code 1", "linkscan finished"], "{output:?}");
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
        built=$PROGRAMS PROGRAMS='-a=b [c]* $d' RESULTS='-r=s [t]*' LEAVE_OUT=(spmd-selftest spmd-doctor roofline netload collectives)
        mkdir -- "$PROGRAMS"
        ln -s -- "$built"/{linkscan,spmd-report} "$PROGRAMS"
        declare -p PROGRAMS RESULTS LEAVE_OUT >'-s ite'
        mv -- hosts '-h osts'
        SPMD_SITE='-s ite' "$launch/job" acceptance --hostfile '-h osts' || (($? == 3))
        mv -- "$RESULTS" results"#;
    let output = site.here(script);
    assert!(output.status.success(), "{output:?}");
    assert_eq!(programs(&site.runs(&site.job_id())), ["linkscan"]);
}

#[test]
fn a_launcher_that_succeeds_without_its_program_completes_nothing() {
    let site = Site::new("LAUNCHER=(true)");
    let output = site.here(r#""$launch/job" suite --hostfile hosts"#);
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stdout).matches("a finished result is missing").count(), 7);
}

/// The launcher here only shows the hosts that it is given, so none is contacted.
#[test]
fn hostfiles_are_read_in_every_form() {
    for (hosts, given) in [
        ("fd00::1\nfd00::2\n", "fd00::1 slots=1\nfd00::2 slots=1\n"),
        ("[fd00::1]:4\r\n[fd00::2]\r\nfd00::1 slots=2\r\n", "fd00::1 slots=1\nfd00::2 slots=1\n"),
        ("fd00:0:0:0:0:0:0:1#c\nb:2", "fd00:0:0:0:0:0:0:1 slots=1\nb slots=1\n"),
        ("# c: d\r\n\r\n  a slots=4 max_slots=8\r\nme@b.c:2 # e\r\n\ta:4\r\n", "a:1,me@b.c:1\n"),
        ("\u{feff}n1\nn2", "n1:1,n2:1\n"),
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
        ("LAUNCHER=(true)", "job acceptance --hostfile <(echo n1 n2)", "cannot use 'n2' after the host n1"),
        ("LAUNCHER=(true)", "job acceptance --hostfile <(echo a:8,b:8)", "'a:8,b:8' is no host"),
        ("LAUNCHER=(true)", "job acceptance --hostfile <(echo a slots=2 port=2222)", "port=2222' after"),
        ("LAUNCHER=(true)", "job acceptance --hostfile <(echo a user=ann)", "cannot use 'user=ann'"),
        ("LAUNCHER=(true)", "job acceptance --hostfile <(echo a | iconv -t UTF-16)", "is UTF-16"),
        ("LEAVE_OUT=(spmd-report)", "job suite --hostfile hosts", "needs spmd-report"),
        ("", "job acceptance --hostfile hosts --strict", "unknown option '--strict'"),
        ("LAUNCHER=(true) RESULTS=", "job suite --hostfile hosts", "RESULTS is empty"),
        ("ACCOUNT='a b'", "submit slurm suite --print", "ACCOUNT must be one plain word"),
        ("PARTITION=a\r", "submit pbs suite --print", "DOS line ends"),
        ("LAUNCHER=(a", "submit pbs suite --print", "is not valid bash"),
        ("LAUNCHER=(absent)", "job suite --hostfile hosts", "'absent' is not in PATH"),
        ("PROGRAMS=absent", "job suite --hostfile hosts", "make build"),
        ("module() { false; }; MODULES=(mpi)", "job suite --hostfile hosts", "cannot load the modules mpi"),
        ("RANKS_PER_NODE=all", "submit pbs scaling --nodes 2 --print", "RANKS_PER_NODE must be"),
        ("", "submit pbs acceptance --nodes 1 --print", "needs 2 or more nodes"),
        ("", "submit pbs scaling --print", "needs --nodes"),
        ("", "submit pbs scaling --nodes 0 --print", "positive number"),
        ("", "submit slurm suite --nodes 3 --print", "runs on 2 nodes"),
        ("", "job acceptance --hostfile hosts --limits hosts", "hosts, line 1: `localhost`"),
        ("", "submit slurm acceptance --nodes 2 --print --limits hosts", "hosts, line 1"),
        ("", "job acceptance --hostfile hosts --limits absent", "cannot read the file of limits"),
        ("", "job suite --hostfile hosts --burn-in 1h", "are for acceptance"),
        ("", "job acceptance --hostfile hosts --burn-in 5", "such as 90s"),
        (
            "",
            "job suite --hostfile hosts --with 'linkscan --exit-zero'",
            "must start with a program of suite",
        ),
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
