//! What the page says and shows about each program.

mod alignment;
mod barrier;
mod broadcast;
mod collectives;
mod links;
mod offload;
pub mod overlay;
mod profile;
mod roofline;
mod sizes;

use std::collections::BTreeSet;

use self::overlay::{Quantity, Track, XAxis, overlays};
use crate::plot::Plot;
use crate::study::{Run, Study};
use crate::{Result, units};

/// With these, a page stays small however many runs there are.
const SECTION_BYTES: usize = 3 << 20;
const MOST_FIGURES: usize = 32;

#[derive(Default)]
pub struct Section {
    pub program: String,
    /// How to read it.
    pub guide: &'static str,
    /// Findings that call for action.
    pub alarms: Vec<String>,
    pub findings: Vec<String>,
    /// The rows that are marked as disturbed, a sentence for each run.
    pub disturbed: Vec<String>,
    pub figures: Vec<Figure>,
    pub figures_left_out: usize,
    pub table_header: &'static [&'static str],
    pub table: Vec<Vec<String>>,
    /// The start of the figures' names.
    pub slug: String,
}

pub struct Figure {
    /// Unique, and safe as a file's name.
    pub name: String,
    pub title: String,
    pub svg: String,
}

impl Section {
    /// Draws the tracks as lines, in as many figures as the colours need.
    fn lines(&mut self, kind: &str, subject: &str, tracks: &[Track], x: XAxis, y: Quantity) -> Result<()> {
        overlays(tracks, y).iter().try_for_each(|overlay| self.draw(kind, || overlay.plot(subject, x, y)))
    }

    fn draw(&mut self, kind: &str, plot: impl FnOnce() -> Plot) -> Result<()> {
        let bytes: usize = self.figures.iter().map(|figure| figure.svg.len()).sum();
        if self.figures.len() >= MOST_FIGURES || bytes > SECTION_BYTES {
            self.figures_left_out += 1;
            return Ok(());
        }
        let (plot, stem) = (plot(), format!("{}-{kind}", self.slug));
        let name = match self.figures.iter().filter(|figure| figure.name.starts_with(&stem)).count() {
            0 => stem,
            earlier => format!("{stem}-{}", earlier + 1),
        };
        self.figures.push(Figure { name, svg: plot.svg()?, title: plot.title });
        Ok(())
    }
}

type Describe = fn(&mut Section, &[&Run]) -> Result<()>;

/// In the order of the page.
const PROGRAMS: [(&str, Describe); 10] = [
    ("pingpong", sizes::describe),
    ("putget", sizes::describe),
    ("testalign", alignment::describe),
    ("pipebcast", broadcast::describe),
    ("testbarrier", barrier::describe),
    ("collectives", collectives::describe),
    ("netload", sizes::describe),
    ("offload", offload::describe),
    ("roofline", roofline::describe),
    ("linkscan", links::describe),
];

fn disturbed_rows(run: &Run) -> Option<String> {
    let marked =
        Vec::from_iter(run.points.iter().filter_map(|point| Some((point, point.disturbed.as_deref()?))));
    let hosts = BTreeSet::from_iter(
        marked.iter().map(|&(_, host)| if host.is_empty() { "an unknown host" } else { host }),
    );
    let (count, all, rows) = (
        marked.len(),
        run.points.len(),
        units::some_of(marked.iter().map(|(point, _)| format!("[{}]", point.case))),
    );
    (count > 0).then(|| {
        format!("{}: {count} of {all} rows were disturbed, on {}: {rows}.", run.name(), units::some_of(hosts))
    })
}

pub fn sections(study: &Study) -> Result<Vec<Section>> {
    let mut others = BTreeSet::from_iter(study.runs.iter().map(|run| &*run.program));
    others.retain(|other| PROGRAMS.iter().all(|(known, _)| known != other));
    let others = others.into_iter().map(|program| (program, sizes::describe as Describe));
    let mut sections = Vec::new();
    for (index, (program, describe)) in PROGRAMS.into_iter().chain(others).enumerate() {
        let runs = study.runs_of(program);
        if !runs.is_empty() {
            let slug =
                index.checked_sub(PROGRAMS.len()).map_or(program.into(), |n| format!("other{}", n + 1));
            let mut section = Section { program: program.into(), slug, ..Section::default() };
            describe(&mut section, &runs)?;
            section.disturbed = runs.iter().flat_map(|run| disturbed_rows(run)).collect();
            sections.push(section);
        }
    }
    if !study.profiles.is_empty() {
        let mut section = Section { program: "profile".into(), slug: "profile".into(), ..Section::default() };
        profile::describe(&mut section, &study.profiles)?;
        sections.push(section);
    }
    Ok(sections)
}
