//! Runs the rounds and the retests on the job's ranks, and records their rows.

use std::collections::BTreeMap;

use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Measurement, Result, control, nodes};
use spmd_record::{DISTURBED, DISTURBED_HOST, median_low};
use spmd_verdict::limits::{Limits, OF_LINKS};
use spmd_verdict::links::{self, Pair, Purpose, Retest, Trial};
use spmd_verdict::{Verdict, network};

use crate::args::Args;
use crate::ports::{self, PortWatch};
use crate::probe::{Operation, Probe};
use crate::schedule;

/// One rank's part in a scan. Only rank 0 has the results.
pub struct Scan<'b, 'w> {
    bench: &'b mut Bench<'w>,
    probe: Probe<'w>,
    memory: Memory,
    nodes: BTreeMap<String, String>,
    trials: BTreeMap<(String, String, u64), Vec<Trial>>,
}

impl<'b, 'w> Scan<'b, 'w> {
    /// Collective. The run must have been started.
    pub fn new(bench: &'b mut Bench<'w>, probe: Probe<'w>, args: &Args) -> Result<Self> {
        let (names, mut nodes) = (nodes::names(bench.world())?, BTreeMap::new());
        if let Some((_, sidecar)) = bench.recorded() {
            sidecar.limits = Some(args.limits());
            for host in &mut sidecar.hosts {
                host.node = Some(names[host.binding[0].rank].clone());
                nodes.extend(host.node.clone().map(|node| (host.name.clone(), node)));
            }
        }
        Ok(Self { bench, probe, memory: args.memory, nodes, trials: BTreeMap::new() })
    }

    /// Collective: runs all pairs, those of a round at once, between two readings of the ports' counters.
    pub fn rounds(&mut self, is_recorded: bool) -> Result<()> {
        let world = self.bench.world();
        let ports = PortWatch::start(world);
        for round in 0..schedule::rounds(world.size()) {
            for operation in Operation::ALL {
                let pair = schedule::pair_of(world.rank(), round, world.size());
                let row = self
                    .measure(pair, operation, is_recorded)?
                    .map(|(row, _)| row.with("retest", false).with("round", round));
                self.record(row, Purpose::Round)?;
            }
        }
        ports.finish(self.bench)
    }

    /// Collective: rank 0 judges, and has all ranks measure what it doubts.
    pub fn retest_until_judged(&mut self, limits: &Limits) -> Result<Verdict> {
        let world = self.bench.world();
        loop {
            let mut verdict = Verdict { nodes: self.nodes.clone(), ..Verdict::default() };
            let wanted = self.bench.recorded().map(|(_, sidecar)| {
                let scan = links::Scan {
                    sidecar,
                    trials: &self.trials,
                    is_from_buffers: self.memory == Memory::Buffer,
                };
                let readings = Vec::from_iter(&sidecar.port_errors);
                (scan.judge(limits, &mut verdict), network::judge_ports(&readings, limits, &mut verdict))
            });
            match control::broadcast(world, wanted.unwrap_or_default())? {
                (retests, _) if !retests.is_empty() => {
                    retests.into_iter().try_for_each(|retest| self.retest(retest))?
                }
                // Errors are rare, so it takes as much traffic to see them again.
                (_, true) => self.rounds(false)?,
                (_, false) => return Ok(verdict),
            }
        }
    }

    /// A line for the pairs of each transport and operation, and those for the ports.
    pub fn summary(&mut self) -> String {
        let mut text = String::from_iter(
            self.probe.delay.map(|_| "These figures include the fault that --inject-delay made.\n"),
        );
        for ((transport, operation, bytes), trials) in &self.trials {
            let quantity = OF_LINKS[usize::from(*operation == Operation::Bandwidth.to_string())][0];
            let times =
                || trials.iter().filter(|trial| trial.purpose == Purpose::Round).map(|trial| trial.ns[0]);
            let [best, worst, median] =
                [times().reduce(f64::min), times().reduce(f64::max), median_low(times())]
                    .map(|ns| quantity.show(quantity.cost_of(ns.unwrap_or_default(), *bytes as f64)));
            text += &format!(
                "{transport} {operation}: {} pairs, best {best}, worst {worst}, median {median}\n",
                times().count()
            );
        }
        text.extend(self.bench.recorded().map(|(_, sidecar)| ports::describe(&sidecar.port_errors)));
        text
    }

    fn retest(&mut self, Retest { pair, operation, limit }: Retest) -> Result<()> {
        let operation = if operation == Operation::Latency.to_string() {
            Operation::Latency
        } else {
            Operation::Bandwidth
        };
        let mine = Some(pair).filter(|pair| [pair.from, pair.to].contains(&self.bench.world().rank()));
        let row = self.measure(mine, operation, true)?.map(|(row, ns)| {
            let word = limit
                .map_or("reference", |(statistic, most)| if ns[statistic] > most { "slow" } else { "ok" });
            row.with("retest", true).with("verdict", word)
        });
        self.record(row, if limit.is_some() { Purpose::Suspect } else { Purpose::Reference })
    }

    /// Collective: each rank measures the pair that it is in. The sender gets the row, its median and its tail.
    /// A row with wrong data is always recorded, since that fails the run.
    fn measure(
        &mut self,
        pair: Option<Pair>,
        operation: Operation,
        is_recorded: bool,
    ) -> Result<Option<(Measurement, [f64; 2])>> {
        let world = self.bench.world();
        let pattern = self.bench.fresh_pattern(pair.map_or(0, |pair| pair.from));
        world.barrier()?;
        let (mut sent, mut mismatch) = (None, None);
        match pair {
            Some(pair) if pair.from == world.rank() => {
                sent = Some((pair, self.probe.send(pair.to, operation, pattern)?));
            }
            Some(pair) => mismatch = self.probe.receive(pair.from, operation, pattern)?,
            None => {}
        }
        // No report may travel, and rank 0 may not write, while any pair is still being timed.
        world.barrier()?;

        self.bench.show_progress(1.0);
        let verdict = self.bench.verdict(mismatch)?;
        Ok(sent.filter(|_| is_recorded || verdict.has_mismatch()).map(|(pair, timing)| {
            // Slow samples are judged as the link's tail.
            let row =
                Measurement::new(operation, self.probe.bytes(operation), timing).peer(pair.to).irregular();
            let row = row.verified(&verdict).with("injected_ns", self.injected_ns(pair, operation));
            (row.with("memory", self.memory), [timing.median_ns, timing.p99_ns])
        }))
    }

    /// Collective: wrong data ends the scan, with a verdict.
    fn record(&mut self, row: Option<Measurement>, purpose: Purpose) -> Result<()> {
        let (outcome, mut wrong) = (self.bench.record(row), Verdict::default());
        for row in self.bench.recorded().map_or(&[][..], |(rows, _)| rows) {
            if row.verified == Some(false) {
                wrong.fail_wrong_data(
                    &row.program,
                    &[&row.host, row.peer_host.as_deref().unwrap_or_default()],
                );
            }
            let key =
                (row.transport.clone().unwrap_or_default(), row.operation.clone(), row.bytes.unwrap_or(0));
            self.trials.entry(key).or_default().push(Trial {
                pair: Pair { from: row.rank, to: row.peer.unwrap_or(0) },
                purpose,
                ns: [row.median_ns, row.p99_ns].map(Option::unwrap_or_default),
                disturbed: row
                    .own
                    .get(DISTURBED)
                    .and(row.own.get(DISTURBED_HOST))
                    .map(|host| host.as_str().into()),
            });
        }
        if matches!(outcome, Err(spmd_bench::Error::Failed(_)))
            && control::broadcast(self.bench.world(), !wrong.failed.is_empty())?
        {
            self.bench.print(&Verdict { nodes: self.nodes.clone(), ..wrong }.text())?;
        }
        outcome
    }

    fn injected_ns(&self, pair: Pair, operation: Operation) -> u128 {
        let sends = |rank| rank == pair.from || (rank == pair.to && operation == Operation::Latency);
        self.probe.delay.filter(|delay| sends(delay.rank)).map_or(0, |delay| delay.time.as_nanos())
    }
}
