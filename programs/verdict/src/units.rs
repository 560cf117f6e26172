//! Numbers and lists as people read them.

pub use spmd_record::three_digits as number;
use spmd_record::{Size, scaled};

pub fn time(ns: f64) -> String {
    scaled(ns, 1000.0, &["ns", "µs", "ms", "s"], None)
}

pub fn size(bytes: f64) -> String {
    Size(bytes).to_string()
}

pub fn bandwidth(bytes_per_s: f64) -> String {
    scaled(bytes_per_s, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"], None)
}

pub fn flop_rate(flops_per_s: f64) -> String {
    scaled(flops_per_s, 1000.0, &["FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s"], None)
}

pub fn message_rate(per_s: f64) -> String {
    scaled(per_s, 1000.0, &["messages/s", "k messages/s", "M messages/s", "G messages/s"], None)
}

/// Text from a file must not steer a terminal, and XML forbids control characters.
pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}'), " ")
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
        assert_eq!(some_of("abcdefgh".chars()), "a, b, c, d, e, f and 2 more");
    }
}
