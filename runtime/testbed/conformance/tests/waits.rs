//! No wait lasts for ever, no healthy one is called a deadlock, and no queue grows without bound.

mod common;

use std::time::Duration;

use common::{Route, assert_passed, conform, conform_in};
use spmd_harness::{Job, scratch};

const WAITS: &str = env!("CARGO_BIN_EXE_waits");

fn passes(route: Route, ranks: usize, case: &str) {
    assert_passed(&conform(route, ranks, case), case);
}

#[test]
fn a_wait_for_programs_that_have_ended_ends_the_job() {
    let waits = ["receive", "probe", "any", "published", "signal"];
    let start =
        |ranks, wait| Job::new(WAITS).ranks(ranks).args([wait]).limit(Duration::from_secs(60)).spawn();
    for ranks in [1, 3] {
        for (wait, job) in waits.map(|wait| (wait, start(ranks, wait))) {
            let cause = match (ranks, wait) {
                (1, "receive") => "this rank itself",
                (1, _) => "deadlock: the only rank is waiting",
                _ => ": the end of the program\n",
            };
            let outcome = job.wait();
            assert!(outcome.code != Some(0) && outcome.stderr.contains(cause), "{}", outcome.stderr);
        }
    }
}

#[test]
fn a_suspended_job_goes_on() {
    let folder = scratch();
    let mut job = Job::new(WAITS).args(["suspended"]).env("SPMD_TIMEOUT", "2").dir(folder.path()).spawn();
    job.wait_for("of rank 0");
    job.wait_for("of rank 1");
    let ranks =
        Vec::from_iter(job.stdout().lines().map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()));
    for (signal, millis) in [(libc::SIGCONT, 200), (libc::SIGSTOP, 3500), (libc::SIGCONT, 500)] {
        // SAFETY: these are the job's own ranks, and a signal touches no memory.
        ranks.iter().for_each(|&rank| assert_eq!(unsafe { libc::kill(rank, signal) }, 0));
        std::thread::sleep(Duration::from_millis(millis));
    }
    std::fs::write(folder.path().join("go"), "").unwrap();
    job.wait().assert_success();
}

fn passes_on_one_cpu(route: Route, case: &str) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let cpus = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let (cpu, sockets) = (cpus.trim().split([',', '-']).next().unwrap(), scratch());
    let job = route.job("taskset", 2, sockets.path()).args(["-c", cpu, env!("CARGO_BIN_EXE_conformance")]);
    assert_passed(&conform_in(job.env("OMPI_MCA_mpi_yield_when_idle", "0"), route, 2, case), case);
}

#[test]
fn polling_calls_give_way_on_one_cpu() {
    passes_on_one_cpu(Route::Shm, "waits::polling_gives_way");
}

/// There a put never finishes during the poll that follows it.
#[test]
fn later_puts_starve_no_collective_on_one_cpu() {
    passes_on_one_cpu(Route::Mpi, "waits::later_puts_do_not_hold_up_a_collective");
}

/// The jobs run side by side, since each takes the 30 s that a start always gets.
#[test]
fn a_start_that_a_rank_never_joins_is_not_silent() {
    let start = |program: &str, timeout: &str, how: &str| {
        let script = format!(r#"[ "${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}" = 0 ] && exec "$@"; {how}"#);
        let job = Job::new("sh").args(["-c", &script, "sh", program, "receive"]);
        job.env("SPMD_TIMEOUT", timeout).limit(Duration::from_secs(50)).spawn()
    };
    let inside_mpi = env!("CARGO_BIN_EXE_inside_mpi");
    let (outside, without_run) = ("exec sleep 60", r#"exec "$1" stay-out"#);
    let limited = [start(WAITS, "2", outside), start(inside_mpi, "2", without_run)];
    let mut unlimited = start(WAITS, "0", r#"sleep 33; exec "$@""#);
    for job in limited {
        let outcome = job.wait();
        let names_it =
            outcome.stderr.contains("rank 0 on") && outcome.stderr.contains("the start of the job");
        assert!(outcome.code != Some(0) && names_it, "{}", outcome.stderr);
    }
    unlimited.wait_for("has waited 30 s for the other ranks at the start of the job");
    unlimited.wait_for("deadlock: all 2 ranks");
}

#[test]
fn tiny_messages_wait_for_credit() {
    passes(Route::Shm, 2, "waits::tiny_messages_wait_for_credit");
}

#[test]
fn ranks_that_all_publish_do_not_wait_for_each_other() {
    passes(Route::Shm, 3, "waits::all_publish_beyond_the_budget");
}

#[test]
fn own_published_messages_are_bounded() {
    passes(Route::Shm, 2, "waits::own_published_messages_are_bounded");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_word_takes_one_access() {
    passes(Route::Shm, 1, "words::take_one_access");
}
