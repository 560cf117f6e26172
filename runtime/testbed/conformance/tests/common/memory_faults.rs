//! Starts the program `memory_faults` through a shell.

use std::time::Duration;

use spmd_harness::Job;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_memory_faults");
pub const LIMIT: Duration = Duration::from_secs(60);
pub const OWN_USERS: &str = "unshare --user --map-root-user";

/// The script runs as each rank, with the program in `$0` and the rank in `$rank`.
pub fn shell_job(script: &str) -> Job {
    let script = format!("rank=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}; {script}");
    // UCX, under MPICH, would otherwise open its own memory through /proc.
    Job::new("sh").args(["-c", &script, PROGRAM]).env("UCX_POSIX_USE_PROC_LINK", "n").limit(LIMIT)
}

/// The last rank can neither open its neighbours' files nor tell that it shares their network namespace.
pub fn with_an_outsider(ranks: usize) -> Job {
    let hide = "mount -t tmpfs none /proc/$$/ns && exec \"$0\" routes";
    let last = ranks - 1;
    let script =
        format!("[ $rank = {last} ] && exec {OWN_USERS} --mount sh -c '{hide}' \"$0\"; exec \"$0\" routes");
    shell_job(&script).ranks(ranks)
}
