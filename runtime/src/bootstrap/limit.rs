//! The time that the start and the end of a job get. Both wait inside MPI, where no peer can be asked.

use std::time::Duration;

use super::{Config, LAUNCHER_VARIABLES};
use crate::job::{self, Alarm};

/// Starting and ending take a while on a large machine, however short the timeout.
const SHORTEST_LIMIT: Duration = Duration::from_secs(30);
/// The ranks can't agree on who gives the notice, so each waits this much longer than the one before.
const NOTICE_SPACING: Duration = Duration::from_millis(250);

/// Until dropped, says once that the wait is long, and ends the job at the timeout if there is one.
pub struct TimeLimit {
    _alarms: [Option<Alarm>; 2],
}

impl TimeLimit {
    pub fn new(rank: Option<usize>, timeout: Option<Duration>, stage: &'static str) -> Self {
        let waited = move |time: Duration| {
            let (seconds, remedy) = (time.as_secs(), "Look for a rank that is stopped, out of reach");
            format!("{seconds} s for the other ranks at the {stage} of the job. {remedy} or not in spmd::run")
        };
        let limit = timeout.map(|timeout| timeout.max(SHORTEST_LIMIT));
        let give_up = |limit| {
            Alarm::after(limit, move || {
                job::say_as(
                    rank,
                    format_args!("timed out after waiting {}, or raise the timeout.", waited(limit)),
                );
                job::exit_at_once()
            })
        };
        let long = SHORTEST_LIMIT + NOTICE_SPACING * rank.unwrap_or(0) as u32;
        let notice =
            move || job::say_as(rank, format_args!("has waited {}. The wait goes on.", waited(long)));
        let is_useful = limit.is_none_or(|limit| long < limit);
        Self { _alarms: [limit.and_then(give_up), if is_useful { Alarm::after(long, notice) } else { None }] }
    }

    /// Until rank 0's settings are known, a rank goes by its own, and by its launcher's number for it.
    pub fn of_the_start(config: &Config) -> Self {
        let rank = LAUNCHER_VARIABLES.iter().find_map(|&(name, ..)| std::env::var(name).ok()?.parse().ok());
        let timeout = config.clone().with_environment().parse().ok().and_then(|settings| settings.timeout);
        Self::new(rank, timeout, "start")
    }
}
