//! The flags that all programs take, and the parsing of a command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, FromArgMatches, Parser, ValueEnum};
use spmd::{Config, Transport};

use crate::{Program, build_info};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

// No doc comment: clap would show it in place of the program's own.
#[derive(Args)]
#[command(next_help_heading = "Options of all programs")]
pub struct Flags {
    /// How ranks talk; verbs and mpi also apply within one host [env: SPMD_TRANSPORT] [default: auto]
    #[arg(long)]
    pub transport: Option<Route>,
    /// The RDMA device, or several for a host's ranks to share [env: SPMD_DEVICE] [default: the best active port]
    #[arg(long, value_name = "NAME[:PORT],...", value_parser = devices)]
    pub device: Option<String>,
    /// The entry of the port's GID table [env: SPMD_GID_INDEX]
    #[arg(long, value_name = "N")]
    pub gid_index: Option<u8>,
    /// The longest single wait on a peer, 0 for no limit [env: SPMD_TIMEOUT] [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// The file for the results, which must not exist [default: a new one in $SPMD_RESULTS or results/]
    #[arg(long, value_name = "PATH")]
    pub csv: Option<PathBuf>,
    /// Write no files
    #[arg(long, conflicts_with = "csv")]
    pub no_csv: bool,
    /// Text for the label column of every row
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub label: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Route {
    Auto,
    Shm,
    Verbs,
    Mpi,
}

impl Flags {
    /// Sets only what was given, and leaves the environment to the runtime.
    pub fn config(&self) -> Config {
        let mut config = Config::new().default_timeout(DEFAULT_TIMEOUT);
        if let Some(route) = self.transport {
            config = config.transport(match route {
                Route::Auto => None,
                Route::Shm => Some(Transport::Shm),
                Route::Verbs => Some(Transport::Verbs),
                Route::Mpi => Some(Transport::Mpi),
            });
        }
        if let Some(device) = &self.device {
            config = config.device(device);
        }
        if let Some(index) = self.gid_index {
            config = config.gid_index(index);
        }
        if let Some(timeout) = self.timeout {
            config = config.timeout(timeout);
        }
        config
    }
}

fn devices(list: &str) -> Result<String, &'static str> {
    let is_device = |text: &str| {
        let (name, port) = text.split_once(':').unwrap_or((text, "1"));
        !name.is_empty() && matches!(port.parse::<u8>(), Ok(1..))
    };
    match list.split(',').map(str::trim).all(is_device) {
        true => Ok(list.into()),
        false => Err(
            "expected a name such as mlx5_0, or mlx5_0:1 with a port from 1 to 255, or several with commas",
        ),
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse::<f64>() {
        Ok(seconds) if seconds < 0.0 => Err("must not be negative"),
        Ok(seconds) if seconds > f64::from(u32::MAX) => Err("too large; 0 means no limit"),
        Ok(seconds) if seconds >= 0.0 => Ok(Duration::from_secs_f64(seconds.abs())),
        _ => Err("expected a number of seconds"),
    }
}

/// What to print in place of a run.
pub(crate) enum Notice {
    /// The help or the version.
    Requested(String),
    /// A usage error.
    Complaint(String),
}

/// Parses the arguments that follow the program's name.
pub(crate) fn parse<A: Parser>(program: &Program, arguments: &[OsString]) -> Result<(Flags, A), Notice> {
    let command = Flags::augment_args(A::command())
        .name(program.name)
        .version(build_info::VERSION)
        .no_binary_name(true)
        .args_override_self(true)
        .mut_args(|arg| {
            let for_files = ["csv", "no_csv", "label"].contains(&arg.get_id().as_str());
            if program.diagnostic && for_files { arg.hide(true) } else { arg }
        })
        // So that -5 is refused as the value of its argument, not as an unknown flag.
        .mut_args(|arg| {
            let takes_values = arg.get_action().takes_values();
            arg.allow_negative_numbers(takes_values)
        });
    command
        .try_get_matches_from(with_double_dashes(arguments, program.single_dash_flags))
        .and_then(|found| Ok((Flags::from_arg_matches(&found)?, A::from_arg_matches(&found)?)))
        .map_err(|error| {
            let text = error.to_string();
            let text = text.trim_end();
            match error.kind() {
                clap::error::ErrorKind::DisplayVersion => {
                    Notice::Requested(format!("{} {}", program.name, build_info::description()))
                }
                clap::error::ErrorKind::DisplayHelp => Notice::Requested(text.into()),
                _ => Notice::Complaint(text.trim_start_matches("error: ").into()),
            }
        })
}

/// clap would read `-in` as `-i -n`.
fn with_double_dashes(arguments: &[OsString], single_dash_flags: &[&str]) -> Vec<OsString> {
    let mut arguments = arguments.to_vec();
    let mut is_label = false;
    for argument in &mut arguments {
        if !is_label && let Some(flag) = single_dash_flags.iter().find(|&flag| argument == flag) {
            *argument = format!("-{flag}").into();
        }
        is_label = !is_label && argument == "--label";
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_dash_flags_are_rewritten_except_as_a_label() {
        let given = ["-in", "-m", "--label", "-in", "-in"].map(OsString::from);
        let rewritten = with_double_dashes(&given, &["-in"]);
        assert_eq!(rewritten, ["--in", "-m", "--label", "-in", "--in"]);
    }

    #[test]
    fn timeouts_and_devices_are_checked() {
        assert_eq!(seconds("0.5"), Ok(Duration::from_millis(500)));
        for junk in ["", "-1", "nan", "inf", "1e30", "2s"] {
            assert!(seconds(junk).is_err(), "{junk}");
        }
        assert!(devices("mlx5_0").is_ok() && devices("mlx5_0:2, mlx5_1").is_ok());
        for junk in ["", ":1", "mlx5_0:", "mlx5_0:0", "mlx5_0:256", "mlx5_0,"] {
            assert!(devices(junk).is_err(), "{junk}");
        }
    }
}
