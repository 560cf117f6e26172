//! Launches our own programs and reads their records.

use std::path::{Path, PathBuf};
use std::{env, fs};

use spmd_record::{Row, Sidecar};

use crate::Result;
use crate::figures::{Reading, Unit};
use crate::launcher::{Failure, LONG_LIMIT, Launcher, text_of, words};
use crate::peers::{OB1, SPIN};
use crate::perftest::{self, FEW_ROUNDS};
use crate::plan::{Heat, Layout, Memory, Program};

pub fn name(memory: Memory) -> String {
    format!("spmd {}", memory.name())
}

pub struct Ours {
    pub launcher: Launcher,
    pub programs: PathBuf,
    /// Where the ranks may write.
    pub record: PathBuf,
}

/// The start of the command of each rank.
fn environment(heat: &Heat) -> Vec<String> {
    words(&match heat.layout {
        Layout::Hosts => "env SPMD_TRANSPORT=verbs".into(),
        // Only two of them need a core.
        Layout::PairAmongMany => format!("env SPMD_TRANSPORT=shm SPMD_YIELD=off {OB1}"),
        _ if heat.is_over_mpi() => format!("env SPMD_TRANSPORT=mpi {OB1} {SPIN}"),
        // MPI only starts our job, and is quicker about it when it need not probe networks.
        _ => format!("env SPMD_TRANSPORT=shm {OB1}"),
    })
}

impl Ours {
    /// Runs the rows of `memory` on a build of the loops.
    pub fn run_loops(
        &self,
        heat: &Heat,
        memory: Memory,
        loops: &Path,
        name: &str,
    ) -> Result<Vec<Reading>, Failure> {
        let program = vec![text_of(loops), memory.name().into()];
        let command = [environment(heat), program, heat.loop_words(|row| row.memory == memory)].concat();
        let output = self.launcher.run(heat.layout, &command, LONG_LIMIT)?;
        Ok(output.lines().filter_map(|line| Reading::parse(name, line)).collect())
    }

    pub fn run_program(
        &self,
        heat: &Heat,
        memory: Memory,
        rounds: u64,
    ) -> Result<(Vec<Reading>, Sidecar), Failure> {
        let (output, rows, sidecar) = self.launch(heat, memory, rounds)?;
        let mut readings = Vec::from_iter(rows.iter().filter_map(|row| reading(heat, memory, row)));
        if heat.rows.iter().any(|row| row.operation == "packets") {
            let (few, ..) = self.launch(heat, memory, FEW_ROUNDS)?;
            let packets = perftest::packets_per_round(&sidecar, &(output + &few), rounds)?;
            readings.push(Reading::new(&name(memory), "packets", heat.rows[0].bytes, packets, Unit::Packets));
        }
        Ok((readings, sidecar))
    }

    fn launch(
        &self,
        heat: &Heat,
        memory: Memory,
        rounds: u64,
    ) -> Result<(String, Vec<Row>, Sidecar), Failure> {
        let sizes = heat.distinct(|row| row.bytes.to_string()).join(",");
        let data =
            format!("--sizes {sizes} --memory {}", if memory == Memory::Buffer { "buffer" } else { "heap" });
        let (program, arguments) = match heat.program {
            Program::Putget(_) => ("putget", format!("--iters {rounds} {data} --one-place")),
            Program::Testalign(_) => ("testalign", format!("{rounds} {sizes}")),
            _ => ("pingpong", format!("{rounds} {data}")),
        };
        let program = self.programs.join(program);
        if !program.exists() {
            return Err(format!("{} is missing. Build it with `make build`.", program.display()).into());
        }
        let mut command = environment(heat);
        if matches!(heat.program, Program::Packets(_)) {
            command.extend([text_of(&env::current_exe().map_err(|e| e.to_string())?), "count".into()]);
        }
        command.extend([text_of(&program), "--csv".into(), text_of(&self.record)]);
        command.extend(words(&arguments));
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
    if heat.layout == Layout::Hosts && !heat.rows.iter().any(|wanted| wanted.operation == row.operation) {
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
