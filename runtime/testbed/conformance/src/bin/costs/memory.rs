//! The runtime's memory, in bytes. The heap is Rust's alone: not MPI's, and not the NIC's driver's.

use std::alloc::System;
use std::error::Error;
use std::io;

use spmd::World;
use spmd_conformance::{Options, cases};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::figure;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

pub fn allocations() -> usize {
    let stats = ALLOCATOR.stats();
    stats.allocations + stats.reallocations
}

pub fn heap() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

/// Sums a field of smaps over the mappings of this rank's file and its neighbours'.
fn mapped(field: &str) -> io::Result<isize> {
    let (mut ours, mut total) = (false, 0);
    for line in std::fs::read_to_string("/proc/self/smaps")?.lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some(word) if !word.ends_with(':') => ours = line.contains("memfd:spmd"),
            Some(word) if ours && word == field => {
                total += words.next().unwrap_or_default().parse::<isize>().map_err(io::Error::other)? << 10;
            }
            _ => {}
        }
    }
    Ok(total)
}

/// The cases free their regions and buffers, so what stays resident is the runtime's.
pub fn footprint(world: &World, options: &Options, own_heap: isize) -> Result<(), Box<dyn Error>> {
    cases::run(world, options)?;
    let (heap, resident, share) = (heap() - own_heap, mapped("Rss:")?, mapped("Pss:")?);
    // No rank may unmap its pages before the others have measured their share.
    world.barrier()?;
    figure("heap", heap);
    figure("resident", resident);
    figure("share", share);
    Ok(())
}

pub fn idle(world: &World, own_heap: isize) -> spmd::Result<()> {
    let at_start = heap() - own_heap;
    // The first region pays for the connections and queues of its collectives.
    world.region::<u64>(1)?.free()?;
    let before = heap();
    let region = world.region::<u64>(1)?;
    let for_region = heap() - before;
    figure("idle", at_start);
    figure("region", for_region);
    region.free()
}

/// Rank 0 sends a word to each peer. The heap grows by kibibytes only for a new connection.
pub fn connections(world: &World) -> spmd::Result<()> {
    world.barrier()?;
    if world.rank() > 0 {
        // The second message keeps this rank from connecting to anyone while rank 0 measures.
        return (0..2).try_for_each(|tag| world.recv(None, tag, &mut [0u64]).map(drop));
    }
    for peer in 1..world.size() {
        let before = heap();
        world.send(peer, 0, &[0u64])?;
        let growth = heap() - before;
        figure("growth", growth);
    }
    (1..world.size()).try_for_each(|peer| world.send(peer, 1, &[0u64]))
}

pub fn exchange(world: &World, items: usize) -> spmd::Result<()> {
    let (before, peak) = (heap(), std::cell::Cell::new(0));
    let watch =
        |item: usize| item.is_multiple_of(1000).then(|| peak.set(peak.get().max(heap() - before))).is_some();
    world.exchange((0..items).inspect(|&item| _ = watch(item)).map(|item| (0, item)), |_, item, _| {
        if watch(item) {
            std::thread::sleep(std::time::Duration::from_micros(20));
        }
    })?;
    figure("peak", peak.get());
    Ok(())
}
