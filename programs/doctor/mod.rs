//! The work of `spmd-doctor`: facts about each host, what is wrong with them, and the report.

mod facts;
mod findings;
mod report;
#[cfg(test)]
mod tests;

use std::env;

use spmd::Config;

use self::facts::Host;
use crate::{Bench, Error, Result, console, team};

/// Collective: prints the report, and fails if any host has a problem.
pub fn examine(bench: &Bench) -> Result<()> {
    let (world, flags) = (bench.world(), &bench.flags);
    if flags.csv.is_some() || flags.label.is_some() {
        return Err(Error::Usage("writes no files, so takes no --csv or --label. Redirect stdout.".into()));
    }
    // As in any job, a rank without a device or a GID index of its own takes rank 0's.
    let own = (
        flags.device.clone().or_else(|| setting("SPMD_DEVICE")),
        flags.gid_index.or_else(|| setting("SPMD_GID_INDEX")?.parse().ok()),
    );
    let leader = team::decide(world, own.clone(), |mut all| all.swap_remove(0))?;
    let (device, gid_index) = (own.0.or(leader.0), own.1.or(leader.1));
    let mut config = Config::new();
    if let Some(device) = &device {
        config = config.device(device);
    }
    if let Some(index) = gid_index {
        config = config.gid_index(index);
    }
    let verbs = match flags.transport {
        Some(route) => matches!(route, crate::flags::Route::Verbs),
        None => setting("SPMD_TRANSPORT").is_some_and(|name| name == "verbs"),
    };
    let demanded = verbs || device.is_some() || gid_index.is_some();

    let name = world.host_of(world.rank()).unwrap_or_default();
    let mine = Host::this(name, bench.seat.binding.clone(), &config, demanded);
    team::settle(world, (world.host_ranks()[0], mine), |ranks| {
        let hosts = facts::by_host(ranks);
        let diagnoses = findings::diagnose(&hosts);
        console::print(&report::text(&diagnoses))?;
        let sick: Vec<_> = diagnoses.iter().filter(|d| d.has_problem()).map(|d| &*d.host.name).collect();
        match sick.is_empty() {
            true => Ok(()),
            false => Err(format!("there are problems on {}. The report has the remedies.", sick.join(","))),
        }
    })
}

fn setting(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}
