//! Heat in a square plate with one hot edge, by Jacobi iteration. Each rank has a band of rows and
//! swaps its outermost ones with its neighbours. Rank 0 checks the result against a serial solve.

#![forbid(unsafe_code)]

mod solver;

use std::error::Error;

use solver::{band, settle, solve};
use spmd::World;

#[global_allocator]
static HEAP: spmd::Heap = spmd::Heap::new();

/// Inner points along each side. A row has two more, on the boundary.
const SIDE: usize = 61;

fn jacobi(world: &World) -> Result<(), Box<dyn Error>> {
    if world.size() > SIDE {
        return Err(format!("there are only {SIDE} rows to share out").into());
    }
    let (width, mut plate) = (SIDE + 2, Vec::new());
    let (rows, iterations) =
        solve(band(world, SIDE), width, |grid, change| settle(world, grid, width, change))?;
    world.gatherv(0, &rows, &mut plate)?;
    if world.rank() == 0 {
        let centre = plate[SIDE / 2 * width + width / 2];
        assert!(
            (plate, iterations) == solve(0..SIDE, width, |_, change| Ok(change))?,
            "the serial result differs"
        );
        assert!((0.15..0.25).contains(&centre), "by symmetry the centre tends to a quarter, from below");
        println!("{iterations} iterations, centre {centre:.9}, the same as the serial result");
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    spmd::run(jacobi)
}

#[test]
fn gives_the_serial_result() {
    spmd::test(&[1, 2, 4], jacobi);
}
