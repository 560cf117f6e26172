//! Broadcasts pipelined in chunks, after pipebroadcastconverse.C from Charm++'s Converse library
//! (Parallel Programming Laboratory, University of Illinois).

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use spmd::{Plan, Published, Topology, Tree, World};
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Error, Measurement, Program, Result, Timing, Verdict, sizes};

const PROGRAM: Program = Program::new("pipebcast", &["topology", "pipe_bytes", "root", "concurrent"]);

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, pipebcast)
}

fn pipebcast(bench: &mut Bench, args: Args) -> Result<()> {
    let world = bench.world();
    let roots = args.roots(world.size())?;
    if args.show_tree {
        return show_trees(bench, &args, &roots);
    }
    // `None` is all ranks at once.
    let roots = if args.concurrent { vec![None] } else { roots.into_iter().map(Some).collect() };
    let plans = args.plans();
    let largest = args.sizes.iter().copied().max().unwrap_or(0);
    let copies = if args.concurrent { 1 + world.size() as u128 } else { 1 };
    bench.require_memory(copies * largest as u128, "--sizes")?;
    let mut buffer = bench.allocate(Memory::Heap, largest)?;

    bench.start(plans.len() * roots.len() * args.sizes.len())?;
    bench.print("#topology       pipe  root      bytes         usec         MB/s")?;
    for (topology, plan) in plans {
        for &root in &roots {
            for &bytes in &args.sizes {
                let data = &mut buffer[..bytes];
                let timing = bench.time(args.iters, || iteration(world, root, data, plan, drop))?;
                let verdict = verify(bench, root, data, plan)?;
                let pipe = world.broadcast_tree(root.unwrap_or(0), bytes, plan)?.chunk();
                let row = row(topology, pipe, root, bytes, timing).verified(&verdict);
                bench.record((world.rank() == 0).then_some(row))?;
            }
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
fn verify(bench: &mut Bench, root: Option<usize>, data: &mut [u8], plan: Plan) -> Result<Verdict> {
    let world = bench.world();
    let patterns = Vec::from_iter((0..world.size()).map(|origin| bench.fresh_pattern(origin)));
    match root {
        Some(root) if root != world.rank() => patterns[root].spoil(&mut *data),
        _ => patterns[world.rank()].fill(&mut *data),
    }
    let mut taken = Vec::new();
    iteration(world, root, data, plan, |message| taken.push(message))?;
    if let Some(root) = root {
        return bench.verdict(patterns[root].check(data));
    }
    taken.sort_by_key(Published::origin);
    bench.verdict(patterns.iter().enumerate().find_map(|(origin, pattern)| {
        // A message that is missing, or of another length, leaves the spoiled bytes.
        pattern.spoil(&mut *data);
        if taken[origin].origin() == origin && taken[origin].bytes().len() == data.len() {
            data.copy_from_slice(taken[origin].bytes());
        }
        pattern.check(&mut *data)
    }))
}

/// Broadcasts in chunks, and reports the time until the slowest rank has the data.
#[derive(clap::Parser)]
struct Args {
    /// The trees; auto is the runtime's own choice of tree and chunk
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = topology())]
    #[arg(default_value = "hypercube,linear,auto")]
    topology: Vec<Topology>,
    /// Bytes in a chunk, for hypercube and linear
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "8196")]
    #[arg(value_parser = sizes::size_in(1.., "must be at least 1 byte"))]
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
    match text {
        "all" => Ok(Root::All),
        _ => text.parse().map(Root::Rank).or(Err("expected a rank or `all`")),
    }
}

fn topology() -> impl TypedValueParser<Value = Topology> {
    PossibleValuesParser::new(["hypercube", "linear", "auto"]).map(|name| match &*name {
        "hypercube" => Topology::Hypercube,
        "linear" => Topology::Linear,
        _ => Topology::Auto,
    })
}

impl Args {
    fn roots(&self, ranks: usize) -> Result<Vec<usize>> {
        match self.root {
            Root::Rank(root) if root >= ranks => {
                Err(Error::Usage(format!("--root {root} is not a rank. Give 0 to {}, or `all`.", ranks - 1)))
            }
            Root::Rank(root) if !self.concurrent => Ok(vec![root]),
            _ => Ok(Vec::from_iter(0..ranks)),
        }
    }

    fn plans(&self) -> Vec<(Topology, Plan)> {
        let plans = |&topology| match topology {
            Topology::Auto => vec![(topology, Plan::default())],
            _ => self.pipe.iter().map(|&pipe| (topology, Plan::new(topology).chunk(pipe))).collect(),
        };
        self.topology.iter().flat_map(plans).collect()
    }
}

fn row(topology: Topology, pipe: usize, root: Option<usize>, bytes: usize, timing: Timing) -> Measurement {
    let from = root.map_or("all".into(), |root| root.to_string());
    let (usec, mb_per_s) = (timing.usec(), timing.per_second(bytes) / 1e6);
    Measurement::new("broadcast", bytes, timing)
        .collective()
        .with("topology", topology)
        .with("pipe_bytes", pipe)
        .with_some("root", root)
        .with("concurrent", root.is_none())
        .line(format!("{topology:9} {pipe:10} {from:>5} {bytes:10} {usec:12.2} {mb_per_s:12.2}"))
}

/// Collective: prints each tree, under a heading if there are several.
fn show_trees(bench: &Bench, args: &Args, roots: &[usize]) -> Result<()> {
    let mut trees = Vec::new();
    for (&topology, &root) in args.topology.iter().flat_map(|t| roots.iter().map(move |root| (t, root))) {
        for &bytes in &args.sizes {
            let tree = bench.world().broadcast_tree(root, bytes, Plan::new(topology))?;
            trees.push((bytes, (topology, root, senders(&tree, root))));
        }
    }
    // Only auto's tree can change with the size.
    trees.dedup_by(|later, earlier| later.1 == earlier.1);
    for (bytes, (topology, root, lines)) in &trees {
        if trees.len() > 1 {
            let size = if *topology == Topology::Auto { format!(", {bytes} bytes") } else { String::new() };
            bench.print(&format!("# {topology}, root {root}{size}"))?;
        }
        lines.iter().try_for_each(|line| bench.print(line))?;
    }
    Ok(())
}

/// A line for each rank that sends, from the root down.
fn senders(tree: &Tree, root: usize) -> Vec<String> {
    let (mut lines, mut reached) = (Vec::new(), VecDeque::from([root]));
    while let Some(rank) = reached.pop_front() {
        let children = tree.children(rank);
        let names = Vec::from_iter(children.iter().map(usize::to_string)).join(" ");
        lines.extend((!children.is_empty()).then(|| format!("{rank}: {names}")));
        reached.extend(children);
    }
    lines
}
