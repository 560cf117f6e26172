//! Is it faster to reduce data where it lies and move the result, or to move it and reduce it at
//! the client? After Georgia Tech's rdma-ubenchs.

#![forbid(unsafe_code)]

mod args;
mod function;
mod meter;
mod output;
mod wire;

use std::process::ExitCode;

use spmd::Shared;
use spmd_bench::memory::Memory;
use spmd_bench::{Bench, Error, Mismatch, Program, Result};

use crate::args::Args;
use crate::function::Task;
use crate::meter::{Meter, Readings};
use crate::output::Output;
use crate::wire::{CLIENT, Place, Way, Wire};

const WARM_UP_ROUNDS: u64 = 5;

fn main() -> ExitCode {
    spmd_bench::run(Program::new("offload", output::COLUMNS), offload)
}

fn offload(bench: &mut Bench, args: Args) -> Result<()> {
    bench.require_two_ranks()?;
    let (tasks, ways) = (args.tasks().map_err(Error::Usage)?, args.ways());
    // Old scripts take the numbers from every line that has this word.
    bench.keep_out_of_notes(args.measure.into());
    let largest = tasks.iter().map(Task::input_bytes).max().unwrap_or(0);
    let readings_bytes = u128::from(args.rounds) * Readings::BYTES_PER_ROUND;
    bench.require_memory(3 * largest as u128 + readings_bytes, "-i or --rounds")?;
    let meter = Meter::open(bench, args.measure)?;
    let (wire, mut private) = (Wire::new(bench, largest)?, bench.allocate(Memory::Heap, largest)?);
    let mut side = Side { wire, private: Shared::from_mut(&mut private), meter };

    bench.start(tasks.len() * ways.len())?;
    let mut output = Output::start(bench, &args)?;
    for task in tasks {
        for &way in &ways {
            let (readings, mismatch) = side.measure(bench, task, way, args.rounds)?;
            output.record(bench, task, way, readings, mismatch)?;
        }
    }
    Ok(())
}

/// One rank's side of the experiment.
struct Side<'a> {
    wire: Wire<'a>,
    /// The end of the function that does not travel: the server's input, or the client's output.
    private: Shared<'a, u8>,
    meter: Meter,
}

impl Side<'_> {
    /// Does `task` in one way. The client gets its readings, and the first wrong result.
    fn measure(
        &mut self,
        bench: &mut Bench,
        task: Task,
        way: Way,
        rounds: u64,
    ) -> Result<(Readings, Option<Mismatch>)> {
        let is_client = bench.world().rank() == CLIENT;
        self.wire.choose(way.operation, task.moved_bytes(way.place));
        match way.place {
            _ if is_client => task.erase(self.wire.payload()),
            Place::Server => task.fill_input(self.private),
            Place::Client => task.fill_input(self.wire.payload()),
        }

        let mut readings = Readings::new(rounds);
        let mut mismatch = None;
        let last = WARM_UP_ROUNDS + rounds;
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
        Ok((readings, mismatch.or(transfer)))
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
