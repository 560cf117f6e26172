//! Numbers with units, as people write them.

const FORMS: &str =
    "write bytes as 24GB/s or 22GiB/s, bits as 200Gbit/s, or a share of the port's rate as 90%";

/// Splits `2.5 us` into a number above 0 and its unit.
pub fn number_and_unit(text: &str) -> Result<(f64, &str), &'static str> {
    let text = text.trim();
    let number_up_to = |end: usize| Some((text.get(..end)?.parse::<f64>().ok()?, text[end..].trim_start()));
    match (1..=text.len().min(64)).rev().find_map(number_up_to) {
        Some((_, unit)) if unit.starts_with(',') => {
            Err("a comma is ambiguous. Write a decimal point, and no separators")
        }
        Some((number, unit)) if number > 0.0 && number.is_finite() => Ok((number, unit)),
        Some(_) => Err("must be above 0"),
        None => Err("expected a number"),
    }
}

/// Splits `GB` into 10^9 and `B`, and `Gib` into 2^30 and `b`.
pub fn prefix_and_unit(unit: &str) -> (f64, &str) {
    let Some(place) = unit.chars().next().and_then(|first| "kmgtpe".find(first.to_ascii_lowercase())) else {
        return (1.0, unit);
    };
    let (base, rest) =
        unit[1..].strip_prefix(['i', 'I']).map_or((1000f64, &unit[1..]), |rest| (1024.0, rest));
    (base.powi(place as i32 + 1), rest)
}

/// What one `unit` is in bytes a second.
pub fn bytes_per_s(unit: &str) -> Result<f64, String> {
    if ["MB/sec", "KB/sec"].contains(&unit) {
        return Err(
            "the ported tests print this unit for a power of two. Write MiB/s for that, or MB/s".into()
        );
    }
    let amount = ["/sec", "/SEC", "/s", "/S", "ps", "PS"].iter().find_map(|end| unit.strip_suffix(end));
    let (multiple, base) = prefix_and_unit(amount.unwrap_or(unit));
    match (base, &*base.to_lowercase()) {
        ("B", _) | (_, "byte" | "bytes") => Ok(multiple),
        // In `gb/s` the case of the b says nothing. A k is small in any case.
        ("b", _) if !unit.starts_with(['m', 'g', 't', 'p', 'e', 'b']) => Ok(multiple / 8.0),
        (_, "bit" | "bits") => Ok(multiple / 8.0),
        (_, "" | "b") => Err(format!("this could mean bytes or bits: {FORMS}")),
        _ => Err(FORMS.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(text: &str) -> Result<f64, String> {
        let (number, unit) = number_and_unit(text)?;
        Ok(number * bytes_per_s(unit)?)
    }

    #[test]
    fn rates_are_read_as_people_write_them() {
        for (texts, expected) in [
            ("25GiB,25 GiB/s,25 GIB/S,200 Gib/s,200Gibit", 25.0 * f64::from(1 << 30)),
            ("25GB/s,25GB,25 GBps,25 GB/S,25e9 B/s,25000MB/s,25 gbyte/s", 25e9),
            ("200Gbit,200 gbit/s,200Gb/s,200Gbps,200 GBIT/S", 25e9),
        ] {
            texts.split(',').for_each(|text| assert_eq!(rate(text), Ok(expected), "{text}"));
        }
    }

    #[test]
    fn a_rate_with_two_meanings_is_refused_with_the_forms() {
        for text in ["180", "200G", "12.5 G/s", "25e9", "10gb/s", "10gib", "5 µs"] {
            assert!(rate(text).unwrap_err().contains("24GB/s or 22GiB/s, bits as 200Gbit/s"), "{text}");
        }
        for text in ["", "GB", "0GB", "-1GB", "inf GB", "nan", "12,5GB", "1.000.000", "9 MB/sec"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }
}
