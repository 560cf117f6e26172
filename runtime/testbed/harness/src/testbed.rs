//! Where jobs run, and the way to the guests that `launch/softroce --host` keeps up.

use std::env;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use crate::running::{Outcome, Running};
use crate::turns::alone;

/// The hosts that a job runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Testbed {
    /// This host.
    Local,
    /// The guests `node0` and `node1`. The first half of the ranks, rounded up, runs on `node0`.
    SoftRoce,
}

/// On a busy host the emulated guests crawl, and even a launch can take a minute.
pub(crate) const LEAST_LIMIT_ON_GUESTS: Duration = Duration::from_secs(600);

const HOW_TO_BOOT: &str = "use `make test` or `launch/softroce --host cargo test`";

fn testbed_folder() -> Option<PathBuf> {
    env::var_os("SPMD_SOFTROCE").map(PathBuf::from)
}

/// Whether the guests are up. If they are not, this calls [`skip`]. The test then runs [`alone`], since
/// all share the guests' link and counters.
pub fn softroce() -> bool {
    alone();
    let up = testbed_folder().is_some();
    if !up {
        let why = env::var("SPMD_SOFTROCE_MISSING").unwrap_or_else(|_| HOW_TO_BOOT.into());
        skip(&format!("the Soft-RoCE guests are not up: {why}"));
    }
    up
}

/// Prints `skipped: why`. Panics when `CI=true`, where every test has to run.
#[track_caller]
pub fn skip(why: &str) {
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    assert!(!in_ci, "no test may be skipped when CI=true: {why}");
    let thread = thread::current();
    let test = thread.name().unwrap_or("unnamed test");
    // Unlike eprintln!, a direct write is not captured, so it shows although the test passes.
    writeln!(io::stderr(), "skipped: {why} ({test})").expect("cannot write to stderr");
}

/// Runs a bash command as root on guest 0 or 1.
pub fn on_guest(node: usize, shell_command: &str) -> Outcome {
    let mut command = softroce_command();
    command.args(["--on", &node.to_string(), shell_command]);
    Running::start(command, scratch(), LEAST_LIMIT_ON_GUESTS).wait()
}

/// A new folder, removed on drop, that the host and any user of a guest can write at the same path.
pub fn scratch() -> TempDir {
    let mut builder = tempfile::Builder::new();
    builder.prefix("spmd-");
    let Some(testbed) = testbed_folder() else {
        return builder.tempdir().expect("cannot make a scratch folder");
    };
    let folder = builder
        .tempdir_in(testbed.join("shared"))
        .expect("cannot make a scratch folder in $SPMD_SOFTROCE/shared");
    fs::set_permissions(&folder, Permissions::from_mode(0o777))
        .expect("cannot open the scratch folder to the guests' users");
    folder
}

/// `launch/softroce`, joining the guests that are up. The caller keeps the time limit.
pub(crate) fn softroce_command() -> Command {
    assert!(
        testbed_folder().is_some(),
        "the Soft-RoCE guests are not up: ask softroce() first, and {HOW_TO_BOOT}"
    );
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../launch/softroce");
    let mut command = Command::new(script);
    command.args(["--limit", "0"]);
    command
}
