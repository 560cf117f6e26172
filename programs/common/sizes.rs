//! Sizes and counts on the command line. The parsers are meant for clap's `value_parser`, which
//! adds the argument's name and the offending text to their messages.

use std::iter;
use std::ops::RangeBounds;

use parse_size::Config;

/// Parses a number of bytes: `4096`, `4k`, `4KiB`, `1M`. Suffixes are powers of two, but for `kB`, `MB` and so on.
pub fn size(text: &str) -> Result<usize, String> {
    let units = if text.ends_with(['B', 'b']) { Config::new() } else { Config::new().with_binary() };
    match units.parse_size(text).map(isize::try_from) {
        Ok(Ok(bytes)) => Ok(bytes.unsigned_abs()),
        Ok(Err(_)) | Err(parse_size::Error::PosOverflow) => Err("too large".into()),
        Err(_) if text.starts_with('-') => Err("must not be negative".into()),
        Err(_) => Err("expected a size such as 4096, 4k, 4KiB or 1M".into()),
    }
}

/// Parses a whole number, zero included.
pub fn count(text: &str) -> Result<u64, String> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        Err("expected a whole number".into())
    } else if digits != text {
        Err("must not be negative".into())
    } else {
        text.parse().map_err(|_| "too large".into())
    }
}

/// Parses a whole number of at least 1.
pub fn positive_count(text: &str) -> Result<u64, String> {
    match count(text)? {
        0 => Err("must be at least 1".into()),
        count => Ok(count),
    }
}

/// 1, 2, 4 and so on, while no more than `limit`.
pub fn powers_of_two(limit: usize) -> Vec<usize> {
    iter::successors(Some(1_usize), |size| size.checked_mul(2)).take_while(|&size| size <= limit).collect()
}

/// A parser of sizes that refuses those outside `allowed` with `complaint`.
#[doc(hidden)]
pub fn size_in(
    allowed: impl RangeBounds<usize> + Clone,
    complaint: &'static str,
) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| Some(size(text)?).filter(|bytes| allowed.contains(bytes)).ok_or_else(|| complaint.into())
}

/// A size as the programs print it, such as `1.5 GiB`.
#[doc(hidden)]
pub fn readable(bytes: u128) -> String {
    format!("{:.1}", spmd_record::Size(bytes as f64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_suffixes() {
        for text in ["4096", "4096B", "4k", "4K", "4KiB", "4kib"] {
            assert_eq!(size(text), Ok(4096), "{text}");
        }
        assert_eq!([size("0"), size("4MB")], [Ok(0), Ok(4_000_000)]);
        assert_eq!(size("1M"), Ok(1 << 20));
        assert_eq!(size("5GiB"), Ok(5 << 30));
    }

    #[test]
    fn junk_negatives_and_overflow_are_told_apart() {
        for (texts, reason) in [
            (&["", "k", "4x", "4é", "1-2"][..], "expected"),
            (&["-1", "-4k"], "negative"),
            (&["8E", "18446744073709551616", "99999999999T"], "too large"),
        ] {
            for text in texts {
                assert!(size(text).unwrap_err().contains(reason), "{text}");
            }
        }
        assert!(count("10x").is_err() && positive_count("0").is_err());
    }

    #[test]
    fn sweeps_stop_at_the_limit() {
        assert_eq!(powers_of_two(7), [1, 2, 4]);
        assert_eq!(powers_of_two(8), [1, 2, 4, 8]);
        assert_eq!(powers_of_two(usize::MAX).len(), usize::BITS as usize);
    }
}
