//! What the ranks of a host know about it together.

use std::collections::BTreeSet;

use spmd::World;

use crate::clock::{core_clock_hz, cycle_clock_hz};
use crate::levels::{ASSUMED_CACHE_BYTES, Level, Levels};
use crate::vector::{InstructionSet, Vectors};
use spmd_bench::processor::{Cache, Processor};
use spmd_bench::sizes::readable;
use spmd_bench::{Bench, Error, Result, control, platform};

/// No system file tells this. It holds for most server cores.
const ASSUMED_FMA_UNITS: usize = 2;

/// This rank's host.
pub struct Host {
    processor: Processor,
    pub vectors: Vectors,
    pub levels: Levels,
    /// The sizes that measure the levels of any host, so that all ranks make the same calls.
    pub level_sizes: Vec<usize>,
    /// Those of them that some host's caches hold.
    pub cache_sizes: Vec<usize>,
}

impl Host {
    /// Collective: finds the caches and the instruction set, by default the widest.
    pub fn survey(world: &World, wanted: Option<InstructionSet>) -> Result<Self> {
        let vectors = Vectors::available().find(|vectors| wanted.is_none_or(|set| set == vectors.set));
        let lacking = control::decide(world, vectors.is_none(), |all| all.iter().position(|&lacks| lacks))?;
        let (Some(vectors), None) = (vectors, lacking) else {
            return Err(Error::Failed(format!(
                "{}: the CPU has no {}. Leave out --vector to use the widest that it has.",
                control::name(world, lacking.unwrap_or_default()),
                wanted.unwrap_or(InstructionSet::Portable),
            )));
        };

        let cpu = rustix::thread::sched_getcpu();
        let processor = Processor::of(cpu);
        let cpus = from_host(world, cpu)?;
        let shares = processor.caches.iter().map(|cache| {
            let users = cpus.iter().filter(|cpu| cache.cpus.contains(cpu)).count();
            (cache.level, cache.bytes / users.max(1))
        });
        let levels = Levels::new(&from_host(world, Vec::from_iter(shares))?);
        let sizes = |with_memory: bool| {
            let chosen = levels.all().filter(|&level| with_memory || level != Level::Memory);
            union(world, chosen.map(|level| levels.size_for(level)).collect())
        };
        Ok(Self { level_sizes: sizes(true)?, cache_sizes: sizes(false)?, processor, vectors, levels })
    }

    /// Collective: where to measure bandwidths, so that kernels of these `warm` sizes get true roofs.
    pub fn roof_sizes(&self, world: &World, warm: impl Iterator<Item = usize>) -> Result<Vec<usize>> {
        union(
            world,
            warm.filter(|&size| self.levels.straddles(size)).chain(self.level_sizes.clone()).collect(),
        )
    }

    /// Collective: prints the platform of each host, and says what limits its measurements.
    pub fn introduce(&self, bench: &Bench, no_counters: Option<String>) -> Result<()> {
        let world = bench.world();
        let mut limits = Vec::from_iter(no_counters.map(|why| {
            format!(
                "memory traffic is not measured, so dram_read_bytes and dram_write_bytes stay empty: {why}"
            )
        }));
        if self.processor.caches.is_empty() {
            let assumed = readable(ASSUMED_CACHE_BYTES as u128);
            limits.push(format!(
                "sysfs describes no caches, so every level is called memory and {assumed} is assumed"
            ));
        }
        if self.vectors.set == InstructionSet::Portable {
            limits.push(
                "the portable loops multiply and add separately, and store_nt is an ordinary store".into(),
            );
        }
        let mine = leads(world).then(|| (control::host(world).to_owned(), self.describe(world), limits));
        let hosts = Vec::from_iter(control::gather(world, mine)?.into_iter().flatten());
        let mut said = BTreeSet::new();
        for (host, _, limits) in &hosts {
            for limit in limits.iter().filter(|&limit| said.insert(limit)) {
                let others = hosts.iter().filter(|host| host.2.contains(limit)).count() - 1;
                let more = if others > 0 { format!(" and {others} more") } else { String::new() };
                bench.note(format_args!("on {host}{more}, {limit}"));
            }
        }
        bench.print(&Vec::from_iter(hosts.iter().map(|host| &*host.1)).join("\n"))
    }

    fn describe(&self, world: &World) -> String {
        let known = |text: Option<String>| text.unwrap_or_else(|| "unknown".into());
        let count = |count: Option<usize>| known(count.map(|count| count.to_string()));
        let (processor, ranks) = (&self.processor, world.host_ranks().len());
        let clock = core_clock_hz();
        let peak = clock.map(|hz| {
            let cores = processor.cores.map_or(ranks, |cores| cores.min(ranks));
            let flops = hz * (cores * ASSUMED_FMA_UNITS * 2 * self.vectors.bits / 32) as f64 / 1e9;
            format!(
                "{flops:.1} GFLOP/s f32, {:.1} f64 (cores in use: {cores}, assuming {ASSUMED_FMA_UNITS} FMA units each)",
                flops / 2.0
            )
        });
        let mut lines = vec![
            "Platform:".into(),
            format!("  host: {}", control::host(world)),
            format!("  ranks: {ranks}"),
            format!("  model name: {}", known(platform::cpu_model())),
            format!("  sockets: {}", count(processor.sockets)),
            format!("  number of physical cores: {}", count(processor.cores)),
            format!("  threads per core: {}", count(processor.threads_per_core)),
        ];
        for Cache { level, bytes, cpus, .. } in &processor.caches {
            let (size, sharers) = (readable(*bytes as u128), cpus.len());
            lines.push(format!("  L{level} cache: {size} (CPUs sharing it: {sharers})"));
        }
        let line_bytes = processor.caches.last().and_then(|cache| cache.line_bytes);
        lines.extend([
            format!("  vector width: {} bits ({})", self.vectors.bits, self.vectors.set),
            format!("  clock rate: {}", known(clock.map(|hz| format!("{:.3} GHz", hz / 1e9)))),
            format!("  cycle clock: {:.3} GHz", cycle_clock_hz() / 1e9),
            format!("  theoretical peak: {}", known(peak)),
            format!("LLC cache_linesize: {}", count(line_bytes)),
        ]);
        lines.join("\n")
    }
}

/// Whether this rank speaks for its host.
pub fn leads(world: &World) -> bool {
    world.host_ranks()[0] == world.rank()
}

/// Collective: the sizes that any rank names, ascending.
fn union(world: &World, mine: Vec<usize>) -> Result<Vec<usize>> {
    control::decide(world, mine, |all| Vec::from_iter(BTreeSet::from_iter(all.concat())))
}

/// Collective: the values of this host's ranks.
fn from_host<T: Clone + control::Value>(world: &World, mine: T) -> Result<Vec<T>> {
    let all = control::decide(world, mine, |all| all)?;
    Ok(world.host_ranks().iter().map(|&rank| all[rank].clone()).collect())
}
