//! One header and the rows under it. A file that was joined with `cat` has several.

use std::collections::HashMap;
use std::io::{Cursor, SeekFrom};

use crate::cell::{Mark, whole_number};
use crate::{COMMON_COLUMNS, Row, check_format};

pub(crate) const SEPARATORS: [u8; 4] = *b",;\t|";
/// These can be empty in a whole file, and tools drop empty columns.
const DROPPABLE: [&str; 4] = ["label", "peer", "peer_host", "verified"];

type Parser = csv::Reader<Cursor<Vec<u8>>>;

pub(crate) struct Table {
    pub own_columns: Vec<String>,
    parser: Parser,
    /// Of the line in hand.
    cells: csv::ByteRecord,
    header_line: u64,
    header_fault: Option<String>,
    width: usize,
    /// Where each common column is, and then each own one.
    places: Vec<Option<usize>>,
    mark: Mark,
    /// The previous row's operation, its last cell, and whether its data was checked.
    previous: (String, Vec<u8>, bool),
}

/// False if `line` ends inside quotes, where the parser runs on through the added line ends.
fn split(parser: &mut Parser, line: &[u8], cells: &mut csv::ByteRecord) -> bool {
    *parser.get_mut() = Cursor::new([line, b"\n\n"].concat());
    let rewound = parser.seek_raw(SeekFrom::Start(0), csv::Position::new());
    let found = rewound.and_then(|()| parser.read_byte_record(cells)).expect("memory can be read");
    !found || parser.position().byte() < line.len() as u64 + 2
}

impl Table {
    /// `None` if `line` is no header.
    pub fn under(line: &[u8], header_line: u64) -> Option<Self> {
        line.windows(6).find(|word| word.eq_ignore_ascii_case(b"run_id"))?;
        let mut cells = csv::ByteRecord::new();
        let (parser, names) = SEPARATORS.into_iter().find_map(|separator| {
            let mut builder = csv::ReaderBuilder::new();
            builder.delimiter(separator).has_headers(false).flexible(true);
            let mut parser = builder.from_reader(Cursor::default());
            split(&mut parser, line, &mut cells);
            let names =
                Vec::from_iter(cells.iter().map(|name| String::from_utf8_lossy(name).trim().to_lowercase()));
            (names.contains(&"format".into()) && names.contains(&"run_id".into())).then_some((parser, names))
        })?;
        let (mut place_of, mut own_columns, mut header_fault) = (HashMap::new(), Vec::new(), None);
        for (place, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            if place_of.insert(name.as_str(), place).is_some() {
                header_fault = Some(format!("has the column {name} twice. Delete one"));
            } else if !COMMON_COLUMNS.contains(&name.as_str()) {
                own_columns.push(name.clone());
            }
        }
        if let Some(name) =
            COMMON_COLUMNS.iter().find(|c| !place_of.contains_key(*c) && !DROPPABLE.contains(c))
        {
            header_fault = Some(format!("lacks the column {name}. Save the file with all its columns"));
        }
        let columns = COMMON_COLUMNS.iter().copied().chain(own_columns.iter().map(String::as_str));
        let places = columns.map(|column| place_of.get(column).copied()).collect();
        let (width, (mark, previous)) = (names.len(), Default::default());
        Some(Self { own_columns, parser, cells, header_line, header_fault, width, places, mark, previous })
    }

    /// A row without a line end, and the header that `cat` has put after it, not before `from`.
    pub fn glued(line: &[u8], from: usize, header_line: u64) -> Option<(&[u8], Self)> {
        let is_header = |text: &[u8]| {
            text[..6].eq_ignore_ascii_case(b"format") && text[7..].eq_ignore_ascii_case(b"run_id")
        };
        let (row, header) = line.split_at(from + line[from..].windows(13).position(is_header)?);
        // Anything else before `format` is an extra column of the header.
        row.first().filter(|first| first.is_ascii_digit())?;
        // A label may begin like a header.
        let table = Self::under(header, header_line).filter(|table| table.place("max_ns").is_some())?;
        Some((row.strip_suffix("\u{feff}".as_bytes()).unwrap_or(row), table))
    }

    /// Takes `line` in hand. False if it ends inside quotes.
    pub fn split(&mut self, line: &[u8]) -> bool {
        split(&mut self.parser, line, &mut self.cells)
    }

    fn place(&self, column: &str) -> Option<usize> {
        self.places[COMMON_COLUMNS.iter().position(|name| *name == column)?]
    }

    fn cell(&self, place: Option<usize>) -> &[u8] {
        place.and_then(|place| self.cells.get(place)).unwrap_or_default()
    }

    /// The places of the cells that hold more than spaces.
    pub fn filled(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.cells.len()).filter(|&place| !self.cells[place].trim_ascii().is_empty())
    }

    /// Whether the line in hand is too short or too empty to be a row: a title, say.
    pub fn is_stray(&self) -> bool {
        self.cells.len() < self.width
            || self.filled().count() < COMMON_COLUMNS.len() / 3
            || self.stops_early()
    }

    /// Whether the line in hand stops where no row does. A spreadsheet pads a cut line with empty cells.
    fn stops_early(&self) -> bool {
        let last_filled = self.filled().next_back();
        let (reaches, cell) =
            (|column| last_filled >= self.place(column), |column| self.cell(self.place(column)));
        let is_checked = self.previous.2 && !matches!(cell("bytes"), b"" | b"0" | b"0.0");
        !reaches("host")
            || (!cell("min_ns").is_empty() && (!reaches("max_ns") || (is_checked && !reaches("verified"))))
    }

    /// The line in hand as a row.
    pub fn row(&mut self) -> Result<Row, String> {
        // First, because a newer format may have other columns.
        let format = whole_number(&String::from_utf8_lossy(self.cell(self.places[0])));
        format.ok().and_then(|format| format.try_into().ok()).map(check_format).transpose()?;
        let (found, width, header) = (self.cells.len(), self.width, self.header_line);
        // Spreadsheets may leave off the empty cells at the end of a line.
        let is_lost = |(name, place): (_, &Option<usize>)| *place >= Some(found) && !DROPPABLE.contains(name);
        if let Some(fault) = &self.header_fault {
            return Err(format!("the header on line {header} {fault}"));
        } else if COMMON_COLUMNS.iter().zip(&self.places).any(is_lost)
            || self.filled().next_back() >= Some(width)
        {
            return Err(format!("it has {found} cells, but the header on line {header} has {width}"));
        } else if self.stops_early() {
            return Err("it stops before its measurement is complete".into());
        }
        let cells = self.places.iter().map(|&place| str::from_utf8(self.cell(place)));
        let cells = Result::<Vec<_>, _>::from_iter(cells);
        let cells = cells.map_err(|_| "the text is not UTF-8. Save the file as \"CSV UTF-8\"")?;
        let mut mark = self.mark;
        let row = Row::from_cells(cells.into_iter(), &self.own_columns, &mut mark)?;
        let last_cell = self.cell(Some(width - 1)).to_ascii_lowercase();
        (self.mark, self.previous) = (mark, (row.operation.clone(), last_cell, row.verified.is_some()));
        Ok(row)
    }

    /// The row in a line without an end, and whether its last cell is surely whole. `None` if it is cut.
    pub fn unended_row(&mut self, line: &[u8]) -> Result<Option<(Row, bool)>, String> {
        let has_all_cells = self.split(line) && self.cells.len() >= self.width && !self.stops_early();
        let (last, (operation, usual, _)) =
            (self.cell(Some(self.width - 1)).to_ascii_lowercase(), self.previous.clone());
        let begins = |whole: &[u8]| whole.len() > last.len() && whole.starts_with(&last);
        if !has_all_cells || (!last.is_empty() && [&usual[..], b"true", b"false"].into_iter().any(begins)) {
            return Ok(None);
        }
        // Another operation may well leave the cell empty.
        let row = Some(self.row()?).filter(|row| !(begins(&usual) && row.operation == operation));
        Ok(row.map(|row| (row, last == usual || last.last().is_some_and(|end| !end.is_ascii_digit()))))
    }
}
