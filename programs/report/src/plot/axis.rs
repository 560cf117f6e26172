//! An axis whose ticks fall on values that people expect, and carry their units.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

use crate::statistics::extent;

const MOST_TICKS: usize = 8;

#[derive(Clone)]
pub struct Axis {
    pub title: String,
    low: f64,
    high: f64,
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

type Label = fn(f64) -> String;

impl Axis {
    fn new(
        title: &str,
        (low, high): (f64, f64),
        is_logarithmic: bool,
        ticks: Vec<f64>,
        label: Label,
    ) -> Self {
        let ticks = ticks.into_iter().map(|tick| (tick, label(tick))).collect();
        Self { title: title.into(), low, high, is_logarithmic, ticks }
    }

    /// Logarithmic, for sizes and counts.
    pub fn powers_of_two(title: &str, values: impl IntoIterator<Item = f64>, label: Label) -> Self {
        let (low, high) = positive_extent(values);
        let (first, last) = (low.log2().floor() as i32, high.log2().ceil() as i32);
        let span = (last - first) as usize;
        let least = (span + 1).div_ceil(MOST_TICKS);
        // If it can be, the largest size gets a tick too.
        let step = (least..=2 * least).find(|&step| span.is_multiple_of(step)).unwrap_or(least);
        let ticks = (first..=last).step_by(step).map(|power| 2f64.powi(power)).collect();
        Self::new(title, (2f64.powi(first) / 1.25, 2f64.powi(last) * 1.25), true, ticks, label)
    }

    pub fn powers_of_ten(title: &str, values: impl IntoIterator<Item = f64>, label: Label) -> Self {
        let (low, high) = positive_extent(values);
        let (low, high) = (low / 1.6, high * 1.6);
        let decades = low.log10().floor() as i32..=high.log10().ceil() as i32;
        let multiples: &[f64] = if high / low < 300.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let ticks = decades.flat_map(|power| multiples.iter().map(move |times| times * 10f64.powi(power)));
        let ticks = Vec::from_iter(ticks.filter(|tick| (low..=high).contains(tick)));
        let step = ticks.len().div_ceil(MOST_TICKS).max(1);
        Self::new(title, (low, high), true, ticks.into_iter().step_by(step).collect(), label)
    }

    pub fn from_zero(title: &str, values: impl IntoIterator<Item = f64>, label: Label) -> Self {
        let high = positive_extent(values).1 * 1.08;
        let decade = 10f64.powf((high / 6.0).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|times| times * decade);
        let step = steps.into_iter().find(|step| high / step <= 6.0).unwrap_or(10.0 * decade);
        let ticks = (0..=(high / step) as usize).map(|index| index as f64 * step).collect();
        Self::new(title, (0.0, high), false, ticks, label)
    }

    /// Cell `n` reaches from `n - 0.5` to `n + 0.5`.
    pub fn cells(title: &str, names: Vec<String>) -> Self {
        let (high, step) = (names.len() as f64 - 0.5, names.len().div_ceil(2 * MOST_TICKS).max(1));
        let ticks = names.into_iter().enumerate().step_by(step).map(|(cell, name)| (cell as f64, name));
        Self { title: title.into(), low: -0.5, high, is_logarithmic: false, ticks: ticks.collect() }
    }

    pub fn reversed(self) -> Self {
        Self { low: self.high, high: self.low, ..self }
    }
}

fn positive_extent(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let (low, high) = extent(values.into_iter().filter(|value| value.is_normal() && *value > 0.0));
    if low <= high { (low, high) } else { (1.0, 1.0) }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start, end): (i32, i32)) -> i32 {
        let place = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        let share = (place(*value) - place(self.low)) / (place(self.high) - place(self.low));
        start + (share.clamp(0.0, 1.0) * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let is_for_fine_lines = hint.weight().allow_light_points();
        self.ticks.iter().filter(|_| !is_for_fine_lines).map(|(tick, _)| *tick).collect()
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|(tick, _)| tick == value).map(|(_, label)| label.clone()).unwrap_or_default()
    }
}
