//! The iteration, and what the ranks tell each other in it.

use std::ops::Range;

use spmd::{Reduction, World};

const TOLERANCE: f64 = 1e-4;

/// The inner rows that this rank owns.
pub fn band(world: &World, side: usize) -> Range<usize> {
    world.rank() * side / world.size()..(world.rank() + 1) * side / world.size()
}

/// Iterates on `rows` and a halo row either side. `settle` refreshes the halos, and tells how far
/// any point of the whole plate has moved. Returns the rows and the iterations.
pub fn solve(
    rows: Range<usize>,
    width: usize,
    mut settle: impl FnMut(&mut [f64], f64) -> spmd::Result<f64>,
) -> spmd::Result<(Vec<f64>, usize)> {
    let mut grid = vec![0.0_f64; (rows.len() + 2) * width];
    grid[..width].fill(if rows.start == 0 { 1.0 } else { 0.0 });
    let (mut next, mut change, mut iterations) = (grid.clone(), f64::INFINITY, 0);
    while change > TOLERANCE {
        change = 0.0;
        for row in 1..=rows.len() {
            for at in row * width + 1..(row + 1) * width - 1 {
                next[at] = (grid[at - 1] + grid[at + 1] + grid[at - width] + grid[at + width]) / 4.0;
                change = change.max((next[at] - grid[at]).abs());
            }
        }
        std::mem::swap(&mut grid, &mut next);
        (change, iterations) = (settle(&mut grid, change)?, iterations + 1);
    }
    Ok((grid[width..grid.len() - width].to_vec(), iterations))
}

pub fn settle(world: &World, grid: &mut [f64], width: usize, change: f64) -> spmd::Result<f64> {
    let me = world.rank();
    let (top_halo, rest) = grid.split_at_mut(width);
    let (rows, bottom_halo) = rest.split_at_mut(rest.len() - width);
    world.scope(|scope| {
        if me > 0 {
            scope.send(me - 1, 0, &rows[..width]);
            scope.recv(me - 1, 0, top_halo);
        }
        if me + 1 < world.size() {
            scope.send(me + 1, 0, &rows[rows.len() - width..]);
            scope.recv(me + 1, 0, bottom_halo);
        }
        // The halos travel meanwhile.
        world.allreduce_one(Reduction::Max, change)
    })
}
