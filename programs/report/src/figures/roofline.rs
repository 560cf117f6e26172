//! roofline: each host's roofs, and its kernels under them.

use std::collections::BTreeMap;

use spmd_record::ABOVE_ROOF;

use super::Section;
use super::overlay::group_by;
use crate::plot::{Axis, COLOURS, GREY, Layer, Mark, Place, Plot};
use crate::statistics::extent;
use crate::study::{Point, Run, Work};
use crate::{Result, units};

/// What one host reached in one run.
struct Host<'s> {
    peak_flops_per_s: f64,
    /// Bytes a second by level. As in the program, a roof is the fastest sample of the best loop.
    roofs: BTreeMap<String, f64>,
    kernels: Vec<(&'s Point, &'s Work)>,
}

fn level(point: &Point) -> String {
    let level = point.case.word("level");
    if level == "memory" { level.into() } else { level.to_uppercase() }
}

impl<'s> Host<'s> {
    fn of(points: Vec<&'s Point>) -> Self {
        let mut host = Self { peak_flops_per_s: 0.0, roofs: BTreeMap::new(), kernels: Vec::new() };
        for (point, work) in points.into_iter().filter_map(|point| Some((point, point.work.as_deref()?))) {
            if !point.case.word("cache").is_empty() {
                host.kernels.extend((work.flops > 0.0 && work.model_bytes > 0.0).then_some((point, work)));
            } else if point.case.operation == "peak_f64" {
                host.peak_flops_per_s = host.peak_flops_per_s.max(work.flops * 1e9 / point.min_ns);
            } else if work.model_bytes > 0.0 {
                let roof = host.roofs.entry(level(point)).or_default();
                *roof = roof.max(work.model_bytes * 1e9 / point.min_ns);
            }
        }
        host
    }

    fn plot(&self, title: String) -> Plot {
        let peak = if self.peak_flops_per_s > 0.0 { self.peak_flops_per_s } else { f64::INFINITY };
        let levels = Vec::from_iter(self.roofs.keys());
        let colour = |level: &String| {
            levels.binary_search(&level).map_or(GREY, |index| COLOURS[index % COLOURS.len()])
        };
        let mut legend = Vec::new();
        let mut marks: Vec<(Place, Mark)> = Vec::new();
        let by_name = group_by(&self.kernels, |(point, _)| Some(&point.case.operation));
        for (shape, (name, kernels)) in by_name.into_iter().enumerate() {
            legend.push((Mark::Hollow(shape, GREY), name.clone()));
            for (point, work) in kernels {
                let (rate, colour) = (work.flops * 1e9 / point.median_ns, colour(&level(point)));
                marks.push(((work.flops / work.model_bytes, rate), Mark::Hollow(shape, colour)));
                let measured = work.dram_bytes.filter(|&bytes| bytes > 0.0);
                marks.extend(measured.map(|bytes| ((work.flops / bytes, rate), Mark::Solid(shape, colour))));
            }
        }
        legend.push((Mark::Blank, "hollow: traffic modelled".into()));
        if self.has_measured_traffic() {
            legend.push((Mark::Blank, "solid: traffic measured".into()));
        }

        let ridges = self.roofs.values().map(|roof| peak / roof).filter(|ridge| ridge.is_finite());
        let (left, right) = extent(marks.iter().map(|(place, _)| place.0).chain(ridges).chain([1.0]));
        let (left, right) = (2f64.powf(left.log2().floor() - 1.0), 2f64.powf(right.log2().ceil() + 1.0));
        let line = |roof: f64| [left, (peak / roof).min(right), right].map(|x| (x, peak.min(x * roof)));
        let rates =
            self.roofs.values().flat_map(|&roof| line(roof)).chain(marks.iter().map(|(place, _)| *place));
        let y = Axis::powers_of_ten("f64 rate", rates.map(|place| place.1), units::flop_rate);
        let fraction = |x: f64| if x < 1.0 { format!("1/{}", 1.0 / x) } else { x.to_string() };
        let mut plot =
            Plot::new(title, Axis::powers_of_two("intensity (FLOP per byte)", [left, right], fraction), y);
        for (level, &roof) in &self.roofs {
            plot.layers.push(Layer::Line(line(roof).into(), colour(level)));
            plot.legend.push((Mark::Line(colour(level)), format!("{level}, {}", units::bandwidth(roof))));
        }
        if peak.is_finite() && !self.roofs.is_empty() {
            let ridge = peak / extent(self.roofs.values().copied()).1;
            plot.layers.push(Layer::Line(vec![(ridge, peak), (right, peak)], GREY));
            plot.legend.push((Mark::Line(GREY), format!("peak, {}", units::flop_rate(peak))));
        }
        plot.layers.extend(marks.into_iter().map(|(place, mark)| Layer::Mark(place, mark)));
        plot.legend.extend(legend);
        plot
    }

    fn has_measured_traffic(&self) -> bool {
        self.kernels.iter().any(|(_, work)| work.dram_bytes.is_some())
    }
}

pub fn describe(section: &mut Section, runs: &[&Run]) -> Result<()> {
    section.guide = "A roof is the fastest sample of the best loop. \
        A kernel has the colour of the level that holds its arrays; a cold one that of memory. Its \
        rate is measured. Its intensity is modelled where the mark is hollow, and counted at the memory \
        controllers where it is solid.";
    section.table_header = &[
        "Run",
        "Host",
        "Kernel",
        "Level",
        "Cache",
        "Rate",
        "Share of its roof",
        "Modelled traffic",
        "Measured traffic",
    ];
    let range = |(low, high): (f64, f64), unit: fn(f64) -> String| match (unit(low), unit(high)) {
        _ if low > high => "unknown".into(),
        (low, high) if low == high => low,
        (low, high) => format!("{low} to {high}"),
    };
    for run in runs {
        let hosts = group_by(&run.points, |point| Some(point.rank));
        let hosts =
            Vec::from_iter(hosts.into_iter().map(|(rank, points)| (run.host(rank), Host::of(points))));
        let peaks = extent(hosts.iter().map(|(_, host)| host.peak_flops_per_s).filter(|&peak| peak > 0.0));
        let memory = extent(hosts.iter().filter_map(|(_, host)| host.roofs.get("memory").copied()));
        let is_measured = hosts.iter().any(|(_, host)| host.has_measured_traffic());
        section.findings.push(format!(
            "{}: a host's f64 peak is {}, and its memory bandwidth {}.{}",
            run.name(),
            range(peaks, units::flop_rate),
            range(memory, units::bandwidth),
            if is_measured { "" } else { " The kernels' traffic is modelled, not measured." }
        ));
        for (name, host) in &hosts {
            section.draw("roofs", || host.plot(format!("roofline · {name} · {}", run.name())))?;
            section.table.extend(host.kernels.iter().map(|(point, work)| {
                vec![
                    run.name(),
                    name.to_string(),
                    point.case.operation.clone(),
                    level(point),
                    point.case.word("cache").into(),
                    units::flop_rate(work.flops * 1e9 / point.median_ns),
                    work.efficiency.map_or("-".into(), |share| {
                        format!(
                            "{:.0}%{}",
                            100.0 * share,
                            if share > ABOVE_ROOF { ": the roof was measured too low" } else { "" }
                        )
                    }),
                    units::size(work.model_bytes),
                    work.dram_bytes.map_or("not measured".into(), units::size),
                ]
            }));
        }
    }
    Ok(())
}
