//! What a program does as a step of `launch/job`.

use std::env;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;

use spmd::World;

use crate::{Result, control};

/// The variable in which the job scripts name their folder.
pub const FOLDER: &str = "SPMD_JOB_FOLDER";

/// A file of the job, if there is a job.
pub fn file(name: &str) -> Option<PathBuf> {
    env::var_os(FOLDER).map(|folder| PathBuf::from(folder).join(name))
}

/// Collective: checks that the ranks run where the job meant them to, since a launcher may ignore it.
pub(crate) fn join(world: &World) -> Result<()> {
    world.on_silence(note_silence);
    let wanted = env::var("SPMD_RANKS_PER_HOST").ok().filter(|count| !count.is_empty());
    control::settle(world, world.host_ranks().len(), |counts| {
        if let Some(plan) = file("plan.txt").filter(|plan| !plan.exists()) {
            return Err(format!(
                "{} does not share the job's folder: it has no {}. Set RESULTS in launch/site.sh to a folder \
                 that all nodes share.",
                control::name(world, 0),
                plan.display()
            ));
        }
        let Some(wanted) = wanted else { return Ok(()) };
        let Some(rank) = counts.iter().position(|count| count.to_string() != wanted.trim()) else {
            return Ok(());
        };
        Err(format!(
            "the launcher put {} rank(s) on {}, but SPMD_RANKS_PER_HOST asks for {wanted}. Check its \
             placement flags, and that no two of the hosts' names are one machine.",
            counts[rank],
            world.host_of(rank).unwrap_or_default()
        ))
    })
}

fn note_silence(host: &str) {
    let list =
        file("silent.txt").and_then(|path| OpenOptions::new().create(true).append(true).open(path).ok());
    // The step fails whether or not this works, and its log names the host.
    let _ = list.map(|mut list| list.write_all(format!("{host}\n").as_bytes()));
}
