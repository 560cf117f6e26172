//! Times the ranks of a host as one, with the traffic at its memory controllers.

use std::hint::black_box;
use std::time::{Duration, Instant};

use bytemuck::cast_slice_mut;
use spmd::{Reduction, World};

use crate::clock;
use crate::host::leads;
use crate::work::{SLACK_BYTES, Work, Wrong};
use spmd_bench::counters::MemoryTraffic;
use spmd_bench::memory::{Block, Memory, read_all};
use spmd_bench::{Bench, Error, Result, Samples, Timing, control};

/// Long enough that the ranks' different starts are lost in it.
const SAMPLE_NS: f64 = 10e6;
const WARM_UP_NS: f64 = 4e6;

/// What the caches hold when a sample starts.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Caches {
    /// The working set, as far as it fits.
    Warm,
    /// Nothing of it.
    Cold,
}

/// One measurement of a host.
pub struct Reading {
    pub timing: Timing,
    /// Ticks of the cycle clock in all samples, each on its slowest rank.
    pub cycles: u64,
    /// Bytes read from and written to memory in all samples, if counted.
    pub traffic: Option<[f64; 2]>,
    /// The ranks of any host whose result was wrong.
    pub wrong: Vec<(usize, Wrong)>,
}

pub struct Meter<'w> {
    arena: Block<'w>,
    /// Empty unless there are cold measurements.
    scratch: Block<'w>,
    /// Only on the rank that leads the host.
    counters: Option<MemoryTraffic>,
}

impl<'w> Meter<'w> {
    /// Collective: allocates for arrays of up to `largest` bytes, and `scratch` bytes to flush with.
    pub fn new(bench: &Bench<'w>, largest: usize, scratch: usize) -> Result<Self> {
        let arena = largest.next_multiple_of(size_of::<f64>()) + SLACK_BYTES;
        bench.require_memory(arena as u128 + scratch as u128, "--size")?;
        let (arena, scratch) = (bench.allocate(Memory::Heap, arena)?, bench.allocate(Memory::Heap, scratch)?);
        Ok(Self { arena, scratch, counters: None })
    }

    /// The error says why the traffic will not be counted.
    pub fn open_counters(&mut self, world: &World) -> std::result::Result<(), String> {
        self.counters = leads(world).then(MemoryTraffic::open).transpose()?;
        Ok(())
    }

    /// Collective: warms up, takes `reps` samples and checks the result on fresh data.
    pub fn measure(&mut self, bench: &mut Bench, work: Work, caches: Caches, reps: u64) -> Result<Reading> {
        let world = bench.world();
        self.refill(bench, work);
        let batch = match caches {
            Caches::Warm => self.warm_up(world, work)?,
            Caches::Cold => 1,
        };
        let (mut samples, mut cycles) = (Samples::default(), 0);
        let mut traffic = self.counters.is_some().then_some([0.0; 2]);
        let mut stamps = vec![[0; 3]; world.size()];
        for rep in 1..=reps {
            if caches == Caches::Cold {
                flush_caches(&mut self.scratch);
            }
            // The counters must see neither another rank's flush nor its early start.
            world.barrier()?;
            let before = self.traffic()?;
            world.barrier()?;
            let (start_ns, first_cycle) = (clock::host_time_ns(), clock::cycles());
            self.repeat(work, batch);
            let (last_cycle, end_ns) = (clock::cycles(), clock::host_time_ns());
            world.allgather(&[[start_ns, end_ns, last_cycle.saturating_sub(first_cycle)]], &mut stamps)?;
            let after = self.traffic()?;
            // Nor the next flush.
            world.barrier()?;

            // From the first start to the last end: ranks that take turns don't add up their speeds.
            let stamps = &stamps;
            let values = |field: usize| world.host_ranks().iter().map(move |&rank| stamps[rank][field]);
            let span_ns = values(1).fold(end_ns, u64::max) - values(0).fold(start_ns, u64::min);
            samples.add(Duration::from_nanos(span_ns.max(1)), batch);
            cycles += values(2).fold(0, u64::max);
            traffic = traffic.map(|sum| [0, 1].map(|way| sum[way] + after[way] - before[way]));
            bench.show_progress(rep as f64 / reps as f64);
        }
        let timing = samples.timing().ok_or_else(|| Error::Usage("--reps must be at least 1".into()))?;
        Ok(Reading { timing, cycles, traffic, wrong: self.verify(bench, work)? })
    }

    /// Returns the calls in a sample, the same on all ranks.
    fn warm_up(&mut self, world: &World, work: Work) -> Result<u64> {
        let (mut calls, mut best_ns) = (1, f64::INFINITY);
        loop {
            let start = Instant::now();
            self.repeat(work, calls);
            let mut call_ns = [start.elapsed().as_nanos().max(1) as f64 / calls as f64];
            world.allreduce(Reduction::Max, &mut call_ns)?;
            best_ns = best_ns.min(call_ns[0]);
            if best_ns * calls as f64 >= WARM_UP_NS {
                return Ok((SAMPLE_NS / best_ns).ceil() as u64);
            }
            calls *= 2;
        }
    }

    fn repeat(&mut self, work: Work, calls: u64) {
        let arena = cast_slice_mut(&mut self.arena);
        for _ in 0..calls {
            black_box(work.run(black_box(&mut *arena)));
        }
    }

    fn refill(&mut self, bench: &mut Bench, work: Work) {
        let pattern = bench.fresh_pattern(bench.world().rank());
        work.fill(cast_slice_mut(&mut self.arena), pattern.number());
    }

    fn verify(&mut self, bench: &mut Bench, work: Work) -> Result<Vec<(usize, Wrong)>> {
        self.refill(bench, work);
        let arena = cast_slice_mut(&mut self.arena);
        let returned = work.run(arena);
        let mine = work.check(arena, returned).map(|wrong| (bench.world().rank(), wrong));
        control::decide(bench.world(), mine, |all| all.into_iter().flatten().collect())
    }

    /// The running totals, or zeros without counters.
    fn traffic(&mut self) -> Result<[f64; 2]> {
        let Some(counters) = &mut self.counters else { return Ok([0.0; 2]) };
        let totals =
            counters.read().map_err(|why| Error::Local(format!("cannot read the memory traffic: {why}")))?;
        Ok([totals.read_bytes, totals.write_bytes])
    }
}

/// Pushes everything else out of the caches. `scratch` must be several times their size.
fn flush_caches(scratch: &mut [u8]) {
    // A plain fill would become `memset`, whose large stores go past the caches.
    scratch.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
    // Leaves clean lines, so that what runs next does not pay for writing these back.
    read_all(&black_box(&*scratch)[..scratch.len() / 2]);
}
