//! Runs the random program with one mistake, and judges how the job ends.

use std::time::Duration;

use spmd_harness::scratch;

use super::Route;

pub const KINDS: [&str; 9] =
    ["length", "type", "root", "team", "order", "refused", "missing-send", "tag", "crossed"];
/// After these a rank waits for ever.
pub const HANGS: &[&str] = KINDS.split_at(6).1;

/// How the runtime names the end of a job.
const NAMED_ENDS: [&str; 4] =
    ["must make the same collective calls", "but is taken as", "whose program has ended", "deadlock: all"];

/// Some rank must get an error, or the job must end by name. No rank may get wrong data.
pub fn assert_is_noticed(route: Route, ranks: usize, kind: &str, seed: usize) {
    let (sockets, words) = (scratch(), format!("--effort brief --mistake {kind} --seed {seed} random"));
    let job = route.job(env!("CARGO_BIN_EXE_conformance"), ranks, sockets.path());
    let job = job.args(["--routes", route.name(), "--scratch", "."]).args(words.split(' '));
    // An emulated guest can be silent for seconds, and must still get as far as the mistake.
    let timeout = if route.testbed() == spmd_harness::Testbed::Local { "4" } else { "20" };
    let job = job.env("SPMD_TIMEOUT", timeout).env("STRICT_VERBS_MAX_MSG_SZ", "65536");
    let outcome = job.limit(Duration::from_secs(200)).ending_at_once().run();
    let output = format!("{}{}", outcome.stdout, outcome.stderr);
    let expect =
        |holds: bool, what: &str| assert!(holds, "{words} on {ranks} ranks, {route:?}: {what}\n{output}");
    expect(!output.contains("panicked") && !output.contains("strict-verbs:"), "something went wrong");
    // With few steps on a team of several ranks, none may suit the mistake.
    let was_made = output.contains("the mistake is");
    expect(!HANGS.contains(&kind) || outcome.code != Some(0), "the job did not hang");
    if outcome.code == Some(0) {
        expect(output.contains("got an error") == was_made, "the mistake passed unnoticed");
    } else {
        expect(outcome.stderr.contains(" at runtime/testbed/conformance/src/"), "the job's end has no place");
        expect(was_made && NAMED_ENDS.iter().any(|end| output.contains(end)), "the job's end has no name");
    }
    println!("{words} on {ranks} ranks: {}", outcome.stderr.lines().next().unwrap_or("no end"));
}
