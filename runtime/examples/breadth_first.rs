//! Finds how far each vertex of a random graph is from vertex 0. Each rank owns a block of vertices,
//! and for each level `exchange` carries the frontier's neighbours to their owners.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

use spmd::{Reduction, Result, World};

/// The vertices of a rank.
pub(crate) const BLOCK: usize = 1 << 16;
const DEGREE: usize = 8;
const UNSEEN: u32 = u32::MAX;

pub(crate) fn neighbours(vertex: usize, vertices: usize) -> [u32; DEGREE] {
    let scramble = |x: u64| (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    std::array::from_fn(|edge| {
        ((scramble(scramble((vertex * DEGREE + edge + 1) as u64)) >> 32) % vertices as u64) as u32
    })
}

pub(crate) fn block(world: &World) -> Vec<[u32; DEGREE]> {
    (0..BLOCK).map(|index| neighbours(world.rank() * BLOCK + index, world.size() * BLOCK)).collect()
}

pub(crate) fn search(world: &World, graph: &[[u32; DEGREE]]) -> Result<Vec<u32>> {
    let (mut levels, mut frontier, mut next) = (vec![UNSEEN; BLOCK], Vec::new(), Vec::new());
    if world.rank() == 0 {
        levels[0] = 0;
        frontier.push(0);
    }
    for level in 1.. {
        let reached = frontier.drain(..).flat_map(|index: u32| &graph[index as usize]);
        world.exchange(reached.map(|&vertex| (vertex as usize / BLOCK, vertex)), |_, vertex, _| {
            let index = vertex % BLOCK as u32;
            if levels[index as usize] == UNSEEN {
                levels[index as usize] = level;
                next.push(index);
            }
        })?;
        std::mem::swap(&mut frontier, &mut next);
        if world.allreduce_one(Reduction::Sum, frontier.len())? == 0 {
            break;
        }
    }
    Ok(levels)
}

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
