//! One measurement: the columns that every file starts with, and the program's own.

use std::collections::BTreeMap;

use crate::cell::{Cell, Notation, own_cell, own_value};

/// Derives the struct, the header, the writing and the parsing from one list, so they can't drift.
macro_rules! common_columns {
    ($($(#[$doc:meta])* $name:ident: $kind:ty,)*) => {
        /// One measurement. `None` is unknown, and an empty cell in the file. The common columns are
        /// fixed: a new column goes in `own`.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Row {
            $($(#[$doc])* pub $name: $kind,)*
            /// The program's own columns by name. An unknown value has no entry.
            pub own: BTreeMap<String, String>,
        }

        /// The columns that every file starts with, in order.
        pub const COMMON_COLUMNS: &[&str] = &[$(stringify!($name)),*];

        impl Row {
            fn common_cells(&self) -> Vec<String> {
                vec![$(self.$name.to_cell()),*]
            }

            fn from_common_cells<'a>(
                cells: &mut impl Iterator<Item = &'a str>,
                notation: &mut Notation,
            ) -> Result<Self, String> {
                Ok(Self {
                    $($name: parse(stringify!($name), cells.next(), notation)?,)*
                    own: BTreeMap::new(),
                })
            }
        }
    };
}

common_columns! {
    /// The version of the file: [`FORMAT`](crate::FORMAT).
    format: u32,
    /// The same in all rows of a run, and in no other run.
    run_id: String,
    /// When the run started, as in RFC 3339.
    started_utc: String,
    /// The user's text.
    label: String,
    /// The program that measured.
    program: String,
    /// What it measured.
    operation: String,
    /// The transport really used, or several joined by `+`.
    transport: Option<String>,
    /// The size of the job.
    ranks: usize,
    /// The rank that measured.
    rank: usize,
    /// The other end of the operation.
    peer: Option<usize>,
    /// Where `rank` ran.
    host: String,
    /// Where `peer` ran.
    peer_host: Option<String>,
    /// The payload of one operation.
    bytes: Option<u64>,
    /// How many operations were timed.
    iterations: Option<u64>,
    /// Operations per sample.
    batch: Option<u64>,
    /// The fastest sample, per operation.
    min_ns: Option<f64>,
    /// The median sample, per operation.
    median_ns: Option<f64>,
    /// All timed nanoseconds over all timed operations.
    mean_ns: Option<f64>,
    /// The 99th percentile of the samples, per operation.
    p99_ns: Option<f64>,
    /// The slowest sample, per operation.
    max_ns: Option<f64>,
    /// `bytes` over the mean.
    bytes_per_s: Option<f64>,
    /// Whether the data arrived intact. `None` when no data moved.
    verified: Option<bool>,
}

fn parse<T: Cell>(column: &str, cell: Option<&str>, notation: &mut Notation) -> Result<T, String> {
    let cell = cell.unwrap_or_default();
    T::from_cell(cell, notation).map_err(|fault| {
        let shown: String = cell.chars().take(40).collect();
        format!("{shown:?} in the column {column} {fault}")
    })
}

impl Row {
    pub(crate) fn to_cells(&self, own_columns: &[String]) -> Result<Vec<String>, String> {
        if let Some(stray) = self.own.keys().find(|name| !own_columns.contains(name)) {
            return Err(format!("the header has no column {stray}"));
        }
        let mut cells = self.common_cells();
        let own = own_columns.iter().map(|name| self.own.get(name));
        cells.extend(own.map(|value| value.map(own_cell).unwrap_or_default()));
        Ok(cells)
    }

    pub(crate) fn from_cells<'a>(
        mut cells: impl Iterator<Item = &'a str>,
        own_columns: &[String],
        notation: &mut Notation,
    ) -> Result<Self, String> {
        let mut row = Self::from_common_cells(&mut cells, notation)?;
        for (name, cell) in own_columns.iter().zip(cells) {
            if let Some(value) = own_value(cell, *notation) {
                row.own.insert(name.clone(), value);
            }
        }
        Ok(row)
    }
}
