//! collectives: time and bus bandwidth against size, and against the number of ranks.

use std::cmp::Reverse;

use super::overlay::{Quantity, RANKS, SIZE, group_by, merged, sources, tracks, variant};
use super::{Section, sizes};
use crate::Result;
use crate::study::{Point, Run};

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = "A time is the average over the ranks, and a size that of the whole array. Older rows, which are not \
        marked osu, have the slowest rank's time, with a barrier if they have a root. Bandwidth is bus bandwidth: \
        corrected for the number of ranks as in nccl-tests, so that it compares with one link's. exact_sum has none.";
    if runs.iter().any(|run| run.ranks != runs[0].ranks) {
        let sources = merged(runs, false);
        // Sizes are rounded to the number of ranks, so a line follows the smallest or largest of each job.
        let at = |pick: fn(u64, u64) -> u64| {
            let mut tracks = tracks(&sources, |case| variant(case, &[]), |case| Some(case.ranks as u64));
            for points in tracks.iter_mut().flat_map(|track| track.points.values_mut()) {
                let bytes = points.iter().map(|point| point.case.bytes).reduce(pick);
                points.retain(|point| Some(point.case.bytes) == bytes);
            }
            tracks
        };
        section.lines("scaling-time", "collectives, smallest size", &at(u64::min), RANKS, Quantity::Time)?;
        section.lines(
            "scaling-bandwidth",
            "collectives, largest size",
            &at(u64::max),
            RANKS,
            Quantity::BusBandwidth,
        )?;
    }
    // If figures must be left out, they are those of the small jobs.
    for runs in group_by(runs.iter().copied(), |run| Some(Reverse(run.ranks))).into_values() {
        let sources = sources(&runs);
        let tracks = tracks(&sources, |case| variant(case, &[]), |case| Some(case.bytes));
        sizes::summarise(section, &tracks, Point::bus_bytes_per_s);
        section.lines("time", "collectives, time", &tracks, SIZE, Quantity::Time)?;
        section.lines("bandwidth", "collectives, bus bandwidth", &tracks, SIZE, Quantity::BusBandwidth)?;
    }
    Ok(())
}
