//! Freed memory, forked children, limits and containers.

mod common;

use std::process::Command;

use common::memory_faults::{LIMIT, OWN_USERS, PROGRAM, shell_job, with_an_outsider};
use spmd_harness::{Job, Outcome, skip};

fn job(ranks: usize, words: &str) -> Job {
    Job::new(PROGRAM).ranks(ranks).args(words.split(' ')).limit(LIMIT)
}

#[track_caller]
fn passed(job: Job) -> Outcome {
    job.run().assert_success().clone()
}

fn can_run(wrapper: &str) -> bool {
    let works =
        Command::new("sh").args(["-c", &format!("{wrapper} true")]).output().unwrap().status.success();
    if !works {
        skip(&format!("`{wrapper}` does not work here"));
    }
    works
}

#[test]
fn a_replaced_buffer_is_unmapped_everywhere() {
    passed(job(2, "replace-buffers 330000"));
}

#[test]
fn a_replaced_buffer_of_ten_times_the_size_is_unmapped_everywhere() {
    passed(job(2, "replace-buffers 3300000"));
}

#[test]
#[ignore = "needs 2 GB of memory"]
fn a_replaced_buffer_of_a_gigabyte_is_unmapped_everywhere() {
    passed(job(2, "replace-buffers 33000000").limit(10 * LIMIT));
}

#[test]
fn a_rank_that_missed_many_frees_catches_up_and_keeps_its_regions() {
    passed(job(2, "free-many-buffers"));
}

#[test]
fn a_freed_region_is_unmapped_everywhere() {
    passed(job(3, "free-regions"));
}

#[track_caller]
fn child_ends_with(deed: &str, code: i32) -> Outcome {
    let outcome = passed(job(2, &format!("child {deed}")));
    assert_eq!(outcome.stdout, format!("the child's code: Some({code})\n").repeat(2), "{}", outcome.stderr);
    outcome
}

#[test]
fn a_child_exits_in_silence() {
    assert_eq!(child_ends_with("exits", 0).stderr, "");
}

#[test]
fn a_child_returns_in_silence() {
    assert_eq!(child_ends_with("returns", 0).stderr, "");
}

#[test]
fn a_child_frees_nothing() {
    assert_eq!(child_ends_with("drops", 0).stderr, "");
}

#[test]
fn a_child_that_fails_ends_only_itself() {
    for (deed, cause) in [("fails", "NO RANK 99"), ("panics", "on purpose"), ("calls", "is not a rank")] {
        let stderr = child_ends_with(deed, 1).stderr;
        let says_why = |line: &str| line.starts_with("a child of rank 1 on ") && line.contains(cause);
        assert!(stderr.lines().any(says_why), "{stderr}");
    }
}

#[test]
fn a_child_cannot_write_a_buffer() {
    passed(job(2, "child writes"));
}

#[test]
fn a_child_cannot_write_a_region() {
    passed(job(2, "child puts"));
}

#[track_caller]
fn assert_all_refused_alike(ranks: usize, words: &str, limit: &str) {
    let stdout = passed(job(ranks, words)).stdout;
    let first = stdout.lines().next().unwrap();
    assert_eq!(stdout, format!("{first}\n").repeat(ranks));
    assert!(first.contains(limit) && first.contains(&format!("rank {} on ", ranks - 1)), "{first}");
    assert!(first.matches("ulimit").count() <= 1, "{first}");
}

#[test]
fn a_lack_of_address_space_is_the_same_error_on_every_rank() {
    // The first size is refused in advance, and the second only when it is mapped.
    assert_all_refused_alike(4, "address-space 4300000", "memory available");
    assert_all_refused_alike(4, "address-space 600000", "`ulimit -v`");
}

#[test]
fn the_limit_on_file_size_is_named_on_every_rank() {
    assert_all_refused_alike(3, "file-size", "`ulimit -f`");
}

#[test]
fn the_limit_on_mappings_is_named() {
    let most: usize = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    if most > 1 << 16 {
        return skip("vm.max_map_count is too high to reach with little memory");
    }
    assert_all_refused_alike(1, "many-regions", "vm.max_map_count");
}

#[test]
fn a_buffer_that_cannot_be_mapped_is_streamed_with_one_warning() {
    let stderr = passed(job(2, "no-room-to-map")).stderr;
    assert_eq!(stderr.lines().count(), 2, "{stderr}");
    assert!(stderr.lines().all(|line| line.contains("warning") && line.contains("`ulimit -v`")), "{stderr}");
}

#[test]
fn a_reworded_error_of_all_ranks_is_said_once_by_the_rank_at_fault() {
    let outcome = job(4, "one-lacks-memory").run();
    let said: Vec<_> = outcome.stderr.lines().filter(|line| line.starts_with("rank ")).collect();
    assert_ne!(outcome.code, Some(0));
    assert!(
        matches!(said[..], [line] if line.starts_with("rank 3") && line.contains("ULIMIT -F")),
        "{said:?}"
    );
}

#[track_caller]
fn assert_share_memory(job: Job) {
    let outcome = passed(job.ranks(4).env("SPMD_TRANSPORT", "shm"));
    assert_eq!(outcome.stdout.matches(": shm\n").count(), 4);
}

#[test]
fn ranks_in_separate_user_namespaces_share_memory() {
    if can_run(OWN_USERS) {
        assert_share_memory(shell_job(&format!("exec {OWN_USERS} \"$0\" routes")));
    }
}

#[test]
fn ranks_in_separate_pid_namespaces_share_memory() {
    let wrapper = format!("{OWN_USERS} --pid --fork --kill-child --mount-proc");
    if can_run(&wrapper) {
        // Open MPI's own shared memory crashes when all ranks have process id 1.
        let by_loopback = "OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo";
        assert_share_memory(shell_job(&format!("{by_loopback} exec {wrapper} \"$0\" routes")));
    }
}

#[test]
fn a_host_that_cannot_share_memory_says_so() {
    if can_run(&format!("{OWN_USERS} --mount")) {
        let outcome = passed(with_an_outsider(2));
        assert_eq!(outcome.stderr.matches("warning: not using shared memory on this host").count(), 1);
        assert!(outcome.stderr.contains("network namespace") && !outcome.stdout.contains("shm"));
        assert_eq!(with_an_outsider(2).env("SPMD_TRANSPORT", "shm").run().code, Some(1));
    }
}
