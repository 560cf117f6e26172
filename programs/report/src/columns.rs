//! What the programs' own columns mean.

use spmd_record::{DISTURBED, DISTURBED_HOST, MEASURED, Row, whole_number};

use crate::study::{Case, Setting, Work};
use crate::units::printable;

/// No measurement lies outside, and within it no arithmetic overflows.
const PLAUSIBLE: std::ops::RangeInclusive<f64> = 1e-6..=1e24;

#[derive(Clone, Copy)]
enum Kind {
    Word,
    Flag,
    Count,
}
use Kind::{Count, Flag, Word};

/// The columns that tell a program's measurements apart. Its other columns are ignored.
fn settings_of(program: &str) -> Option<&'static [(&'static str, Kind)]> {
    Some(match program {
        "pingpong" => &[("memory", Word), ("touch", Flag)],
        "collectives" => &[("memory", Word), ("method", Word)],
        "putget" => &[("memory", Word), ("window", Count), ("method", Word)],
        "netload" => &[("memory", Word), ("window", Count), ("shuffle", Count), ("method", Word)],
        "testalign" => &[("memory", Word), ("alignment", Count)],
        "pipebcast" => &[("concurrent", Flag), ("topology", Word), ("pipe_bytes", Count), ("root", Count)],
        "testbarrier" => &[],
        "offload" => &[("function", Word), ("place", Word), ("entries", Count), ("cost", Count)],
        "roofline" => &[("level", Word), ("cache", Word)],
        "linkscan" => &[("retest", Flag), ("verdict", Word), ("injected_ns", Count), ("memory", Word)],
        _ => return None,
    })
}

/// Files from before there was a choice have no such column, and must still pair with later ones.
fn is_usual(row: &Row, column: &str, setting: &Setting) -> bool {
    match setting {
        Setting::Count(count) => (column, *count) == ("window", 64),
        Setting::Word(word) => word == "buffer" && keyword(&row.program) == "linkscan",
    }
}

/// Without these, a row has no place in its figure.
const NEEDED: [&str; 5] = ["alignment", "topology", "place", "entries", "cost"];

fn lacking(column: &str) -> String {
    format!("the column {column} is empty or missing. Save the file with all its columns")
}

/// pandas and spreadsheets may have spelled out an empty cell.
pub fn text(cell: &str) -> String {
    if matches!(cell.trim(), "NaN" | "nan" | "#N/A") { String::new() } else { printable(cell.trim()) }
}

pub fn keyword(cell: &str) -> String {
    text(cell).to_lowercase()
}

pub fn case_of(row: &Row) -> Result<Case, String> {
    let program = keyword(&row.program);
    Ok(Case {
        settings: match settings_of(&program) {
            Some(columns) => known_settings(row, columns)?,
            None => guessed_settings(row),
        },
        program,
        ranks: row.ranks,
        transport: keyword(row.transport.as_deref().unwrap_or_default()),
        operation: keyword(&row.operation),
        bytes: row.bytes.unwrap_or(0),
    })
}

fn known_settings(row: &Row, columns: &[(&str, Kind)]) -> Result<Vec<(String, Setting)>, String> {
    let mut settings = Vec::new();
    for &(column, kind) in columns {
        let Some(cell) = row.own.get(column) else {
            // Without its verdict, a slow retest would pass for a good one.
            let is_retest = || settings.iter().any(|(name, _)| name == "retest");
            if NEEDED.contains(&column) || (column == "verdict" && is_retest()) {
                return Err(lacking(column));
            }
            continue;
        };
        let setting = match (kind, cell.trim()) {
            (Word, word) => Setting::Word(keyword(word)),
            (Flag, "true" | "1" | "1.0") => Setting::Word("true".into()),
            (Flag, "false" | "0" | "0.0") => continue,
            (Flag, other) => {
                return Err(format!("{other:.40} in the column {column} is neither true nor false"));
            }
            (Count, count) => Setting::Count(
                whole_number(count).map_err(|fault| format!("{count:.40} in the column {column} {fault}"))?,
            ),
        };
        if !is_usual(row, column, &setting) {
            settings.push((column.into(), setting));
        }
    }
    Ok(settings)
}

/// Of a user's program, every own column but an index or a result may be a setting. Merging rows would hide more
/// than keeping them apart does.
fn guessed_settings(row: &Row) -> Vec<(String, Setting)> {
    let columns = row.own.iter().filter(|(column, _)| {
        !["index", DISTURBED, DISTURBED_HOST].contains(&column.as_str())
            && !column.starts_with("unnamed")
            && !column.starts_with(MEASURED)
    });
    let setting = |cell: &str| match cell.trim().parse::<f64>() {
        Ok(count) if count.fract() == 0.0 && count >= 0.0 => Setting::Count(count as u64),
        Ok(number) => Setting::Word(number.to_string()),
        Err(_) => Setting::Word(keyword(cell)),
    };
    columns.map(|(column, cell)| (printable(column), setting(cell))).collect()
}

/// Older files lack the column, but a row without a transport has only one host.
pub fn disturbed_host(row: &Row) -> Option<Box<str>> {
    row.own.get(DISTURBED).filter(|mark| !matches!(mark.trim(), "" | "false" | "0"))?;
    let host = row.own.get(DISTURBED_HOST).or(row.transport.is_none().then_some(&row.host));
    Some(host.map_or("".into(), |host| text(host).into()))
}

/// The results beside the time. A cell that is no number is left out.
pub fn measured_in(row: &Row) -> Box<[(String, f64)]> {
    let result = |(column, cell): (&String, &String)| {
        let value = cell.trim().parse().ok().filter(|value: &f64| value.is_finite())?;
        Some((printable(column.strip_prefix(MEASURED)?), value))
    };
    row.own.iter().filter_map(result).collect()
}

pub fn work_of(row: &Row) -> Result<Option<Work>, String> {
    if !row.program.trim().eq_ignore_ascii_case("roofline") {
        return Ok(None);
    }
    let needed = |column: &str| number(row, column)?.ok_or_else(|| lacking(column));
    let (flops, model_bytes) = (needed("flops")?, needed("model_bytes")?);
    let traffic = number(row, "dram_read_bytes")?.zip(number(row, "dram_write_bytes")?);
    let dram_bytes = traffic.map(|(read, written)| read + written);
    Ok(Some(Work { flops, model_bytes, dram_bytes, efficiency: number(row, "efficiency")? }))
}

/// Zero if the row has no bus bandwidth.
pub fn bus_factor_of(row: &Row) -> Result<f64, String> {
    if !row.program.trim().eq_ignore_ascii_case("collectives") {
        return Ok(0.0);
    }
    Ok(number(row, "bus_factor")?.unwrap_or(0.0))
}

fn number(row: &Row, column: &str) -> Result<Option<f64>, String> {
    let Some(cell) = row.own.get(column) else { return Ok(None) };
    let number = cell
        .trim()
        .parse()
        .map_err(|_| format!("{cell:.40} in the column {column} is not a plain number"))?;
    plausible(column, Some(number)).map(|_| Some(number))
}

/// Zero counts as unknown.
pub fn plausible(column: &str, number: Option<f64>) -> Result<Option<f64>, String> {
    match number.filter(|&number| number != 0.0) {
        Some(number) if !PLAUSIBLE.contains(&number) => {
            Err(format!("{number:e} in the column {column} can't have been measured"))
        }
        number => Ok(number),
    }
}
