//! Finds the MPIs of this host, builds the C programs with each, and launches them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::Result;
use crate::figures::{Reading, Role, Unit};
use crate::launcher::{Failure, Launcher, text_of, words};
use crate::plan::{Case, Heat, Layout, Test};

pub const OB1: &str = "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader";
const UCX: &str = "OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any UCX_TLS=sm,self \
                   OMPI_MCA_btl=self,vader";
/// MPICH reads the first with the ch3 device, and the second in recent versions of ch4.
const YIELD: &str =
    "MPIR_CVAR_POLLS_BEFORE_YIELD=1 MPIR_CVAR_ENABLE_HEAVY_YIELD=1 OMPI_MCA_mpi_yield_when_idle=1";
/// Open MPI would yield by itself if the allocation had fewer slots than cores.
pub const SPIN: &str = "OMPI_MCA_mpi_yield_when_idle=0";

const SOURCES: [(&str, &str); 6] = [
    ("applications.h", include_str!("../peers/applications.h")),
    ("loops.c", include_str!("../peers/loops.c")),
    ("timing.h", include_str!("../peers/timing.h")),
    ("mpi.c", include_str!("../peers/mpi.c")),
    ("bare.c", include_str!("../peers/bare.c")),
    ("probe.c", "#include <mpi.h>\n"),
];

/// Where Debian and Fedora put an MPI that is not the default.
const USUAL_MPIS: [(&str, &str); 4] = [
    ("mpicc.openmpi", "mpirun.openmpi"),
    ("mpicc.mpich", "mpirun.mpich"),
    ("/usr/lib64/openmpi/bin/mpicc", "/usr/lib64/openmpi/bin/mpirun"),
    ("/usr/lib64/mpich/bin/mpicc", "/usr/lib64/mpich/bin/mpirun"),
];

#[derive(Clone, Copy, PartialEq)]
enum Program {
    Mpi,
    Loops,
    CacheLine,
    Memcpy,
}

#[derive(Clone)]
pub struct Peer {
    pub name: &'static str,
    program: Program,
    executable: PathBuf,
    settings: &'static str,
    launcher: Launcher,
    /// The library that our programs were built with, and the settings that they run with.
    is_our_mpi: bool,
}

/// Takes the first MPI of each family from `given`, whose last is ours, then from the usual places, then from `fetched`.
pub fn find(
    given: &[(String, String)],
    fetched: &Path,
    folder: &Path,
    notes: &mut Vec<String>,
) -> Result<Vec<Peer>> {
    for (name, text) in SOURCES {
        fs::write(folder.join(name), text).map_err(|cause| format!("cannot write {name}: {cause}"))?;
    }
    // An MPI belongs to the first whose macro it has.
    let families = [
        (
            "#define OMPI_MAJOR_VERSION 5",
            "Open MPI 5",
            &[("Open MPI 5 ob1", OB1), ("Open MPI 5 UCX", UCX)][..],
        ),
        ("#define OPEN_MPI ", "Open MPI", &[("Open MPI ob1", OB1), ("Open MPI UCX", UCX)][..]),
        ("#define MPICH_VERSION \"5", "MPICH 5", &[("MPICH 5", "")][..]),
        ("#define MPICH_VERSION ", "MPICH", &[("MPICH", "")][..]),
    ];
    let (mut peers, mut missing) = (Vec::new(), Vec::from(families));
    let tools = ["openmpi", "mpich"]
        .map(|name| ["mpicc", "mpirun"].map(|tool| text_of(&fetched.join(name).join("bin").join(tool))));
    let candidates = given.iter().map(|(cc, run)| (cc.as_str(), run.as_str())).chain(USUAL_MPIS);
    let candidates = candidates.chain(tools.iter().map(|[cc, run]| (cc.as_str(), run.as_str())));
    for (index, (mpicc, mpirun)) in candidates.enumerate() {
        let probe = compile(mpicc, folder, words("-E -dM probe.c"));
        let (macros, launcher) = match probe.and_then(|macros| Ok((macros, Launcher::new(mpirun, None)?))) {
            Ok(found) => found,
            Err(why) if index < given.len() => return Err(format!("{why}\nCheck MPICC and --peer-mpi.")),
            Err(_) => continue,
        };
        let family = families.iter().find(|family| macros.contains(family.0));
        let Some(family) = missing.iter().position(|wanted| Some(wanted) == family) else { continue };
        // conda-forge's MPICH does not record where its library is.
        let library = Path::new(mpicc).ancestors().nth(2).filter(|prefix| prefix.starts_with(fetched));
        let rpath = library.map(|prefix| format!("-Wl,-rpath,{}/lib", prefix.display()));
        let mut add = |source: &str, entries: &[(&'static str, &'static str, Program)]| {
            let arguments = words(&format!("-O2 -Wall -o {source}-{index} {source}.c"));
            compile(mpicc, folder, arguments.into_iter().chain(rpath.clone()).collect())?;
            let executable = folder.join(format!("{source}-{index}"));
            for &(name, settings, program) in entries {
                let (executable, launcher) = (executable.clone(), launcher.clone());
                let is_our_mpi = index + 1 == given.len() && settings != UCX;
                peers.push(Peer { name, program, executable, settings, launcher, is_our_mpi });
            }
            Result::<()>::Ok(())
        };
        let variants = missing.remove(family).2;
        for (source, program) in [("mpi", Program::Mpi), ("loops", Program::Loops)] {
            add(source, &Vec::from_iter(variants.iter().map(|&(name, settings)| (name, settings, program))))?;
        }
        // The bare loops are the same under any MPI, so the first builds them.
        if missing.len() + 1 == families.len() {
            add("bare", &[("cache line", OB1, Program::CacheLine), ("memcpy", OB1, Program::Memcpy)])?;
        }
    }
    let missing = missing.iter().map(|family| family.1);
    notes
        .extend(missing.map(|name| format!("{name} was not found. Name it with `--peer-mpi MPICC,MPIRUN`.")));
    Ok(peers)
}

fn compile(mpicc: &str, folder: &Path, arguments: Vec<String>) -> Result<String> {
    let mut compiler = Command::new(mpicc);
    // conda-forge's wrappers ask for a compiler that they don't bring.
    compiler.envs(["OMPI_CC", "MPICH_CC"].map(|name| (name, crate::setting(name).unwrap_or("cc".into()))));
    let output = compiler.args(&arguments).current_dir(folder).output();
    let output = output.map_err(|cause| format!("cannot run {mpicc}: {cause}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(format!(
            "`{mpicc} {}` failed:\n{}",
            arguments.join(" "),
            String::from_utf8_lossy(&output.stderr)
        )),
    }
}

impl Peer {
    pub fn role(&self) -> Role {
        if self.program == Program::CacheLine { Role::Limit } else { Role::Peer }
    }

    pub fn enters(&self, heat: &Heat) -> bool {
        match self.program {
            Program::Mpi => {
                heat.layout != Layout::Hosts
                    && !matches!(heat.test, Test::Testalign | Test::Loops | Test::Netload)
            }
            Program::Loops => {
                matches!(heat.test, Test::Loops | Test::Netload) && (self.is_our_mpi || !heat.is_over_mpi())
            }
            Program::CacheLine => heat.goals.iter().any(|goal| goal.case == Case::Latency),
            Program::Memcpy => heat.test == Test::Testalign,
        }
    }

    /// Returns the readings and, for an MPI, its version.
    pub fn run(&self, heat: &Heat, limit: Duration) -> Result<(Vec<Reading>, Option<String>), Failure> {
        let (rounds, sizes) =
            (heat.rounds, String::from_iter(heat.sizes().iter().map(|bytes| format!(" {bytes}"))));
        let arguments = match self.program {
            Program::Mpi => format!("{:?} {rounds}{sizes}", heat.test).to_lowercase(),
            Program::Loops => format!("{rounds}{}", heat.loop_words()),
            Program::CacheLine => format!("line {rounds}{sizes}"),
            Program::Memcpy => format!("memcpy {rounds}{sizes}"),
        };
        let waiting = if heat.layout == Layout::Oversubscribed { YIELD } else { SPIN };
        let mut command = words(&format!("env {} {waiting}", self.settings));
        command.push(text_of(&self.executable));
        command.extend(words(&arguments));
        let output = self.launcher.run(heat.layout, &command, limit)?;
        let readings = Vec::from_iter(output.lines().filter_map(|line| reading(self.name, line)));
        if readings.is_empty() {
            return Err(format!("it printed no figure:\n{output}").into());
        }
        let version = output.lines().find_map(|line| line.strip_prefix("version "));
        let version = version.filter(|_| matches!(self.program, Program::Mpi | Program::Loops));
        Ok((readings, version.map(|version| words(version).join(" "))))
    }
}

/// From `figure OPERATION BYTES ALIGNMENT NANOSECONDS [VARIANT]`.
fn reading(peer: &str, line: &str) -> Option<Reading> {
    let mut cells = line.strip_prefix("figure ")?.split_whitespace();
    let (operation, bytes) = (cells.next()?, cells.next()?.parse().ok()?);
    let alignment = Some(cells.next()?.parse().ok()?).filter(|&alignment| alignment > 0);
    let ns = cells.next()?.parse().ok()?;
    let name = cells.next().map_or(peer.into(), |variant| format!("{peer}, {variant}"));
    Some(Reading { alignment, ..Reading::new(&name, operation, bytes, ns, Unit::Nanoseconds) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_figure_lines_are_read() {
        let put = Reading::new("MPI, shared", "put", 8, 20.5, Unit::Nanoseconds);
        assert_eq!(reading("MPI", "figure put 8 0 20.5 shared"), Some(put));
        assert_eq!(reading("MPI", "figure put_bulk 8 64 1 ").unwrap().alignment, Some(64));
        assert_eq!(reading("MPI", "figure put 8 0"), None);
        assert_eq!(reading("MPI", "UCX WARN put 8 0 1"), None);
    }
}
