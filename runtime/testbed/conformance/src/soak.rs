//! Repeats cases with one seed after another, and watches that memory stays flat.

use std::error::Error;
use std::time::{Duration, Instant};

use spmd::{Reduction, World};

use crate::{Options, cases};

/// However short the soak or slow the host, there are rounds enough to compare.
const FEWEST_ROUNDS: usize = 12;
const ALLOWED_GROWTH_KIB: u64 = 1024;
const REPORT_EVERY: Duration = Duration::from_secs(30);

/// Soaks for `duration`. A failure names the seed that repeats its round.
pub fn run(world: &World, options: &Options, duration: Duration) -> Result<(), Box<dyn Error>> {
    let (start, mut options) = (Instant::now(), options.clone());
    let (mut resident, mut next_report) = (Vec::new(), REPORT_EVERY);
    loop {
        let _named_on_failure = Round(options.seed);
        cases::run_reporting(world, &options, |_| {})
            .map_err(|error| format!("seed {}: {error}", options.seed))?;
        resident.push(resident_kib()?);
        options.seed = options.seed.wrapping_add(1);

        let (rounds, elapsed) = (resident.len(), start.elapsed());
        if world.rank() == 0 && elapsed >= next_report {
            println!("{rounds} rounds in {elapsed:.0?}, {} KiB resident", resident[rounds - 1]);
            next_report += REPORT_EVERY;
        }
        let mut goes_on = [u8::from(elapsed < duration || rounds < FEWEST_ROUNDS)];
        world.allreduce(Reduction::Max, &mut goes_on)?;
        if goes_on == [0] {
            break;
        }
    }
    let (warm, last) = levels(&resident);
    let summary = format!("{warm} KiB resident after warm-up, {last} KiB after {} rounds", resident.len());
    if last > warm + ALLOWED_GROWTH_KIB {
        return Err(format!("memory grew: {summary}").into());
    }
    println!("rank {} stayed flat: {summary}", world.rank());
    Ok(())
}

/// Cases panic on a wrong byte, and most don't know their seed.
struct Round(u64);

impl Drop for Round {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("repeat this round with --seed {}", self.0);
        }
    }
}

pub(crate) fn resident_kib() -> Result<u64, Box<dyn Error>> {
    // What the allocator keeps of the cases' freed vectors would hide a leak, or look like one.
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
    let status = std::fs::read_to_string("/proc/self/status")?;
    let field = status.split_whitespace().skip_while(|&word| word != "VmRSS:").nth(1);
    Ok(field.ok_or("/proc/self/status has no VmRSS")?.parse()?)
}

/// The most in the first third of the rounds, and the least in the last sixth. Rounds differ, but
/// only a leak lifts the floor above the earlier ceiling.
fn levels(resident: &[u64]) -> (u64, u64) {
    let rounds = resident.len();
    let warm = resident[..rounds / 3].iter().copied().max();
    let last = resident[rounds - rounds / 6..].iter().copied().min();
    (warm.unwrap_or(0), last.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_shows_but_warm_up_and_spikes_do_not() {
        assert_eq!(levels(&[1, 5, 9, 8, 9, 30, 9, 8, 9, 9, 8, 30]), (9, 8));
        assert_eq!(levels(&Vec::from_iter(1..=12)), (4, 11));
    }
}
