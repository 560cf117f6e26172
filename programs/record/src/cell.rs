//! How one value becomes the text of one cell, and back.

pub(crate) trait Cell: Sized {
    fn to_cell(&self) -> String;
    fn from_cell(cell: &str) -> Option<Self>;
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

    fn from_cell(cell: &str) -> Option<Self> {
        let unguarded = cell.strip_prefix('\'').filter(|text| needs_guard(text));
        Some(unguarded.unwrap_or(cell).into())
    }
}

/// A program's own columns have no declared type, and a negative number must stay a number.
pub(crate) fn own_cell(value: &String) -> String {
    match f64::from_cell(value) {
        Some(_) => value.clone(),
        None => value.to_cell(),
    }
}

impl Cell for f64 {
    fn to_cell(&self) -> String {
        if self.is_finite() { format!("{self:.3}") } else { String::new() }
    }

    fn from_cell(cell: &str) -> Option<Self> {
        cell.parse().ok().filter(|number: &f64| number.is_finite())
    }
}

impl Cell for bool {
    fn to_cell(&self) -> String {
        self.to_string()
    }

    // pandas and spreadsheets save `True` and `TRUE`.
    fn from_cell(cell: &str) -> Option<Self> {
        cell.to_ascii_lowercase().parse().ok()
    }
}

macro_rules! integer_cells {
    ($($integer:ty),*) => {$(
        impl Cell for $integer {
            fn to_cell(&self) -> String {
                self.to_string()
            }

            fn from_cell(cell: &str) -> Option<Self> {
                cell.parse().ok()
            }
        }
    )*};
}
integer_cells!(u32, u64, usize);

impl<T: Cell> Cell for Option<T> {
    fn to_cell(&self) -> String {
        self.as_ref().map(T::to_cell).unwrap_or_default()
    }

    fn from_cell(cell: &str) -> Option<Self> {
        match cell {
            "" => Some(None),
            _ => T::from_cell(cell).map(Some),
        }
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
            assert_eq!(String::from_cell(cell).unwrap(), text);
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
