//! One measurement: the columns that every file starts with, and the program's own.

use std::collections::BTreeMap;

use crate::cell::{Cell, Mark, own_cell, own_value};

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
                mark: &mut Mark,
            ) -> Result<Self, String> {
                Ok(Self {
                    $($name: parse(stringify!($name), cells.next(), mark)?,)*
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

fn parse<T: Cell>(column: &str, cell: Option<&str>, mark: &mut Mark) -> Result<T, String> {
    let cell = cell.unwrap_or_default();
    T::from_cell(cell, mark).map_err(|fault| {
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
        mark: &mut Mark,
    ) -> Result<Self, String> {
        let mut row = Self::from_common_cells(&mut cells, mark)?;
        let own = |(name, cell): (&String, _)| Some((name.clone(), own_value(cell, *mark)?));
        row.own.extend(own_columns.iter().zip(cells).filter_map(own));
        if row.has_grouped_time() {
            return Err("its times and rate disagree a thousandfold, so a mark that groups thousands looks \
                        like a decimal one. Save numbers without separators"
                .into());
        }
        Ok(row)
    }

    /// `41,200` reads as 41.2, and only the row's other numbers can show that it means 41200.
    fn has_grouped_time(&self) -> bool {
        let mean = self.bytes.zip(self.bytes_per_s).map(|(bytes, rate)| bytes as f64 * 1e9 / rate);
        let range = self.min_ns.zip(self.max_ns);
        let times = [self.mean_ns.zip(mean.zip(mean)), self.median_ns.zip(range), self.p99_ns.zip(range)];
        let mut times = times.into_iter().flatten();
        times.any(|(ns, (low, high))| ns < low / 100.0 && (0.99 * low..=1.01 * high).contains(&(1000.0 * ns)))
    }
}
