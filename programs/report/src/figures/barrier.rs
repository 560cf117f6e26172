//! testbarrier: time against the number of ranks.

use super::Section;
use super::overlay::{Quantity, RANKS, median_ns, merged, sources, tracks};
use crate::study::Run;
use crate::{Result, units};

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = "Runs with the same label and different numbers of ranks make one line.";
    let is_sweep = runs.iter().any(|run| run.ranks != runs[0].ranks);
    let sources = if is_sweep { merged(runs, false) } else { sources(runs) };
    let tracks = tracks(&sources, |case| case.operation.clone(), |case| Some(case.ranks as u64));
    for tracks in tracks.chunk_by(|a, b| a.source == b.source) {
        let largest = tracks.iter().filter_map(|track| {
            let (&ranks, points) = track.points.last_key_value()?;
            let (time, ranks) = (units::time(median_ns(points)), units::count(ranks as usize, "rank"));
            Some(format!("{} takes {time} on {ranks}", track.variant))
        });
        section.findings.push(format!("{}: {}.", tracks[0].source, units::some_of(largest)));
    }
    section.lines("time", "testbarrier", &tracks, RANKS, Quantity::Time)
}
