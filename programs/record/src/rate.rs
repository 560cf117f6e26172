//! Rates as people write them.

use std::str::FromStr;

const PREFIXES: &str = "kmgtpe";
const FORMS: &str = "expected a rate such as 12.5G, 24GB/s, 200Gbit or 90%";

/// A bandwidth: `12.5G` and `10GiB/s` in powers of two, `24GB/s` and `200Gbit` in powers of ten, or `90%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    /// Above 0.
    BytesPerSecond(f64),
    /// Above 0, and at most 1.
    ShareOfPort(f64),
}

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

/// Splits `GB` into 3 and `B`.
pub fn prefix_and_unit(unit: &str) -> (i32, &str) {
    let place = unit.chars().next().and_then(|first| PREFIXES.find(first.to_ascii_lowercase()));
    place.map_or((0, unit), |place| (place as i32 + 1, &unit[1..]))
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (number, unit) = number_and_unit(text)?;
        if unit == "%" {
            return if number <= 100.0 {
                Ok(Self::ShareOfPort(number / 100.0))
            } else {
                Err("no link exceeds 100%")
            };
        }
        if ["MB/sec", "KB/sec"].contains(&unit) {
            return Err(
                "the programs print this unit for a power of two. Write MiB/s for that, or MB/s for 10^6",
            );
        }
        let amount = ["/sec", "/s", "ps"].iter().find_map(|end| unit.strip_suffix(end)).unwrap_or(unit);
        let (power, base) = prefix_and_unit(amount);
        let (binary, decimal) = (1024f64.powi(power), 1000f64.powi(power));
        let bytes = match base.to_lowercase().as_str() {
            "" | "ib" => binary,
            "b" if unit.len() == 1 || base == "B" => decimal,
            "b" if amount.starts_with(['g', 'm', 't']) => {
                return Err("is ambiguous. Write GB for bytes, or Gbit for bits");
            }
            "b" | "bit" | "bits" => decimal / 8.0,
            "byte" | "bytes" => decimal,
            _ => return Err(FORMS),
        };
        Ok(Self::BytesPerSecond(number * bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_write_them() {
        let gib = f64::from(1 << 30);
        for (texts, rate) in [
            ("10G,10g,10GiB,10gib,10 GiB/s,10737418240,10737418240b", 10.0 * gib),
            ("12.5G", 12.5 * gib),
            ("25GB/s,25GB,25 GBps,25e9,25000MB/s,200Gbit,200 gbit/s,200Gb/s,200Gbps", 25e9),
            ("1E", gib * gib),
        ] {
            texts
                .split(',')
                .for_each(|text| assert_eq!(text.parse(), Ok(Rate::BytesPerSecond(rate)), "{text}"));
        }
        assert_eq!("90 %".parse(), Ok(Rate::ShareOfPort(0.9)));
        for text in
            ["", "G", "0", "-1G", "inf", "nan", "12,5G", "1.000.000", "101%", "10gb/s", "9 MB/sec", "5 µs"]
        {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }
}
