//! Reads the CSV that `SPMD_PROFILE` names.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::cell::{Cell, Mark};
use crate::table::SEPARATORS;
use crate::{Error, Result, whole_number};

const COLUMNS: [&str; 9] =
    ["site", "call", "ranks", "calls", "bytes", "min_s", "mean_s", "max_s", "slowest_rank"];
/// About 100,000 call sites.
const MOST_BYTES: u64 = 16 << 20;

/// The calls at one place in a program.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CallSite {
    /// The file and line. It is empty for the time outside the runtime.
    pub site: String,
    /// The name of the method.
    pub call: String,
    /// How many ranks made the call.
    pub ranks: u64,
    /// Of all ranks together.
    pub calls: u64,
    /// Of all ranks together.
    pub bytes: u64,
    /// The least, mean and most time that a rank spent there.
    pub seconds: [f64; 3],
    /// The rank that the others wait for.
    pub slowest_rank: u64,
}

fn call_site(cells: [&str; 9], mark: &mut Mark) -> std::result::Result<CallSite, String> {
    let fault = |column: usize, why: &str| format!("{} '{}' {why}", COLUMNS[column], cells[column]);
    let count = |column: usize| whole_number(cells[column]).map_err(|why| fault(column, why));
    let mut seconds = |column: usize| match f64::from_cell(cells[column], mark) {
        Ok(time) if (0.0..1e9).contains(&time) => Ok(time),
        other => Err(fault(column, other.err().unwrap_or("is no time in seconds"))),
    };
    Ok(CallSite {
        site: cells[0].into(),
        call: cells[1].into(),
        ranks: count(2)?,
        calls: count(3)?,
        bytes: count(4)?,
        seconds: [seconds(5)?, seconds(6)?, seconds(7)?],
        slowest_rank: count(8)?,
    })
}

/// The rows of a profile, or `None` if the file is none.
pub fn read_profile(path: &Path) -> Result<Option<Vec<CallSite>>> {
    let (mut bytes, unreadable) = (Vec::new(), |cause| Error::Read(path.into(), cause));
    let file = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(File::open(path).map_err(unreadable)?);
    file.take(MOST_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    let text = String::from_utf8_lossy(&bytes);
    for separator in SEPARATORS {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut lines = builder.from_reader(text.as_bytes()).into_records().flatten();
        let places_in = |line: csv::StringRecord| {
            let places = COLUMNS.map(|name| line.iter().position(|cell| cell.eq_ignore_ascii_case(name)));
            places.iter().all(Option::is_some).then(|| places.map(Option::unwrap_or_default))
        };
        let Some(places) = lines.find_map(places_in) else { continue };
        if bytes.len() as u64 > MOST_BYTES {
            return Err(Error::Format(path.into(), "is above the limit of 16 MiB for a profile".into()));
        }
        let mut mark = None;
        let rows = lines.filter(|line| line.iter().any(|cell| !cell.is_empty())).map(|line| {
            let number = line.position().map_or(0, csv::Position::line);
            let row = call_site(places.map(|place| line.get(place).unwrap_or_default()), &mut mark);
            row.map_err(|why| Error::Format(path.into(), format!("line {number}: {why}")))
        });
        return rows.collect::<Result<_>>().map(Some);
    }
    Ok(None)
}
