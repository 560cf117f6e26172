//! Launches our own programs and reads their records.

use std::path::PathBuf;
use std::{env, fs};

use spmd_record::{Row, Sidecar};

use crate::Result;
use crate::figures::{Reading, Unit};
use crate::launcher::{Failure, LONG_LIMIT, Launcher, text_of, words};
use crate::peers::{OB1, SPIN};
use crate::perftest::{self, FEW_ROUNDS};
use crate::plan::{Heat, Layout, Memory, Test};

pub fn name(memory: Memory) -> String {
    format!("spmd {}", memory.name())
}

pub struct Ours {
    pub launcher: Launcher,
    pub programs: PathBuf,
    /// Where the ranks may write.
    pub record: PathBuf,
}

impl Ours {
    pub fn run(&self, heat: &Heat, memory: Memory) -> Result<(Vec<Reading>, Sidecar), Failure> {
        let (output, rows, sidecar) = self.launch(heat, memory, heat.rounds)?;
        let mut readings = Vec::from_iter(rows.iter().filter_map(|row| reading(heat, memory, row)));
        if heat.goals.iter().any(|goal| goal.operation == "packets") {
            let (few, ..) = self.launch(heat, memory, FEW_ROUNDS)?;
            let packets = perftest::packets_per_round(&sidecar, &(output + &few), heat.rounds)?;
            let bytes = heat.goals[0].bytes;
            readings.push(Reading::new(&name(memory), "packets", bytes, packets, Unit::Packets));
        }
        Ok((readings, sidecar))
    }

    fn launch(
        &self,
        heat: &Heat,
        memory: Memory,
        rounds: u64,
    ) -> Result<(String, Vec<Row>, Sidecar), Failure> {
        let sizes = Vec::from_iter(heat.sizes().iter().map(u64::to_string)).join(",");
        let data = format!("--sizes {sizes} --memory {}", memory.name());
        let (program, arguments) = match heat.test {
            Test::Pingpong | Test::Packets => ("pingpong", format!("{rounds} {data}")),
            Test::Touch => ("pingpong", format!("{rounds} {data} --touch")),
            Test::Putget => ("putget", format!("--iters {rounds} {data} --one-place")),
            Test::Testalign => ("testalign", format!("{rounds} {sizes}")),
            Test::Barrier => ("testbarrier", format!("--iters {rounds}")),
            Test::Broadcast => ("pipebcast", format!("--iters {rounds} --sizes {sizes} --topology auto")),
            Test::Netload => {
                ("netload", format!("--iters {rounds} {data} --operations {}", heat.goals[0].operation))
            }
            Test::Loops => ("loops", format!("{rounds}{}", heat.loop_words())),
        };
        let program = self.programs.join(program);
        if !program.exists() {
            return Err(format!("{} is missing. Build it with `make build`.", program.display()).into());
        }
        let (mut command, transport) = match heat.layout {
            Layout::Hosts => (Vec::new(), "verbs"),
            _ if heat.is_over_mpi() => (words(&format!("env {OB1} {SPIN}")), "mpi"),
            // MPI only starts our job, and is quicker about it when it need not probe networks.
            _ => (words(&format!("env {OB1}")), "shm"),
        };
        if heat.test == Test::Packets {
            command.extend([text_of(&env::current_exe().map_err(|e| e.to_string())?), "count".into()]);
        }
        command.extend([text_of(&program), "--csv".into(), text_of(&self.record)]);
        command.extend(words(&format!("--transport {transport} {arguments}")));
        let output = self.launcher.run(heat.layout, &command, LONG_LIMIT)?;

        let run = spmd_record::read(&self.record).map_err(|cause| cause.to_string())?;
        for file in [&self.record, &spmd_record::sidecar_path(&self.record)] {
            fs::remove_file(file).map_err(|cause| format!("cannot remove {}: {cause}", file.display()))?;
        }
        Ok((output, run.rows, run.sidecar.ok_or(format!("{} left no JSON file", program.display()))?))
    }
}

/// `None` for the rows that the heat does not ask for.
fn reading(heat: &Heat, memory: Memory, row: &Row) -> Option<Reading> {
    if heat.test != Test::Testalign && !heat.goals.iter().any(|goal| goal.operation == row.operation) {
        return None;
    }
    let (value, unit) = match &*row.operation {
        "put_nb" | "get_nb" => (row.bytes_per_s? / f64::from(1 << 20), Unit::MibPerSecond),
        _ => (row.mean_ns?, Unit::Nanoseconds),
    };
    let alignment = row.own.get("alignment").and_then(|text| text.parse().ok());
    Some(Reading {
        alignment,
        ..Reading::new(&name(memory), &row.operation, row.bytes.unwrap_or(0), value, unit)
    })
}
