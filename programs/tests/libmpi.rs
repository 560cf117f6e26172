//! A program finds the MPI library that it was built with, or names that and the one it got.

mod support;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use spmd_harness::scratch;
use support::*;

/// The loader's name for the MPI library, and the file that it takes.
fn libmpi() -> (String, PathBuf) {
    let listing = String::from_utf8(Command::new("ldd").arg(TESTBARRIER).output().unwrap().stdout).unwrap();
    let mut libraries = listing.lines().filter_map(|line| line.trim().split_once(" => "));
    let is_mpi = |name: &str| name.starts_with("libmpi.") || name.starts_with("libmpich.");
    let (name, place) = libraries.find(|(name, _)| is_mpi(name)).unwrap();
    (name.into(), fs::canonicalize(place.rsplit_once(" (").unwrap().0).unwrap())
}

#[test]
fn the_programs_carry_the_folder_of_their_mpi() {
    let folder = libmpi().1.parent().unwrap().display().to_string();
    let recorded = Command::new("readelf").args(["-d", TESTBARRIER]).output().unwrap();
    let recorded = String::from_utf8_lossy(&recorded.stdout);
    assert!(recorded.lines().any(|line| line.contains("PATH)") && line.contains(&folder)), "{recorded}");
}

#[test]
fn another_library_is_named_beside_the_one_of_the_build() {
    let (name, built) = libmpi();
    let folder = scratch();
    let other = folder.path().canonicalize().unwrap().join(name);
    fs::copy(&built, &other).unwrap();
    let search = std::env::join_paths([folder.path(), built.parent().unwrap()]).unwrap();
    let (built, other) = (built.to_str().unwrap(), other.to_str().unwrap());
    let usual = job(TESTBARRIER, "--iters 1 --no-csv");
    let misled = usual.clone().env("LD_LIBRARY_PATH", search);

    let outcome = usual.run();
    assert!(!outcome.assert_success().stderr.contains(built), "{outcome:?}");
    let outcome = misled.clone().run();
    assert_stopped(&outcome, 0, built);
    assert_stopped(&outcome, 0, other);

    // What a rank sees when its library can't talk to the launcher.
    let outcome = misled.ranks(1).env("OMPI_COMM_WORLD_SIZE", "2").run();
    assert_failed(&outcome, &["each is a job of one rank", built, other, "LD_LIBRARY_PATH"]);
    assert!(!outcome.stderr.contains("Use the mpirun of"), "{outcome:?}");
}
