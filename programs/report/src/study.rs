//! The runs in hand, in a form that is compact and the same however their files were saved.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;

use spmd_record::{CallSite, Sidecar, Size};

use crate::units;

pub struct Study {
    /// Oldest first.
    pub runs: Vec<Run>,
    pub profiles: Vec<(PathBuf, Vec<CallSite>)>,
    pub warnings: Vec<String>,
}

/// One launch of one program.
#[derive(Default)]
pub struct Run {
    pub id: String,
    pub started: String,
    pub label: String,
    pub program: String,
    pub ranks: usize,
    pub hosts: BTreeMap<usize, String>,
    pub file: PathBuf,
    pub sidecar: Option<Sidecar>,
    pub points: Vec<Point>,
    /// The ends of each measurement whose data arrived wrong. Those are not among the points.
    pub corrupt: Vec<Vec<String>>,
}

/// What was measured, whoever measured it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Case {
    pub program: String,
    pub ranks: usize,
    pub transport: String,
    pub operation: String,
    pub settings: Vec<(String, Setting)>,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    Count(u64),
    Word(String),
}

/// One row.
#[derive(PartialEq)]
pub struct Point {
    pub case: Rc<Case>,
    pub rank: usize,
    pub peer: Option<usize>,
    pub min_ns: f64,
    pub median_ns: f64,
    pub p99_ns: f64,
    /// What turns a collective's bandwidth into its bus bandwidth, or 0.
    pub bus_factor: f64,
    pub work: Option<Box<Work>>,
    /// The results beside the time, by name.
    pub measured: Box<[(String, f64)]>,
    /// If it was disturbed, on which host. An empty name is an unknown one.
    pub disturbed: Option<Box<str>>,
}

/// What one call of a roofline loop does.
#[derive(PartialEq)]
pub struct Work {
    pub flops: f64,
    pub model_bytes: f64,
    pub dram_bytes: Option<f64>,
    pub efficiency: Option<f64>,
}

impl Study {
    pub fn runs_of(&self, program: &str) -> Vec<&Run> {
        self.runs.iter().filter(|run| run.program == program && !run.points.is_empty()).collect()
    }
}

impl Run {
    /// Short, and enough to find the run in the list of runs.
    pub fn name(&self) -> String {
        let suffix = self.id.rsplit('-').next().unwrap_or_default();
        if self.label.is_empty() { format!("run {suffix}") } else { format!("{} ({suffix})", self.label) }
    }

    pub fn host(&self, rank: usize) -> &str {
        self.hosts.get(&rank).map_or("an unnamed host", String::as_str)
    }

    pub fn transports(&self) -> BTreeSet<&str> {
        self.points.iter().map(|point| &*point.case.transport).filter(|name| !name.is_empty()).collect()
    }

    pub fn is_emulated(&self) -> bool {
        let hosts = self.sidecar.iter().flat_map(|sidecar| &sidecar.hosts);
        hosts.flat_map(|host| &host.devices).any(|device| device.soft_roce)
    }

    /// What a reader must know before trusting the run's numbers.
    pub fn caveats(&self) -> Vec<String> {
        let sidecar = self.sidecar.as_ref();
        let mut bindings = sidecar.iter().flat_map(|sidecar| &sidecar.hosts).flat_map(|host| &host.binding);
        let is_delayed = |point: &Point| point.case.count("injected_ns") > Some(0);
        let caveats = [
            (!self.corrupt.is_empty(), "delivered wrong data; those rows are left out"),
            (sidecar.is_some_and(|sidecar| !sidecar.finished), "did not finish"),
            (self.is_emulated(), "ran on Soft-RoCE, whose times say nothing about hardware"),
            (bindings.any(|binding| binding.shared), "had ranks that shared a CPU"),
            (sidecar.is_some_and(|sidecar| sidecar.profile.as_deref() == Some("debug")), "was a debug build"),
            (self.points.iter().any(|point| point.disturbed.is_some()), "had rows that other load disturbed"),
            (self.points.iter().any(is_delayed), "had a delay injected on purpose"),
        ];
        caveats.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect()
    }
}

/// A sentence for each caveat that any of `runs` has.
pub fn caveats(runs: &[Run]) -> Vec<String> {
    let mut affected = BTreeMap::<String, Vec<String>>::new();
    for run in runs {
        for caveat in run.caveats() {
            affected.entry(caveat).or_default().push(format!("{} {}", run.program, run.name()));
        }
    }
    let sentence = |(caveat, names): (String, Vec<String>)| match names.len() {
        count if count > 1 && count == runs.len() => format!("Every run {caveat}."),
        _ => format!("{} {caveat}.", units::some_of(names)),
    };
    affected.into_iter().map(sentence).collect()
}

impl Case {
    fn setting(&self, column: &str) -> Option<&Setting> {
        self.settings.iter().find(|(name, _)| *name == column).map(|(_, value)| value)
    }

    pub fn count(&self, column: &str) -> Option<u64> {
        match self.setting(column)? {
            Setting::Count(count) => Some(*count),
            Setting::Word(_) => None,
        }
    }

    /// Empty if the column has none.
    pub fn word(&self, column: &str) -> &str {
        match self.setting(column) {
            Some(Setting::Word(word)) => word,
            _ => "",
        }
    }

    pub fn is(&self, column: &str) -> bool {
        self.word(column) == "true"
    }

    /// The settings in words, such as `heap` and `alignment 8`, apart from those in `without`.
    pub fn describe(&self, without: &[&str]) -> Vec<String> {
        let shown = self.settings.iter().filter(|(name, _)| !without.contains(&name.as_str()));
        let words = shown.filter_map(|(name, value)| match value {
            Setting::Count(0) if *name == "injected_ns" => None,
            Setting::Count(count) => Some(format!("{name} {count}")),
            Setting::Word(word) if word == "false" => None,
            Setting::Word(word) if word == "true" => Some(name.to_string()),
            Setting::Word(word) => Some(word.clone()),
        });
        words.collect()
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.operation)?;
        if self.bytes > 0 {
            write!(f, " {}", Size::exact(self.bytes))?;
        }
        self.describe(&[]).iter().try_for_each(|word| write!(f, ", {word}"))
    }
}

impl Point {
    pub fn measured(&self, name: &str) -> Option<f64> {
        self.measured.iter().find(|(own, _)| own == name).map(|&(_, value)| value)
    }

    /// From the median, like all figures here.
    pub fn bytes_per_s(&self) -> f64 {
        self.case.bytes as f64 * 1e9 / self.median_ns
    }

    pub fn bus_bytes_per_s(&self) -> f64 {
        self.bus_factor * self.bytes_per_s()
    }
}
