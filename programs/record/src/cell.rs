//! How one value becomes the text of one cell, and back.

/// How tools spell an unknown number.
const UNKNOWN: [&str; 7] = ["", "nan", "na", "n/a", "#n/a", "<na>", "null"];
/// Spreadsheets save truth values in their user's language.
const TRUE: [&str; 7] = ["true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"];
const FALSE: [&str; 5] = ["false", "falsch", "faux", "falso", "onwaar"];

/// A value, or what is wrong with its cell.
pub(crate) type Parsed<T> = Result<T, &'static str>;

/// The decimal mark that the numbers of a table have shown so far.
pub(crate) type Mark = Option<char>;

pub(crate) trait Cell: Sized {
    fn to_cell(&self) -> String;
    fn from_cell(cell: &str, mark: &mut Mark) -> Parsed<Self>;

    fn is_unknown(cell: &str) -> bool {
        is_among(cell, &UNKNOWN)
    }
}

fn is_among(cell: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(cell.trim()))
}

fn truth(cell: &str) -> Option<bool> {
    (is_among(cell, &TRUE) || is_among(cell, &FALSE)).then(|| is_among(cell, &TRUE))
}

/// Whether a spreadsheet would run `text`. Apostrophes are skipped so that text which only looks
/// guarded gets a guard of its own, and reading can always take exactly one off.
fn needs_guard(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@'])
}

impl Cell for String {
    fn to_cell(&self) -> String {
        let guard = if needs_guard(self) { "'" } else { "" };
        format!("{guard}{self}")
    }

    fn from_cell(cell: &str, _: &mut Mark) -> Parsed<Self> {
        let unguarded = cell.strip_prefix('\'').filter(|text| needs_guard(text));
        Ok(unguarded.unwrap_or(cell).into())
    }

    fn is_unknown(cell: &str) -> bool {
        cell.is_empty()
    }
}

/// A program's own columns have no declared type, and a negative number must stay a number.
pub(crate) fn own_cell(value: &String) -> String {
    match value.parse::<f64>() {
        Ok(number) if number.is_finite() => value.clone(),
        _ => value.to_cell(),
    }
}

/// The value of an own column, with truth values and decimal marks as the programs write them.
pub(crate) fn own_value(cell: &str, mut mark: Mark) -> Option<String> {
    match truth(cell) {
        Some(truth) => Some(truth.to_string()),
        None if cell.contains(',') && f64::from_cell(cell, &mut mark).is_ok() => Some(cell.replace(',', ".")),
        None => String::from_cell(cell, &mut mark).ok().filter(|_| !is_among(cell, &UNKNOWN)),
    }
}

impl Cell for f64 {
    fn to_cell(&self) -> String {
        if self.is_finite() { format!("{self:.3}") } else { String::new() }
    }

    fn from_cell(cell: &str, mark: &mut Mark) -> Parsed<Self> {
        let found = [',', '.'].into_iter().find(|&mark| cell.contains(mark));
        let number =
            if found == Some(',') { cell.trim().replace(',', ".").parse() } else { cell.trim().parse() };
        let number = number.ok().filter(|number: &f64| number.is_finite());
        let number = number.ok_or("is not a plain number. Save numbers without separators or units")?;
        if found.is_some_and(|found| *mark.get_or_insert(found) != found) {
            return Err("is ambiguous, since earlier numbers have another decimal mark. Use one throughout");
        }
        Ok(number)
    }
}

impl Cell for bool {
    fn to_cell(&self) -> String {
        self.to_string()
    }

    fn from_cell(cell: &str, _: &mut Mark) -> Parsed<Self> {
        match cell.trim() {
            "1" | "1.0" => Ok(true),
            "0" | "0.0" => Ok(false),
            _ => truth(cell).ok_or("is neither true nor false"),
        }
    }
}

/// A count from its cell, or what is wrong with the cell. pandas writes `8.0` in a column with gaps,
/// and spreadsheets write `1E+12`.
pub fn whole_number(cell: &str) -> Result<u64, &'static str> {
    if let Ok(number) = cell.trim().parse() {
        return Ok(number);
    }
    let number = f64::from_cell(cell, &mut None)?;
    let grouped = |(before, after): (&str, &str)| before.len() <= 3 && after.len() == 3 && number >= 1.0;
    if cell.trim().split_once(['.', ',']).is_some_and(grouped) {
        Err("is ambiguous: its mark may group thousands. Save numbers without separators")
    } else if number.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&number) {
        Ok(number as u64)
    } else {
        Err("is not a whole number from 0 up")
    }
}

macro_rules! integer_cells {
    ($($integer:ty),*) => {$(
        impl Cell for $integer {
            fn to_cell(&self) -> String {
                self.to_string()
            }

            fn from_cell(cell: &str, _: &mut Mark) -> Parsed<Self> {
                whole_number(cell)?.try_into().map_err(|_| "is too large")
            }
        }
    )*};
}
integer_cells!(u32, u64, usize);

impl<T: Cell> Cell for Option<T> {
    fn to_cell(&self) -> String {
        self.as_ref().map(T::to_cell).unwrap_or_default()
    }

    fn from_cell(cell: &str, mark: &mut Mark) -> Parsed<Self> {
        if T::is_unknown(cell) { Ok(None) } else { T::from_cell(cell, mark).map(Some) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_guarded_and_read_back_unchanged() {
        for (text, cell) in [
            ("", ""),
            ("a=b", "a=b"),
            ("'tis", "'tis"),
            ("=1+1", "'=1+1"),
            ("+1", "'+1"),
            ("-O3", "'-O3"),
            ("@SUM(A1)", "'@SUM(A1)"),
            ("  =1", "'  =1"),
            ("\tx", "'\tx"),
            ("'=1", "''=1"),
        ] {
            assert_eq!(text.to_string().to_cell(), cell);
            assert_eq!(String::from_cell(cell, &mut None).unwrap(), text);
        }
    }

    #[test]
    fn own_columns_keep_negative_numbers() {
        assert_eq!(own_cell(&"-1.5".into()), "-1.5");
        assert_eq!(own_cell(&"-1+5".into()), "'-1+5");
    }

    #[test]
    fn unknown_is_empty() {
        assert_eq!(None::<u64>.to_cell(), "");
        assert_eq!(Some(f64::INFINITY).to_cell(), "");
        assert_eq!(Some(0.0).to_cell(), "0.000");
    }
}
