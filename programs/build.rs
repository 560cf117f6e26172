//! Tells the programs how they were built, for the sidecar. What can't be known is left empty.
//! Also tells the loader where their MPI library is.

use std::env;
use std::path::Path;
use std::process::Command;

/// What the programs are built from, relative to the workspace.
const SOURCES: &[&str] =
    &["Cargo.lock", "Cargo.toml", "programs", "runtime/Cargo.toml", "runtime/build.rs", "runtime/src"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let compiler = env::var_os("RUSTC").and_then(|rustc| output(Command::new(rustc).arg("--version")));
    let (commit, modified) = revision().unzip();
    export("COMPILER", compiler);
    export("PROFILE", env::var("PROFILE").ok());
    export("COMMIT", commit);
    export("MODIFIED", modified.map(|modified| modified.to_string()));
    if let Ok(folder) = env::var("DEP_SPMD_MPI_FOLDER") {
        // The new tag lets LD_LIBRARY_PATH overrule it, and -Xlinker keeps a path with commas whole.
        for word in ["--enable-new-dtags", "-rpath", &folder] {
            println!("cargo::rustc-link-arg=-Xlinker\ncargo::rustc-link-arg={word}");
        }
    }
}

fn export(name: &str, value: Option<String>) {
    let value = value.unwrap_or_default();
    println!("cargo::rustc-env=SPMD_BUILD_{name}={value}");
}

/// The commit, and whether the sources differ from it.
fn revision() -> Option<(String, bool)> {
    let package = env::var_os("CARGO_MANIFEST_DIR")?;
    let root = Path::new(&package).ancestors().nth(1)?;
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE");
        git.current_dir(root).arg("--no-optional-locks");
        output(git.args(arguments))
    };
    // Sources unpacked inside some other repository must not take its commit.
    if !git(&["rev-parse", "--show-prefix"])?.is_empty() || !root.join("runtime/src").exists() {
        return None;
    }

    let git_path = |name: &str| Some(root.join(git(&["rev-parse", "--git-path", name])?));
    let mut watched: Vec<_> = SOURCES.iter().map(|source| root.join(source)).collect();
    watched.extend(["HEAD", "reftable"].into_iter().filter_map(git_path));
    if let Some(branch) = git(&["symbolic-ref", "-q", "HEAD"]).and_then(|name| git_path(&name)) {
        // A packed branch has no file until its next commit, which then shows in the folder.
        watched.extend(branch.ancestors().find(|p| p.exists()).map(Into::into));
    }
    // Cargo takes a missing path for a changed one, and would rebuild every time.
    for path in watched.iter().filter(|path| path.exists()) {
        println!("cargo::rerun-if-changed={}", path.display());
    }

    let changes = git(&[&["status", "--porcelain", "--"], SOURCES].concat())?;
    Some((git(&["rev-parse", "HEAD"])?, !changes.is_empty()))
}

fn output(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|o| o.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}
