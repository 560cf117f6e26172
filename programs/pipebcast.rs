//! Broadcasts pipelined in chunks, after pipebroadcastconverse.C from Charm++'s Converse library
//! (Parallel Programming Laboratory, University of Illinois).

#![forbid(unsafe_code)]

#[path = "pipebcast/trees.rs"]
mod trees;

use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use spmd::{Plan, Published, Topology, World};
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Error, Measurement, Mismatch, Program, Result, sizes};

const PROGRAM: Program = Program::new("pipebcast", &["topology", "pipe_bytes", "root", "concurrent"]);

/// Broadcasts in chunks, and reports the time until the slowest rank has the data.
#[derive(clap::Parser)]
struct Args {
    /// The trees; auto is the runtime's own choice of tree and chunk
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = topology())]
    #[arg(default_value = "hypercube,linear,auto")]
    topology: Vec<Topology>,
    /// Bytes in a chunk, for hypercube and linear
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = pipe, default_value = "8196")]
    pipe: Vec<usize>,
    /// Bytes in a message
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = sizes::size)]
    #[arg(default_value = "8,1k,8k,64k,1M")]
    sizes: Vec<usize>,
    /// The rank that broadcasts, or each in turn
    #[arg(long, value_name = "N|all", value_parser = root, default_value = "0")]
    root: Root,
    /// Timed iterations for each row
    #[arg(long, value_name = "N", value_parser = sizes::positive_count, default_value = "1000")]
    iters: u64,
    /// Every rank broadcasts at once
    #[arg(long, conflicts_with = "root")]
    concurrent: bool,
    /// Print who sends to whom, and measure nothing
    #[arg(long)]
    show_tree: bool,
}

#[derive(Clone, Copy)]
enum Root {
    Rank(usize),
    All,
}

fn root(text: &str) -> std::result::Result<Root, &'static str> {
    if text == "all" {
        Ok(Root::All)
    } else {
        text.parse().map(Root::Rank).or(Err("expected a rank or `all`"))
    }
}

fn pipe(text: &str) -> std::result::Result<usize, String> {
    Some(sizes::size(text)?).filter(|&bytes| bytes > 0).ok_or_else(|| "must be at least 1 byte".into())
}

fn topology() -> impl TypedValueParser<Value = Topology> {
    PossibleValuesParser::new(["hypercube", "linear", "auto"]).map(|name| match &*name {
        "hypercube" => Topology::Hypercube,
        "linear" => Topology::Linear,
        _ => Topology::Auto,
    })
}

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, pipebcast)
}

fn pipebcast(bench: &mut Bench, args: Args) -> Result<()> {
    let world = bench.world();
    let ranks = world.size();
    let roots = match args.root {
        Root::Rank(root) if root >= ranks => {
            return Err(Error::Usage(format!(
                "--root {root} is not a rank. Give 0 to {}, or `all`.",
                ranks - 1
            )));
        }
        Root::Rank(root) if !args.concurrent => Vec::from_iter(root..=root),
        _ => Vec::from_iter(0..ranks),
    };
    if args.show_tree {
        return trees::show(bench, &args.topology, &roots, &args.sizes);
    }
    // `None` is all ranks at once.
    let roots = if args.concurrent { vec![None] } else { roots.into_iter().map(Some).collect() };
    let mut plans = Vec::new();
    for &topology in &args.topology {
        match topology {
            Topology::Auto => plans.push((topology, Plan::default())),
            _ => plans.extend(args.pipe.iter().map(|&pipe| (topology, Plan::new(topology).chunk(pipe)))),
        }
    }
    let largest = args.sizes.iter().copied().max().unwrap_or(0);
    let copies = if args.concurrent { 1 + ranks as u128 } else { 1 };
    bench.require_memory(copies * largest as u128, "--sizes")?;
    let mut buffer = bench.allocate(Memory::Heap, largest)?;

    bench.start(plans.len() * roots.len() * args.sizes.len())?;
    bench.print("#topology       pipe  root      bytes         usec       MB/sec")?;
    for (topology, plan) in plans {
        for (root, bytes) in roots.iter().flat_map(|&root| args.sizes.iter().map(move |&bytes| (root, bytes)))
        {
            let data = &mut buffer[..bytes];
            let timing = bench.time(args.iters, || iteration(world, root, data, plan, drop))?;
            let mismatch = verify(bench, root, data, plan)?;

            let pipe = world.broadcast_tree(root.unwrap_or(0), bytes, plan)?.chunk();
            let (usec, mb_per_s) = (timing.mean_ns / 1e3, timing.per_second(bytes) / f64::from(1 << 20));
            let from = root.map_or("all".into(), |root| root.to_string());
            let mut measurement = Measurement::new("broadcast", bytes, timing)
                .collective()
                .verified(&bench.verdict(mismatch)?)
                .with("topology", topology)
                .with("pipe_bytes", pipe)
                .with("concurrent", args.concurrent)
                .line(format!("{topology:9} {pipe:10} {from:>5} {bytes:10} {usec:12.2} {mb_per_s:12.2}"));
            if let Some(root) = root {
                measurement = measurement.with("root", root);
            }
            bench.record((world.rank() == 0).then_some(measurement))?;
        }
    }
    Ok(())
}

/// One broadcast from `root`, or else one from every rank, each of which is handed to `take`.
pub(crate) fn iteration(
    world: &World,
    root: Option<usize>,
    data: &mut [u8],
    plan: Plan,
    mut take: impl FnMut(Published),
) -> spmd::Result<()> {
    if let Some(root) = root {
        world.broadcast_with(root, data, plan)?;
    } else {
        world.publish_with(data, plan)?;
        (0..world.size()).try_for_each(|_| world.next_published().map(&mut take))?;
    }
    // A root is done long before the last rank has the data.
    world.barrier()
}

/// One more iteration, with a fresh pattern from each root.
fn verify(bench: &mut Bench, root: Option<usize>, data: &mut [u8], plan: Plan) -> Result<Option<Mismatch>> {
    let world = bench.world();
    let patterns = Vec::from_iter((0..world.size()).map(|origin| bench.fresh_pattern(origin)));
    match root {
        Some(root) if root != world.rank() => patterns[root].spoil(&mut *data),
        _ => patterns[world.rank()].fill(&mut *data),
    }
    let mut taken = Vec::new();
    iteration(world, root, data, plan, |message| taken.push(message))?;
    if let Some(root) = root {
        return Ok(patterns[root].check(data));
    }
    taken.sort_by_key(Published::origin);
    Ok(patterns.iter().enumerate().find_map(|(origin, pattern)| {
        // A message that is missing, or of another length, leaves the spoiled bytes.
        pattern.spoil(&mut *data);
        if taken[origin].origin() == origin && taken[origin].bytes().len() == data.len() {
            data.copy_from_slice(taken[origin].bytes());
        }
        pattern.check(&mut *data)
    }))
}
