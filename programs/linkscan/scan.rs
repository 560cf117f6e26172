//! Runs the rounds and the retests on the job's ranks, and records their rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spmd::Transport;

use crate::args::Args;
use crate::diagnosis::diagnose;
use crate::nodes;
use crate::ports::PortRate;
use crate::probe::{Operation, Probe};
use crate::report::{Group, Report};
use crate::schedule::{self, Pair};
use spmd_bench::{Bench, Error, Measurement, Result, control};

/// One rank's part in a scan.
pub struct Scan<'b, 'w> {
    bench: &'b mut Bench<'w>,
    probe: Probe<'w>,
    /// The median time of each pair, by transport and operation.
    sent: BTreeMap<(String, Operation), Vec<(Pair, f64)>>,
}

/// Why a pair is measured.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Purpose {
    Round(usize),
    Reference,
    Suspect { limit_ns: f64 },
}

/// What rank 0 asks all ranks to do while it diagnoses.
type Order = (Pair, Operation, Purpose);

impl<'b, 'w> Scan<'b, 'w> {
    /// The run must have been started.
    pub fn new(bench: &'b mut Bench<'w>, probe: Probe<'w>) -> Self {
        Self { bench, probe, sent: BTreeMap::new() }
    }

    /// Collective: measures and records the pairs of one round, all at once.
    pub fn round(&mut self, round: usize, operation: Operation) -> Result<()> {
        let world = self.bench.world();
        let pair = schedule::pair_of(world.rank(), round, world.size());
        if let (Some(ns), Some(pair)) = (self.measure(pair, operation, Purpose::Round(round))?, pair) {
            let transport = world.transport_to(pair.to).map(|t| t.to_string()).unwrap_or_default();
            self.sent.entry((transport, operation)).or_default().push((pair, ns));
        }
        Ok(())
    }

    /// Collective: rank 0 judges all pairs, and has those that it suspects measured again alone.
    pub fn diagnose(mut self, args: &Args) -> Result<Report> {
        let world = self.bench.world();
        let mine = Vec::from_iter(std::mem::take(&mut self.sent));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        let mut host_of = Vec::new();
        for (host, times) in control::gather(world, (world.host_ranks()[0], mine))? {
            host_of.push(host);
            times.into_iter().for_each(|(key, pairs)| groups.entry(key).or_default().extend(pairs));
        }

        let (nodes, port) = (nodes::names(world)?, PortRate::typical(world)?);
        for host in self.bench.sidecar().into_iter().flat_map(|sidecar| &mut sidecar.hosts) {
            host.node = host.binding.first().map(|binding| nodes[binding.rank].clone());
        }
        let mut report = Report::default();
        if world.rank() != 0 {
            while self.retest(None)?.is_some() {}
            return Ok(report);
        }
        if self.probe.delay.is_some() {
            report.note_delay();
        }
        for ((transport, operation), scan) in groups {
            let port = port.filter(|_| transport == Transport::Verbs.to_string());
            let limits = args.limits(operation, port);
            let diagnosis = diagnose(&scan, &host_of, limits, |pair, limit_ns| {
                let purpose = limit_ns.map_or(Purpose::Reference, |limit_ns| Purpose::Suspect { limit_ns });
                Ok(self.retest(Some((pair, operation, purpose)))?.unwrap_or(f64::INFINITY))
            })?;
            let bytes = self.probe.bytes(operation);
            let is_bandwidth = operation == Operation::Bandwidth;
            let share = args.describe_share(port).filter(|_| is_bandwidth);
            let lacks_port = is_bandwidth
                && args.wants_share()
                && port.is_none()
                && transport != Transport::Shm.to_string();
            let group = Group {
                transport,
                operation,
                bytes,
                limits,
                share,
                lacks_port,
                scan: &scan,
                host_of: &host_of,
                nodes: &nodes,
            };
            report.add(&group, &diagnosis, |rank| world.host_of(rank).unwrap_or_default());
        }
        self.retest(None)?;
        Ok(report)
    }

    /// Collective: carries out rank 0's order, if it has one, and returns the pair's time.
    fn retest(&mut self, order: Option<Order>) -> Result<Option<f64>> {
        let world = self.bench.world();
        let Some((pair, operation, purpose)) = control::broadcast(world, order)? else {
            return Ok(None);
        };
        let mine = Some(pair).filter(|pair| [pair.from, pair.to].contains(&world.rank()));
        let ns = self.measure(mine, operation, purpose)?;
        control::decide(world, ns, |all| all[pair.from])
    }

    /// Collective: each rank measures the pair that it is in. The sender gets the median time.
    fn measure(&mut self, pair: Option<Pair>, operation: Operation, purpose: Purpose) -> Result<Option<f64>> {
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
        let measurement = sent.map(|(pair, timing)| {
            let row = Measurement::new(operation, self.probe.bytes(operation), timing)
                .peer(pair.to)
                .verified(&verdict)
                .with("retest", !matches!(purpose, Purpose::Round(_)))
                .with("injected_ns", self.injected_ns(pair, operation));
            match purpose {
                Purpose::Round(round) => row.with("round", round),
                Purpose::Reference => row.with("verdict", "reference"),
                Purpose::Suspect { limit_ns } if timing.median_ns > limit_ns => row.with("verdict", "slow"),
                Purpose::Suspect { .. } => row.with("verdict", "ok"),
            }
        });
        let recorded = self.bench.record(measurement);
        if let Err(Error::Failed(_)) = recorded {
            let mine = mismatch.and(pair);
            let wrong = control::decide(world, mine, |all| Vec::from_iter(all.into_iter().flatten()))?;
            if !wrong.is_empty() {
                self.bench.print(&Report::of_wrong_data(world, &wrong, &nodes::names(world)?).text())?;
            }
        }
        recorded.map(|()| sent.map(|(_, timing)| timing.median_ns))
    }

    fn injected_ns(&self, pair: Pair, operation: Operation) -> u128 {
        let sends = |rank| rank == pair.from || (rank == pair.to && operation == Operation::Latency);
        self.probe.delay.filter(|delay| sends(delay.rank)).map_or(0, |delay| delay.time.as_nanos())
    }
}
