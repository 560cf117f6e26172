//! The command line, and the kernels that it asks for.

use spmd_bench::sizes;

use crate::host::Host;
use crate::meter::Caches;
use crate::vector::InstructionSet;
use crate::work::{Kernel, MIN_SIZE};

/// Measures each host's peak arithmetic and bandwidths, and how close some kernels come to them.
#[derive(clap::Parser)]
pub struct Args {
    /// The kernels to place under the roofs
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "sum,dot,triad,stencil,matmul")]
    kernel: Vec<Kernel>,
    /// Bytes of a kernel's arrays on each rank, such as 16k,4M [default: a size for each level]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = sizes::size_in(MIN_SIZE.., "must be at least 4096 bytes"))]
    size: Option<Vec<usize>>,
    /// Samples of each kernel
    #[arg(long, value_name = "N", default_value = "10", value_parser = sizes::positive_count)]
    pub reps: u64,
    /// What the caches hold when a kernel starts
    #[arg(long, default_value = "both")]
    cache: CacheChoice,
    /// The instruction set [default: the widest that the CPU has]
    #[arg(long, value_name = "SET")]
    pub vector: Option<InstructionSet>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CacheChoice {
    Warm,
    Cold,
    Both,
}

/// One kernel to place under the roofs, with arrays of `size` bytes on each rank.
pub struct Case {
    pub kernel: Kernel,
    pub size: usize,
    pub caches: Caches,
}

impl Args {
    pub fn cases(&self, host: &Host) -> Vec<Case> {
        let states: &[Caches] = match self.cache {
            CacheChoice::Warm => &[Caches::Warm],
            CacheChoice::Cold => &[Caches::Cold],
            CacheChoice::Both => &[Caches::Warm, Caches::Cold],
        };
        let mut cases = Vec::new();
        for &kernel in &self.kernel {
            // A matrix product as large as the size for memory would take minutes.
            let default = if kernel == Kernel::Matmul { &host.cache_sizes } else { &host.level_sizes };
            for &size in self.size.as_ref().unwrap_or(default) {
                cases.extend(states.iter().map(|&caches| Case { kernel, size, caches }));
            }
        }
        cases
    }
}
