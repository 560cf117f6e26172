//! Time and bus bandwidth of each collective, by size. The timing follows OSU's benchmarks, and
//! the factors NVIDIA's nccl-tests.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use bytemuck::cast_slice_mut;
use spmd::Reduction::Sum;
use spmd::World;
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Measurement, Mismatch, Program, Result, Timing, control, sizes};

use Operation::*;

const PROGRAM: Program = Program::new("collectives", &["memory", "bus_factor", "bus_bytes_per_s", "method"])
    .measuring(&["slowest_ns"]);
const ROOT: usize = 0;
const ELEMENT: usize = size_of::<f64>();

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, collectives)
}

fn collectives(bench: &mut Bench, args: Args) -> Result<()> {
    let world = bench.world();
    let cases = args.cases(world.size());
    let largest =
        |part: usize| ELEMENT * cases.iter().map(|case| case.lengths(world.rank())[part]).max().unwrap_or(0);
    bench.require_memory((0..3).map(|part| largest(part) as u128).sum(), "--sizes")?;
    let mut input = bench.allocate(args.memory, largest(0))?;
    let mut output = bench.allocate(args.memory, largest(1))?;

    bench.start(cases.len())?;
    bench.print("#operation           bytes         usec         MB/s     bus MB/s slowest usec")?;
    for &case in &cases {
        let mut trial = Trial::new(world, case, elements(&mut input), elements(&mut output));
        trial.fill(&Values::fresh(bench));
        let timings = control::gather(world, bench.time_apart(args.iters, || trial.iteration())?)?;

        let values = Values::fresh(bench);
        trial.fill(&values);
        trial.iteration()?;
        let verdict = bench.verdict(trial.check(&values))?;
        bench.record(row(case, args.memory, &timings).map(|row| row.verified(&verdict)))?;
    }
    Ok(())
}

fn elements(bytes: &mut [u8]) -> &mut [f64] {
    // An empty block need not be aligned.
    if bytes.is_empty() { &mut [] } else { cast_slice_mut(bytes) }
}

/// Times each collective on each rank, and reports its bus bandwidth.
#[derive(clap::Parser)]
struct Args {
    /// The collectives [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    operations: Vec<Operation>,
    /// Bytes in the whole array, rounded down to whole f64s in equal blocks, but at least one each
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "8,1k,8k,64k,1M")]
    #[arg(value_parser = sizes::size_in(1.., "must be at least 1 byte"))]
    sizes: Vec<usize>,
    /// In place of --sizes: bytes in one rank's block, which is what OSU and the Intel benchmarks call the size
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "sizes")]
    #[arg(value_parser = sizes::size_in(1.., "must be at least 1 byte"))]
    block_sizes: Vec<usize>,
    /// Timed iterations for each row
    #[arg(long, value_name = "N", value_parser = sizes::positive_count, default_value = "1000")]
    iters: u64,
    /// Where the arrays live
    #[arg(long, default_value = "heap")]
    memory: Memory,
}

impl Args {
    /// Sizes that round to the same make one case, since `spmd-report` could not tell their rows apart.
    fn cases(&self, ranks: usize) -> Vec<Case> {
        let all = <Operation as clap::ValueEnum>::value_variants();
        let mut cases = Vec::new();
        for &operation in if self.operations.is_empty() { all } else { &self.operations } {
            // For reduce_scatter OSU too gives the whole array.
            let blocks = if operation == ReduceScatter { 1 } else { operation.blocks(ranks) };
            let of_blocks = Vec::from_iter(self.block_sizes.iter().map(|bytes| bytes.saturating_mul(blocks)));
            let sizes = if of_blocks.is_empty() { &self.sizes } else { &of_blocks };
            for case in sizes.iter().map(|&bytes| Case::new(operation, bytes, ranks)) {
                if !cases.contains(&case) {
                    cases.push(case);
                }
            }
        }
        cases
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[value(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Operation {
    Broadcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Alltoallv,
    ExactSum,
}

impl Operation {
    fn blocks(self, ranks: usize) -> usize {
        match self {
            Broadcast | Reduce | Allreduce | Scan | ExactSum => 1,
            ReduceScatter | Gather | Scatter | Allgather | Alltoall | Alltoallv => ranks,
        }
    }
}

/// What one row measures.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Case {
    operation: Operation,
    /// Elements in the whole array.
    len: usize,
    ranks: usize,
}

impl Case {
    pub(crate) fn new(operation: Operation, bytes: usize, ranks: usize) -> Self {
        let blocks = operation.blocks(ranks);
        Self { operation, len: (bytes / ELEMENT / blocks).max(1) * blocks, ranks }
    }

    fn block(self) -> usize {
        self.len / self.ranks
    }

    /// Elements in a rank's input, its output, and the vector that only alltoallv needs.
    fn lengths(self, rank: usize) -> [usize; 3] {
        let (all, block, on_root) = (self.len, self.block(), if rank == ROOT { self.len } else { 0 });
        match self.operation {
            Broadcast => [all, 0, 0],
            Reduce => [all, on_root, 0],
            Allreduce | Scan => [all, all, 0],
            ReduceScatter => [all, block, 0],
            Gather => [block, on_root, 0],
            Scatter => [on_root, block, 0],
            Allgather => [block, all, 0],
            Alltoall => [all, all, 0],
            Alltoallv => [all, 0, all],
            ExactSum => [all, 1, 0],
        }
    }

    /// What the busiest link must carry at least, over the size. exact_sum sends the same at any size.
    fn bus_factor(self) -> Option<f64> {
        let others = (self.ranks - 1) as f64 / self.ranks as f64;
        match self.operation {
            Broadcast | Reduce | Scan => Some(1.0),
            Allreduce => Some(2.0 * others),
            ReduceScatter | Gather | Scatter | Allgather | Alltoall | Alltoallv => Some(others),
            ExactSum => None,
        }
    }

    /// Elements of an alltoallv for the rank `distance` ahead. Long and short blocks come in pairs, so
    /// that each rank moves as much as in an alltoall, and the same factor holds.
    fn count(self, distance: usize) -> usize {
        let block = self.block();
        match distance % 2 {
            0 if distance > 0 => block - block / 2,
            1 if distance + 1 < self.ranks => block + block / 2,
            _ => block,
        }
    }

    fn count_between(self, from: usize, to: usize) -> usize {
        self.count((to + self.ranks - from) % self.ranks)
    }
}

/// One rank's arrays for a case.
pub(crate) struct Trial<'a> {
    world: &'a World,
    case: Case,
    input: &'a mut [f64],
    output: &'a mut [f64],
    counts: Vec<usize>,
    received: Vec<f64>,
    received_counts: Vec<usize>,
}

impl<'a> Trial<'a> {
    pub(crate) fn new(world: &'a World, case: Case, input: &'a mut [f64], output: &'a mut [f64]) -> Self {
        let [inputs, outputs, received] = case.lengths(world.rank());
        Self {
            world,
            case,
            input: &mut input[..inputs],
            output: &mut output[..outputs],
            counts: Vec::from_iter((0..case.ranks).map(|to| case.count_between(world.rank(), to))),
            received: vec![0.0; received],
            received_counts: Vec::new(),
        }
    }

    /// OSU's reductions leave their input as it is, so ours, which work in place, first copy it.
    pub(crate) fn iteration(&mut self) -> spmd::Result<()> {
        let (world, input, output) = (self.world, &mut *self.input, &mut *self.output);
        if matches!(self.case.operation, Reduce | Allreduce | Scan) && !output.is_empty() {
            output.copy_from_slice(input);
        }
        match self.case.operation {
            Broadcast => world.broadcast(ROOT, input)?,
            Reduce => world.reduce(ROOT, Sum, if output.is_empty() { input } else { output })?,
            Allreduce => world.allreduce(Sum, output)?,
            ReduceScatter => world.reduce_scatter(Sum, input, output)?,
            Scan => world.scan(Sum, output)?,
            Gather => world.gather(ROOT, input, output)?,
            Scatter => world.scatter(ROOT, input, output)?,
            Allgather => world.allgather(input, output)?,
            Alltoall => world.alltoall(input, output)?,
            Alltoallv => self.received_counts = world.alltoallv(input, &self.counts, &mut self.received)?,
            ExactSum => output[0] = world.exact_sum(input)?,
        }
        Ok(())
    }

    pub(crate) fn fill(&mut self, values: &Values) {
        let me = self.world.rank();
        self.input.iter_mut().enumerate().for_each(|(index, value)| *value = values.of(me, index));
        self.output.iter_mut().chain(&mut self.received).for_each(|value| *value = f64::from_bits(!0));
        self.received_counts.clear();
    }

    pub(crate) fn result(&mut self) -> &mut [f64] {
        match self.case.operation {
            Broadcast | Reduce if self.output.is_empty() => self.input,
            Alltoallv => &mut self.received,
            _ => self.output,
        }
    }

    /// The first wrong byte after one iteration on `values`.
    pub(crate) fn check(&mut self, values: &Values) -> Option<Mismatch> {
        let (case, me) = (self.case, self.world.rank());
        let (ranks, block) = (case.ranks, case.block());
        let copy = |origin, index| (origin, values.of(origin, index));
        // No single rank is to blame for a sum.
        let sum = |ranks, index| (me, values.sum(ranks, index) as f64);
        if case.operation == Alltoallv {
            return self.check_alltoallv(values);
        }
        let expected = |index| match case.operation {
            Broadcast => copy(ROOT, index),
            Reduce if me != ROOT => copy(me, index),
            Reduce | Allreduce => sum(ranks, index),
            ReduceScatter => sum(ranks, me * block + index),
            Scan => sum(me + 1, index),
            Gather | Allgather => copy(index / block, index % block),
            Scatter => copy(ROOT, me * block + index),
            Alltoall | Alltoallv => copy(index / block, me * block + index % block),
            ExactSum => (me, (0..case.len).map(|at| u128::from(values.sum(ranks, at))).sum::<u128>() as f64),
        };
        let found = self.result();
        first_mismatch(found, (0..found.len()).map(expected))
    }

    fn check_alltoallv(&self, values: &Values) -> Option<Mismatch> {
        let (case, me) = (self.case, self.world.rank());
        let wrong_count = (0..case.ranks).find_map(|from| {
            let found = self.received_counts.get(from).copied().unwrap_or(0);
            Mismatch::in_number(from, case.count_between(from, me) as u64, found as u64)
        });
        let expected = (0..case.ranks).flat_map(|from| {
            let start: usize = (0..me).map(|to| case.count_between(from, to)).sum();
            (start..start + case.count_between(from, me)).map(move |index| (from, values.of(from, index)))
        });
        wrong_count.or_else(|| first_mismatch(&self.received, expected))
    }
}

/// `expected` has each element with the rank that it comes from.
fn first_mismatch(found: &[f64], expected: impl Iterator<Item = (usize, f64)>) -> Option<Mismatch> {
    expected.enumerate().find_map(|(index, (origin, value))| {
        let found = found.get(index).map_or(!0, |found| found.to_bits());
        Some(Mismatch::in_number(origin, value.to_bits(), found)?.after(index * ELEMENT))
    })
}

/// Whole numbers whose sum over the ranks is exact in any order. Each is a term of its rank plus a
/// term of its index, so that the expected sum costs no more on many ranks.
pub(crate) struct Values {
    /// The terms of the ranks before each, added up.
    running: Vec<u64>,
    seed: u64,
    spare_bits: u32,
}

impl Values {
    pub(crate) fn fresh(bench: &mut Bench) -> Self {
        let ranks = bench.world().size();
        let spare_bits = u64::BITS - f64::MANTISSA_DIGITS + (2 * ranks).next_power_of_two().ilog2();
        let mut running = vec![0];
        for rank in 0..ranks {
            running.push(running[rank] + (bench.fresh_pattern(rank).number() >> spare_bits));
        }
        Self { running, seed: bench.fresh_pattern(ROOT).number(), spare_bits }
    }

    fn of(&self, rank: usize, index: usize) -> f64 {
        (self.running[rank + 1] - self.running[rank] + self.term(index)) as f64
    }

    /// Over the first `ranks` ranks.
    fn sum(&self, ranks: usize, index: usize) -> u64 {
        self.running[ranks] + ranks as u64 * self.term(index)
    }

    fn term(&self, index: usize) -> u64 {
        fastrand::Rng::with_seed(self.seed ^ index as u64).u64(..) >> self.spare_bits
    }
}

/// `timings` has each rank's on rank 0, which gets the row.
fn row(case: Case, memory: Memory, timings: &[Timing]) -> Option<Measurement> {
    let (timing, slowest) = (Timing::average(timings)?, Timing::slowest(timings.iter().copied())?);
    let (operation, bytes, factor) = (case.operation, case.len * ELEMENT, case.bus_factor());
    let (usec, rate) = (timing.usec(), timing.per_second(bytes));
    let bus = factor.map_or("-".into(), |factor| format!("{:.2}", factor * rate / 1e6));
    let row = Measurement::new(operation, bytes, timing)
        .collective()
        .with("memory", memory)
        .with("method", "osu")
        .with_some("bus_factor", factor.map(|factor| format!("{factor:.6}")))
        .with_some("bus_bytes_per_s", factor.map(|factor| format!("{:.3}", factor * rate)))
        .measured("slowest_ns", slowest.mean_ns.round());
    Some(row.line(format!(
        "{operation:14} {bytes:11} {usec:12.2} {:12.2} {bus:>12} {:12.2}",
        rate / 1e6,
        slowest.usec()
    )))
}
