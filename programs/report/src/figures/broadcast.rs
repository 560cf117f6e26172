//! pipebcast: time by topology and pipe size, and the best plan for each size.

use spmd_record::Size;

use super::Section;
use super::overlay::{
    CLEAR_LEAD, Quantity, RANKS, SIZE, Source, group_by, median_ns, merged, sources, tracks,
};
use crate::study::{Case, Run};
use crate::{Result, units};

fn plan(case: &Case) -> String {
    let concurrent = if case.is("concurrent") { ", all at once" } else { "" };
    match (case.word("topology"), case.count("pipe_bytes")) {
        (topology @ "auto", _) | (topology, None) => format!("{topology}{concurrent}"),
        (topology, Some(pipe)) => format!("{topology}, pipe {pipe} B{concurrent}"),
    }
}

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = "A time lasts until the slowest rank has the data, and is the median of all roots that were \
        tried. auto is the runtime's own choice of tree and pipe.";
    section.table_header = &["Run", "Size", "Best plan", "Its time", "Next best", "Its time over the best"];
    for runs in group_by(runs.iter().copied(), |run| Some(run.ranks)).into_values() {
        let sources = sources(&runs);
        sources.iter().for_each(|source| rank_plans(section, source));
        section.lines(
            "time",
            "broadcast",
            &tracks(&sources, plan, |case| Some(case.bytes)),
            SIZE,
            Quantity::Time,
        )?;
    }
    if runs.iter().any(|run| run.ranks != runs[0].ranks) {
        let sources = merged(runs, false);
        let is_shown = |case: &Case| case.word("topology") == "auto" && !case.is("concurrent");
        let size = |case: &Case| Size::exact(case.bytes);
        let tracks = tracks(&sources, size, |case| is_shown(case).then_some(case.ranks as u64));
        section.lines("scaling", "broadcast, auto", &tracks, RANKS, Quantity::Time)?;
    }
    Ok(())
}

fn rank_plans(section: &mut Section, source: &Source) {
    let mut largest = None;
    for ((_, bytes), points) in
        group_by(source.points(), |point| Some((point.case.is("concurrent"), point.case.bytes)))
    {
        let plans = group_by(points, |point| Some(plan(&point.case)));
        let mut plans = Vec::from_iter(plans.into_iter().map(|(plan, points)| (plan, median_ns(&points))));
        plans.sort_by(|a, b| a.1.total_cmp(&b.1));
        let ((best, best_ns), size) = (&plans[0], Size::exact(bytes));
        let (next, ratio) =
            plans.get(1).map_or(("-", "-".into()), |(plan, ns)| (plan, format!("{:.2}", ns / best_ns)));
        let time = units::time(*best_ns);
        let is_tie = plans.get(1).is_some_and(|(_, ns)| ns / best_ns < CLEAR_LEAD);
        let tie = if is_tie { format!(", but {next} is within 5%") } else { String::new() };
        largest = Some(format!("{}: the best plan for {size} is {best}, at {time}{tie}.", source.name));
        section.table.push(vec![source.name.clone(), size, best.clone(), time, next.into(), ratio]);
    }
    section.findings.extend(largest);
}
