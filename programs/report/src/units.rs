//! Numbers and lists as people read them.

/// Three significant digits, without trailing zeros.
pub fn number(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) };
    let text = format!("{value:.*}", decimals as usize);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step - 0.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    format!("{} {}", number(value), units[unit])
}

pub fn time(ns: f64) -> String {
    scaled(ns, 1000.0, &["ns", "µs", "ms", "s"])
}

pub fn size(bytes: f64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

/// For a name, which must differ wherever the sizes do.
pub fn exact_size(bytes: u64) -> String {
    let unit = 1u64 << (bytes.max(1).ilog2() / 10 * 10);
    if bytes.is_multiple_of(unit) { size(bytes as f64) } else { format!("{bytes} B") }
}

pub fn bandwidth(bytes_per_s: f64) -> String {
    scaled(bytes_per_s, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
}

pub fn flop_rate(flops_per_s: f64) -> String {
    scaled(flops_per_s, 1000.0, &["FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s"])
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = impl Into<String>>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(6).map(Into::into).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_get_three_digits_and_the_nearest_unit() {
        assert_eq!(
            [0.0, 0.125, 99.96, 999.7, 1234.0, 2e12].map(time),
            ["0 ns", "0.125 ns", "100 ns", "1 µs", "1.23 µs", "2000 s"]
        );
        assert_eq!([1000.0, 1024.0, 8196.0, 3e6].map(size), ["1000 B", "1 KiB", "8 KiB", "2.86 MiB"]);
        assert_eq!([0, 8196, 1 << 20].map(exact_size), ["0 B", "8196 B", "1 MiB"]);
        assert_eq!(some_of("abcdefgh".chars()), "a, b, c, d, e, f and 2 more");
    }
}
