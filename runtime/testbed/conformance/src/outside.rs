//! Waiting without entering the runtime.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only turns a hang into a message: no healthy run comes near it.
const PATIENCE: Duration = Duration::from_secs(90);

/// Sleeps until `happened` says so.
#[track_caller]
pub fn sleep_until(what: &str, mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(Duration::from_millis(2));
    }
}

/// Wakes whoever sleeps in [`await_signal`].
pub fn signal(file: &Path) {
    if let Err(error) = std::fs::File::create_new(file) {
        panic!("can't create {}: {error}", file.display());
    }
}

/// Sleeps until `file` exists.
#[track_caller]
pub fn await_signal(file: &Path) {
    sleep_until(&format!("{} exists", file.display()), || file.exists());
}
