//! Runs the body of a `#[test]` on several ranks, by starting the test's own binary under `mpirun`.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use crate::{World, run};

/// An argument that tells a rank which call of its test to run. The harness takes it for a filter.
const CALL: &str = "spmd-test-call=";
const LIMIT_VARIABLE: &str = "SPMD_TEST_TIMEOUT";
const DEFAULT_LIMIT: Duration = Duration::from_secs(60);
/// How long a launcher has to end its ranks.
const GRACE: Duration = Duration::from_secs(10);
const LONGEST_OUTPUT: u64 = 1 << 20;

static IS_RANK: AtomicBool = AtomicBool::new(false);

/// Let Open MPI 4 and 5 start as root and on too few cores. MPICH ignores them.
const ANYWHERE: [(&str, &str); 6] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
];

/// Inside a `#[test]`, runs `body` as a job of each of these numbers of ranks.
///
/// ```no_run
/// #[test]
/// fn the_ranks_add_up() {
///     spmd::test(&[1, 2, 5], |world| {
///         assert_eq!(world.allreduce_one(spmd::Reduction::Sum, 1)?, world.size());
///         spmd::Result::Ok(())
///     });
/// }
/// ```
///
/// Each rank is a new process, which runs the test up to this call, then `body`, and exits. The
/// launcher is `mpirun`, or the program that `SPMD_MPIRUN` names. It gets the environment that the
/// test's process started with. A process runs one job at a time, and the job ends with it.
///
/// # Panics
///
/// With the job's output, if a rank fails, never runs `body`, or is still at it after
/// `SPMD_TEST_TIMEOUT` seconds: 60 by default, and 0 for no limit.
#[track_caller]
#[allow(clippy::test_attr_in_doctest, reason = "that is how it is used")]
pub fn test<E: Display>(ranks: &[usize], body: impl Fn(&World) -> Result<(), E>) {
    thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });
    assert!(!IS_RANK.load(Ordering::Relaxed), "spmd::test was called inside the body of another");
    let (call, limit) = (format!("{CALL}{}", CALLS.replace(CALLS.get() + 1)), limit());
    if let Some(wanted) = env::args_os().find(|word| word.to_string_lossy().starts_with(CALL)) {
        return if wanted == *call {
            be_a_rank(limit, body)
        };
    }
    assert!(
        !ranks.is_empty() && !ranks.contains(&0),
        "spmd::test needs rank counts of 1 or more, not {ranks:?}"
    );
    for &count in ranks {
        match launch(count, &call, limit) {
            Ok((None, output)) => print!("{output}"),
            Ok((Some(fault), output)) => panic!("the job of {count} rank(s) {fault}. Its output:\n{output}"),
            Err(cause) => panic!("cannot start a job of {count} rank(s): {cause}"),
        }
    }
}

#[track_caller]
fn limit() -> Duration {
    let Ok(text) = env::var(LIMIT_VARIABLE) else { return DEFAULT_LIMIT };
    match text.trim().parse().map(Duration::try_from_secs_f64) {
        Ok(Ok(limit)) => limit,
        _ => panic!("{LIMIT_VARIABLE} cannot be '{text}'. Give a number of seconds, or 0 for none."),
    }
}

fn proof(ranks: usize) -> String {
    format!("spmd::test passed on {ranks} rank(s)\n")
}

#[track_caller]
fn be_a_rank<E: Display>(limit: Duration, body: impl Fn(&World) -> Result<(), E>) {
    IS_RANK.store(true, Ordering::Relaxed);
    let mut place = None;
    let code = run(|world| {
        if !limit.is_zero() {
            // The output of a job that hangs then shows where.
            world.report_waits_after(limit / 4);
        }
        place = Some((world.rank(), world.size()));
        body(world)
    });
    if let Some((0, size)) = place {
        // Without it the test fails, which is all that could be done about an error here.
        let _ = io::stderr().write_all(proof(size).as_bytes());
    }
    std::process::exit((code != ExitCode::SUCCESS).into())
}

/// What went wrong with the job, if anything, and its output.
fn launch(ranks: usize, call: &str, limit: Duration) -> io::Result<(Option<String>, String)> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // The harness names each thread after its test.
    let thread = thread::current();
    let name = thread.name().ok_or(io::Error::other("call spmd::test on the test's own thread"))?;
    let launcher = env::var_os("SPMD_MPIRUN").unwrap_or("mpirun".into());
    let mut log = File::from(memfd_create(c"spmd-test", MemfdFlags::CLOEXEC)?);
    let mut command = Command::new(&launcher);
    command
        .args(["-n", &ranks.to_string()])
        .arg(env::current_exe()?)
        .args([name, call, "--exact", "--include-ignored", "--nocapture", "--quiet"])
        .env_clear()
        .envs(ANYWHERE)
        .env("OMPI_MCA_orte_top_session_dir", session_folder())
        .envs(initial_environment()?)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log.try_clone()?);
    // If this thread ends first, the launcher gets a signal that it passes on, and that ends the ranks. It may
    // come once for each thread, and a second SIGTERM would make Open MPI leave its files behind.
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::USR1))?)) };
    let mut job = command.spawn().map_err(|cause| {
        let remedy = "Load your MPI's module, or name its launcher in SPMD_MPIRUN.";
        io::Error::other(format!("{}: {cause}. {remedy}", launcher.display()))
    })?;
    let status = wait(&mut job, limit)?;
    if status.is_none() {
        kill_process(Pid::from_child(&job), Signal::TERM)?;
        if wait(&mut job, GRACE)?.is_none() {
            job.kill().and(job.wait())?;
        }
    }
    let mut bytes = Vec::new();
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LONGEST_OUTPUT)))?;
    log.read_to_end(&mut bytes)?;
    let output = String::from_utf8_lossy(&bytes).into_owned();
    let fault = match status {
        None => Some(format!("was still running after {limit:?} ({LIMIT_VARIABLE})")),
        Some(status) if !status.success() => Some(format!("failed ({status})")),
        Some(_) if !output.contains(&proof(ranks)) => Some("never ran the body on all ranks".into()),
        Some(_) => None,
    };
    Ok((fault, output))
}

/// What this process was started with. Once a test has started MPI, the variables that it adds would
/// make the launcher take itself for a rank.
fn initial_environment() -> io::Result<Vec<(OsString, OsString)>> {
    let variable = |assignment: &[u8]| {
        let mut parts = assignment.splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).into());
        parts.next().zip(parts.next())
    };
    Ok(std::fs::read("/proc/self/environ")?.split(|&byte| byte == 0).filter_map(variable).collect())
}

/// The jobs of Open MPI 4 otherwise share one, and race to make and remove it. It does both for this one too.
fn session_folder() -> std::path::PathBuf {
    env::temp_dir().join(format!("spmd-test-{:016x}", RandomState::new().hash_one(std::process::id())))
}

fn wait(job: &mut Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let start = Instant::now();
    while job.try_wait()?.is_none() && (limit.is_zero() || start.elapsed() < limit) {
        thread::sleep(Duration::from_millis(10));
    }
    job.try_wait()
}
