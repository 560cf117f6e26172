//! Solves two systems at once by conjugate gradients, each on a team of half the ranks. The dot
//! products use `exact_sum`, so a solution has the same bits on any number of ranks.

#![forbid(unsafe_code)]

use spmd::{Result, Team, World};

#[global_allocator]
static HEAP: spmd::Heap = spmd::Heap::new();

const UNKNOWNS: usize = 300;
const TOLERANCE: f64 = 1e-10;

/// Row `row` of a symmetric, diagonally dominant matrix, times `vector`.
fn multiply(row: usize, vector: &[f64]) -> f64 {
    let entry = |column: usize| if column == row { 20.0 } else { 1.0 / (1 + row.abs_diff(column)) as f64 };
    vector.iter().enumerate().map(|(column, value)| entry(column) * value).sum()
}

fn dot(team: &Team, first: &[f64], second: &[f64]) -> Result<f64> {
    team.exact_sum(&Vec::from_iter(first.iter().zip(second).map(|(a, b)| a * b)))
}

/// Each rank works on a band of rows, and all get the whole solution.
fn solve(team: &Team, right: &[f64]) -> Result<Vec<f64>> {
    let rows = team.rank() * UNKNOWNS / team.size()..(team.rank() + 1) * UNKNOWNS / team.size();
    let (mut solution, mut residual, mut whole) =
        (vec![0.0; rows.len()], right[rows.clone()].to_vec(), Vec::new());
    let (mut direction, mut norm) = (residual.clone(), dot(team, &residual, &residual)?);
    while norm.sqrt() > TOLERANCE {
        team.allgatherv(&direction, &mut whole)?;
        let image = Vec::from_iter(rows.clone().map(|row| multiply(row, &whole)));
        let step = norm / dot(team, &direction, &image)?;
        solution.iter_mut().zip(&direction).for_each(|(x, d)| *x += step * d);
        residual.iter_mut().zip(&image).for_each(|(r, i)| *r -= step * i);
        let previous = std::mem::replace(&mut norm, dot(team, &residual, &residual)?);
        direction.iter_mut().zip(&residual).for_each(|(d, r)| *d = r + norm / previous * *d);
    }
    team.allgatherv(&solution, &mut whole)?;
    Ok(whole)
}

fn conjugate_gradient(world: &World) -> Result<()> {
    let system = world.rank() % 2;
    let (team, alone) = (world.split(system, 0)?, world.split(world.rank(), 0)?);
    let right = Vec::from_iter((0..UNKNOWNS).map(|row| ((row + system) as f64).sin()));
    let solution = solve(&team, &right)?;
    if team.rank() == 0 {
        assert!(solution == solve(&alone, &right)?, "the serial result differs");
        assert!((0..UNKNOWNS).all(|row| (multiply(row, &solution) - right[row]).abs() < 10.0 * TOLERANCE));
        println!(
            "system {system} on {} rank(s): x[1] = {:e}, the same as the serial result",
            team.size(),
            solution[1]
        );
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    spmd::run(conjugate_gradient)
}

#[test]
fn gives_the_same_bits_on_any_number_of_ranks() {
    spmd::test(&[1, 4, 7], conjugate_gradient);
}
