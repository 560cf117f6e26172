//! Medians and sizes, worked out and shown in the same way by the programs and their reports.

/// The middle value, or halfway between the middle two. `None` of no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    middle_two(values).map(|(low, high)| low.midpoint(high))
}

/// The middle value, or the lower of the middle two: half of the values may be outliers.
pub fn median_low(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    middle_two(values).map(|(low, _)| low)
}

fn middle_two(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some((values[last / 2], values[last.div_ceil(2)]))
}

/// A number of bytes, shown in binary units.
///
/// `{}` gives three significant digits (`2.86 MiB`, `8 KiB`), and `{:.1}` one decimal (`8.0 KiB`).
#[derive(Clone, Copy, Debug)]
pub struct Size(pub f64);

impl Size {
    /// `8 KiB` but `8196 B`: for a name, which must differ wherever the sizes do.
    pub fn exact(bytes: u64) -> String {
        let unit = 1 << (bytes.max(1).ilog2() / 10 * 10);
        if bytes.is_multiple_of(unit) { Self(bytes as f64).to_string() } else { format!("{bytes} B") }
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        out.write_str(&scaled(self.0, 1024.0, &units, out.precision()))
    }
}

/// `value` in the largest of `units` that it reaches, each `step` times the one before.
/// Without `decimals` it has [`three_digits`].
pub fn scaled(mut value: f64, step: f64, units: &[&str], decimals: Option<usize>) -> String {
    // Three digits would round 999.7 ns to 1000 ns.
    let limit = if decimals.is_some() { step } else { step - 0.5 };
    let mut unit = 0;
    while value >= limit && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let number = decimals.map_or_else(|| three_digits(value), |decimals| format!("{value:.decimals$}"));
    format!("{number} {}", units[unit])
}

/// Three significant digits, without trailing zeros.
pub fn three_digits(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) };
    let text = format!("{value:.*}", decimals as usize);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_medians_differ_only_for_an_even_count() {
        let both = |values: &[f64]| (median(values.to_vec()), median_low(values.to_vec()));
        assert_eq!(both(&[9.0, 1.0, 2.0]), (Some(2.0), Some(2.0)));
        assert_eq!(both(&[9.0, 1.0, 4.0, 2.0]), (Some(3.0), Some(2.0)));
        assert_eq!(both(&[]), (None, None));
    }

    #[test]
    fn sizes_are_shown_in_the_largest_unit() {
        let rounded = [1000.0, 1024.0, 8196.0, 3e6].map(|bytes| Size(bytes).to_string());
        assert_eq!(rounded, ["1000 B", "1 KiB", "8 KiB", "2.86 MiB"]);
        let fixed = [0_u128, 3 << 29, 1 << 71].map(|bytes| format!("{:.1}", Size(bytes as f64)));
        assert_eq!(fixed, ["0.0 B", "1.5 GiB", "2048.0 EiB"]);
        assert_eq!([0, 8196, 1 << 20].map(Size::exact), ["0 B", "8196 B", "1 MiB"]);
    }
}
