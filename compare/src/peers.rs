//! Finds the MPIs of this host, builds the C programs with each, and launches them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::Result;
use crate::figures::{Reading, Role};
use crate::launcher::{Failure, Launcher, text_of, words};
use crate::plan::{Heat, Layout, Program, Row};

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
    ("steps.h", include_str!("../peers/steps.h")),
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
enum Kind {
    Mpi,
    /// The same, told as the runtime tells it that a rank may have other threads.
    Funneled,
    Bare,
    Memcpy,
}

#[derive(Clone)]
pub struct Peer {
    pub name: &'static str,
    kind: Kind,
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
        let (macros, launcher) =
            match probe.and_then(|macros| Ok((macros, Launcher::new(mpirun, None, folder)?))) {
                Ok(found) => found,
                Err(why) if index < given.len() => return Err(format!("{why}\nCheck MPICC and --peer-mpi.")),
                Err(_) => continue,
            };
        let family = families.iter().find(|family| macros.contains(family.0));
        let Some(family) = missing.iter().position(|wanted| Some(wanted) == family) else { continue };
        // conda-forge's MPICH does not record where its library is.
        let library = Path::new(mpicc).ancestors().nth(2).filter(|prefix| prefix.starts_with(fetched));
        let rpath = library.map(|prefix| format!("-Wl,-rpath,{}/lib", prefix.display()));
        let mut add = |source: &str, entries: &[(&'static str, &'static str, Kind)]| {
            let arguments = words(&format!("-O2 -Wall -o {source}-{index} {source}.c"));
            compile(mpicc, folder, arguments.into_iter().chain(rpath.clone()).collect())?;
            let executable = folder.join(format!("{source}-{index}"));
            for &(name, settings, kind) in entries {
                let (executable, launcher) = (executable.clone(), launcher.clone());
                let is_our_mpi = index + 1 == given.len() && settings != UCX;
                peers.push(Peer { name, kind, executable, settings, launcher, is_our_mpi });
            }
            Result::<()>::Ok(())
        };
        let variants = missing.remove(family).2;
        let entries = variants.iter().map(|&(name, settings)| (name, settings, Kind::Mpi));
        add("loops", &Vec::from_iter(entries.chain([("funneled", variants[0].1, Kind::Funneled)])))?;
        // The bare loops are the same under any MPI, so the first builds them.
        if missing.len() + 1 == families.len() {
            add("bare", &[("bare", OB1, Kind::Bare), ("memcpy", OB1, Kind::Memcpy)])?;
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

/// Whether bare.c has the loop.
fn has_limit(row: &Row) -> bool {
    row.operation == "step_sendrecv" || (row.operation, row.bytes) == ("pingpong", 8)
}

impl Peer {
    pub fn role(&self) -> Role {
        if matches!(self.kind, Kind::Bare | Kind::Funneled) { Role::Limit } else { Role::Peer }
    }

    pub fn enters(&self, heat: &Heat) -> bool {
        match self.kind {
            Kind::Mpi => heat.has_mpi_peers() && (self.is_our_mpi || !heat.is_over_mpi()),
            Kind::Funneled => heat.has_mpi_peers() && self.is_our_mpi && heat.is_over_mpi(),
            Kind::Bare => heat.has_mpi_peers() && heat.rows.iter().any(has_limit) && !heat.is_over_mpi(),
            Kind::Memcpy => matches!(heat.program, Program::Testalign(_)),
        }
    }

    /// Returns the readings and, for an MPI, its version.
    pub fn run(&self, heat: &Heat, limit: Duration) -> Result<(Vec<Reading>, Option<String>), Failure> {
        let arguments = match heat.program {
            Program::Testalign(rounds) => words(&format!("memcpy {rounds} {}", heat.rows[0].bytes)),
            _ => heat.loop_words(|row| self.kind != Kind::Bare || has_limit(row)),
        };
        let waiting = if heat.layout == Layout::Oversubscribed { YIELD } else { SPIN };
        let level = if self.kind == Kind::Funneled { "COMPARE_FUNNELED=1" } else { "" };
        let environment = words(&format!("env {} {waiting} {level}", self.settings));
        let command = [environment, vec![text_of(&self.executable)], arguments].concat();
        let output = self.launcher.run(heat.layout, &command, limit)?;
        let readings = Vec::from_iter(output.lines().filter_map(|line| Reading::parse(self.name, line)));
        if readings.is_empty() {
            return Err(format!("it printed no figure:\n{output}").into());
        }
        let version = output.lines().find_map(|line| line.strip_prefix("version "));
        Ok((readings, version.filter(|_| self.kind == Kind::Mpi).map(|version| words(version).join(" "))))
    }
}
