//! `make compare`: our programs and their peers, interleaved, and a table of the ratios.

#![forbid(unsafe_code)]

mod checkout;
mod contest;
mod figures;
mod launcher;
mod ours;
mod peers;
mod perftest;
mod plan;
mod rank;
mod results;
mod table;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Instant, SystemTime};
use std::{env, fs};

use clap::Parser;

use crate::contest::{Contest, Field};
use crate::figures::Role;
use crate::launcher::{LONG_LIMIT, Launcher, words};
use crate::ours::Ours;
use crate::plan::{Case, Layout, Program};

type Result<T, E = String> = std::result::Result<T, E>;

const SOFTROCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../launch/softroce");

/// Runs the spmd benchmarks side by side with Open MPI, MPICH and perftest.
///
/// SPMD_MPIRUN and MPICC name the MPI that the programs were built with. The verbs cases need an RDMA
/// device and two hosts that share this program's folder.
#[derive(Parser)]
#[command(disable_help_subcommand = true)]
struct Args {
    /// Launches of each contestant
    #[arg(long, value_name = "N", default_value = "7")]
    launches: NonZeroUsize,
    /// These cases in place of all
    #[arg(long, value_name = "CASE,...", value_delimiter = ',')]
    only: Vec<Case>,
    /// The folder for the results [default: a new one in $SPMD_RESULTS or results/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run only the verbs cases, on two emulated hosts
    #[arg(long)]
    softroce: bool,
    /// An Open MPI or MPICH to compare with, in place of the one that is found
    #[arg(long, value_name = "MPICC,MPIRUN", value_parser = mpi)]
    peer_mpi: Vec<(String, String)>,
    /// Another checkout of spmd, on whose runtime our loops also run
    #[arg(long, value_name = "DIR")]
    checkout: Option<PathBuf>,
    /// Leave out the MPIs
    #[arg(long, requires = "checkout")]
    no_peers: bool,
    /// The folder of our programs [default: that of this program]
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
    #[command(subcommand)]
    duty: Option<rank::Duty>,
}

fn mpi(text: &str) -> Result<(String, String), &'static str> {
    let (mpicc, mpirun) = text.split_once(',').ok_or("expected a compiler, a comma and a launcher")?;
    Ok((mpicc.into(), mpirun.into()))
}

fn main() -> ExitCode {
    let mut args = Args::parse();
    let outcome = match args.duty.take() {
        Some(duty) => rank::perform(duty),
        None => compare(args),
    };
    outcome.map_or_else(
        |why| {
            eprintln!("spmd-compare: {why}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn compare(args: Args) -> Result<()> {
    let mut heats = plan::heats(&args.only, args.softroce);
    if heats.is_empty() {
        return Err("--softroce runs only the verbs cases, and --only names none of them".into());
    }
    let this = env::current_exe().map_err(|cause| format!("cannot find this program: {cause}"))?;
    let home = this.parent().unwrap_or(Path::new("."));
    // The ranks may run on other hosts, which see this program's folder but not our /tmp.
    let shared = match (args.softroce, setting("SPMD_SOFTROCE")) {
        (false, _) => home.into(),
        (true, Some(guests)) => Path::new(&guests).join("shared"),
        (true, None) => {
            let cause = Command::new(SOFTROCE).arg("--host").arg(&this).args(env::args_os().skip(1)).exec();
            return Err(format!("cannot run {SOFTROCE}: {cause}"));
        }
    };
    let scratch = tempfile::Builder::new().prefix("compare-").tempdir_in(shared);
    let scratch = scratch.map_err(|cause| format!("cannot make a scratch folder: {cause}"))?;

    let mpirun = setting("SPMD_MPIRUN").unwrap_or("mpirun".into());
    let launcher = Launcher::new(&mpirun, args.softroce.then(|| SOFTROCE.into()), scratch.path());
    let ours = Ours {
        launcher: launcher.map_err(|why| format!("{why}. Name the launcher in SPMD_MPIRUN."))?,
        programs: std::path::absolute(args.programs.as_deref().unwrap_or(home)).map_err(|e| e.to_string())?,
        record: scratch.path().join("run.csv"),
    };
    let mut contest = Contest::default();
    let on_verbs = |heat: &plan::Heat| heat.layout == Layout::Hosts;
    if !args.softroce
        && heats.iter().any(on_verbs)
        && let Some(why) = why_no_verbs(&ours.launcher)
    {
        let note = format!("The verbs cases did not run: {why}. `--softroce` runs them on emulated hosts.");
        heats.retain(|heat| !on_verbs(heat));
        if heats.is_empty() {
            return Err(note);
        }
        contest.notes.push(note);
    }
    let mut peers = Vec::new();
    if !(args.no_peers || heats.iter().all(on_verbs)) {
        let mut mpis = args.peer_mpi;
        mpis.push((setting("MPICC").unwrap_or("mpicc".into()), mpirun));
        peers = peers::find(&mpis, &home.with_file_name("peers"), scratch.path(), &mut contest.notes)?;
    }
    let mut checkouts = Vec::new();
    if heats.iter().any(|heat| heat.program == Program::Loops) {
        let other = args.checkout.map(|folder| (Role::Checkout, "other-loops", folder));
        for (role, name, folder) in
            [(Role::Ours, "loops", checkout::THIS_CHECKOUT.into())].into_iter().chain(other)
        {
            let built = checkout::build(&folder, name, &home.with_file_name("compare"))?;
            let whose = if role == Role::Ours { "spmd" } else { "the other checkout" };
            contest.versions.insert(format!("{whose} at {}", built.commit));
            checkouts.push((role, built));
        }
    }
    let perftest = perftest::version();
    if heats.iter().any(on_verbs) {
        contest.versions.extend(perftest.clone());
        contest.notes.extend(perftest.is_none().then(|| "perftest was not found.".into()));
    }
    contest.notes.iter().for_each(|note| eprintln!("{note}"));
    let out = results_folder(args.out)?;

    let field = Field { ours, checkouts, peers, has_perftest: perftest.is_some() };
    let launches = args.launches.get();
    let started = Instant::now();
    for launch in 0..launches {
        for heat in &heats {
            eprintln!(
                "[{:5.1} s] launch {} of {launches}: {}",
                started.elapsed().as_secs_f64(),
                launch + 1,
                heat.name
            );
            contest.run(heat, launch, &field)?;
            // So that an interrupted run keeps what it has measured.
            results::write(&out, &results::report(&heats, &contest, launch + 1), &contest)?;
        }
    }
    print!("{}", results::report(&heats, &contest, launches));
    eprintln!("\nThe results are in {}, after {} s.", out.display(), started.elapsed().as_secs());
    Ok(())
}

fn why_no_verbs(launcher: &Launcher) -> Option<&'static str> {
    if !fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some()) {
        return Some("this host has no RDMA device");
    }
    let names = launcher.run(Layout::Hosts, &words("uname -n"), LONG_LIMIT).unwrap_or_default();
    (BTreeSet::from_iter(names.lines()).len() < 2).then_some("the launcher did not reach two hosts")
}

/// Made before the first launch, so that a bad `--out` wastes no run.
fn results_folder(given: Option<PathBuf>) -> Result<PathBuf> {
    let folder = given.unwrap_or_else(|| {
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Path::new(&setting("SPMD_RESULTS").unwrap_or("results".into())).join(format!("compare-{seconds}"))
    });
    if folder.join(results::TABLE).exists() {
        return Err(format!(
            "{} already holds a comparison. Remove it, or give another --out.",
            folder.display()
        ));
    }
    let writable = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
    writable
        .map_err(|cause| format!("cannot write in {}: {cause}. Give another --out.", folder.display()))?;
    Ok(folder)
}
