//! Fingerprints the source, so that ranks can tell whether they speak the same protocol, and
//! notes which MPI library is linked, so that they can tell whether the loader took another.

use std::path::{Path, PathBuf};
use std::{fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let fingerprint = digest(Path::new("src"), 0xcbf2_9ce4_8422_2325)?;
    println!("cargo::rustc-env=SPMD_FINGERPRINT={fingerprint:016x}");
    let library = mpi_library().unwrap_or_default();
    println!("cargo::rustc-env=SPMD_BUILD_LIBMPI={}", library.display());
    if let Some(folder) = library.parent() {
        println!("cargo::metadata=mpi_folder={}", folder.display());
    }
    Ok(())
}

/// The file that the `mpi` crate links. `None` if it is static, or in the linker's own folders.
fn mpi_library() -> Option<PathBuf> {
    let mpi = build_probe_mpi::probe().ok()?;
    // The shortest is the C library, and the others add to its name: mpifort, mpi_cxx.
    let name = mpi.libs.iter().filter(|name| name.starts_with("mpi")).min_by_key(|name| name.len())?;
    mpi.lib_paths.iter().find_map(|folder| folder.join(format!("lib{name}.so")).canonicalize().ok())
}

/// FNV-1a, because the standard hasher may differ between compilers.
fn digest(path: &Path, hash: u64) -> io::Result<u64> {
    if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        return paths.iter().try_fold(hash, |hash, path| digest(path, hash));
    }
    let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    Ok(fs::read(path)?.iter().fold(hash, mix))
}
