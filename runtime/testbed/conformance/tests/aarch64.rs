//! The suite built for aarch64, under qemu-user. It runs that architecture's code, but with this
//! host's order of memory accesses.

#![cfg(all(feature = "verbs", target_arch = "x86_64"))]

mod common;

use std::process::Command;

use common::{Route, assert_passed, conform_in};
use spmd_harness::{scratch, skip};

const HOST_LACKS_SOMETHING: i32 = 125;

/// The folders of the arm64 libraries and of the build.
fn cross_build() -> Option<(String, String)> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../launch/testbeds/aarch64");
    let output = Command::new(script).output().expect("cannot start the cross-build");
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if output.status.code() == Some(HOST_LACKS_SOMETHING) {
        skip(stderr.trim());
        return None;
    }
    assert!(output.status.success(), "the cross-build failed:\n{stderr}");
    let (libraries, build) = stdout.trim_end().split_once('\n').expect("two folders");
    Some((libraries.into(), build.into()))
}

fn emulated_suite(route: Route, ranks: usize) {
    let Some((libraries, build)) = cross_build() else { return };
    let sockets = scratch();
    // The emulator is a program of this host, so only what it runs may preload the model.
    let mut job =
        route.job("qemu-aarch64", ranks, sockets.path()).env("LD_PRELOAD", "").args(["-L", &libraries]);
    if matches!(route, Route::MixedModel(_)) {
        job = job.args(["-E", &format!("LD_PRELOAD={build}/libspmd_strict_verbs.so")]);
    }
    let words = "STRICT_VERBS_MAX_MSG_SZ=65536 --effort brief standard";
    let outcome = conform_in(job.args([format!("{build}/conformance")]), route, ranks, words);
    assert_passed(&outcome, "random::program_agrees_with_its_reference");
}

#[test]
#[ignore = "cross-builds, and runs under emulation"]
fn shm() {
    emulated_suite(Route::Shm, 3);
}

#[test]
#[ignore = "cross-builds, and runs under emulation"]
fn mpi() {
    emulated_suite(Route::Mpi, 2);
}

#[test]
#[ignore = "cross-builds, and runs under emulation"]
fn mixed_model() {
    emulated_suite(Route::MixedModel(2), 3);
}
