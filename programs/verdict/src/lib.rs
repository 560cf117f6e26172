//! The three answers to "is this machine sound?", and the rules that lead to them. Nothing here
//! measures: each rule is a pure function of results, and says what it wants measured again.

#![forbid(unsafe_code)]

pub mod limits;
pub mod links;
pub mod network;
mod rate;
pub mod units;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

/// A broken limit is a fault once so many undisturbed measurements in a row have broken it.
pub const TRIES: usize = 3;
/// What is still in doubt after so many is not judged.
pub const MOST_TRIES: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub text: String,
    /// Those that it is about, by their host names.
    pub hosts: BTreeSet<String>,
}

#[derive(Default)]
pub struct Verdict {
    /// What a pass would hold for.
    pub covers: BTreeSet<String>,
    pub met: BTreeSet<String>,
    pub failed: BTreeSet<Finding>,
    /// Each says what is missing, and how to supply it.
    pub not_judged: BTreeSet<Finding>,
    /// The scheduler's name for each host, where it is known.
    pub nodes: BTreeMap<String, String>,
    /// Nothing was held to a limit, so it is complete at best.
    pub only_measures: bool,
}

fn finding(hosts: &[&str], text: String) -> Finding {
    Finding { text, hosts: hosts.iter().map(|&host| host.into()).collect() }
}

impl Verdict {
    /// The hosts are to be excluded.
    pub fn fail(&mut self, hosts: &[&str], text: String) {
        self.failed.insert(finding(hosts, text));
    }

    /// Either end may have spoiled it.
    pub fn fail_wrong_data(&mut self, program: &str, ends: &[&str]) {
        let place = if ends.is_empty() { String::new() } else { format!(" on {}", ends.join(" or ")) };
        self.fail(ends, format!("wrong data in {program}{place}"));
    }

    pub fn doubt(&mut self, hosts: &[&str], text: String) {
        self.not_judged.insert(finding(hosts, text));
    }

    /// For what stayed disturbed. An empty name is an unknown host.
    pub fn doubt_disturbed(&mut self, what: &str, hosts: BTreeSet<&str>) {
        let hosts = Vec::from_iter(hosts.into_iter().filter(|host| !host.is_empty()));
        let place = if hosts.is_empty() { "some host".into() } else { units::some_of(hosts.clone()) };
        self.doubt(
            &hosts,
            format!("{what} was disturbed on {place}. End the other load there, and run again"),
        );
    }

    /// The word, and the exit code.
    pub fn answer(&self) -> (&'static str, u8) {
        match (self.failed.is_empty(), self.not_judged.is_empty()) {
            (false, _) => ("fail", 1),
            (true, false) => ("not judged", 3),
            (true, true) if self.only_measures => ("complete", 0),
            (true, true) => ("pass", 0),
        }
    }

    /// By the scheduler's names.
    pub fn exclude(&self) -> Vec<&str> {
        let hosts = self.failed.iter().flat_map(|finding| &finding.hosts);
        let nodes = BTreeSet::from_iter(hosts.map(|host| self.nodes.get(host).unwrap_or(host).as_str()));
        nodes.into_iter().collect()
    }

    /// The reasons under their headings, the gravest last.
    pub fn reasons(&self) -> [(&'static str, Vec<&String>); 4] {
        [
            ("covers", self.covers.iter().collect()),
            ("met", self.met.iter().collect()),
            ("NOT JUDGED", self.not_judged.iter().map(|finding| &finding.text).collect()),
            ("FAILED", self.failed.iter().map(|finding| &finding.text).collect()),
        ]
    }

    /// Its last line has the hosts to exclude, and no line end.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for (heading, reasons) in self.reasons() {
            text.extend(reasons.iter().map(|reason| format!("{heading}: {}\n", units::printable(reason))));
        }
        format!(
            "{text}verdict: {}\nexclude: {}",
            self.answer().0,
            units::printable(&self.exclude().join(","))
        )
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::json!({
            "verdict": self.answer().0,
            "exclude": self.exclude(),
            "failed": self.failed,
            "not_judged": self.not_judged,
            "met": self.met,
            "covers": self.covers,
        })
    }
}
