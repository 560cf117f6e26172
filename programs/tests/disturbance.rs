//! A run that shares its CPU says so.

mod support;

use std::process::Command;

use support::steal::StealWatch;
use support::*;

#[test]
fn a_run_beside_a_busy_loop_is_marked() {
    let cpu = first_cpu().to_string();
    let mut busy = Command::new("taskset")
        .args(["-c", &cpu, "timeout", "60", "sh", "-c", "while :; do :; done"])
        .spawn()
        .unwrap();
    let finished = std::panic::catch_unwind(|| {
        measured(on_one_cpu(COLLECTIVES, "--operations exact_sum --sizes 1M --iters 300").ranks(1))
    });
    rustix::process::kill_process(rustix::process::Pid::from_child(&busy), rustix::process::Signal::TERM)
        .unwrap();
    busy.wait().unwrap();
    let (outcome, run) = finished.unwrap();
    assert_ne!(own(&run.rows[0], "disturbed"), "", "{outcome:?}");
    assert_eq!(own(&run.rows[0], "disturbed_host"), host_name());
    assert!(
        outcome.stderr.contains("this run is disturbed. In exact_sum of 1048576 bytes, rank 0 on"),
        "{outcome:?}"
    );
}

#[test]
#[ignore = "needs an idle machine with two cores"]
fn nine_of_ten_quiet_runs_are_not_marked() {
    // The system's own daemons preempt a rank now and then, and such a mark is no false alarm.
    let may_be_real_time = Command::new("chrt").args(["-f", "1", "true"]).output();
    let pingpong = match may_be_real_time.is_ok_and(|output| output.status.success()) {
        true => job("chrt", "-f 1").args([PINGPONG, "1000"]),
        false => job(PINGPONG, "1000"),
    };
    let first_mark = |_| {
        let rows = measured(pingpong.clone()).1.rows;
        rows.iter().map(|row| own(row, "disturbed").to_owned()).find(|mark| !mark.is_empty())
    };
    let watch = StealWatch::start();
    let marks = Vec::from_iter((0..10).filter_map(first_mark));
    watch.assert(marks.len() <= 1, &format!("runs marked {marks:?}"));
}
