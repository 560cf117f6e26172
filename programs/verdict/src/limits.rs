//! The limits that a machine is held to. `docs/cluster.md` describes their file.
//!
//! Figures are compared as costs, of which less is better: a rate's cost is its inverse.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;

use crate::rate::{bytes_per_s, number_and_unit, prefix_and_unit};
use crate::units;

const LARGEST_FILE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Nanoseconds,
    Bytes,
    Flops,
    Messages,
    Factor,
    Count,
}
use Unit::*;

#[derive(Clone, Copy, PartialEq)]
pub struct Quantity {
    pub name: &'static str,
    unit: Unit,
    /// The rows that measure it.
    pub program: &'static str,
    pub operation: &'static str,
}

const fn quantity(
    name: &'static str,
    unit: Unit,
    program: &'static str,
    operation: &'static str,
) -> Quantity {
    Quantity { name, unit, program, operation }
}

pub const PORT_ERRORS: Quantity = quantity("port_errors", Count, "linkscan", "");
/// Each with its tail.
pub const OF_LINKS: [[Quantity; 2]; 2] = [
    [
        quantity("latency", Nanoseconds, "linkscan", "latency"),
        quantity("latency_p99", Nanoseconds, "linkscan", "latency"),
    ],
    [
        quantity("bandwidth", Bytes, "linkscan", "bandwidth"),
        quantity("bandwidth_p99", Bytes, "linkscan", "bandwidth"),
    ],
];
pub const OF_HOSTS: [Quantity; 2] = [
    quantity("memory_bandwidth", Bytes, "roofline", "triad"),
    quantity("flops", Flops, "roofline", "peak_f64"),
];
pub const OF_THE_MACHINE: [Quantity; 6] = [
    quantity("two_way_bandwidth", Bytes, "netload", "two_way"),
    quantity("bisection_bandwidth", Bytes, "netload", "bisection"),
    quantity("incast_bandwidth", Bytes, "netload", "incast"),
    quantity("message_rate", Messages, "netload", "many_pairs"),
    quantity("congestion", Factor, "netload", "loaded_latency"),
    quantity("allreduce_latency", Nanoseconds, "collectives", "allreduce"),
];

impl Quantity {
    pub fn is_rate(self) -> bool {
        matches!(self.unit, Bytes | Flops | Messages)
    }

    /// From a value to its cost, and back.
    pub fn cost(self, value: f64) -> f64 {
        if self.is_rate() { 1.0 / value } else { value }
    }

    /// Of an operation that handles `amount` in `ns`.
    pub fn cost_of(self, ns: f64, amount: f64) -> f64 {
        if self.is_rate() { ns / 1e9 / amount } else { ns }
    }

    pub fn show(self, cost: f64) -> String {
        let value = self.cost(cost);
        match self.unit {
            Nanoseconds => units::time(value),
            Bytes => units::bandwidth(value),
            Flops => units::flop_rate(value),
            Messages => units::message_rate(value),
            Factor => format!("{} times", units::number(value)),
            Count => value.to_string(),
        }
    }

    pub fn allowed(self, limit: f64) -> String {
        format!("at {} {}", if self.is_rate() { "least" } else { "most" }, self.show(limit))
    }

    pub fn breach(self, cost: f64, limit: f64) -> String {
        format!("{} is {}, but must be {}", self.name, self.show(cost), self.allowed(limit))
    }

    fn bound(self, text: &str) -> Result<Bound, String> {
        let lower = text.to_lowercase();
        if let Some(multiple) = lower.strip_suffix("median") {
            return self.times_median(multiple).map(Bound::TimesMedian).map_err(Into::into);
        }
        if self.unit == Count {
            return Ok(Bound::Absolute(text.parse::<u32>().map_err(|_| "expected a whole number")?.into()));
        }
        let (number, unit) = number_and_unit(text)?;
        let lower = unit.to_lowercase();
        let multiple = match (self.unit, &*lower, prefix_and_unit(&lower)) {
            (Bytes, "%", _) if self.program != "linkscan" => {
                Err("only a link has a share of its port's rate. For the median, write `90% of median`")?
            }
            (Bytes, "%", _) if number > 100.0 => Err("no link exceeds 100%")?,
            (Bytes, "%", _) => return Ok(Bound::ShareOfPort(number / 100.0)),
            (Bytes, ..) => bytes_per_s(unit)?,
            (Nanoseconds, "ns", _) | (Factor, "" | "x" | "×" | "times", _) => 1.0,
            (Nanoseconds, "us" | "µs" | "μs" | "usec", _) => 1e3,
            (Nanoseconds, "ms", _) => 1e6,
            (Nanoseconds, "s", _) => 1e9,
            (Flops, _, (multiple, "" | "flop/s" | "flops")) | (Messages, _, (multiple, "" | "/s"))
                if !unit.is_empty() =>
            {
                multiple
            }
            (Nanoseconds, ..) => Err("expected a time with its unit, such as 2.5us")?,
            (Flops, ..) => Err("expected a rate with its unit, such as 2500GFLOP/s or 2.5TFLOP/s")?,
            (Messages, ..) => Err("expected a rate with its unit, such as 5M/s or 800k/s")?,
            _ => Err("expected a factor such as 3x")?,
        };
        Ok(Bound::Absolute(self.cost(number * multiple)))
    }

    fn times_median(self, multiple: &str) -> Result<f64, &'static str> {
        let factor = self.cost(match number_and_unit(multiple)? {
            (share, "% of" | "% of the" | "%") => share / 100.0,
            (factor, "" | "x" | "×" | "*" | "times" | "times the") => factor,
            _ => return Err("expected a multiple such as `2x median`, or `90% of median`"),
        });
        match self.is_rate() {
            _ if self == PORT_ERRORS || OF_THE_MACHINE.contains(&self) => Err("this figure has no median"),
            true if factor <= 1.0 => Err("half of any machine would fail. Give less than the median"),
            false if factor <= 1.0 => Err("half of any machine would fail. Give more than the median"),
            _ => Ok(factor),
        }
    }
}

#[derive(Clone, Copy)]
enum Bound {
    Absolute(f64),
    ShareOfPort(f64),
    TimesMedian(f64),
}

#[derive(Clone, Default)]
pub struct Limits(Vec<(Quantity, Bound)>);

impl Limits {
    /// The limits of the lines that could be read, and what is wrong with the others.
    pub fn read(path: &Path) -> Result<(Self, Vec<String>), String> {
        let (mut text, name) = (String::new(), path.display());
        File::open(path)
            .and_then(|file| {
                DecodeReaderBytes::new(file).take(LARGEST_FILE as u64 + 1).read_to_string(&mut text)
            })
            .map_err(|cause| format!("cannot read {name}: {cause}. The limits are a text file in UTF-8"))?;
        if text.len() > LARGEST_FILE {
            return Err(format!("{name} is above the limit of 64 KiB. Is it the file of limits?"));
        }
        let (mut limits, mut faults) = (Self::default(), Vec::new());
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let line = line.split('#').next().unwrap_or_default().trim();
            faults.extend(
                limits.add(line).err().map(|fault| format!("{name}, line {number}: `{line:.80}`: {fault}")),
            );
        }
        if limits.0.is_empty() && faults.is_empty() {
            faults.push(format!("{name} has no limits. Write one such as `latency <= 2.5us`"));
        }
        Ok((limits, faults))
    }

    pub fn add(&mut self, line: &str) -> Result<(), String> {
        const SIGNS: [char; 6] = ['<', '>', '=', '≤', '≥', ':'];
        if line.is_empty() {
            return Ok(());
        }
        let (name, rest) = line.split_at(line.find(SIGNS).ok_or("expected a name, <= or >=, and a value")?);
        let name = name.trim().to_lowercase().replace(['-', ' '], "_");
        let all = [OF_LINKS.as_flattened(), &[PORT_ERRORS], &OF_HOSTS, &OF_THE_MACHINE].concat();
        let Some(&quantity) = all.iter().find(|quantity| quantity.name == name) else {
            return Err(format!(
                "the names are {}",
                Vec::from_iter(all.iter().map(|known| known.name)).join(", ")
            ));
        };
        let value = rest.trim_start_matches(SIGNS);
        match (&rest[..rest.len() - value.len()], quantity.is_rate()) {
            (signs, true) if signs.contains(['<', '≤']) => Err("more is better, so write >=")?,
            (signs, false) if signs.contains(['>', '≥']) => Err("less is better, so write <=")?,
            _ => {}
        }
        let bound = quantity.bound(&Vec::from_iter(value.split_whitespace()).join(" "))?;
        let is_relative = |bound| matches!(bound, Bound::TimesMedian(_));
        if self.of(quantity).any(|earlier| is_relative(earlier) == is_relative(bound)) {
            Err("an earlier line sets this limit. Keep one of them")?;
        }
        self.0.push((quantity, bound));
        Ok(())
    }

    /// These limits, and on top of them those that a scan was given by its flags.
    pub fn and(&self, lines: &[String]) -> Result<Self, String> {
        let mut more = Self::default();
        lines.iter().try_for_each(|line| more.add(line).map_err(|fault| format!("`{line}`: {fault}")))?;
        Ok(Self([&self.0[..], &more.0].concat()))
    }

    fn of(&self, quantity: Quantity) -> impl Iterator<Item = Bound> {
        self.0.iter().filter(move |(own, _)| *own == quantity).map(|&(_, bound)| bound)
    }

    pub fn has(&self, quantity: Quantity) -> bool {
        self.of(quantity).next().is_some()
    }

    pub fn has_share(&self, quantity: Quantity) -> bool {
        self.of(quantity).any(|bound| matches!(bound, Bound::ShareOfPort(_)))
    }

    /// The highest cost allowed, given the port's bytes a second.
    pub fn absolute(&self, quantity: Quantity, port: Option<f64>) -> Option<f64> {
        let cost = |bound| match bound {
            Bound::Absolute(cost) => Some(cost),
            Bound::ShareOfPort(share) => Some(1.0 / (share * port?)),
            Bound::TimesMedian(_) => None,
        };
        self.of(quantity).filter_map(cost).reduce(f64::min)
    }

    /// The highest cost allowed, over the median's.
    pub fn relative(&self, quantity: Quantity) -> Option<f64> {
        let factor = |bound| if let Bound::TimesMedian(factor) = bound { Some(factor) } else { None };
        self.of(quantity).filter_map(factor).reduce(f64::min)
    }

    /// A line for each, as it was understood.
    pub fn text(&self) -> String {
        let line = |&(quantity, bound): &(Quantity, Bound)| match bound {
            Bound::Absolute(cost) => format!("{}: {}\n", quantity.name, quantity.allowed(cost)),
            Bound::ShareOfPort(share) => {
                format!("{}: {}% of the port's rate\n", quantity.name, units::number(100.0 * share))
            }
            Bound::TimesMedian(factor) => {
                format!("{}: {} times the median\n", quantity.name, units::number(quantity.cost(factor)))
            }
        };
        self.0.iter().map(line).collect()
    }
}
