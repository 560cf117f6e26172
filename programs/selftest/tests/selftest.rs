//! The self-test passes on sound routes, and fails on a faulty NIC.

use spmd_harness::{Job, Outcome, scratch};

fn job(ranks: usize) -> Job {
    Job::new(env!("CARGO_BIN_EXE_spmd-selftest")).ranks(ranks).args(["--seconds", "0", "--csv", "run.csv"])
}

/// Also tells whether the job left a finished record.
fn run(job: Job) -> (Outcome, bool) {
    let folder = scratch();
    let outcome = job.dir(folder.path()).run();
    let run = spmd_record::read(&folder.path().join("run.csv"));
    (outcome, run.is_ok_and(|run| run.rows.len() == 5 && run.sidecar.unwrap().finished))
}

#[track_caller]
fn assert_passes(job: Job, routes: &str) {
    let (outcome, is_recorded) = run(job);
    assert!(
        outcome.assert_success().stdout.ends_with(&format!(" over {routes}\n")) && is_recorded,
        "{outcome:?}"
    );
}

#[test]
fn passes_on_shared_memory() {
    assert_passes(job(3), "shm");
}

#[test]
fn one_rank_proves_nothing() {
    let (outcome, _) = run(job(1));
    assert!(outcome.code == Some(2) && outcome.stderr.contains("needs 2 to 4096 ranks"), "{outcome:?}");
}

#[cfg(feature = "verbs")]
mod verbs {
    use spmd_harness::{TempDir, Testbed, softroce};

    use super::*;

    fn on_two_model_hosts(ranks: usize, sockets: &TempDir) -> Job {
        let job = job(ranks).on_strict_nic(sockets.path());
        job.env("STRICT_VERBS_HOSTS", "2").env("STRICT_VERBS_MAX_MSG_SZ", "65536")
    }

    #[test]
    fn passes_on_soft_roce() {
        if softroce() {
            assert_passes(job(2).on(Testbed::SoftRoce), "verbs (rxe0:1)");
        }
    }

    #[test]
    fn passes_on_each_device_of_a_list() {
        let sockets = scratch();
        let job = on_two_model_hosts(4, &sockets).env("STRICT_VERBS_DECOYS", "strict1");
        assert_passes(job.args(["--device", "strict0,strict1"]), "shm, verbs (strict0:1), verbs (strict1:1)");
    }

    #[test]
    fn fails_on_a_flipped_byte_and_on_a_signal_that_passes_its_put() {
        for (fault, group) in [("FLIP_BYTE", ""), ("SIGNAL_PASSES", "atomics")] {
            let sockets = scratch();
            // Writes stay hidden for so long that a busy host can't hide the second fault.
            let job = on_two_model_hosts(2, &sockets).env("STRICT_VERBS_HIDE_US", "100000");
            let (outcome, is_recorded) = run(job.env(format!("STRICT_VERBS_{fault}"), "1"));
            let parts = ["rank ", " on ", &format!("FAILED {group}"), "byte ", "--transport mpi"];
            let tells = |line: &str| parts.iter().all(|part| line.contains(part));
            assert!(
                outcome.code != Some(0) && !is_recorded && outcome.stderr.lines().any(tells),
                "{outcome:?}"
            );
            assert!(!outcome.stdout.contains("passed"), "{outcome:?}");
        }
    }
}
