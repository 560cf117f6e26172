//! The roofs of each host, and kernels placed under them, after the toolbox of Jacek Czaja's
//! test-openmp.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use spmd_bench::roofline::{COLUMNS, Caches, Case, Host, InstructionSet, Kernel, MIN_SIZE, Roofline};
use spmd_bench::{Bench, Program, Result, sizes};

const PROGRAM: Program = Program::new("roofline", COLUMNS);

/// Measures each host's peak arithmetic and bandwidths, and how close some kernels come to them.
#[derive(clap::Parser)]
struct Args {
    /// The kernels to place under the roofs
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "sum,dot,triad,stencil,matmul")]
    kernel: Vec<Kernel>,
    /// Bytes of a kernel's arrays on each rank, such as 16k,4M [default: a size for each level]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = working_set)]
    size: Option<Vec<usize>>,
    /// Samples of each kernel
    #[arg(long, value_name = "N", default_value = "10", value_parser = sizes::positive_count)]
    reps: u64,
    /// What the caches hold when a kernel starts
    #[arg(long, default_value = "both")]
    cache: CacheChoice,
    /// The instruction set [default: the widest that the CPU has]
    #[arg(long, value_name = "SET")]
    vector: Option<InstructionSet>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CacheChoice {
    Warm,
    Cold,
    Both,
}

fn working_set(text: &str) -> std::result::Result<usize, String> {
    let allowed = Some(sizes::size(text)?).filter(|&bytes| bytes >= MIN_SIZE);
    allowed.ok_or_else(|| format!("must be at least {MIN_SIZE} bytes"))
}

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, roofline)
}

fn roofline(bench: &mut Bench, args: Args) -> Result<()> {
    let host = Host::survey(bench.world(), args.vector)?;
    let states: &[Caches] = match args.cache {
        CacheChoice::Warm => &[Caches::Warm],
        CacheChoice::Cold => &[Caches::Cold],
        CacheChoice::Both => &[Caches::Warm, Caches::Cold],
    };
    let mut cases = Vec::new();
    for kernel in args.kernel {
        for &size in args.size.as_deref().unwrap_or(host.default_sizes(kernel)) {
            cases.extend(states.iter().map(|&caches| Case { kernel, size, caches }));
        }
    }

    let mut roofline = Roofline::start(bench, host, &cases, args.reps)?;
    roofline.measure_peaks(bench)?;
    roofline.measure_bandwidths(bench)?;
    cases.into_iter().try_for_each(|case| roofline.place(bench, case))
}
