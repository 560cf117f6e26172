//! What a reader of the table must also know: what else differed, and what could not be paired.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::pairing::{self, Key, Row, heading};
use crate::study::{Study, caveats};
use crate::{Result, setup, units};

pub fn write_differences(text: &mut String, before: &Study, after: &Study) -> Result<()> {
    let [old, new] = [before, after].map(|study| {
        let mut facts = setup::facts(&Vec::from_iter(&study.runs));
        facts.push(("command", study.runs.iter().filter_map(setup::command).collect()));
        facts
    });
    for ((name, old), (_, new)) in old.into_iter().zip(new) {
        if old != new && !old.is_empty() && !new.is_empty() {
            // What changed goes first, so that a long list can't hide it.
            let list = |own: &BTreeSet<String>, other| {
                units::some_of(own.difference(other).chain(own.intersection(other)))
            };
            writeln!(text, "differs: {name}: {} -> {}", list(&old, &new), list(&new, &old))?;
        }
    }
    Ok(())
}

pub fn unlike_transports(before: &Study, after: &Study, across: bool) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for program in BTreeSet::from_iter(before.runs.iter().map(|run| &run.program)) {
        let [old, new] = [before, after].map(|study| pairing::transports(study, program));
        if old == new || old.is_empty() || new.is_empty() {
            continue;
        }
        let is_mixed = |study: &Study| {
            study.runs_of(program).windows(2).any(|runs| runs[0].transports() != runs[1].transports())
        };
        if across && (is_mixed(before) || is_mixed(after)) {
            let remedy = "For --across-transports, keep each transport's runs in a folder of their own";
            return Err(
                format!("one side has launches of {program} over different transports. {remedy}").into()
            );
        }
        let (old, new) = (units::some_of(old), units::some_of(new));
        let action = if across { "are paired, as asked" } else { "are paired only with --across-transports" };
        notes.push(format!(
            "{program} ran over {old} before and over {new} after. Unlike transports {action}."
        ));
    }
    Ok(notes)
}

pub fn left_out(unpaired: &[Row]) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<&Key>>::new();
    for (key, row) in unpaired {
        let side = if row.after.is_empty() { "BEFORE" } else { "AFTER" };
        groups.entry((heading(key), side)).or_default().push(key);
    }
    let sentences = groups.into_iter().map(|(((program, ranks, _), side), keys)| {
        let count = units::count(keys.len(), "measurement");
        format!("Only in {side}: {count} of {program} on {ranks} ranks, such as {}.", keys[0].case)
    });
    sentences.collect()
}

pub fn doubts(before: &Study, after: &Study) -> Vec<String> {
    let mut notes = Vec::new();
    for (side, study) in [("BEFORE", before), ("AFTER", after)] {
        notes.extend(caveats(&study.runs).iter().map(|caveat| format!("{side}: {caveat}")));
        for program in BTreeSet::from_iter(study.runs.iter().map(|run| &run.program)) {
            let runs = study.runs_of(program);
            let labels = BTreeSet::from_iter(runs.iter().map(|run| format!("{:?}", run.label)));
            let commands = BTreeSet::from_iter(runs.iter().filter_map(|run| setup::command(run)));
            for (kind, values) in [("labels", labels), ("commands", commands)] {
                if values.len() > 1 {
                    let values = units::some_of(values);
                    notes
                        .push(format!("{side}: the launches of {program} differ in their {kind}: {values}."));
                }
            }
        }
        let disturbed =
            study.runs.iter().flat_map(|run| &run.points).filter(|point| point.is_disturbed).count();
        if disturbed > 0 {
            notes.push(format!(
                "{side}: no verdict rests on its {}.",
                units::count(disturbed, "disturbed row")
            ));
        }
        let bare = study.runs.iter().filter(|run| run.sidecar.is_none()).count();
        if bare > 0 {
            let runs = units::count(bare, "run");
            notes.push(format!(
                "{side}: no JSON file for {runs}, so a change of MPI, kernel or firmware can't be seen."
            ));
        }
    }
    let old_ids = BTreeSet::from_iter(before.runs.iter().map(|run| &run.id));
    let twice = after.runs.iter().filter(|run| old_ids.contains(&run.id)).count();
    if twice > 0 {
        notes.push(format!(
            "Both sides hold the same {}, which hides any change.",
            units::count(twice, "run")
        ));
    }
    notes
}
