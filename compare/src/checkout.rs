//! Builds our loops as a user's crate, with cargo's default release profile, on the runtime of a checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::plan::Memory;

pub const THIS_CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/loops.rs");

/// Our loops on one runtime.
pub struct Checkout {
    plain: PathBuf,
    /// `None` if the runtime has no `Heap`.
    under_heap: Option<PathBuf>,
    pub commit: String,
}

impl Checkout {
    pub fn loops(&self, memory: Memory) -> Option<&Path> {
        if memory == Memory::Heap { self.under_heap.as_deref() } else { Some(&self.plain) }
    }
}

/// Crates of different `name`s share the dependencies that are built in `folder`.
pub fn build(checkout: &Path, name: &str, folder: &Path) -> Result<Checkout> {
    let plain = build_crate(checkout, name, "[]", folder)?;
    let has_heap =
        fs::read_to_string(checkout.join("runtime/src/lib.rs")).is_ok_and(|text| text.contains("Heap"));
    let under_heap = has_heap.then(|| build_crate(checkout, &format!("{name}-heap"), "[\"heap\"]", folder));
    let described =
        Command::new("git").args(["describe", "--always", "--dirty"]).current_dir(checkout).output();
    let commit = described.ok().filter(|output| output.status.success()).map(|output| output.stdout);
    let commit =
        commit.map_or("an unknown commit".into(), |name| String::from_utf8_lossy(&name).trim().into());
    Ok(Checkout { plain, under_heap: under_heap.transpose()?, commit })
}

fn build_crate(checkout: &Path, name: &str, features: &str, folder: &Path) -> Result<PathBuf> {
    let missing = |cause| format!("{} is not a checkout of spmd: {cause}", checkout.display());
    let (runtime, home) = (checkout.join("runtime").canonicalize().map_err(missing)?, folder.join(name));
    let bindgen = Path::new(THIS_CHECKOUT).join("runtime/bindgen");
    let manifest = format!(
        "[package]\nname = {name:?}\nedition = \"2024\"\n[[bin]]\nname = {name:?}\npath = {SOURCE:?}\n\
         [features]\ndefault = {features}\nheap = []\n\
         [dependencies]\nbytemuck = \"1\"\nlibc = \"0.2\"\nspmd = {{ path = {runtime:?} }}\n\
         [patch.crates-io]\nbindgen = {{ path = {bindgen:?} }}\n[workspace]\n"
    );
    fs::create_dir_all(&home)
        .and_then(|()| fs::write(home.join("Cargo.toml"), manifest))
        .and_then(|()| fs::copy(Path::new(THIS_CHECKOUT).join("Cargo.lock"), home.join("Cargo.lock")))
        .map_err(|cause| format!("cannot write in {}: {cause}", home.display()))?;
    let mut cargo = Command::new("cargo");
    let status = cargo.args(["build", "--release", "--target-dir"]).arg(folder).current_dir(&home).status();
    if !status.map_err(|cause| format!("cannot run cargo: {cause}"))?.success() {
        return Err(format!("the loops do not build on {}. See cargo's message above.", checkout.display()));
    }
    Ok(folder.join("release").join(name))
}
