//! Writes a record so that it is valid whenever the process dies: nothing waits in a buffer, and
//! nothing depends on a destructor.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{COMMON_COLUMNS, Error, Result, Row, Sidecar, sidecar_path};

/// The two files of a run in progress.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: File,
    /// Where the last whole line ends.
    length: u64,
    own_columns: Vec<String>,
    sidecar: Sidecar,
}

impl Writer {
    /// Creates the CSV with its header, and the sidecar marked as unfinished.
    /// Neither may exist. On an error, neither is left behind.
    pub fn create(path: &Path, own_columns: &[&str], mut sidecar: Sidecar) -> Result<Self> {
        sidecar.finished = false;
        let file = File::options().append(true).create_new(true).open(path);
        let mut writer = Self {
            path: path.into(),
            file: file.map_err(|cause| Error::writing(path, cause))?,
            length: 0,
            own_columns: own_columns.iter().map(|&name| name.into()).collect(),
            sidecar,
        };
        writer
            .append(&[COMMON_COLUMNS, own_columns].concat())
            .and_then(|()| create_json(&sidecar_path(path), &writer.sidecar))
            .inspect_err(|_| discard(path))?;
        Ok(writer)
    }

    /// The path of the CSV.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The sidecar that [`finish`](Self::finish) will write.
    pub fn sidecar(&mut self) -> &mut Sidecar {
        &mut self.sidecar
    }

    /// Adds a row: all of it or, on an error, none.
    pub fn write(&mut self, row: &Row) -> Result<()> {
        let cells = row.to_cells(&self.own_columns);
        self.append(&cells.map_err(|why| Error::Format(self.path.clone(), why))?)
    }

    /// Marks the run as finished, by replacing the sidecar in one step.
    pub fn finish(mut self) -> Result<()> {
        // Network file systems report a full disk only now.
        let synced = self.file.sync_all();
        synced.map_err(|cause| Error::writing(&self.path, cause))?;

        self.sidecar.finished = true;
        let path = sidecar_path(&self.path);
        let draft = path.with_file_name(format!(".{}.json.new", self.sidecar.run_id));
        create_json(&draft, &self.sidecar)?;
        fs::rename(&draft, &path)
            .map_err(|cause| Error::writing(&path, cause))
            .inspect_err(|_| discard(&draft))
    }

    fn append(&mut self, cells: &[impl AsRef<[u8]>]) -> Result<()> {
        let written = csv_line(cells).and_then(|line| write_once(&mut self.file, &line));
        match written {
            Ok(bytes) => self.length += bytes as u64,
            Err(cause) => {
                // If this fails too, the reader still refuses the torn line.
                let _ = self.file.set_len(self.length);
                return Err(Error::writing(&self.path, cause));
            }
        }
        Ok(())
    }
}

fn csv_line(cells: &[impl AsRef<[u8]>]) -> io::Result<Vec<u8>> {
    let mut line = csv::Writer::from_writer(Vec::new());
    line.write_record(cells)?;
    line.into_inner().map_err(|error| error.into_error())
}

/// Unlike `write_all`, never writes the rest after a short write: at the file size limit that
/// would raise a signal, and end the process before it takes the first part back.
fn write_once(file: &mut File, bytes: &[u8]) -> io::Result<usize> {
    loop {
        match file.write(bytes) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Ok(written) if written < bytes.len() => {
                let why = "no space left on the disk, in the quota or under `ulimit -f`";
                return Err(io::Error::new(io::ErrorKind::StorageFull, why));
            }
            outcome => return outcome,
        }
    }
}

fn create_json(path: &Path, sidecar: &Sidecar) -> Result<()> {
    let failed = |cause| Error::writing(path, cause);
    let mut json = serde_json::to_vec_pretty(sidecar).map_err(|cause| failed(cause.into()))?;
    json.push(b'\n');
    let mut file = File::create_new(path).map_err(failed)?;
    write_once(&mut file, &json).and_then(|_| file.sync_all()).map_err(failed).inspect_err(|_| discard(path))
}

/// Cleans up after an error, which is the one worth reporting.
fn discard(path: &Path) {
    let _ = fs::remove_file(path);
}
