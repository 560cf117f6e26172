//! The verdict on the folder of a job: its steps, its runs and its limits.

mod hosts;
pub mod limits;
pub mod page;

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use self::hosts::Hosts;
use self::limits::{Bound, Limits, QUANTITIES, Quantity};
use crate::output::printable;
use crate::statistics::median;
use crate::study::Study;
use crate::{Result, units};

pub const STEPS: &str = "steps.txt";
/// With fewer, a slow host moves the median.
const HOSTS_FOR_A_MEDIAN: usize = 3;
/// Like hosts differ by less than this, and one that lacks a memory channel of four by as much.
const USUAL_BOUND: Bound = Bound::TimesMedian(0.75);

#[derive(Default)]
pub struct Verdict {
    faults: Vec<String>,
    unjudged: Vec<String>,
    /// The limits that were met.
    met: Vec<String>,
    /// By the scheduler's names.
    exclude: BTreeSet<String>,
    hosts: Hosts,
    is_strict: bool,
    judges_speed: bool,
}

fn read_optional(path: &Path) -> Result<String> {
    match fs::read(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => {
            Err(format!("cannot read {}: {cause}", path.display()).into())
        }
        bytes => Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into()),
    }
}

impl Verdict {
    /// The job's own call says whether it is `strict`. A later one finds that in the steps.
    pub fn of(folder: &Path, study: &Study, strict: Option<bool>) -> Result<Self> {
        let text = read_optional(&folder.join(STEPS))?;
        let steps = BTreeSet::from_iter(text.lines().filter_map(|line| line.split_once(' ')));
        let (limits, doctor) = (folder.join("limits.txt"), folder.join("spmd-doctor.json"));
        let limits = if limits.exists() { Limits::read(&limits)? } else { Limits::default() };
        let examinations = match read_optional(&doctor)?.as_str() {
            "" => Vec::new(),
            json => serde_json::from_str(json).map_err(|cause| format!("{}: {cause}", doctor.display()))?,
        };
        let is_last = |step: &str| ["verdict", "report"].contains(&step);
        let has_failed =
            steps.iter().any(|&(step, outcome)| step == "verdict" && outcome.starts_with("failed"));
        let mut verdict = Self {
            hosts: hosts::gather(study, examinations),
            is_strict: strict.unwrap_or(has_failed),
            judges_speed: steps.iter().any(|&(step, _)| ["spmd-doctor", "linkscan"].contains(&step)),
            ..Self::default()
        };
        if strict.is_none() && !steps.iter().any(|(step, _)| is_last(step)) {
            verdict.faults.push("the job has not run to its end".into());
        }
        verdict.judge_scans(study);
        // A scan that met wrong data has told only its log whom to blame.
        let log = read_optional(&folder.join("linkscan.log"))?;
        let lists = log.lines().filter_map(|line| line.strip_prefix("exclude: "));
        verdict.exclude.extend(lists.flat_map(|list| list.split_terminator(',')).map(printable));
        if verdict.judges_speed {
            verdict.judge_figures(study, &limits);
        }
        verdict.blame_hosts();
        for &(step, outcome) in steps.iter().filter(|&&(step, outcome)| !is_last(step) && outcome != "passed")
        {
            match outcome {
                "left out" => verdict.unjudged.push(printable(&format!("{step} was left out"))),
                _ => verdict.faults.push(printable(&format!("the step {step} {outcome}: see {step}.log"))),
            }
        }
        if !verdict.judges_speed {
            let disturbed = study.runs.iter().filter(|run| run.points.iter().any(|point| point.is_disturbed));
            verdict
                .unjudged
                .extend(disturbed.map(|run| format!("{} {} was disturbed", run.program, run.name())));
        }
        for list in [&mut verdict.faults, &mut verdict.unjudged] {
            let mut seen = BTreeSet::new();
            list.retain(|text| seen.insert(text.clone()));
        }
        Ok(verdict)
    }

    fn judge_scans(&mut self, study: &Study) {
        for sidecar in study
            .runs_of("linkscan")
            .into_iter()
            .flat_map(|run| &run.sidecar)
            .filter(|sidecar| sidecar.finished)
        {
            self.faults.extend(
                sidecar.slow.iter().map(|cause| format!("slow: {}", units::restated(&printable(cause)))),
            );
            self.exclude.extend(sidecar.exclude.iter().map(|node| printable(node)));
            match &sidecar.unjudged {
                Some(all) if all.is_empty() && sidecar.slow.is_empty() && self.met.is_empty() => {
                    self.met.push("the latency and bandwidth of every link".into())
                }
                Some(all) => self.unjudged.extend(all.iter().map(|what| printable(what))),
                None => self.unjudged.push("the scan is too old to say whether it judged speed".into()),
            }
        }
    }

    fn judge_figures(&mut self, study: &Study, limits: &Limits) {
        let mut unlimited = Vec::new();
        // The first two are linkscan's to judge.
        for quantity in QUANTITIES.into_iter().skip(2) {
            let bounds = Vec::from_iter(limits.of(quantity));
            match quantity.program {
                "linkscan" | "roofline" => self.judge_hosts(quantity, bounds),
                _ => match (bounds.first(), hosts::whole_machine(study, quantity)) {
                    (Some(&Bound::Absolute(limit)), Some(value)) => match breach(quantity, value, limit) {
                        Some(text) => self.faults.push(text),
                        None => self.met.push(format!(
                            "{} is {}, and must be {}",
                            quantity.name,
                            quantity.show(value),
                            allowed(quantity, limit)
                        )),
                    },
                    (Some(_), _) => {
                        self.unjudged.push(format!("{} has a limit, but was not measured", quantity.name))
                    }
                    (None, _) => unlimited.push(quantity),
                },
            }
        }
        for program in ["netload", "collectives"] {
            let mut own = QUANTITIES.iter().filter(|quantity| quantity.program == program);
            if own.all(|quantity| unlimited.contains(quantity)) && !study.runs_of(program).is_empty() {
                self.unjudged.push(format!("the speed of {program}, which has no limit"));
            }
        }
    }

    fn judge_hosts(&mut self, quantity: Quantity, mut bounds: Vec<Bound>) {
        let name = quantity.name;
        let values = Vec::from_iter(self.hosts.values().filter_map(|host| host.figures.get(name).copied()));
        if values.is_empty() {
            return self
                .unjudged
                .extend(bounds.first().map(|_| format!("{name} has a limit, but was not measured")));
        }
        let has_median = values.len() >= HOSTS_FOR_A_MEDIAN;
        let is_absolute = |bound: &Bound| matches!(bound, Bound::Absolute(_));
        if quantity.is_rate() && bounds.iter().all(is_absolute) && (has_median || bounds.is_empty()) {
            bounds.push(USUAL_BOUND);
        }
        for bound in bounds {
            let limit = match bound {
                Bound::Absolute(limit) => limit,
                Bound::TimesMedian(factor) if has_median => factor * median(values.iter().copied()),
                _ => {
                    self.unjudged.push(format!("{name} against its median, which needs {HOSTS_FOR_A_MEDIAN} hosts. Give an absolute limit"));
                    continue;
                }
            };
            if values.iter().all(|&value| breach(quantity, value, limit).is_none()) {
                self.met.push(format!("{name} of every host is {}", allowed(quantity, limit)));
            }
            for host in self.hosts.values_mut() {
                host.faults.extend(host.figures.get(name).and_then(|&value| breach(quantity, value, limit)));
            }
        }
    }

    fn blame_hosts(&mut self) {
        for (name, host) in &mut self.hosts {
            let node = host.node.as_ref().unwrap_or(name);
            self.faults.extend(host.faults.iter().map(|fault| format!("{name}: {fault}")));
            if self.exclude.contains(node) {
                host.faults.push("linkscan blames it".into());
            } else if !host.faults.is_empty() {
                self.exclude.insert(node.clone());
            }
        }
    }

    pub fn passes(&self) -> bool {
        self.faults.is_empty() && self.exclude.is_empty() && (self.unjudged.is_empty() || !self.is_strict)
    }

    fn exclude_list(&self) -> String {
        Vec::from_iter(self.exclude.iter().map(String::as_str)).join(",")
    }

    /// It ends as linkscan's output does.
    pub fn text(&self) -> String {
        let lists = [("met", &self.met), ("FAILED", &self.faults), ("NOT JUDGED", &self.unjudged)];
        let lines = lists
            .into_iter()
            .flat_map(|(kind, list)| list.iter().map(move |text| format!("{kind}: {text}\n")));
        let word = if self.passes() { "pass" } else { "fail" };
        format!("{}verdict: {word}\nexclude: {}\n", String::from_iter(lines), self.exclude_list())
    }

    pub fn is_partial(&self) -> bool {
        !self.unjudged.is_empty()
    }
}

fn allowed(quantity: Quantity, limit: f64) -> String {
    format!("at {} {}", if quantity.is_rate() { "least" } else { "most" }, quantity.show(limit))
}

fn breach(quantity: Quantity, value: f64, limit: f64) -> Option<String> {
    let (is_beyond, side) =
        if quantity.is_rate() { (value < limit, "below") } else { (value > limit, "above") };
    is_beyond.then(|| {
        format!("{} is {}, {side} the limit of {}", quantity.name, quantity.show(value), quantity.show(limit))
    })
}
