//! Is it faster to reduce data where it lies and move the result, or to move it and reduce it at
//! the client? After Georgia Tech's rdma-ubenchs.

#![forbid(unsafe_code)]

mod offload {
    pub mod args;
    pub mod function;
    pub mod meter;
    pub mod table;
    pub mod wire;
}

use std::process::ExitCode;

use offload::args::{Args, Place, Way};
use offload::function::Task;
use offload::meter::{Meter, Readings};
use offload::table;
use offload::wire::{CLIENT, SERVER, Wire};
use spmd::Shared;
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Error, Measurement, Mismatch, Program, Result};

const COLUMNS: &[&str] = &["place", "function", "entries", "cost", "cycles", "instructions", "cache_misses"];
const WARM_UP_ROUNDS: u64 = 5;
const LINES_PER_PRINT: usize = 4096;

fn main() -> ExitCode {
    spmd_bench::run(Program::new("offload", COLUMNS), offload)
}

fn offload(bench: &mut Bench, args: Args) -> Result<()> {
    bench.require_two_ranks()?;
    let (tasks, ways) = (args.tasks().map_err(Error::Usage)?, args.ways());
    // Old scripts take the numbers from every line that has this word.
    bench.keep_out_of_notes(args.measure.word());
    let largest = tasks.iter().map(Task::input_bytes).max().unwrap_or(0);
    let readings_bytes = u128::from(args.rounds) * Readings::BYTES_PER_ROUND;
    bench.require_memory(3 * largest as u128 + readings_bytes, "-i or --rounds")?;
    let meter = Meter::open(bench, args.measure)?;
    let (wire, mut private) = (Wire::new(bench, largest)?, bench.allocate(Memory::Heap, largest)?);
    let mut side = Side { wire, private: Shared::from_mut(&mut private), meter, rounds: args.rounds };

    bench.start(tasks.len() * ways.len())?;
    if args.sweep {
        bench.print(&table::header(args.measure, &ways))?;
    }
    for task in tasks {
        let mut medians = Vec::new();
        for &way in &ways {
            let values = side.measure(bench, task, way)?;
            if !args.sweep {
                print_rounds(bench, &args, &values)?;
            }
            medians.extend(table::median(values));
        }
        if args.sweep {
            bench.print(&table::row(task, args.measure, &ways, &medians))?;
        }
    }
    Ok(())
}

/// Only the client has `values`, but printing is collective.
fn print_rounds(bench: &Bench, args: &Args, values: &[f64]) -> Result<()> {
    (0..args.rounds as usize).step_by(LINES_PER_PRINT).try_for_each(|first| {
        let values = values.iter().skip(first).take(LINES_PER_PRINT);
        let lines = values.map(|&value| format!("{}: {}", args.measure.word(), value as u64));
        bench.print(&Vec::from_iter(lines).join("\n"))
    })
}

/// One rank's side of the experiment.
struct Side<'a> {
    wire: Wire<'a>,
    /// The end of the function that does not travel: the server's input, or the client's output.
    private: Shared<'a, u8>,
    meter: Meter,
    rounds: u64,
}

impl Side<'_> {
    /// Records one way of doing `task`. Returns the client's measure of each round.
    fn measure(&mut self, bench: &mut Bench, task: Task, way: Way) -> Result<Vec<f64>> {
        let is_client = bench.world().rank() == CLIENT;
        let bytes = task.moved_bytes(way.place);
        self.wire.choose(way.operation, bytes);
        match way.place {
            _ if is_client => task.erase(self.wire.payload()),
            Place::Server => task.fill_input(self.private),
            Place::Client => task.fill_input(self.wire.payload()),
        }

        let mut readings = Readings::new(self.rounds);
        let mut mismatch = None;
        let last = WARM_UP_ROUNDS + self.rounds;
        for round in 1..=last {
            if is_client {
                let keep = (round > WARM_UP_ROUNDS).then_some(&mut readings);
                mismatch = mismatch.or(self.ask(bench, task, way.place, round, keep)?);
            } else {
                self.serve(bench, task, way.place)?;
            }
            bench.show_progress(round as f64 / last as f64);
        }
        let transfer = self.wire.verify(bench)?;
        let verdict = bench.verdict(mismatch.or(transfer))?;

        let (timing, counts, values) = readings.summary(self.meter.measure);
        bench.record(timing.map(|timing| {
            let measurement = Measurement::new(way.operation, bytes, timing)
                .peer(SERVER)
                .verified(&verdict)
                .with("place", way.place)
                .with("function", task.function)
                .with("entries", task.entries)
                .with("cost", task.cost);
            counts.into_iter().fold(measurement, |row, (column, median)| row.with(column, median))
        }))?;
        Ok(values)
    }

    /// The client's round. The span ends with the result in hand; the check is outside it.
    fn ask(
        &mut self,
        bench: &Bench,
        task: Task,
        place: Place,
        round: u64,
        keep: Option<&mut Readings>,
    ) -> Result<Option<Mismatch>> {
        let (key, wire, output) = (task.key(round), &mut self.wire, self.private);
        let produced = self.meter.around(keep, || {
            wire.request(key)?;
            match place {
                Place::Server => Ok(task.output_bytes()),
                Place::Client => task.run(bench.world(), key, wire.payload(), output),
            }
        })?;
        let arrived = wire.payload();
        let result = if place == Place::Server { arrived } else { output };
        let mismatch = task.check(key, arrived, result.slice(..produced));
        task.erase(arrived);
        Ok(mismatch)
    }

    /// The server's round.
    fn serve(&mut self, bench: &Bench, task: Task, place: Place) -> spmd::Result<()> {
        let key = self.wire.await_request()?;
        if place == Place::Server {
            task.run(bench.world(), key, self.private, self.wire.payload())?;
        }
        task.stamp(key, self.wire.payload());
        self.wire.reply()
    }
}
