//! What linkscan says on stdout: the medians, the findings, the verdict and the hosts to exclude.

use std::collections::BTreeSet;

use spmd::World;

use crate::blame::Cause;
use crate::diagnosis::{Diagnosis, Finding, Limits, PAIRS_FOR_A_MEDIAN};
use crate::probe::Operation;
use crate::schedule::Pair;
use spmd_bench::{Bench, Error, Result, control};

const SLOW: &str = "slow: ";
const MB: f64 = (1 << 20) as f64;
/// Of fewer hosts, one is in most of the pairs that cross the network.
const HOSTS_FOR_A_MEDIAN: usize = 4;

/// The outcome of a scan. Only rank 0's counts.
#[derive(Default)]
pub struct Report {
    lines: Vec<String>,
    /// By the scheduler's names.
    exclude: BTreeSet<String>,
    unjudged: Vec<String>,
    is_strict: bool,
}

/// The pairs of one transport in one operation.
pub struct Group<'a> {
    pub transport: String,
    pub operation: Operation,
    pub bytes: usize,
    pub limits: Limits,
    /// The absolute limit in words, if it comes from the port's rate.
    pub share: Option<String>,
    /// A share of the port's rate was asked for, and none is known.
    pub lacks_port: bool,
    pub scan: &'a [(Pair, f64)],
    pub host_of: &'a [usize],
    /// The scheduler's name for each rank's host.
    pub nodes: &'a [String],
}

impl Group<'_> {
    fn figure(&self, ns: f64) -> String {
        match self.operation {
            Operation::Latency => format!("{:.2} usec", ns / 1e3),
            Operation::Bandwidth => format!("{:.1} MB/sec", self.bytes as f64 * 1e9 / ns / MB),
        }
    }

    /// The figures with what they could not be compared with, and why they were not judged.
    fn summary(&self, diagnosis: &Diagnosis) -> (String, Option<String>) {
        let times = || self.scan.iter().map(|&(_, ns)| ns);
        let best = self.figure(times().fold(f64::INFINITY, f64::min));
        let worst = self.figure(times().fold(0.0, f64::max));
        let Self { transport, operation, .. } = self;
        let mut text =
            format!("{transport} {operation}: {} pairs, best {best}, worst {worst}", self.scan.len());
        if let Some(ns) = diagnosis.median_ns {
            text += &format!(", median {}", self.figure(ns));
        }
        if diagnosis.cleared > 0 {
            text += &format!("; suspects that passed alone: {}", diagnosis.cleared);
        }
        let flag = match operation {
            Operation::Latency => "--max-latency",
            Operation::Bandwidth => "--min-bandwidth",
        };
        let crossing = self.scan.iter().filter(|(pair, _)| self.host_of[pair.from] != self.host_of[pair.to]);
        let hosts = BTreeSet::from_iter(crossing.map(|(pair, _)| self.host_of[pair.from])).len();
        let too_few = format!("a median needs {PAIRS_FOR_A_MEDIAN} pairs");
        let (remark, is_judged) = match (diagnosis.median_ns, self.limits.absolute_ns, &self.share) {
            (None, None, _) if self.lacks_port => (
                format!("speed not judged: {too_few}, and no port's rate is known. Give {flag} a rate."),
                false,
            ),
            (None, None, _) => (format!("speed not judged: {too_few}. Give {flag}."), false),
            (_, _, Some(share)) => (format!("held to {share}."), true),
            (None, Some(_), _) => (format!("judged by {flag} alone: {too_few}."), true),
            _ if self.lacks_port => (format!("no port's rate is known. Give {flag} a rate."), false),
            (Some(_), None, _) if (1..HOSTS_FOR_A_MEDIAN).contains(&hosts) => {
                (format!("among {hosts} hosts, a slow one sets the median and can pass. Give {flag}."), false)
            }
            (Some(_), ..) => return (text, None),
        };
        let reason = format!("{transport} {operation}: {}", remark.trim_start_matches("speed not judged: "));
        (format!("{text}\n  {remark}"), (!is_judged).then_some(reason))
    }
}

impl Report {
    pub fn note_delay(&mut self) {
        self.lines.push("These figures include the fault that --inject-delay made.".into());
    }

    pub fn add<'h>(&mut self, group: &Group, diagnosis: &Diagnosis, host: impl Fn(usize) -> &'h str) {
        let (summary, unjudged) = group.summary(diagnosis);
        self.lines.push(summary);
        self.unjudged.extend(unjudged);
        let mut report = |subject: String, alone_ns, limit_ns| {
            let Group { transport, operation, .. } = group;
            let (alone, limit) = (group.figure(alone_ns), group.figure(limit_ns));
            self.lines.push(format!("{SLOW}{subject}: {transport} {operation} {alone} alone, limit {limit}"));
        };
        let (mut blamed, mut named) = (BTreeSet::new(), BTreeSet::new());
        if let (Some(ns), Some(limit_ns)) = (diagnosis.all_slow_ns, group.limits.absolute_ns) {
            report("the whole machine, in its typical pair".into(), ns, limit_ns);
            blamed.extend(group.scan.iter().map(|(pair, _)| pair.from));
        }

        let name = |rank| format!("rank {rank} on {}", host(rank));
        // A round trip is slow whichever way the fault lies.
        let directed = group.operation == Operation::Bandwidth;
        for Finding { cause, pairs, one_way, alone_ns, limit_ns } in &diagnosis.findings {
            let subject = match *cause {
                Cause::Sender(rank) | Cause::Receiver(rank) => {
                    let is_new = named.insert(rank);
                    let role = match cause {
                        _ if !directed && !is_new => continue,
                        _ if !directed => "in round trips",
                        Cause::Sender(_) => "as sender",
                        _ => "as receiver",
                    };
                    format!("{} {role}, with {} peers", name(rank), pairs.len())
                }
                Cause::Link(..) => {
                    let Pair { from, to } = pairs[0];
                    blamed.extend([from, to]);
                    let ends = match directed && *one_way {
                        true => format!("from {} to {}", name(from), name(to)),
                        false => format!("between {} and {}", name(from), name(to)),
                    };
                    format!("the link {ends}, in {} of the pairs", pairs.len())
                }
            };
            report(subject, *alone_ns, *limit_ns);
        }
        self.exclude.extend(blamed.into_iter().chain(named).map(|rank| group.nodes[rank].clone()));
    }

    /// Either end may have spoiled the data, so both are excluded.
    pub fn of_wrong_data(world: &World, pairs: &[Pair], nodes: &[String]) -> Self {
        let mut report = Self::default();
        for ends in pairs.iter().map(|pair| [pair.from, pair.to]) {
            let [from, to] = ends.map(|rank| control::name(world, rank));
            report.lines.push(format!("wrong data: from {from} to {to}"));
            report.exclude.extend(ends.iter().filter_map(|&rank| nodes.get(rank)).cloned());
        }
        report
    }

    fn passes(&self) -> bool {
        self.exclude.is_empty() && (self.unjudged.is_empty() || !self.is_strict)
    }

    pub fn text(&self) -> String {
        let verdict = if self.passes() { "pass" } else { "fail" };
        let hosts = Vec::from_iter(self.exclude.iter().map(String::as_str)).join(",");
        let lines: String = self.lines.iter().flat_map(|line| [line, "\n"]).collect();
        let unjudged = String::from_iter(self.unjudged.iter().map(|what| format!("NOT JUDGED: {what}\n")));
        format!("{lines}{unjudged}verdict: {verdict}\nexclude: {hosts}")
    }

    /// Collective: prints the report and finishes the run. It is an error if anything was slow.
    pub fn conclude(mut self, bench: &mut Bench, is_strict: bool) -> Result<()> {
        self.is_strict = is_strict;
        bench.print(&self.text())?;
        if self.passes() && !self.unjudged.is_empty() {
            bench.note("warning: this pass does not cover the speeds that are NOT JUDGED. With --strict it would be a fail.");
        }
        if let Some(sidecar) = bench.sidecar() {
            sidecar.slow =
                self.lines.iter().filter_map(|line| Some(line.strip_prefix(SLOW)?.into())).collect();
            sidecar.exclude = self.exclude.iter().cloned().collect();
            sidecar.unjudged = Some(self.unjudged.clone());
        }
        bench.finish()?;
        let failure = match self.exclude.is_empty() {
            true => {
                "the scan failed, since --strict lets nothing pass that was not judged. Give the limits that it names."
            }
            false => "the scan failed. Check or exclude the hosts that it lists.",
        };
        control::broadcast(bench.world(), (!self.passes()).then(|| failure.to_owned()))?
            .map_or(Ok(()), |text| Err(Error::Failed(text)))
    }
}
