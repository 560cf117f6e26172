//! What can go wrong with a record. Every message names the file.

use std::io;
use std::path::{Path, PathBuf};

/// The result of writing or reading a record.
pub type Result<T> = std::result::Result<T, Error>;

/// A record could not be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is there already.
    #[error("{} exists, and results are never overwritten", .0.display())]
    Exists(PathBuf),
    /// The system refused to create or write the file.
    #[error("cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    /// The system refused to read the file.
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    /// The file has no header of a result file.
    #[error("{}: not a result file: no line names the columns format and run_id", .0.display())]
    Foreign(PathBuf),
    /// The file, or a row meant for it, does not follow the format.
    #[error("{}: {}", .0.display(), .1)]
    Format(PathBuf, String),
}

impl Error {
    pub(crate) fn writing(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::AlreadyExists => Self::Exists(path.into()),
            _ => Self::Write(path.into(), cause),
        }
    }
}
