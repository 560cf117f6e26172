//! Holds a program's figures to those of another tool that measures the same thing.

use std::ops::Range;

use super::steal::StealWatch;

const FEWEST_TURNS: usize = 5;
const MOST_TURNS: usize = 25;

/// Each row has a name and the range of our time over theirs, if it is judged. A `turn` launches both
/// sides once, and gives our time and theirs for each row.
///
/// On a virtual machine one launch may take twice as long as the next, so each side counts with its best.
/// Further turns only bring both nearer to their true best, so a wrong method still fails.
#[track_caller]
pub fn assert_best_times_agree<const N: usize>(
    rows: [(String, Option<Range<f64>>); N],
    mut turn: impl FnMut() -> [[f64; 2]; N],
) {
    let (mut best, watch) = ([[f64::INFINITY; 2]; N], StealWatch::start());
    for turns in 1..=MOST_TURNS {
        for (best, [ours, theirs]) in best.iter_mut().zip(turn()) {
            *best = [best[0].min(ours), best[1].min(theirs)];
        }
        let (mut table, mut all_agree) = (format!("the best of {turns} launches, in ns:\n"), true);
        for ((name, allowed), [ours, theirs]) in rows.iter().zip(best) {
            let Some(allowed) = allowed else { continue };
            let ratio = ours / theirs;
            table += &format!("{name}: {ours:.4} over {theirs:.4} is {ratio:.2}, of {allowed:.2?}\n");
            all_agree &= allowed.contains(&ratio);
        }
        if turns == MOST_TURNS || all_agree && turns >= FEWEST_TURNS {
            println!("{table}");
            return watch.assert(all_agree, &table);
        }
    }
}
