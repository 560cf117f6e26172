//! Fingerprints the source, so that ranks can tell whether they speak the same protocol.

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let fingerprint = digest(Path::new("src"), 0xcbf2_9ce4_8422_2325)?;
    println!("cargo::rustc-env=SPMD_FINGERPRINT={fingerprint:016x}");
    Ok(())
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
