//! What a reader of the table must also know: what else differed, and what could not be paired.

use std::collections::BTreeSet;

use super::pairing::{self, Row, heading};
use crate::study::{Study, caveats};
use crate::{Result, setup, units};

pub fn differences(before: &Study, after: &Study) -> Vec<String> {
    let mut differences = Vec::new();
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
            differences.push(format!("{name}: {} -> {}", list(&old, &new), list(&new, &old)));
        }
    }
    if let [Some(old), Some(new)] = [before, after].map(|study| setup::settings(&study.runs)) {
        differences.extend(old.difference(&new).map(|setting| format!("only BEFORE has {setting}")));
        differences.extend(new.difference(&old).map(|setting| format!("only AFTER has {setting}")));
    }
    differences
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

pub fn left_out(unpaired: &[Row], side: &str) -> Vec<String> {
    let sentences = unpaired.chunk_by(|(a, _), (b, _)| heading(a) == heading(b)).map(|keys| {
        let (program, ranks, _) = heading(&keys[0].0);
        let count = units::count(keys.len(), "measurement");
        format!("Only in {side}: {count} of {program} on {ranks} ranks, such as {}.", keys[0].0.case)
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
            study.runs.iter().flat_map(|run| &run.points).filter(|point| point.disturbed.is_some()).count();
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
    notes
}
