//! The CSV rows, and on stdout a line for each round or the table of `--sweep`. The table never
//! uses a measure's word, which scripts search for.

use spmd_bench::{Bench, Measurement, Mismatch, Result};

use crate::args::Args;
use crate::function::Task;
use crate::meter::{Measure, Readings};
use crate::wire::{SERVER, Way};

pub const COLUMNS: &[&str] =
    &["place", "function", "entries", "cost", "cycles", "instructions", "cache_misses"];
const LINES_PER_PRINT: usize = 4096;

/// All methods are collective, although only the client has numbers.
pub struct Output<'a> {
    args: &'a Args,
    /// The row of the table so far.
    medians: Vec<(Way, f64)>,
}

impl<'a> Output<'a> {
    pub fn start(bench: &Bench, args: &'a Args) -> Result<Self> {
        if args.sweep {
            let unit = if args.measure == Measure::Time { "microseconds" } else { "count" };
            let names = String::from_iter(args.ways().iter().map(|way| format!(" {:>13}", way.name())));
            bench.print(&format!("# median {unit} per round, for operation/place"))?;
            bench.print(&format!("{:>10} {:>8}{names}  winner", "entries", "cost"))?;
        }
        Ok(Self { args, medians: Vec::new() })
    }

    pub fn record(
        &mut self,
        bench: &mut Bench,
        task: Task,
        way: Way,
        readings: Readings,
        mismatch: Option<Mismatch>,
    ) -> Result<()> {
        let verdict = bench.verdict(mismatch)?;
        let (timing, counts, values) = readings.summary(self.args.measure);
        bench.record(timing.map(|timing| {
            let measurement = Measurement::new(way.operation, task.moved_bytes(way.place), timing)
                .peer(SERVER)
                .verified(&verdict)
                .with("place", way.place)
                .with("function", task.function)
                .with("entries", task.entries)
                .with("cost", task.cost);
            counts.into_iter().fold(measurement, |row, (column, median)| row.with(column, median))
        }))?;
        if !self.args.sweep {
            return self.print_rounds(bench, &values);
        }
        self.medians.push((way, spmd_record::median(values).unwrap_or(f64::NAN)));
        if self.medians.len() == self.args.ways().len() {
            bench.print(&self.finish_row(task))?;
        }
        Ok(())
    }

    fn print_rounds(&self, bench: &Bench, values: &[f64]) -> Result<()> {
        (0..self.args.rounds as usize).step_by(LINES_PER_PRINT).try_for_each(|first| {
            let values = values.iter().skip(first).take(LINES_PER_PRINT);
            let lines = values.map(|&value| format!("{}: {}", self.args.measure, value as u64));
            bench.print(&Vec::from_iter(lines).join("\n"))
        })
    }

    fn finish_row(&mut self, task: Task) -> String {
        let decimals = if self.args.measure == Measure::Time { 3 } else { 0 };
        let cells =
            String::from_iter(self.medians.iter().map(|(_, median)| format!(" {median:>13.decimals$}")));
        let winner = self.medians.drain(..).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(way, _)| way.name());
        format!("{:>10} {:>8}{cells}  {}", task.entries, task.cost, winner.unwrap_or_default())
    }
}
