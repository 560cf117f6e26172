//! `spmd::test` fails when it should.

use std::time::Duration;

use spmd::{Reduction, Result, World};

fn idle(_: &World) -> Result<()> {
    Ok(())
}

#[test]
#[should_panic(expected = "rank 2 disagrees")]
fn each_call_and_rank_count_runs() {
    spmd::test(&[1], idle);
    spmd::test(&[2, 3], |world| {
        assert_eq!(world.allreduce_one(Reduction::Sum, 1)?, world.size());
        assert!(world.rank() != 2, "rank 2 disagrees");
        Result::Ok(())
    });
}

#[test]
#[should_panic(expected = "never ran the body")]
fn a_body_that_never_runs_fails() {
    let thread = std::thread::Builder::new().name("no such test".into());
    std::panic::resume_unwind(thread.spawn(|| spmd::test(&[2], idle)).unwrap().join().unwrap_err());
}

#[test]
#[should_panic(expected = "inside the body of another")]
fn a_nested_call_fails() {
    spmd::test(&[1], |world| {
        spmd::test(&[1], idle);
        idle(world)
    });
}

#[test]
#[ignore = "hangs, for the test below"]
fn sleeper() {
    if std::env::var_os("SPMD_TEST_TIMEOUT").is_some() {
        spmd::test(&[2], |world| {
            std::thread::sleep(Duration::from_secs(100));
            world.barrier()
        });
    }
}

fn failure_of_the_sleeper(variables: &[(&str, &str)]) -> String {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command
        .args(["sleeper", "--exact", "--ignored", "--nocapture"])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_hang_fails() {
    assert!(failure_of_the_sleeper(&[("SPMD_TEST_TIMEOUT", "1.5")]).contains("still running after 1.5s"));
}

#[test]
fn bad_settings_are_named() {
    assert!(failure_of_the_sleeper(&[("SPMD_TEST_TIMEOUT", "soon")]).contains("cannot be 'soon'"));
    let no_launcher = [("SPMD_TEST_TIMEOUT", "1"), ("SPMD_MPIRUN", "no-mpirun")];
    assert!(failure_of_the_sleeper(&no_launcher).contains("no-mpirun: No such file"));
}
