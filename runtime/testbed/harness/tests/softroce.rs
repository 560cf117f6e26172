//! The harness and `launch/softroce` on the guests, with ordinary commands as ranks.

use std::fs;

use spmd_harness::{Job, Testbed, on_guest, scratch, softroce};

#[test]
fn the_first_half_of_the_ranks_runs_on_node0_and_all_can_write_scratch() {
    if !softroce() {
        return;
    }
    let folder = scratch();
    let script = r#"echo "$(uname -n) $WORD" > "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}""#;
    Job::new("sh")
        .args(["-c", script])
        .ranks(3)
        .env("WORD", "a 'b'")
        .dir(folder.path())
        .on(Testbed::SoftRoce)
        .run()
        .assert_success();
    let written = ["0", "1", "2"].map(|rank| fs::read_to_string(folder.path().join(rank)).unwrap());
    assert_eq!(written, ["node0 a 'b'\n", "node0 a 'b'\n", "node1 a 'b'\n"]);
}

#[test]
fn a_guest_command_returns_both_streams_and_its_code() {
    if !softroce() {
        return;
    }
    let outcome = on_guest(1, "uname -n; ls /sys/class/infiniband >&2; exit 7");
    assert_eq!(outcome.stdout, "node1\n");
    assert!(outcome.stderr.contains("rxe0"), "{outcome:?}");
    assert_eq!(outcome.code, Some(7));
}

#[test]
fn dropping_a_job_ends_its_rank_on_the_other_guest() {
    if !softroce() {
        return;
    }
    let mut running =
        Job::new("sh").args(["-c", "echo $$ on $(uname -n); exec sleep 600"]).on(Testbed::SoftRoce).spawn();
    running.wait_for(" on node1");
    let stdout = running.stdout();
    let rank = stdout.lines().find_map(|line| line.strip_suffix(" on node1"));
    drop(running);
    let await_end = format!("while [ -e /proc/{} ]; do sleep 0.1; done", rank.unwrap());
    on_guest(1, &await_end).assert_success();
}
