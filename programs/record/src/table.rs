//! One header and the rows under it. A file that was joined with `cat` has several.

use crate::cell::{Cell, Notation};
use crate::lines::Cells;
use crate::{COMMON_COLUMNS, Row, check_format};

pub(crate) const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// These can be empty in a whole file, and tools drop empty columns.
const DROPPABLE: [&str; 4] = ["label", "peer", "peer_host", "verified"];

pub(crate) struct Table {
    /// Of the line in hand.
    pub cells: Cells,
    pub own_columns: Vec<String>,
    header_line: u64,
    names: Vec<String>,
    /// Where each common column is, and then each own one.
    places: Vec<Option<usize>>,
    header_fault: Option<String>,
    notation: Notation,
    latest_was_checked: bool,
}

impl Table {
    /// `None` if `line` is no header.
    pub fn under(line: &[u8], header_line: u64) -> Option<Self> {
        memchr::memmem::find(&line.to_ascii_lowercase(), b"run_id")?;
        SEPARATORS.into_iter().find_map(|separator| {
            let mut cells = Cells::new(separator);
            cells.split(line);
            let name = |index| String::from_utf8_lossy(cells.get(index)).trim().to_lowercase();
            let names: Vec<String> = (0..cells.len()).map(name).collect();
            let has = |column: &str| names.iter().any(|name| name == column);
            (has("format") && has("run_id")).then(|| Self::new(cells, names, header_line))
        })
    }

    fn new(cells: Cells, names: Vec<String>, header_line: u64) -> Self {
        let mut place_of = std::collections::HashMap::new();
        let (mut own_columns, mut header_fault) = (Vec::new(), None);
        for (place, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            if place_of.insert(name.as_str(), place).is_some() {
                header_fault = Some(format!("has the column {name} twice. Delete one"));
            } else if !COMMON_COLUMNS.contains(&name.as_str()) {
                own_columns.push(name.clone());
            }
        }
        let needed = |column: &&&str| !place_of.contains_key(*column) && !DROPPABLE.contains(column);
        if let Some(missing) = COMMON_COLUMNS.iter().find(needed) {
            header_fault = Some(format!("lacks the column {missing}. Save the file with all its columns"));
        }
        let columns = COMMON_COLUMNS.iter().copied().chain(own_columns.iter().map(String::as_str));
        let places = columns.map(|column| place_of.get(column).copied()).collect();
        Self {
            cells,
            own_columns,
            header_line,
            names,
            places,
            header_fault,
            notation: Notation::default(),
            latest_was_checked: false,
        }
    }

    fn format(&self) -> Option<u32> {
        let cell = str::from_utf8(self.cells.get(self.places[0]?)).ok()?;
        u32::from_cell(cell, &mut Notation::default()).ok()
    }

    /// Whether the line in hand has fewer cells than the header.
    pub fn is_short(&self) -> bool {
        self.cells.len() < self.names.len()
    }

    /// Whether the line in hand is too empty to be a row: a title, say.
    pub fn is_sparse(&self) -> bool {
        self.cells.filled().count() < COMMON_COLUMNS.len() / 3
    }

    fn place(&self, column: &str) -> Option<usize> {
        self.places[COMMON_COLUMNS.iter().position(|name| *name == column)?]
    }

    /// Whether the line in hand stops where no row does. A spreadsheet pads a cut line with empty cells.
    pub fn stops_early(&self) -> bool {
        let last_filled = self.cells.filled().next_back();
        let reaches = |column: &str| last_filled >= self.place(column);
        let cell = |column: &str| self.place(column).map_or(&[][..], |place| self.cells.get(place));
        let is_checked = self.latest_was_checked && !matches!(cell("bytes"), b"" | b"0" | b"0.0");
        !reaches("host")
            || (!cell("min_ns").is_empty() && (!reaches("max_ns") || (is_checked && !reaches("verified"))))
    }

    pub fn last_cell(&self) -> &[u8] {
        self.cells.get(self.names.len() - 1)
    }

    /// The line in hand as a row.
    pub fn row(&mut self) -> Result<Row, String> {
        // First, because a newer format may have other columns.
        self.format().map(check_format).transpose()?;
        if let Some(fault) = &self.header_fault {
            return Err(format!("the header on line {} {fault}", self.header_line));
        }
        let (found, expected) = (self.cells.len(), self.names.len());
        // Spreadsheets may leave off the empty cells at the end of a line.
        let mut lacking = self.names.iter().skip(found).map(String::as_str);
        if lacking.any(|name| COMMON_COLUMNS.contains(&name) && !DROPPABLE.contains(&name))
            || self.cells.filled().next_back() >= Some(expected)
        {
            return Err(format!(
                "it has {found} cells, but the header on line {} has {expected}",
                self.header_line
            ));
        }
        if self.stops_early() {
            return Err("it stops before its measurement is complete".into());
        }
        let cell = |place: &Option<usize>| str::from_utf8(place.map_or(&[], |place| self.cells.get(place)));
        let cells: Result<Vec<&str>, _> = self.places.iter().map(cell).collect();
        let cells = cells.map_err(|_| "the text is not UTF-8. Save the file as \"CSV UTF-8\"")?;
        let row = Row::from_cells(cells.into_iter(), &self.own_columns, &mut self.notation)?;
        if has_grouped_time(&row) {
            return Err("its times and rate disagree a thousandfold, so a mark that groups thousands looks \
                        like a decimal one. Save numbers without separators"
                .into());
        }
        self.latest_was_checked = row.verified.is_some();
        Ok(row)
    }
}

/// `41,200` reads as 41.2, and only the row's other numbers can show that it means 41200.
fn has_grouped_time(row: &Row) -> bool {
    let lost_a_thousand = |read: f64, (low, high): (f64, f64)| {
        read < low / 100.0 && (0.99 * low..=1.01 * high).contains(&(1000.0 * read))
    };
    let implied_mean = row.bytes.zip(row.bytes_per_s).map(|(bytes, rate)| bytes as f64 * 1e9 / rate);
    let range = row.min_ns.zip(row.max_ns);
    row.mean_ns.zip(implied_mean).is_some_and(|(mean, implied)| lost_a_thousand(mean, (implied, implied)))
        || [row.median_ns, row.p99_ns]
            .iter()
            .any(|ns| ns.zip(range).is_some_and(|(ns, range)| lost_a_thousand(ns, range)))
}
