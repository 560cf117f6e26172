//! From `main` to the experiment, and from its result to an exit code.

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use spmd::diagnostics::LAUNCHER_VARIABLES;
use spmd::{Config, Transport, World};

use crate::flags::{self, Notice};
use crate::signals::SignalHandlers;
use crate::{Bench, Error, Result, build_info, console, control, job};

/// What the shared code must know about a program.
#[derive(Clone, Copy)]
pub struct Program {
    pub(crate) name: &'static str,
    pub(crate) columns: &'static [&'static str],
    pub(crate) measured: &'static [&'static str],
    pub(crate) usage_code: u8,
    pub(crate) single_dash_flags: &'static [&'static str],
    pub(crate) diagnostic: bool,
}

impl Program {
    /// A program whose own CSV columns are `columns`.
    pub const fn new(name: &'static str, columns: &'static [&'static str]) -> Self {
        Self { name, columns, measured: &[], usage_code: 2, single_dash_flags: &[], diagnostic: false }
    }

    /// Adds a column `measured_NAME` for each name, which
    /// [`Measurement::measured`](crate::Measurement::measured) fills.
    pub const fn measuring(mut self, names: &'static [&'static str]) -> Self {
        self.measured = names;
        self
    }

    /// A program that writes no files, and talks over MPI so as to start whatever else is broken.
    #[doc(hidden)] // Not API: only for spmd-doctor.
    pub const fn diagnostic(mut self) -> Self {
        self.diagnostic = true;
        self
    }

    /// The exit code of a usage error, where an original has another than 2.
    #[doc(hidden)] // Not API: only for imitating an original.
    pub const fn usage_code(mut self, code: u8) -> Self {
        self.usage_code = code;
        self
    }

    /// Long flags that an original spells with one dash, such as `-in`.
    #[doc(hidden)] // Not API: only for imitating an original.
    pub const fn single_dash_flags(mut self, flags: &'static [&'static str]) -> Self {
        self.single_dash_flags = flags;
        self
    }
}

/// Parses the command line into the common flags and `A`, starts the job and runs `experiment` on
/// every rank.
pub fn run<A: Parser>(program: Program, experiment: impl FnOnce(&mut Bench, A) -> Result<()>) -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let parsed = flags::parse::<A>(&program, &arguments);
    let launcher =
        LAUNCHER_VARIABLES.iter().find_map(|&(rank, _, has_mpi)| Some((env::var_os(rank)?, has_mpi)));
    let config = match &parsed {
        Ok((flags, _)) if program.diagnostic => flags.config().transport(Transport::Mpi),
        Ok((flags, _)) => flags.config(),
        // Even a usage error starts the job: a launcher kills all ranks when the first one fails,
        // and rank 0 might not have spoken yet.
        Err(_) if matches!(launcher, Some((_, true))) => Config::new().transport(Transport::Mpi),
        // Otherwise there is no need for MPI, which a login node may be unable to start.
        Err(notice) => {
            let prints = launcher.is_none_or(|(rank, _)| rank == "0");
            let outcome = show(notice, prints);
            return exit_code(&program, outcome, prints).unwrap_or(ExitCode::FAILURE);
        }
    };

    spmd::run_with(config, |world| {
        let _handlers = SignalHandlers::new(world, program.name);
        let prints = world.rank() == 0;
        let outcome = check_ranks_agree(world, &program, &arguments).and_then(|()| {
            let (flags, own_arguments) = match parsed {
                Ok(parsed) => parsed,
                Err(notice) => return show(&notice, prints),
            };
            job::join(world)?;
            let mut bench = Bench::new(world, program, flags)?;
            experiment(&mut bench, own_arguments)?;
            bench.finish()
        });
        exit_code(&program, outcome, prints)
    })
}

fn show(notice: &Notice, prints: bool) -> Result<()> {
    match notice {
        Notice::Requested(text) if prints => console::print(text).map_err(Error::Failed),
        Notice::Requested(_) => Ok(()),
        Notice::Complaint(text) => Err(Error::Usage(text.clone())),
    }
}

/// Passes on only the errors that must abort the job.
fn exit_code(program: &Program, outcome: Result<()>, prints: bool) -> Result<ExitCode> {
    let (message, code) = match outcome {
        Ok(()) => return Ok(ExitCode::SUCCESS),
        Err(Error::Usage(message)) => (message, program.usage_code),
        Err(Error::Failed(message)) => (message, 1),
        Err(Error::NotJudged(message)) => (message, 3),
        Err(local) => return Err(local),
    };
    if prints {
        console::note(program.name, message);
    }
    Ok(ExitCode::from(code))
}

/// Ranks with different builds or arguments would wait for each other's messages for ever.
fn check_ranks_agree(world: &World, program: &Program, arguments: &[OsString]) -> Result<()> {
    let name = |rank| control::name(world, rank);
    if let Some((first, rank, other)) = control::decide(world, build_info::description(), odd_one)? {
        return Err(Error::Failed(format!(
            "the ranks run different builds: {} has {first}, but {} has {other}. \
             Install the same build on every host.",
            name(0),
            name(rank),
        )));
    }
    let mut command = vec![program.name.to_string()];
    command.extend(arguments.iter().map(|argument| argument.to_string_lossy().into_owned()));
    let Some((first, rank, other)) = control::decide(world, command, odd_one)? else { return Ok(()) };
    let (first, other) = (first.join(" "), other.join(" "));
    Err(Error::Usage(format!(
        "the ranks were given different arguments: {} runs `{first}`, but {} runs `{other}`. \
         Give all ranks the same; SPMD_DEVICE and SPMD_GID_INDEX may differ by host.",
        name(0),
        name(rank),
    )))
}

/// Rank 0's value, and the first rank with another, and that one.
fn odd_one<T: Clone + PartialEq>(all: Vec<T>) -> Option<(T, usize, T)> {
    let rank = all.iter().position(|other| *other != all[0])?;
    Some((all[0].clone(), rank, all[rank].clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rank_with_another_build_is_named() {
        assert_eq!(odd_one(vec!["abc", "abc"]), None);
        assert_eq!(odd_one(vec!["abc", "abc", "def", "ghi"]), Some(("abc", 2, "def")));
    }
}
