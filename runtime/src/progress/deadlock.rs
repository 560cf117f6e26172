//! The report with which a deadlock ends the job.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::Runtime;
use crate::job;
use crate::protocol::{Awaited, Backoff, Context};

const REPORT: &str = "the report of a deadlock";
const MOST_LINES: usize = 20;
const MOST_RANGES: usize = 6;

#[derive(Serialize, Deserialize)]
struct Waiter {
    rank: usize,
    host: String,
    site: String,
    call: String,
    /// What follows the call's name.
    details: String,
    has_unreceived: bool,
}

impl Runtime {
    /// Called now and then in a long wait.
    #[cold]
    pub(super) fn look_for_deadlock(&mut self, backoff: &mut Backoff, awaited: Awaited) {
        if self.is_reporting || self.publisher.is_relaying() || !self.engine.is_deadlocked(backoff, awaited) {
            return;
        }
        self.is_reporting = true;
        let waiter = self.waiter(awaited);
        if let Some(waiters) = self.merge_rows(REPORT, vec![waiter], |_| ()) {
            job::abort(report(waiters));
        }
        self.wait_until(Awaited::Other(REPORT, Some(0)), |_| false);
    }

    fn waiter(&mut self, awaited: Awaited) -> Waiter {
        let engine = &mut self.engine;
        let (rank, wait) = (engine.transfers.rank, engine.watchdog.describe(&engine.transfers, awaited));
        let mut details = wait.to_string().split_off(wait.call.len());
        if let Some(direction) = wait.direction {
            _ = write!(details, " {direction} {}", wait.who());
        } else if wait.team.is_some_and(|team| team != Context::WORLD) {
            _ = write!(details, " of a team, for {}", wait.who());
        }
        let unreceived = engine.take_unreceived(wait.peer.filter(|_| wait.direction.is_some()));
        details.extend(unreceived.iter().map(|messages| format!(". Unreceived {messages}")));
        let (host, site) = (
            engine.watchdog.hosts.name_of(rank).unwrap_or_default().into(),
            engine.watchdog.site.to_string(),
        );
        Waiter { rank, host, site, call: wait.call.into(), details, has_unreceived: unreceived.is_some() }
    }
}

/// Such as `0-5, 8 and 30 more`.
fn ranges(waiters: &[Waiter]) -> String {
    let runs = Vec::from_iter(waiters.chunk_by(|a, b| a.rank + 1 == b.rank).take(MOST_RANGES));
    let text = Vec::from_iter(runs.iter().map(|run| match run {
        [first, .., last] => format!("{}-{}", first.rank, last.rank),
        _ => run[0].rank.to_string(),
    }));
    match waiters.len() - runs.iter().map(|run| run.len()).sum::<usize>() {
        0 => text.join(", "),
        more => format!("{} and {more} more", text.join(", ")),
    }
}

/// For the ranks that wait at one place.
fn line(waiters: &[Waiter]) -> String {
    // A message that lies unreceived is the best clue.
    let example = waiters.iter().find(|waiter| waiter.has_unreceived).unwrap_or(&waiters[0]);
    let Waiter { rank, host, site, call, details, .. } = example;
    match waiters {
        [_] => format!("rank {rank} on {host} at {site}: {call}{details}"),
        _ if waiters.iter().all(|waiter| waiter.details == *details) => {
            format!("ranks {} at {site}: {call}{details}", ranges(waiters))
        }
        _ => format!("ranks {} at {site}, such as rank {rank} on {host}: {call}{details}", ranges(waiters)),
    }
}

fn report(mut waiters: Vec<Waiter>) -> String {
    waiters.sort_by(|a, b| (&a.site, &a.call, a.rank).cmp(&(&b.site, &b.call, b.rank)));
    let mut places = Vec::from_iter(waiters.chunk_by(|a, b| (&a.site, &a.call) == (&b.site, &b.call)));
    // The odd ones out come first.
    places.sort_by_key(|waiters| (waiters.len(), waiters[0].rank));
    let mut text = match waiters.len() {
        1 => "deadlock: the only rank is waiting.".into(),
        ranks => format!("deadlock: all {ranks} ranks are waiting."),
    };
    text.extend(places.iter().take(MOST_LINES).map(|waiters| format!("\n  {}", line(waiters))));
    if places.len() > MOST_LINES {
        _ = write!(text, "\n  Others wait at {} more places.", places.len() - MOST_LINES);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_thousand_ranks_give_a_short_report() {
        let waiter = |rank: usize| {
            let (site, call, details) = match rank {
                77 => ("a.rs:3", "send", " of tag 1 to rank 0".into()),
                _ if rank % 2 == 1 && rank > 99 => ("a.rs:5", "recv", format!(" from rank {}", rank - 1)),
                _ => ("a.rs:9", "barrier", String::new()),
            };
            let (host, has_unreceived) = (format!("n{}", rank / 100), rank == 205);
            Waiter { rank, host, site: site.into(), call: call.into(), details, has_unreceived }
        };
        assert_eq!(
            report((0..10_000).rev().map(waiter).collect()),
            "deadlock: all 10000 ranks are waiting.
  rank 77 on n0 at a.rs:3: send of tag 1 to rank 0
  ranks 101, 103, 105, 107, 109, 111 and 4944 more at a.rs:5, such as rank 205 on n2: recv from rank 204
  ranks 0-76, 78-100, 102, 104, 106, 108 and 4945 more at a.rs:9: barrier"
        );
    }
}
