//! Reads a record back.

use std::path::Path;
use std::{fs, io};

use crate::{COMMON_COLUMNS, Error, FORMAT, Result, Row, Sidecar, sidecar_path};

/// What a run left.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// The columns that follow [`COMMON_COLUMNS`].
    pub own_columns: Vec<String>,
    /// The measurements, in the order they were made.
    pub rows: Vec<Row>,
    /// `None` if the CSV came without it.
    pub sidecar: Option<Sidecar>,
}

/// Reads the CSV at `path` and the sidecar beside it.
pub fn read(path: &Path) -> Result<Run> {
    let text = fs::read(path).map_err(|cause| Error::Read(path.into(), cause))?;
    let (own_columns, rows) = parse_csv(&text).map_err(|why| Error::Format(path.into(), why))?;

    let path = sidecar_path(path);
    let sidecar = match fs::read(&path) {
        Ok(json) => Some(parse_sidecar(&json).map_err(|why| Error::Format(path, why))?),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
        Err(cause) => return Err(Error::Read(path, cause)),
    };
    Ok(Run { own_columns, rows, sidecar })
}

fn parse_csv(text: &[u8]) -> std::result::Result<(Vec<String>, Vec<Row>), String> {
    let mut reader = csv::Reader::from_reader(text);
    let header = reader.headers().map_err(|cause| cause.to_string())?;
    let mut names = header.iter();
    if let Some(missing) = COMMON_COLUMNS.iter().find(|&&n| names.next() != Some(n)) {
        return Err(format!(
            "not a result file of format {FORMAT}: the column {missing} is not in its place"
        ));
    }
    let own_columns: Vec<String> = names.map(String::from).collect();
    if !text.ends_with(b"\n") {
        return Err("the last line is cut short".into());
    }

    let mut rows = Vec::new();
    for cells in reader.records() {
        let cells = cells.map_err(|cause| cause.to_string())?;
        let line = cells.position().map_or(0, csv::Position::line);
        let row = Row::from_cells(cells.iter(), &own_columns)
            .and_then(|row| check_format(row.format).map(|()| row));
        rows.push(row.map_err(|why| format!("line {line}: {why}"))?);
    }
    Ok((own_columns, rows))
}

fn parse_sidecar(json: &[u8]) -> std::result::Result<Sidecar, String> {
    let sidecar: Sidecar = serde_json::from_slice(json).map_err(|cause| cause.to_string())?;
    check_format(sidecar.format).map(|()| sidecar)
}

fn check_format(format: u32) -> std::result::Result<(), String> {
    match format {
        FORMAT => Ok(()),
        _ => Err(format!("format {format} is unknown: this version reads format {FORMAT}")),
    }
}
