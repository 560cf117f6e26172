//! The limit on queue pairs, which all processes share.

use crate::settings::SETTINGS;
use std::fs::{File, remove_file};
use std::path::{Path, PathBuf};

/// The right to one queue pair: if there is a limit, one of so many files.
pub struct Share(Option<PathBuf>);

impl Share {
    pub fn take(folder: &Path) -> Option<Share> {
        let Some(limit) = SETTINGS.max_qp else { return Some(Share(None)) };
        let mut paths = (0..limit).map(|index| folder.join(format!("qp{index}")));
        paths.find(|path| File::create_new(path).is_ok()).map(|path| Share(Some(path)))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let _ = self.0.take().map(remove_file);
    }
}
