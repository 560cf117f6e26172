//! Finds how far each vertex of a random graph is from vertex 0. Each rank owns a block of vertices,
//! and for each level `exchange` carries the frontier's neighbours to their owners.

#![forbid(unsafe_code)]

mod search;

use std::collections::VecDeque;

use search::{UNSEEN, block, neighbours, search};
use spmd::{Result, World};

#[global_allocator]
static HEAP: spmd::Heap = spmd::Heap::new();

fn serial_search(vertices: usize) -> Vec<u32> {
    let (mut levels, mut queue) = (vec![UNSEEN; vertices], VecDeque::from([(0, 0)]));
    while let Some((vertex, level)) = queue.pop_front() {
        if levels[vertex] == UNSEEN {
            levels[vertex] = level;
            queue.extend(neighbours(vertex, vertices).map(|next| (next as usize, level + 1)));
        }
    }
    levels
}

fn breadth_first(world: &World) -> Result<()> {
    let mut levels = Vec::new();
    world.gatherv(0, &search(world, &block(world))?, &mut levels)?;
    if world.rank() == 0 {
        assert!(levels == serial_search(levels.len()), "the serial result differs");
        let reached = levels.iter().filter(|&&level| level != UNSEEN).count();
        println!("{reached} of {} vertices reached, the same as the serial result", levels.len());
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    spmd::run(breadth_first)
}

#[test]
fn gives_the_serial_result() {
    spmd::test(&[1, 2, 5], breadth_first);
}
