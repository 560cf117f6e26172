//! Where results and messages go.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::Result;
use crate::units::printable;

pub fn note(message: &str) {
    // With stderr closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "spmd-report: {}", printable(message));
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot print: {cause}").into())
        }
        _ => Ok(()),
    }
}

/// A slip such as `-o results/*.csv` must not cost a run.
pub fn refuse_result_file(path: &Path, ending: &str) -> Result<()> {
    let mut start = Vec::new();
    if path.is_file() {
        // A file that can't be read is judged by its name alone.
        let _ = File::open(path).and_then(|file| file.take(64).read_to_end(&mut start));
    }
    let ends_in = |ending: &str| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending));
    let is_evidence = path.with_extension("csv").exists() || path.ends_with("spmd-doctor.json");
    if ends_in("csv")
        || (ends_in("json") && (ending != "json" || is_evidence))
        || start.starts_with(b"format,")
    {
        return Err(format!(
            "{} looks like a result file. Give another name, ending in .{ending}",
            path.display()
        )
        .into());
    }
    Ok(())
}

pub fn write_json(path: Option<&Path>, json: serde_json::Value) -> Result<()> {
    path.map_or(Ok(()), |path| {
        refuse_result_file(path, "json").and_then(|()| replace(path, &format!("{json:#}\n")))
    })
}

/// Writes the whole file or, on a full disk, leaves the old one.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    let write = || -> io::Result<()> {
        // A rename would replace a link or a device such as /dev/stdout itself.
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return fs::write(path, text);
        }
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut file =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|cause| format!("cannot write {}: {cause}", path.display()).into())
}
