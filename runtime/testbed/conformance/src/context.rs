//! What a case is given: the world and the options of the run.

use std::cell::Cell;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use spmd::World;

use crate::cases::mistake;
use crate::pattern::Pattern;

/// Checks the runtime's promises on the ranks of this job.
#[derive(Clone, Parser)]
pub struct Options {
    /// The routes that the job must turn out to use
    #[arg(long)]
    pub(crate) routes: Routes,
    /// The number of hosts that the job must turn out to span
    #[arg(long, default_value_t = 1)]
    pub(crate) hosts: usize,
    /// The hosts all have one name
    #[arg(long)]
    pub(crate) one_name: bool,
    /// The allocator must turn out to be spmd::Heap
    #[arg(long)]
    pub(crate) heap: bool,
    /// An empty folder that every rank can write, for signals that bypass the runtime
    #[arg(long)]
    pub(crate) scratch: PathBuf,
    /// How many sizes and rounds to try
    #[arg(long, default_value = "full")]
    pub(crate) effort: Effort,
    /// Operations in one flood
    #[arg(long, default_value_t = 1_000_000)]
    pub(crate) flood: usize,
    /// The longest message that the port carries in one piece
    #[arg(long, default_value_t = 8 << 20)]
    pub(crate) message_limit: usize,
    /// Decides the random mix and every payload
    #[arg(long, default_value_t = 1)]
    pub(crate) seed: u64,
    /// Have one rank get one step of the random program wrong
    #[arg(long)]
    pub(crate) mistake: Option<mistake::Kind>,
    /// Repeat the cases for so long, each time with the next seed, and fail if memory grows
    #[arg(long, value_name = "SECONDS")]
    pub soak: Option<u64>,
    /// Groups or GROUP::CASE names; "standard" is every case that needn't be asked for
    #[arg(default_value = "standard")]
    pub(crate) cases: Vec<String>,
}

impl Options {
    /// For a brief run of a group that needs no scratch folder and expects no particular routes.
    pub fn brief(group: &str, seed: u64) -> Self {
        let words = ["conformance", "--routes=mixed", "--scratch=.", "--effort=brief", group];
        Self { seed, ..Self::parse_from(words) }
    }
}

/// The routes between different ranks.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Routes {
    Shm,
    Verbs,
    Mpi,
    /// Shared memory within a host, verbs between hosts
    Mixed,
    /// The same, but pairs without a queue pair take MPI
    Rationed,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Effort {
    Brief,
    Medium,
    Full,
}

pub struct Context<'w> {
    pub world: &'w World,
    pub options: &'w Options,
    pub me: usize,
    pub size: usize,
    /// The neighbours in a ring of all ranks. A lone rank is its own neighbour.
    pub next: usize,
    pub previous: usize,
    /// The highest rank, which is on another host than rank 0 if any is.
    pub last: usize,
    pattern: Cell<Pattern>,
}

impl<'w> Context<'w> {
    pub fn new(world: &'w World, options: &'w Options, case_number: usize) -> Self {
        let (me, size) = (world.rank(), world.size());
        Self {
            world,
            options,
            me,
            size,
            next: (me + 1) % size,
            previous: (me + size - 1) % size,
            last: size - 1,
            pattern: Cell::new(Pattern::new(options.seed).of(case_number)),
        }
    }

    /// A pattern that no memory holds yet. Ranks that call this in step get the same one.
    pub fn fresh_pattern(&self) -> Pattern {
        self.pattern.replace(self.pattern.get().of(usize::MAX))
    }

    pub fn by_effort<T>(&self, brief: T, medium: T, full: T) -> T {
        match self.options.effort {
            Effort::Brief => brief,
            Effort::Medium => medium,
            Effort::Full => full,
        }
    }

    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let me = self.me;
        (0..self.size).filter(move |&rank| rank != me)
    }
}
