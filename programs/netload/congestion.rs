//! How much the traffic of other ranks slows short messages. The method follows GPCNeT.

use std::time::Instant;

use spmd::{Reduction, Tag, Team, World};
use spmd_bench::{Bench, Measurement, Mismatch, Result, Samples, Timing, control};

use crate::flows::Buffers;

const PROBE: Tag = 2;
const SIGNAL: Tag = 3;
/// One pair in so many probes, and the other ranks load.
const PAIRS_PER_PROBE: usize = 5;
const WARM_UP: u64 = 10;

/// Collective: records the latency of the probing pairs, first quiet and then loaded.
pub fn measure(bench: &mut Bench, buffers: &mut Buffers, room: usize, rounds: u64) -> Result<()> {
    let world = bench.world();
    let (me, half) = (world.rank(), world.size() / 2);
    if half < 2 {
        bench.note("congestion is not measured: it needs 4 ranks, so that two can load the network");
        return Ok(());
    }
    let probes = half.div_ceil(PAIRS_PER_PROBE);
    let partner = (me < 2 * half && me % half < probes).then_some((me + half) % (2 * half));
    let (team, first_loader) = (world.split(partner.is_some().into(), 0)?, probes);
    let mut quiet = None;
    for (operation, is_loaded) in [("quiet_latency", false), ("loaded_latency", true)] {
        let (first, mut outcome) = (bench.fresh_pattern(0).number(), (None, None));
        if let Some(partner) = partner {
            if is_loaded && me == 0 {
                world.recv::<u8>(first_loader, SIGNAL, &mut [])?;
            }
            team.barrier()?;
            outcome = probe(world, partner, first, rounds)?;
            team.barrier()?;
            if is_loaded && me == 0 {
                world.send::<u8>(first_loader, SIGNAL, &[])?;
            }
        } else if is_loaded {
            load(world, &team, &mut buffers.inbox[..room])?;
        }
        let verdict = bench.verdict(outcome.1)?;
        let slowest = control::decide(world, outcome.0, |all| Timing::slowest(all.into_iter().flatten()))?;
        bench.record(
            slowest.filter(|_| me == 0).map(|timing| row(operation, timing, quiet).verified(&verdict)),
        )?;
        quiet = slowest;
    }
    Ok(())
}

/// Times each round trip by itself, for the percentile. Every message is checked.
fn probe(
    world: &World,
    partner: usize,
    first: u64,
    rounds: u64,
) -> Result<(Option<Timing>, Option<Mismatch>)> {
    let (mut samples, mut mismatch, leads) = (Samples::default(), None, world.rank() < partner);
    for round in 0..WARM_UP + rounds {
        let (word, mut found, start) = ([first ^ round], [0], Instant::now());
        if leads {
            world.send(partner, PROBE, &word)?;
        }
        world.recv(partner, PROBE, &mut found)?;
        if !leads {
            world.send(partner, PROBE, &word)?;
        } else if round >= WARM_UP {
            samples.add(start.elapsed(), 1);
        }
        mismatch = mismatch.or(Mismatch::in_number(partner, word[0], found[0]));
    }
    Ok((samples.timing().map(Timing::halved), mismatch))
}

/// All-to-all until rank 0 has had enough. It hears when the first round is over.
fn load(world: &World, team: &Team, memory: &mut [u8]) -> spmd::Result<()> {
    let len = memory.len() / 2 / team.size() * team.size();
    let ((send, receive), leads) = (memory[..2 * len].split_at_mut(len), team.rank() == 0);
    team.alltoall(send, receive)?;
    if leads {
        world.send::<u8>(0, SIGNAL, &[])?;
    }
    while team.allreduce_one(Reduction::Max, u8::from(leads && world.try_probe(0, SIGNAL)?.is_some()))? == 0 {
        team.alltoall(send, receive)?;
    }
    if leads {
        world.recv::<u8>(0, SIGNAL, &mut [])?;
    }
    Ok(())
}

fn row(operation: &str, timing: Timing, quiet: Option<Timing>) -> Measurement {
    let line = format!(
        "{operation:14} {:10} {:12.4}   p99 {:.4} usec",
        size_of::<u64>(),
        timing.usec(),
        timing.p99_ns / 1e3
    );
    let row = Measurement::new(operation, size_of::<u64>(), timing).collective();
    let Some(quiet) = quiet else { return row.line(line) };
    let (mean, tail) = (timing.mean_ns / quiet.mean_ns, timing.p99_ns / quiet.p99_ns);
    let line = format!("{line}; {mean:.2} times the quiet mean, and {tail:.2} times its p99");
    row.irregular().measured("slowdown", mean).measured("p99_slowdown", tail).line(line)
}
