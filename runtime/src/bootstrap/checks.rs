//! Whether these processes make one job at all.

use std::process::ExitCode;

use super::Session;

/// What launchers call the number of ranks and this process's place among them, innermost first.
const LAUNCHER_VARIABLES: [(&str, &str); 3] = [
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
];

/// A launcher that MPI can't talk to starts N jobs of one rank, each of which looks healthy.
pub fn launcher(session: &Session) -> Result<(), ExitCode> {
    let number = |name: &str| std::env::var(name).ok()?.parse::<usize>().ok();
    let launched =
        LAUNCHER_VARIABLES.iter().find_map(|(size, rank)| Some((size, number(size)?, number(rank))));
    let Some((variable, count @ 2.., place)) = launched.filter(|_| session.size == 1) else {
        return Ok(());
    };
    if place.is_some_and(|place| place > 0) {
        // The launcher may end the first process when another exits, before it has spoken.
        std::thread::sleep(std::time::Duration::from_secs(2));
        return Err(ExitCode::FAILURE);
    }
    let message = format!(
        "the launcher started {count} processes ({variable}), but each is a job of one rank. Use \
         the mpirun of {}, which this program was built with, or give srun the right --mpi option.",
        session.library()
    );
    session.agree(Err(message), 1)
}

/// Ranks of different builds would misread each other's packets.
pub fn same_build(session: &Session) -> Result<(), ExitCode> {
    let build = format!("spmd {} ({})", env!("CARGO_PKG_VERSION"), env!("SPMD_FINGERPRINT"));
    let leader = session.text_of_rank_zero(build.clone());
    let differs =
        || format!("this rank runs {build} but rank 0 runs {leader}. Install one build on all hosts.");
    session.agree(if build == leader { Ok(()) } else { Err(differs()) }, 1)
}
