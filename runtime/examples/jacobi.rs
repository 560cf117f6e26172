//! Heat in a square plate with one hot edge, by Jacobi iteration. Each rank has a band of rows and
//! swaps its outermost ones with its neighbours. Rank 0 checks the result against a serial solve.

#![forbid(unsafe_code)]

use std::error::Error;
use std::ops::Range;
use std::process::ExitCode;

use spmd::{Reduction, World};

/// Inner points along each side.
const SIDE: usize = 61;
/// A row with its two boundary points.
const WIDTH: usize = SIDE + 2;
const TOLERANCE: f64 = 1e-4;

/// The inner rows that `rank` owns.
fn band(rank: usize, size: usize) -> Range<usize> {
    rank * SIDE / size..(rank + 1) * SIDE / size
}

/// Iterates on `rows` and a halo row either side, until `settle` says that no point of the whole
/// plate moved by much. `settle` also refreshes the halos. Returns the rows and the iterations.
fn solve(
    rows: Range<usize>,
    mut settle: impl FnMut(&mut [f64], f64) -> spmd::Result<f64>,
) -> spmd::Result<(Vec<f64>, usize)> {
    let mut grid = vec![0.0_f64; (rows.len() + 2) * WIDTH];
    if rows.start == 0 {
        grid[..WIDTH].fill(1.0);
    }
    let (mut next, inner) = (grid.clone(), WIDTH..grid.len() - WIDTH);
    let (mut change, mut iterations) = (f64::INFINITY, 0);
    while change > TOLERANCE {
        let mut largest: f64 = 0.0;
        for at in inner.clone().filter(|at| (1..=SIDE).contains(&(at % WIDTH))) {
            next[at] = (grid[at - 1] + grid[at + 1] + grid[at - WIDTH] + grid[at + WIDTH]) / 4.0;
            largest = largest.max((next[at] - grid[at]).abs());
        }
        std::mem::swap(&mut grid, &mut next);
        change = settle(&mut grid, largest)?;
        iterations += 1;
    }
    Ok((grid[inner].to_vec(), iterations))
}

fn exchange_halos(world: &World, grid: &mut [f64]) -> spmd::Result<()> {
    let me = world.rank();
    let (top_halo, rest) = grid.split_at_mut(WIDTH);
    let (rows, bottom_halo) = rest.split_at_mut(rest.len() - WIDTH);
    world.scope(|scope| {
        if me > 0 {
            scope.recv(me - 1, 0, top_halo);
            scope.send(me - 1, 0, &rows[..WIDTH]);
        }
        if me + 1 < world.size() {
            scope.recv(me + 1, 0, bottom_halo);
            scope.send(me + 1, 0, &rows[rows.len() - WIDTH..]);
        }
        Ok(())
    })
}

fn jacobi(world: &World) -> Result<(), Box<dyn Error>> {
    if world.size() > SIDE {
        return Err(format!("there are only {SIDE} rows to share out").into());
    }
    let mine = band(world.rank(), world.size());
    let (rows, iterations) = solve(mine.clone(), |grid, largest| {
        exchange_halos(world, grid)?;
        let mut change = [largest];
        world.allreduce(Reduction::Max, &mut change)?;
        Ok(change[0])
    })?;

    let plate = world.region::<f64>(SIDE * WIDTH)?;
    world.put(plate.at(0).slice(mine.start * WIDTH..), &rows)?;
    world.barrier()?;

    if world.rank() == 0 {
        let mut parallel = vec![0.0; plate.len()];
        plate.local().read(&mut parallel);
        let centre = parallel[SIDE / 2 * WIDTH + WIDTH / 2];
        if (parallel, iterations) != solve(0..SIDE, |_, largest| Ok(largest))? {
            return Err("the result differs from the serial one".into());
        }
        println!("{iterations} iterations, centre {centre:.9}, the same as the serial result");
    }
    Ok(())
}

fn main() -> ExitCode {
    spmd::run(jacobi)
}
