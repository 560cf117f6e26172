//! Reads a record back, also after a spreadsheet, pandas or `cat` has been at it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::lines::{LONGEST_LINE, Lines};
use crate::table::{SEPARATORS, Table};
use crate::{Error, Result, Row, Sidecar, check_format, sidecar_path};

/// How far a title may reach before the file counts as someone else's.
const MOST_TITLE_LINES: u64 = 1000;
const LARGEST_SIDECAR: u64 = 256 << 20;

/// What a run left.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Run {
    /// The columns beside [`COMMON_COLUMNS`](crate::COMMON_COLUMNS), in lower case.
    pub own_columns: Vec<String>,
    /// The measurements, in the order of the file.
    pub rows: Vec<Row>,
    /// `None` if the CSV came without it.
    pub sidecar: Option<Sidecar>,
    /// What was left out or is in doubt, each with its file and line. An intact file has none.
    pub warnings: Vec<String>,
}

/// Reads the CSV at `path` and the sidecar beside it.
pub fn read(path: &Path) -> Result<Run> {
    let mut rows = Vec::new();
    let file = File::open(path).map_err(|cause| Error::Read(path.into(), cause))?;
    let run = Reader::new(path, file, |row| {
        rows.push(row);
        Ok(())
    })
    .read()?;
    Ok(Run { rows, sidecar: read_sidecar(path)?, ..run })
}

/// Hands each row of the CSV in `source` to `take` without keeping it, and returns the
/// [warnings](Run::warnings). `path` is for the messages, to which `take` can add its own.
pub fn read_rows(
    path: &Path,
    source: impl Read,
    take: impl FnMut(Row) -> std::result::Result<(), String>,
) -> Result<Vec<String>> {
    Ok(Reader::new(path, source, take).read()?.warnings)
}

/// Reads the sidecar beside the CSV at `csv`, if there is one.
pub fn read_sidecar(csv: &Path) -> Result<Option<Sidecar>> {
    let path = sidecar_path(csv);
    let mut json = String::new();
    match File::open(&path).and_then(|file| file.take(LARGEST_SIDECAR).read_to_string(&mut json)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::Read(path, cause)),
        Ok(_) => parse_sidecar(&json).map(Some).map_err(|why| Error::Format(path, why)),
    }
}

fn parse_sidecar(json: &str) -> std::result::Result<Sidecar, String> {
    #[derive(serde::Deserialize)]
    struct Version {
        format: u32,
    }
    let json = json.trim_start_matches('\u{feff}');
    check_format(serde_json::from_str::<Version>(json).map_err(|cause| cause.to_string())?.format)?;
    serde_json::from_str(json).map_err(|cause| cause.to_string())
}

struct Reader<'p, R, F> {
    path: &'p Path,
    lines: Lines<R>,
    take: F,
    run: Run,
    /// The operation and the last cell of the latest row.
    latest: (String, Vec<u8>),
    /// The first and last of some lines that are no rows, and why. They are harmless at the end of
    /// a table, and damage in its middle.
    strays: Option<(u64, u64, String)>,
}

impl<'p, R: Read, F: FnMut(Row) -> std::result::Result<(), String>> Reader<'p, R, F> {
    fn new(path: &'p Path, source: R, take: F) -> Self {
        let lines = Lines::new(source);
        Self { path, lines, take, run: Run::default(), latest: Default::default(), strays: None }
    }

    fn read(mut self) -> Result<Run> {
        let mut table = Some(self.first_header()?);
        while let Some(mut current) = table {
            for column in &current.own_columns {
                if !self.run.own_columns.contains(column) {
                    self.run.own_columns.push(column.clone());
                }
            }
            table = self.rows_under(&mut current)?;
            match self.strays.take() {
                Some((first, last, _)) if first == last => {
                    self.warn(first, "is no whole row, and is left out")
                }
                Some((first, last, _)) => {
                    self.warn(first, &format!("to {last} are no rows, and are left out"))
                }
                None => {}
            }
        }
        Ok(self.run)
    }

    fn first_header(&mut self) -> Result<Table> {
        let mut line = Vec::new();
        while self.lines.number < MOST_TITLE_LINES && line.len() <= LONGEST_LINE {
            line.clear();
            if !self.lines.append_to(&mut line).map_err(|cause| Error::Read(self.path.into(), cause))? {
                break;
            }
            if let Some(table) = Table::under(&line, self.lines.number) {
                return Ok(table);
            }
        }
        Err(Error::Foreign(self.path.into()))
    }

    /// Returns the next table, if one follows.
    fn rows_under(&mut self, table: &mut Table) -> Result<Option<Table>> {
        let mut line = Vec::new();
        loop {
            line.clear();
            if !self.append_line(&mut line)? {
                return Ok(None);
            }
            let number = self.lines.number;
            let mut closed = table.cells.split(&line);
            while !closed && glued_header(&line, number).is_none() {
                let known = line.len();
                if !self.append_line(&mut line).map_err(|_| self.open_quote(number))? {
                    break;
                }
                closed = line[known..].contains(&b'"') && table.cells.split(&line);
            }
            let ended = line.ends_with(b"\n") || line.ends_with(b"\r");
            let row = match closed {
                true if table.cells.filled().next().is_none() => continue,
                true if ended => table.row(),
                _ => Err(String::new()),
            };
            let why = match row {
                Ok(row) => {
                    self.latest = (row.operation.clone(), table.last_cell().to_ascii_lowercase());
                    self.deliver(row, number)?;
                    continue;
                }
                Err(why) => why,
            };

            if let Some((start, next)) = glued_header(&line, self.lines.number) {
                self.unended_row(table, &line[..start], number)?;
                return Ok(Some(next));
            } else if !ended {
                self.unended_row(table, &line, number)?;
            } else if !closed {
                return Err(self.open_quote(number));
            } else if let Some(next) = Table::under(&line, number) {
                return Ok(Some(next));
            } else if table.is_short() || table.is_sparse() || table.stops_early() {
                self.strays.get_or_insert((number, number, why)).1 = number;
            } else {
                return Err(self.fault(number, &why));
            }
        }
    }

    /// A killed job leaves no line end, and neither do some editors.
    fn unended_row(&mut self, table: &mut Table, line: &[u8], number: u64) -> Result<()> {
        let has_all_cells = table.cells.split(line) && !table.is_short() && !table.stops_early();
        let (last, (operation, usual)) = (table.last_cell().to_ascii_lowercase(), &self.latest);
        let begins = |whole: &[u8]| whole.len() > last.len() && whole.starts_with(&last);
        let is_part_of_a_word = !last.is_empty() && (begins(usual) || begins(b"true") || begins(b"false"));
        let row = (has_all_cells && !is_part_of_a_word).then(|| table.row());
        let row = row.transpose().map_err(|why| self.fault(number, &why))?;
        // Another operation may well leave the cell empty.
        let Some(row) = row.filter(|row| !(begins(usual) && row.operation == *operation)) else {
            self.warn(number, "is cut short, and is left out");
            return Ok(());
        };
        if last != *usual && last.last().is_none_or(u8::is_ascii_digit) {
            self.warn(number, "has no line end, so its last cell may be cut short");
        }
        self.deliver(row, number)
    }

    fn deliver(&mut self, row: Row, number: u64) -> Result<()> {
        match &self.strays {
            Some((first, _, why)) => Err(self.fault(*first, why)),
            None => (self.take)(row).map_err(|why| self.fault(number, &why)),
        }
    }

    fn append_line(&mut self, text: &mut Vec<u8>) -> Result<bool> {
        let found = self.lines.append_to(text).map_err(|cause| Error::Read(self.path.into(), cause))?;
        if text.len() > LONGEST_LINE {
            return Err(self.fault(self.lines.number, "it is longer than the limit of 1 MiB"));
        }
        Ok(found)
    }

    fn warn(&mut self, number: u64, what: &str) {
        self.run.warnings.push(format!("{}: line {number} {what}", self.path.display()));
    }

    fn open_quote(&self, number: u64) -> Error {
        self.fault(number, "a quote is opened and never closed")
    }

    fn fault(&self, number: u64, why: &str) -> Error {
        Error::Format(self.path.into(), format!("line {number}: {why}"))
    }
}

/// Where `cat` has put a header straight after a row without a line end.
fn glued_header(line: &[u8], number: u64) -> Option<(usize, Table)> {
    let lower = line.to_ascii_lowercase();
    let start = SEPARATORS.into_iter().find_map(|separator| {
        memchr::memmem::find(&lower, &[b"format".as_slice(), &[separator], b"run_id"].concat())
    })?;
    let row = line[..start].strip_suffix("\u{feff}".as_bytes()).unwrap_or(&line[..start]);
    // Anything else before `format` is an extra column of the header.
    row.first().filter(|first| first.is_ascii_digit())?;
    Some((row.len(), Table::under(&line[start..], number)?))
}
