//! The file of limits that a machine is held to. `docs/cluster.md` describes it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use spmd_record::{Rate, number_and_unit, prefix_and_unit};

use crate::{Result, units};

const LARGEST_FILE: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Nanoseconds,
    Bytes,
    Flops,
    Messages,
    Factor,
    Count,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Quantity {
    pub name: &'static str,
    pub unit: Unit,
    /// What measures it.
    pub program: &'static str,
}

const fn quantity(name: &'static str, unit: Unit, program: &'static str) -> Quantity {
    Quantity { name, unit, program }
}

pub const QUANTITIES: [Quantity; 11] = [
    quantity("latency", Unit::Nanoseconds, "linkscan"),
    quantity("bandwidth", Unit::Bytes, "linkscan"),
    quantity("port_errors", Unit::Count, "linkscan"),
    quantity("memory_bandwidth", Unit::Bytes, "roofline"),
    quantity("flops", Unit::Flops, "roofline"),
    quantity("two_way_bandwidth", Unit::Bytes, "netload"),
    quantity("bisection_bandwidth", Unit::Bytes, "netload"),
    quantity("incast_bandwidth", Unit::Bytes, "netload"),
    quantity("message_rate", Unit::Messages, "netload"),
    quantity("congestion", Unit::Factor, "netload"),
    quantity("allreduce_latency", Unit::Nanoseconds, "collectives"),
];

impl Quantity {
    pub fn is_rate(self) -> bool {
        matches!(self.unit, Unit::Bytes | Unit::Flops | Unit::Messages)
    }

    pub fn show(self, value: f64) -> String {
        match self.unit {
            Unit::Nanoseconds => units::time(value),
            Unit::Bytes => units::bandwidth(value),
            Unit::Flops => units::flop_rate(value),
            Unit::Messages => units::message_rate(value),
            Unit::Factor => format!("{} times", units::number(value)),
            Unit::Count => value.to_string(),
        }
    }

    fn has_a_median(self) -> bool {
        ["latency", "bandwidth", "memory_bandwidth", "flops"].contains(&self.name)
    }

    fn bound(self, text: &str) -> std::result::Result<Bound, &'static str> {
        let lower = text.to_lowercase();
        if let Some(multiple) = lower.strip_suffix("median") {
            let factor = match number_and_unit(multiple)? {
                (share, "% of" | "% of the" | "%") => share / 100.0,
                (factor, "" | "x" | "×" | "*" | "times" | "times the") => factor,
                _ => return Err("expected a multiple such as `2x median`, or `90% of median`"),
            };
            return match (self.has_a_median(), self.is_rate()) {
                (false, _) => Err("this is one figure for the whole machine, so it has no median"),
                (_, true) if factor >= 1.0 => {
                    Err("half of any machine would fail. Give less than the median")
                }
                (_, false) if factor <= 1.0 => {
                    Err("half of any machine would fail. Give more than the median")
                }
                _ => Ok(Bound::TimesMedian(factor)),
            };
        }
        let value = match self.unit {
            Unit::Count => text.parse::<u32>().map_err(|_| "expected a whole number")?.into(),
            Unit::Bytes => match text.parse()? {
                Rate::BytesPerSecond(rate) => rate,
                Rate::ShareOfPort(share) if self.name == "bandwidth" => return Ok(Bound::ShareOfPort(share)),
                Rate::ShareOfPort(_) => {
                    return Err(
                        "only `bandwidth` can be a share of the port's rate. For the median, write `90% of median`",
                    );
                }
            },
            unit => {
                let (number, suffix) = number_and_unit(&lower)?;
                number
                    * match (unit, suffix, prefix_and_unit(suffix)) {
                        (Unit::Nanoseconds, "ns", _) | (Unit::Factor, "" | "x" | "×" | "times", _) => 1.0,
                        (Unit::Nanoseconds, "us" | "µs" | "μs" | "usec", _) => 1e3,
                        (Unit::Nanoseconds, "ms", _) => 1e6,
                        (Unit::Nanoseconds, "s", _) => 1e9,
                        (Unit::Nanoseconds, ..) => {
                            return Err("expected a time with its unit, such as 2.5us");
                        }
                        (Unit::Flops, _, (power, "" | "flop/s" | "flops"))
                        | (Unit::Messages, _, (power, "" | "/s")) => 1000f64.powi(power),
                        _ => {
                            return Err(
                                "expected a value such as 50GFLOP/s for flops, 5M/s for message_rate, or 3x for congestion",
                            );
                        }
                    }
            }
        };
        Ok(Bound::Absolute(value))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    Absolute(f64),
    ShareOfPort(f64),
    TimesMedian(f64),
}

#[derive(Default)]
pub struct Limits(Vec<(Quantity, Bound)>);

impl Limits {
    pub fn read(path: &Path) -> Result<Self> {
        let (mut text, mut limits, name) = (String::new(), Self::default(), path.display());
        let read = File::open(path)
            .and_then(|file| DecodeReaderBytes::new(file).take(LARGEST_FILE + 1).read_to_string(&mut text));
        if read
            .map_err(|cause| format!("cannot read {name}: {cause}. The limits are a text file in UTF-8"))?
            as u64
            > LARGEST_FILE
        {
            return Err(format!("{name} is above the limit of 64 KiB. Is it the file of limits?").into());
        }
        for (number, line) in
            (1..).zip(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").split(['\n', '\r']))
        {
            let line = line.split('#').next().unwrap_or_default().trim();
            limits.add(line).map_err(|fault| format!("{name}, line {number}: `{line:.80}`: {fault}"))?;
        }
        if limits.0.is_empty() {
            Err(format!("{name} has no limits. Write one such as `latency <= 2.5us`").into())
        } else {
            Ok(limits)
        }
    }

    fn add(&mut self, line: &str) -> std::result::Result<(), String> {
        const SIGNS: [char; 6] = ['<', '>', '=', '≤', '≥', ':'];
        if line.is_empty() {
            return Ok(());
        }
        let (name, rest) = line.split_at(line.find(SIGNS).ok_or("expected a name, <= or >=, and a value")?);
        let name = name.trim().to_lowercase().replace(['-', ' '], "_");
        let Some(&quantity) = QUANTITIES.iter().find(|quantity| quantity.name == name) else {
            return Err(format!("the names are {}", QUANTITIES.map(|quantity| quantity.name).join(", ")));
        };
        let value = rest.trim_start_matches(SIGNS);
        match (&rest[..rest.len() - value.len()], quantity.is_rate()) {
            (signs, true) if signs.contains(['<', '≤']) => return Err("more is better, so write >=".into()),
            (signs, false) if signs.contains(['>', '≥']) => {
                return Err("less is better, so write <=".into());
            }
            _ => {}
        }
        let bound = quantity.bound(&Vec::from_iter(value.split_whitespace()).join(" "))?;
        let is_relative = |bound| matches!(bound, Bound::TimesMedian(_));
        if self.of(quantity).any(|earlier| is_relative(earlier) == is_relative(bound)) {
            return Err("an earlier line sets this limit. Keep one of them".into());
        }
        self.0.push((quantity, bound));
        Ok(())
    }

    pub fn of(&self, quantity: Quantity) -> impl Iterator<Item = Bound> {
        self.0.iter().filter(move |(own, _)| *own == quantity).map(|&(_, bound)| bound)
    }

    /// linkscan applies the limits on links itself, since it measures its suspects again.
    pub fn linkscan_flags(&self) -> String {
        let flag = |&(quantity, bound): &(Quantity, Bound)| match (quantity.name, bound) {
            ("latency", Bound::Absolute(ns)) => Some(format!("--max-latency={}\n", ns / 1e3)),
            ("latency", Bound::TimesMedian(factor)) => Some(format!("--latency-factor={factor}\n")),
            ("bandwidth", Bound::Absolute(rate)) => Some(format!("--min-bandwidth={rate}\n")),
            ("bandwidth", Bound::ShareOfPort(share)) => Some(format!("--min-bandwidth={}%\n", 100.0 * share)),
            ("bandwidth", Bound::TimesMedian(factor)) => {
                Some(format!("--bandwidth-factor={}\n", 1.0 / factor))
            }
            _ => None,
        };
        self.0.iter().filter_map(flag).collect()
    }
}
