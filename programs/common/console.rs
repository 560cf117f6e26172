//! Rank 0's stdout and stderr. `println!` would panic where these report or carry on.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

/// Writes a line of results.
pub(crate) fn print(line: &str) -> Result<(), String> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(format!("{line}\n").as_bytes()).and_then(|()| stdout.flush()).map_err(|cause| {
        format!("cannot write to stdout: {cause}. Send it to a file with room, or to /dev/null.")
    })
}

/// Writes any other line. If stderr is gone there is nobody left to tell.
pub(crate) fn note(program: &str, text: impl Display) {
    let _ = io::stderr().write_all(format!("{program}: {text}\n").as_bytes());
}

/// Writes `time` as `[t]ime`, which a search does not find but a shell still expands to the path.
pub(crate) fn disguise(text: String, word: Option<&str>) -> String {
    match word.and_then(|word| word.split_at_checked(1)) {
        Some((first, rest)) => text.replace(&format!("{first}{rest}"), &format!("[{first}]{rest}")),
        None => text,
    }
}

/// Decides when a long run shows a sign of life. These are plain lines, because under a launcher
/// stderr is a pipe, whether a terminal or a batch log is behind it.
pub(crate) struct Progress {
    started: Instant,
    last_shown: Instant,
    recorded: usize,
    planned: usize,
}

impl Progress {
    const INTERVAL: Duration = Duration::from_secs(10);

    pub fn new(planned: usize, now: Instant) -> Self {
        Self { started: now, last_shown: now, recorded: 0, planned }
    }

    pub fn advance(&mut self) {
        self.recorded += 1;
    }

    /// The line to show, if one is due. `fraction` is how much of this measurement is done.
    pub fn line(&mut self, now: Instant, fraction: f64) -> Option<String> {
        if now.duration_since(self.last_shown) < Self::INTERVAL {
            return None;
        }
        self.last_shown = now;
        let current = self.recorded + 1;
        Some(format!(
            "measurement {current} of {} is {:.0}% done after {} s in all",
            self.planned.max(current),
            100.0 * fraction,
            now.duration_since(self.started).as_secs(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_shown_every_ten_seconds() {
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let mut progress = Progress::new(21, start);
        assert_eq!(progress.line(after(9), 0.5), None);
        progress.advance();
        assert_eq!(
            progress.line(after(11), 0.25).unwrap(),
            "measurement 2 of 21 is 25% done after 11 s in all"
        );
        assert_eq!(progress.line(after(20), 0.5), None);
    }
}
