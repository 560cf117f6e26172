//! Whether these processes make one job at all.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::Session;

/// For each launcher, innermost first: the variable with this process's rank, any with the number
/// of ranks, and whether it always comes with a way to start MPI. Slurm's are last, because under
/// mpirun they number the daemons.
pub const LAUNCHER_VARIABLES: [(&str, Option<&str>, bool); 6] = [
    ("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE"), true),
    ("PMI_RANK", Some("PMI_SIZE"), true),
    ("PMIX_RANK", None, true),
    ("PMI_ID", None, true),
    ("PALS_RANKID", None, false),
    ("SLURM_PROCID", Some("SLURM_STEP_NUM_TASKS"), false),
];

/// The MPI library that the build linked. Empty if that is not known.
const BUILT_WITH: &str = env!("SPMD_BUILD_LIBMPI");

/// A launcher that MPI can't talk to starts N jobs of one rank, each of which looks healthy. The
/// fault is the launcher's only if the library is the right one.
pub fn launcher(session: &Session) -> Result<(), ExitCode> {
    let number = |name: &str| std::env::var(name).ok()?.parse::<usize>().ok();
    let launched =
        LAUNCHER_VARIABLES.iter().find_map(|&(rank, size, _)| Some((size?, number(size?)?, number(rank))));
    let mix_up = other_library().map(|loaded| {
        format!(
            "this program was built with {BUILT_WITH} but has loaded {} ({}). Load the build's MPI \
             module, or put its library's folder first in LD_LIBRARY_PATH on every host",
            loaded.display(),
            session.library()
        )
    });
    let Some((variable, count @ 2.., place)) = launched.filter(|_| session.size == 1) else {
        // Where the build's library is not installed, another that works is no mistake.
        let avoidable = mix_up.filter(|_| Path::new(BUILT_WITH).exists());
        session.say_once(avoidable.map(|mix_up| format!("warning: {mix_up}.")));
        return Ok(());
    };
    if place.is_some_and(|place| place > 0) {
        // The launcher may end the first process when another exits, before it has spoken.
        std::thread::sleep(std::time::Duration::from_secs(2));
        return Err(ExitCode::FAILURE);
    }
    let symptom =
        format!("the launcher started {count} processes ({variable}), but each is a job of one rank");
    let message = match mix_up {
        Some(mix_up) => format!("{symptom}: {mix_up}, and use that MPI's launcher."),
        None => format!(
            "{symptom}. Use the mpirun of {}, which this program was built with, or give srun the \
             right --mpi option.",
            session.library()
        ),
    };
    session.agree(Err(message), 1)
}

/// The loaded MPI library, if it is not the build's. An update in the same folder counts as that.
fn other_library() -> Option<PathBuf> {
    let (built, loaded) = (Path::new(BUILT_WITH), loaded_library()?);
    // Hosts may mount one folder at different paths.
    let identity = |folder: &Path| folder.metadata().ok().map(|found| (found.dev(), found.ino()));
    (identity(built.parent()?) != identity(loaded.parent()?)).then_some(loaded)
}

fn loaded_library() -> Option<PathBuf> {
    // SAFETY: `Dl_info` is valid when zeroed, and `dladdr` accepts any address. The name that it
    // gives lives as long as the library, which is never unloaded.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        // A profiler may stand in for MPI_Init, but not for this.
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"PMPI_Init".as_ptr());
        (libc::dladdr(symbol, &mut info) != 0 && !info.dli_fname.is_null())
            .then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}

/// Ranks of different builds would misread each other's packets.
pub fn same_build(session: &Session) -> Result<(), ExitCode> {
    let build = format!("spmd {} ({})", env!("CARGO_PKG_VERSION"), env!("SPMD_FINGERPRINT"));
    let leader = session.text_of_rank_zero(build.clone());
    let differs =
        || format!("this rank runs {build} but rank 0 runs {leader}. Install one build on all hosts.");
    session.agree(if build == leader { Ok(()) } else { Err(differs()) }, 1)
}
