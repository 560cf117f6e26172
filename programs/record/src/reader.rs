//! Reads a CSV back, also after a spreadsheet, pandas or `cat` has been at it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::table::Table;
use crate::{Error, Result, Row, Sidecar, read_sidecar};

/// How far a title may reach before the file counts as someone else's.
const MOST_TITLE_LINES: u64 = 1000;
/// Far above the longest label that a command line can hold.
const LONGEST_LINE: usize = 1 << 20;
const OPEN_QUOTE: &str = "a quote is opened and never closed";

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
    let run = Reader::read(path, file, |row| {
        rows.push(row);
        Ok(())
    })?;
    Ok(Run { rows, sidecar: read_sidecar(path)?, ..run })
}

/// Hands each row of the CSV in `source` to `take` without keeping it, and returns the
/// [warnings](Run::warnings). `path` is for the messages, to which `take` can add its own.
pub fn read_rows(
    path: &Path,
    source: impl Read,
    take: impl FnMut(Row) -> std::result::Result<(), String>,
) -> Result<Vec<String>> {
    Ok(Reader::read(path, source, take)?.warnings)
}

/// Goes line by line, because each file in a `cat` may have its own separator.
struct Reader<'p, R, F> {
    path: &'p Path,
    source: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    /// Of the latest line, from 1.
    number: u64,
    take: F,
    run: Run,
}

impl<'p, R: Read, F: FnMut(Row) -> std::result::Result<(), String>> Reader<'p, R, F> {
    fn read(path: &'p Path, source: R, take: F) -> Result<Run> {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let mut reader = Self { path, source: BufReader::new(text), number: 0, take, run: Run::default() };
        let mut next = None;
        while next.is_none() {
            let mut line = Vec::new();
            if !reader.append_line(&mut line)?
                || line.len() > LONGEST_LINE
                || reader.number > MOST_TITLE_LINES
            {
                return Err(Error::Foreign(path.into()));
            }
            next = Table::under(&line, reader.number);
        }
        while let Some(mut table) = next {
            next = reader.rows_under(&mut table)?;
            table.own_columns.retain(|column| !reader.run.own_columns.contains(column));
            reader.run.own_columns.extend(table.own_columns);
        }
        Ok(reader.run)
    }

    /// Returns the next table, if one follows.
    fn rows_under(&mut self, table: &mut Table) -> Result<Option<Table>> {
        // Lines that are no rows are harmless at the end of a table, and damage in its middle.
        let mut strays: Option<(u64, u64, String)> = None;
        let (mut next, mut line) = (None, Vec::new());
        while next.is_none() && self.append_line(&mut line)? {
            let (number, mut last_line) = (self.number, 0);
            let mut is_closed = table.split(&line);
            while !is_closed && Table::glued(&line, last_line, number).is_none() {
                last_line = line.len();
                if !self.append_line(&mut line)? {
                    break;
                }
                is_closed = line[last_line..].contains(&b'"') && table.split(&line);
            }
            if line.len() > LONGEST_LINE {
                let why = if is_closed { "it is longer than the limit of 1 MiB" } else { OPEN_QUOTE };
                return Err(self.fault(number, why));
            }
            let is_ended = matches!(line.last(), Some(b'\n' | b'\r'));
            let parsed = if is_closed && is_ended { table.row() } else { Err(OPEN_QUOTE.into()) };
            let row = match parsed {
                Ok(row) => Some(row),
                Err(_) if is_closed && table.filled().next().is_none() => None,
                Err(why) => match Table::glued(&line, last_line, self.number) {
                    Some((row, header)) => {
                        next = Some(header);
                        self.unended_row(table, row, number)?
                    }
                    None if !is_ended => self.unended_row(table, &line, number)?,
                    None => {
                        next = Table::under(&line, number);
                        if next.is_none() && is_closed && table.is_stray() {
                            strays.get_or_insert((number, number, why)).1 = number;
                        } else if next.is_none() {
                            return Err(self.fault(number, &why));
                        }
                        None
                    }
                },
            };
            match (row, &strays) {
                (None, _) => {}
                (Some(_), Some((first, _, why))) => return Err(self.fault(*first, why)),
                (Some(row), None) => (self.take)(row).map_err(|why| self.fault(number, &why))?,
            }
            line.clear();
        }
        match strays {
            Some((first, last, _)) if first == last => self.warn(first, "is no whole row, and is left out"),
            Some((first, last, _)) => self.warn(first, &format!("to {last} are no rows, and are left out")),
            None => {}
        }
        Ok(next)
    }

    /// A broken copy leaves no line end, and neither do some editors.
    fn unended_row(&mut self, table: &mut Table, line: &[u8], number: u64) -> Result<Option<Row>> {
        let Some((row, is_sure)) = table.unended_row(line).map_err(|why| self.fault(number, &why))? else {
            self.warn(number, "is cut short, and is left out");
            return Ok(None);
        };
        if !is_sure {
            self.warn(number, "has no line end, so its last cell may be cut short");
        }
        Ok(Some(row))
    }

    /// Appends a line with its end, but stops beyond [`LONGEST_LINE`]. False if that added nothing.
    fn append_line(&mut self, text: &mut Vec<u8>) -> Result<bool> {
        let before = text.len();
        while text.len() <= LONGEST_LINE && !text[before..].ends_with(b"\n") {
            let ahead = self.source.fill_buf().map_err(|cause| Error::Read(self.path.into(), cause))?;
            if ahead.is_empty() || (text[before..].ends_with(b"\r") && ahead[0] != b'\n') {
                break;
            }
            let taken = memchr::memchr2(b'\n', b'\r', ahead).map_or(ahead.len(), |end| end + 1);
            text.extend_from_slice(&ahead[..taken]);
            self.source.consume(taken);
        }
        self.number += 1;
        Ok(text.len() > before)
    }

    fn warn(&mut self, number: u64, what: &str) {
        self.run.warnings.push(format!("{}: line {number} {what}", self.path.display()));
    }

    fn fault(&self, number: u64, why: &str) -> Error {
        Error::Format(self.path.into(), format!("line {number}: {why}"))
    }
}
