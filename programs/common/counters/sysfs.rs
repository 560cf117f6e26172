//! The kernel's description of its counting units (PMUs).
//!
//! perf-event2's `Dynamic` reads the same files, but refuses a PMU that has a field in several
//! pieces, such as `config:8-15,32-55`, which the memory controllers of recent Xeons have.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::platform::cpu_list;

pub(super) const DEVICES: &str = "/sys/bus/event_source/devices";

/// An event as the system call takes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Encoding {
    pub pmu_type: u32,
    pub config: [u64; 3],
}

pub(super) struct Pmu {
    pub name: String,
    folder: PathBuf,
}

impl Pmu {
    /// In order of name. A kernel without perf events has no such folder, and so none.
    pub fn all(devices: &Path) -> Vec<Self> {
        let entries = fs::read_dir(devices).into_iter().flatten().flatten();
        let mut all: Vec<_> = entries
            .map(|e| Self { name: e.file_name().to_string_lossy().into(), folder: e.path() })
            .collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    pub fn has(&self, file: &str) -> bool {
        self.folder.join(file).exists()
    }

    pub fn number(&self) -> Result<u32, String> {
        self.required("type", |text| text.parse().ok())
    }

    /// One CPU for each socket that has this unit.
    pub fn cpus(&self) -> Result<Vec<usize>, String> {
        self.required("cpumask", cpu_list)
    }

    /// Encodes an event that the kernel has a name for.
    pub fn event(&self, name: &str) -> Result<Encoding, String> {
        self.encode(&self.required(&format!("events/{name}"), |text| Some(text.to_owned()))?)
    }

    /// Encodes terms such as `event=0x04,umask=0x03`. A term without a value is 1.
    pub fn encode(&self, terms: &str) -> Result<Encoding, String> {
        let mut config = [0; 3];
        for term in terms.split(',') {
            let (field, value) = term.split_once('=').unwrap_or((term, "1"));
            let (word, bits) = self.required(&format!("format/{field}"), format)?;
            config[word] |= integer(value)
                .and_then(|value| scatter(value, &bits))
                .ok_or_else(|| format!("`{term}` does not fit the format of {}", self.folder.display()))?;
        }
        Ok(Encoding { pmu_type: self.number()?, config })
    }

    /// What one count of a named event stands for, if the kernel gives it a unit.
    pub fn bytes_per_count(&self, name: &str) -> Result<Option<f64>, String> {
        let positive = |text: &str| text.parse().ok().filter(|scale: &f64| scale.is_finite() && *scale > 0.0);
        let scale = self.optional(&format!("events/{name}.scale"), positive)?;
        let unit = self.optional(&format!("events/{name}.unit"), unit_bytes)?;
        Ok(unit.map(|unit| unit * scale.unwrap_or(1.0)))
    }

    fn required<T>(&self, file: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, String> {
        self.optional(file, parse)?.ok_or_else(|| format!("{} is missing", self.folder.join(file).display()))
    }

    fn optional<T>(&self, file: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        let path = self.folder.join(file);
        match fs::read_to_string(&path) {
            Ok(text) => parse(text.trim())
                .map(Some)
                .ok_or_else(|| format!("cannot understand `{}` in {}", text.trim(), path.display())),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(format!("cannot read {}: {cause}", path.display())),
        }
    }
}

/// Parses `config1:0-7,32` into the word and its bits, which are listed like CPUs.
fn format(text: &str) -> Option<(usize, Vec<usize>)> {
    let (word, bits) = text.split_once(':')?;
    let word = ["config", "config1", "config2"].iter().position(|&name| name == word)?;
    Some((word, cpu_list(bits).filter(|bits| bits.iter().all(|&bit| bit < 64))?))
}

/// Deals the bits of `value`, lowest first, to the positions `bits`. `None` if some are left over.
fn scatter(mut value: u64, bits: &[usize]) -> Option<u64> {
    let mut word = 0;
    for bit in bits {
        word |= (value & 1) << bit;
        value >>= 1;
    }
    (value == 0).then_some(word)
}

fn integer(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}

fn unit_bytes(unit: &str) -> Option<f64> {
    match unit {
        "B" | "bytes" | "Bytes" => Some(1.0),
        "KiB" => Some(1024.0),
        "MiB" => Some(1024.0 * 1024.0),
        "MB" => Some(1e6),
        _ => None,
    }
}
