//! Decides which rows make a line, and which lines share a figure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::plot::{Axis, COLOURS, Layer, Mark, Place, Plot};
use crate::statistics::median;
use crate::study::{Case, Point, Run};
use crate::units;
use crate::units::printable;

/// A smaller lead would not survive another launch.
pub const CLEAR_LEAD: f64 = 1.05;

/// One run, or several of a kind that are shown as their median.
pub struct Source<'s> {
    pub name: String,
    pub runs: Vec<&'s Run>,
}

impl<'s> Source<'s> {
    pub fn points(&self) -> impl Iterator<Item = &'s Point> {
        self.runs.iter().flat_map(|run| &run.points)
    }
}

/// Each run by itself, while there are colours enough.
pub fn sources<'s>(runs: &[&'s Run]) -> Vec<Source<'s>> {
    match runs.len() <= COLOURS.len() {
        true => runs.iter().map(|run| source(vec![run], true, false)).collect(),
        false => merged(runs, true),
    }
}

/// Runs with the same label and transports and, if `by_placement`, the same hosts and folder.
pub fn merged<'s>(runs: &[&'s Run], by_placement: bool) -> Vec<Source<'s>> {
    let kind = |run: &&'s Run| {
        let placement =
            by_placement.then(|| (run.ranks, BTreeSet::from_iter(run.hosts.values()), run.file.parent()));
        (&run.label, run.transports(), run.is_emulated(), placement)
    };
    let kinds = group_by(runs.iter().copied(), |run| Some(kind(run)));
    let with_folder = by_placement && runs.iter().any(|run| run.file.parent() != runs[0].file.parent());
    kinds.into_values().map(|runs| source(runs, by_placement, with_folder)).collect()
}

fn source(runs: Vec<&Run>, by_placement: bool, with_folder: bool) -> Source<'_> {
    let first = runs[0];
    let mut parts = vec![first.name()];
    if runs.len() > 1 {
        parts[0] += &format!(" and {} more", runs.len() - 1);
    }
    if let Some(folder) = first.file.parent().and_then(Path::file_name).filter(|_| with_folder) {
        parts[0] += &format!(" in {}", printable(&folder.to_string_lossy()));
    }
    parts.extend((by_placement && first.ranks != 2).then(|| units::count(first.ranks, "rank")));
    parts.extend(first.transports().into_iter().map(String::from));
    // A saved figure must carry this warning too.
    parts.extend(first.is_emulated().then(|| "Soft-RoCE".into()));
    Source { name: parts.join(", "), runs }
}

pub fn group_by<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> Option<K>,
) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    for item in items {
        if let Some(key) = key(&item) {
            groups.entry(key).or_default().push(item);
        }
    }
    groups
}

pub fn median_ns(points: &[&Point]) -> f64 {
    median(points.iter().map(|point| point.median_ns))
}

/// The rows of one line.
pub struct Track<'s> {
    pub variant: String,
    pub source: &'s str,
    /// By their place on the x axis.
    pub points: BTreeMap<u64, Vec<&'s Point>>,
}

impl Track<'_> {
    /// The median of `value` at each place, but for 0, which a logarithmic axis lacks.
    pub fn curve(&self, value: impl Fn(&Point) -> f64) -> Vec<Place> {
        let places = self.points.range(1..);
        places.map(|(&x, points)| (x as f64, median(points.iter().map(|point| value(point))))).collect()
    }
}

/// A track for each variant of each source, by source. Rows without an `x` are in none.
pub fn tracks<'s>(
    sources: &'s [Source],
    variant: impl Fn(&Case) -> String,
    x: impl Fn(&Case) -> Option<u64>,
) -> Vec<Track<'s>> {
    let mut tracks = Vec::new();
    for source in sources {
        let has_several_transports = source.runs[0].transports().len() > 1;
        let name = |point: &&Point| match has_several_transports {
            true => x(&point.case).map(|_| format!("{} over {}", variant(&point.case), point.case.transport)),
            false => x(&point.case).map(|_| variant(&point.case)),
        };
        let mut variants = Vec::from_iter(group_by(source.points(), name));
        // By their numbers, not as text.
        variants.sort_by_key(|(_, points)| &points[0].case);
        for (variant, points) in variants {
            tracks.push(Track {
                variant,
                source: &source.name,
                points: group_by(points, |point| x(&point.case)),
            });
        }
    }
    tracks
}

/// The lines of one figure. What they all share is in the title, and not in their names.
pub struct Overlay<'s> {
    shared: Vec<&'s str>,
    lines: Vec<(String, &'s Track<'s>)>,
}

/// Its title, and how it writes a value.
pub type XAxis = (&'static str, fn(f64) -> String);
pub const SIZE: XAxis = ("size", units::size);
pub const RANKS: XAxis = ("ranks", units::number);

/// What the y axis shows.
#[derive(Clone, Copy)]
pub enum Quantity {
    Time,
    /// With a band up to the 99th percentile.
    TimeAndTail,
    Bandwidth,
    BusBandwidth,
}

impl Quantity {
    fn of(self, point: &Point) -> f64 {
        match self {
            Self::Time | Self::TimeAndTail => point.median_ns,
            Self::Bandwidth => point.bytes_per_s(),
            Self::BusBandwidth => point.bus_bytes_per_s(),
        }
    }
}

impl Overlay<'_> {
    pub fn plot(&self, subject: &str, (x_title, x_label): XAxis, y: Quantity) -> Plot {
        let (has_band, value) = (matches!(y, Quantity::TimeAndTail), |point: &Point| y.of(point));
        let curves = Vec::from_iter(self.lines.iter().map(|(_, track)| {
            (track.curve(value), if has_band { track.curve(|point| point.p99_ns) } else { Vec::new() })
        }));
        let places = || curves.iter().flat_map(|(line, tail)| line.iter().chain(tail));
        let values = places().map(|place| place.1);
        let y = match y {
            Quantity::Time => Axis::powers_of_ten("median time", values, units::time),
            Quantity::TimeAndTail => {
                Axis::powers_of_ten("time: median, shaded up to p99", values, units::time)
            }
            Quantity::Bandwidth => Axis::from_zero("bandwidth", values, units::bandwidth),
            Quantity::BusBandwidth => Axis::from_zero("bus bandwidth", values, units::bandwidth),
        };
        let x = Axis::powers_of_two(x_title, places().map(|place| place.0), x_label);
        let title = [vec![subject], self.shared.clone()].concat().join(" · ");
        let (mut plot, mut rings) = (Plot::new(title, x, y), Vec::new());
        for ((name, track), (line, tail)) in self.lines.iter().zip(curves) {
            let outline = Vec::from_iter(line.iter().chain(tail.iter().rev()).copied());
            let is_disturbed = track
                .points
                .range(1..)
                .map(|(_, points)| points.iter().any(|point| point.disturbed.is_some()));
            rings.extend(
                line.iter()
                    .zip(is_disturbed)
                    .filter(|(_, is)| *is)
                    .map(|(&place, _)| Layer::Mark(place, Mark::Ring)),
            );
            let colour = plot.series(name, line);
            if has_band {
                plot.layers.insert(0, Layer::Band(outline, colour));
            }
        }
        plot.legend.extend((!rings.is_empty()).then(|| (Mark::Ring, "disturbed".into())));
        plot.layers.extend(rings);
        plot
    }
}

/// Where one figure has too few colours for all tracks, the runs of a variant stay together.
pub fn overlays<'s>(tracks: &'s [Track<'s>], y: Quantity) -> Vec<Overlay<'s>> {
    let by_variant = tracks.iter().any(|track| track.source != tracks[0].source);
    let is_drawn = |track: &&Track| track.curve(|point| y.of(point)).iter().any(|&(_, value)| value > 0.0);
    let mut order = BTreeMap::new();
    let numbered = tracks.iter().filter(is_drawn).map(|track| {
        let (next, group) = (order.len(), if by_variant { &track.variant } else { track.source });
        (if tracks.len() > COLOURS.len() { *order.entry(group).or_insert(next) } else { 0 }, track)
    });
    let groups = group_by(numbered, |&(number, _)| Some(number));
    let figures = groups.values().flat_map(|group| group.chunks(COLOURS.len()));
    let overlay = |tracks: Vec<&'s Track<'s>>| {
        let parts = |track: &'s Track<'s>| [&*track.variant, track.source];
        let first = parts(tracks[0]);
        let is_shared = [0, 1].map(|part| tracks.iter().all(|track| parts(track)[part] == first[part]));
        let is_shared = if is_shared == [true; 2] { [false, true] } else { is_shared };
        let select = |track: &'s Track<'s>, shared: bool| {
            Vec::from_iter((0..2).filter(|&part| is_shared[part] == shared).map(|part| parts(track)[part]))
        };
        let lines = tracks.iter().map(|&track| (select(track, false).join("; "), track)).collect();
        Overlay { shared: select(tracks[0], true), lines }
    };
    figures.map(|figure| overlay(figure.iter().map(|&(_, track)| track).collect())).collect()
}

/// The operation and its settings, apart from those in `without`.
pub fn variant(case: &Case, without: &[&str]) -> String {
    [vec![case.operation.clone()], case.describe(without)].concat().join(", ")
}
