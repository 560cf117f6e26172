//! Says of each host whether it is ready for the benchmarks, and how to mend it if not.

#![forbid(unsafe_code)]

mod facts;
mod findings;
mod pcie;
mod report;
#[cfg(test)]
mod tests;

use std::env;
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use spmd::Config;
use spmd_bench::flags::Route;
use spmd_bench::{Bench, Error, Program, Result, control, nodes};

use crate::facts::Host;

const PROGRAM: Program = Program::new("spmd-doctor", &[]).diagnostic();

/// Shows each host's CPUs, RDMA ports and limits, and what is wrong with them. Runs alone or under mpirun.
#[derive(clap::Parser)]
struct Args {
    /// Also write the findings to this file, which must not exist
    #[arg(long, value_name = "PATH")]
    json: Option<PathBuf>,
}

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, |bench, args| examine(bench, args))
}

/// Collective: prints the report, and fails if any host has a problem.
fn examine(bench: &Bench, args: Args) -> Result<()> {
    let (world, (flags, binding)) = (bench.world(), bench.setup());
    if flags.csv.is_some() || flags.label.is_some() {
        return Err(Error::Usage("writes no files, so takes no --csv or --label. Redirect stdout.".into()));
    }
    // As in any job, a rank without a device or a GID index of its own takes rank 0's.
    let own = (
        flags.device.clone().or_else(|| setting("SPMD_DEVICE")),
        flags.gid_index.or_else(|| setting("SPMD_GID_INDEX")?.parse().ok()),
    );
    let leader = control::broadcast(world, own.clone())?;
    let (device, gid_index) = (own.0.or(leader.0), own.1.or(leader.1));
    let mut config = Config::new();
    if let Some(device) = &device {
        config = config.device(device);
    }
    if let Some(index) = gid_index {
        config = config.gid_index(index);
    }
    let verbs = match flags.transport {
        Some(route) => route == Route::Verbs,
        None => setting("SPMD_TRANSPORT").is_some_and(|name| name == "verbs"),
    };
    let demanded = verbs || device.is_some() || gid_index.is_some();

    let mine = Host::this(control::host(world), binding.clone(), &config, demanded);
    let hosts = facts::by_host(control::gather(world, (world.host_ranks()[0], mine))?);
    let diagnoses = findings::diagnose(&hosts);
    bench.print(&report::text(&diagnoses))?;
    let nodes = nodes::names(world)?;
    let write = |path: &PathBuf| {
        let examinations = Vec::from_iter(diagnoses.iter().map(|diagnosis| diagnosis.examination(&nodes)));
        let written =
            File::create_new(path).and_then(|file| Ok(serde_json::to_writer_pretty(file, &examinations)?));
        written
            .map_err(|cause| format!("cannot write {}: {cause}. Give --json another path.", path.display()))
    };
    control::decide(world, (), |_| args.json.iter().try_for_each(write))?.map_err(Error::Failed)?;
    let faulty =
        Vec::from_iter(diagnoses.iter().filter(|d| d.has_problem()).map(|d| &*d.host.name)).join(",");
    match control::broadcast(world, diagnoses.iter().any(|diagnosis| diagnosis.has_problem()))? {
        true => Err(Error::Failed(format!("there are problems on {faulty}. The report has the remedies."))),
        false => Ok(()),
    }
}

fn setting(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}
