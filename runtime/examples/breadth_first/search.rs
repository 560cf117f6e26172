//! The graph, and the search through it.

use spmd::{Reduction, Result, World};

/// The vertices of a rank.
const BLOCK: usize = 1 << 16;
const DEGREE: usize = 8;
pub const UNSEEN: u32 = u32::MAX;

pub fn neighbours(vertex: usize, vertices: usize) -> [u32; DEGREE] {
    let scramble = |x: u64| (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    std::array::from_fn(|edge| {
        ((scramble(scramble((vertex * DEGREE + edge + 1) as u64)) >> 32) % vertices as u64) as u32
    })
}

pub fn block(world: &World) -> Vec<[u32; DEGREE]> {
    (0..BLOCK).map(|index| neighbours(world.rank() * BLOCK + index, world.size() * BLOCK)).collect()
}

pub fn search(world: &World, graph: &[[u32; DEGREE]]) -> Result<Vec<u32>> {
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
