//! Does work whose cost can be counted, and prints lines of `figure NAME VALUE` for the tests.

#![forbid(unsafe_code)]

mod instructions;
mod matching;
mod memory;
mod network;
mod operations;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use spmd_conformance::Options;

use crate::network::Traffic;
use crate::operations::Operation;

/// Measures what the runtime costs on the ranks of this job.
#[derive(Parser)]
enum Measurement {
    /// Repeats one operation between two ranks, for the NIC to count
    Repeat { operation: Operation, count: usize },
    /// Repeats a collective on any number of ranks, for the NIC to count
    Collective { name: String, bytes: usize, count: usize },
    /// Makes traffic for the NIC to count
    Network { traffic: Traffic, bytes: usize, count: usize },
    /// Counts the allocations of every operation between two ranks
    Allocations { count: usize },
    /// Runs every operation between two ranks, with marks for strace
    SystemCalls { count: usize },
    /// Calls the functions that callgrind counts, on two ranks
    Instructions { rounds: usize, scratch: PathBuf },
    /// Times receives while a third rank's messages wait
    Bystanders,
    /// Times few and many outstanding operations between two ranks
    Outstanding,
    /// Times wait_any on few and many receives
    Draining,
    /// Times a step in which one rank waits, after few and after many operations were in flight
    AfterBurst,
    /// Runs conformance cases, then measures the memory that the runtime has touched
    Footprint(Options),
    /// Measures the heap of an idle rank and of a region
    Idle,
    /// Measures the heap while all ranks send so many items to one slow rank
    Exchange { items: usize },
    /// Counts the verbs connections that rank 0 has after a barrier
    Connections,
}

fn figure(name: &str, value: impl std::fmt::Display) {
    println!("figure {name} {value}");
}

fn main() -> ExitCode {
    let measurement = Measurement::parse();
    let own_heap = memory::heap();
    spmd::run(|world| -> Result<(), Box<dyn Error>> {
        match &measurement {
            Measurement::Repeat { operation, count } => operations::repeat(world, *operation, *count)?,
            Measurement::Collective { name, bytes, count } => {
                operations::collective(world, name, *bytes, *count)?
            }
            Measurement::Network { traffic, bytes, count } => network::run(world, *traffic, *bytes, *count)?,
            Measurement::Allocations { count } => operations::count_allocations(world, *count)?,
            Measurement::SystemCalls { count } => operations::mark_for_strace(world, *count)?,
            Measurement::Instructions { rounds, scratch } => instructions::run(world, *rounds, scratch)?,
            Measurement::Bystanders => matching::bystanders(world)?,
            Measurement::Outstanding => matching::outstanding(world)?,
            Measurement::Draining => matching::draining(world)?,
            Measurement::AfterBurst => matching::after_burst(world)?,
            Measurement::Footprint(options) => memory::footprint(world, options, own_heap)?,
            Measurement::Exchange { items } => memory::exchange(world, *items)?,
            Measurement::Idle => memory::idle(world, own_heap)?,
            Measurement::Connections => memory::connections(world)?,
        }
        Ok(())
    })
}
