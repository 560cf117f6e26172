//! Whether a time changed, judged from one figure per launch. `docs/report.md` gives the reasons.

use std::collections::HashMap;
use std::fmt;

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::function::gamma::digamma;
use statrs::statistics::Statistics;

use crate::statistics::median;

pub const FEWEST_LAUNCHES: usize = 3;
/// The chance that any interval of a whole comparison misses its true ratio.
const RISK: f64 = 0.05;
/// Launches that agree to the last digit show a coarse clock, not a noiseless machine.
const LEAST_VARIANCE: f64 = 1e-6;
/// However many rows look alike, their noise is never quite the same.
const MOST_BORROWED_FREEDOM: f64 = 40.0;
/// A row this many times above the typical variance has a noise of its own.
const UNTYPICAL: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Worse,
    Better,
    Same,
    TooNoisy,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["worse", "better", "same", "too noisy"][*self as usize])
    }
}

/// One measurement's time in each launch.
#[derive(Clone, Default)]
pub struct Launches {
    pub before: Vec<f64>,
    pub after: Vec<f64>,
}

pub struct Judgement {
    pub before_ns: f64,
    pub after_ns: f64,
    /// Of after over before. `None` if the launches are too few.
    pub interval: Option<(f64, f64)>,
    pub change: Change,
}

/// The variance of a launch's log time, and the degrees of freedom behind that estimate.
#[derive(Clone, Copy)]
struct Noise {
    variance: f64,
    freedom: f64,
}

fn logs(times: &[f64]) -> impl Iterator<Item = f64> {
    times.iter().map(|ns| ns.ln())
}

/// One side's mean log time, and how well that is known.
struct Centre {
    mean: f64,
    variance: f64,
    freedom: f64,
}

impl Centre {
    /// Yuen's trimmed mean, so that a stray launch can't hide a change. Fewer than 8 have none to spare.
    fn of(times: &[f64]) -> Self {
        let mut sorted = Vec::from_iter(logs(times));
        sorted.sort_by(f64::total_cmp);
        let trimmed = times.len().saturating_sub(4) / 4;
        let kept = &sorted[trimmed..times.len() - trimmed];
        let spread = sorted.iter().map(|log| log.clamp(kept[0], kept[kept.len() - 1])).variance();
        let freedom = kept.len() as f64 - 1.0;
        let variance = spread.max(LEAST_VARIANCE) * (times.len() - 1) as f64 / (kept.len() as f64 * freedom);
        Self { mean: kept.mean(), variance, freedom }
    }
}

impl Launches {
    pub fn are_enough(&self) -> bool {
        self.before.len().min(self.after.len()) >= FEWEST_LAUNCHES
    }

    /// The logarithm of after over before.
    fn shift(&self) -> f64 {
        Centre::of(&self.after).mean - Centre::of(&self.before).mean
    }

    /// Welch's estimate, which lets the two sides differ in noise.
    fn noise(&self) -> Noise {
        let (a, b) = (Centre::of(&self.before), Centre::of(&self.after));
        let variance = a.variance + b.variance;
        let freedom = variance.powi(2) / (a.variance.powi(2) / a.freedom + b.variance.powi(2) / b.freedom);
        Noise { variance: variance / self.share_of_variance(), freedom }
    }

    /// How much of a launch's variance is left in the difference of the two means.
    fn share_of_variance(&self) -> f64 {
        1.0 / self.before.len() as f64 + 1.0 / self.after.len() as f64
    }
}

impl Noise {
    /// What rows have in common, by Smyth's empirical Bayes method: the closer their variances are to
    /// differing by chance alone, the more freedom.
    fn typical(rows: &[Self]) -> Self {
        let bias = |freedom: f64| digamma(freedom / 2.0) - (freedom / 2.0).ln();
        let logs = || rows.iter().map(|row| row.variance.ln() - bias(row.freedom));
        // The trigamma function of half the freedom, closely.
        let by_chance = rows.iter().map(|row| 2.0 / (row.freedom - 1.0)).mean();
        let excess = (logs().variance() - by_chance).max(0.0);
        let freedom = (1.0 + 2.0 / excess).min(MOST_BORROWED_FREEDOM);
        let others: f64 = rows.iter().skip(1).map(|row| row.freedom).sum();
        Self { variance: (logs().mean() + bias(freedom)).exp(), freedom: freedom.min(others / 2.0) }
    }

    fn informed_by(self, typical: Self) -> Self {
        if typical.freedom == 0.0 || self.variance > UNTYPICAL * typical.variance {
            return self;
        }
        let freedom = self.freedom + typical.freedom;
        Self {
            variance: (self.variance * self.freedom + typical.variance * typical.freedom) / freedom,
            freedom,
        }
    }
}

/// How far the rows rise and fall together from launch to launch: the mean correlation of all pairs.
/// It is 0 unless all rows have the same launches.
fn correlation(rows: &[&Launches]) -> f64 {
    let counts = |row: &Launches| (row.before.len(), row.after.len());
    if rows.len() < 2 || rows.iter().any(|row| !row.are_enough() || counts(row) != counts(rows[0])) {
        return 0.0;
    }
    let mut sum = vec![0.0; rows[0].before.len() + rows[0].after.len()];
    for row in rows {
        let residuals = Vec::from_iter([&row.before, &row.after].into_iter().flat_map(|side| {
            let mean = logs(side).mean();
            logs(side).map(move |log| log - mean)
        }));
        let length = residuals.iter().map(|x| x * x).sum::<f64>().max(LEAST_VARIANCE).sqrt();
        sum.iter_mut().zip(residuals).for_each(|(sum, residual)| *sum += residual / length);
    }
    let count = rows.len() as f64;
    ((sum.iter().map(|x| x * x).sum::<f64>() - count) / (count * (count - 1.0))).clamp(0.0, 1.0)
}

/// Judges the rows of one program. `tested` counts the rows of all programs that have enough
/// launches, and `threshold` is the smallest change that matters, as a share.
pub fn judge(rows: &[&Launches], tested: usize, threshold: f64) -> Vec<Judgement> {
    let noises = Vec::from_iter(rows.iter().filter(|row| row.are_enough()).map(|row| row.noise()));
    let correlation = correlation(rows);
    let mut typical = Noise { variance: 0.0, freedom: 0.0 };
    if noises.len() > 1 {
        typical = Noise::typical(&noises);
        typical.freedom *= 1.0 - correlation.powi(2);
    }
    // Rows that move as one are one test. The power keeps this cautious where they nearly do.
    let repeats = (noises.len() as f64).powf(correlation.powi(6));
    let risk = RISK / tested as f64 * repeats;
    // A quantile is slow to find, and a scan has a million rows.
    let mut quantiles = HashMap::<u64, f64>::new();
    let mut quantile = |freedom: f64| {
        let tenths = (freedom * 10.0) as u64;
        *quantiles.entry(tenths).or_insert_with(|| {
            let student = StudentsT::new(0.0, 1.0, tenths as f64 / 10.0);
            student.map_or(f64::INFINITY, |student| -student.inverse_cdf(risk / 2.0))
        })
    };
    let judge_row = |row: &&Launches| {
        let [before_ns, after_ns] = [&row.before, &row.after].map(|side| median(side.iter().copied()));
        let ratio = after_ns / before_ns;
        let interval = row.are_enough().then(|| {
            let noise = row.noise().informed_by(typical);
            let shift = row.shift();
            let margin = quantile(noise.freedom) * (noise.variance * row.share_of_variance()).sqrt();
            ((shift - margin).exp().min(ratio), (shift + margin).exp().max(ratio))
        });
        let limit = 1.0 + threshold;
        let change = match interval {
            Some((low, _)) if low > 1.0 && ratio >= limit => Change::Worse,
            Some((_, high)) if high < 1.0 && ratio <= 1.0 / limit => Change::Better,
            Some((_, high)) if high < limit => Change::Same,
            _ => Change::TooNoisy,
        };
        Judgement { before_ns, after_ns, interval, change }
    };
    rows.iter().map(judge_row).collect()
}

#[cfg(test)]
mod tests {
    use statrs::distribution::Normal;

    use super::*;

    /// Five launches a side. `shared` is the part of the variance that a launch's rows have in common.
    fn verdicts(seed: u64, noise: &[f64], shared: f64, slowdown: impl Fn(usize) -> f64) -> Vec<Change> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut normal = || Normal::standard().inverse_cdf(random.f64().max(1e-12));
        let mut rows = vec![Launches::default(); noise.len()];
        for launch in 0..10 {
            let common = normal() * shared.sqrt();
            for (index, row) in rows.iter_mut().enumerate() {
                let ns = 1000.0 * (noise[index] * (common + normal() * (1.0 - shared).sqrt())).exp();
                if launch < 5 { row.before.push(ns) } else { row.after.push(ns * slowdown(index)) }
            }
        }
        judge(&Vec::from_iter(&rows), rows.len(), 0.05).iter().map(|row| row.change).collect()
    }

    fn per_thousand(holds: impl Fn(u64) -> bool) -> usize {
        (0..1000).filter(|&seed| holds(seed)).count()
    }

    #[test]
    fn a_tenth_slower_is_found_under_three_per_cent_of_noise() {
        for (rows, shared) in
            [(1, 0.0), (21, 0.0), (21, 0.5), (21, 0.9), (21, 1.0), (78, 0.0), (78, 0.5), (78, 0.9), (78, 1.0)]
        {
            let noise = vec![0.03; rows];
            let in_all =
                per_thousand(|seed| verdicts(seed, &noise, shared, |_| 1.1).contains(&Change::Worse));
            let in_one = |row: usize| if row == 0 { 1.1 } else { 1.0 };
            let alone = per_thousand(|seed| verdicts(seed, &noise, shared, in_one)[0] == Change::Worse);
            println!("{rows} rows, {shared} shared: {in_all} in all, {alone} alone");
            assert!(in_all >= 950 && alone >= 850, "{rows} rows, {shared} shared: {in_all}, {alone}");
        }
    }

    #[test]
    fn like_with_like_rarely_shows_a_regression() {
        let mixed = Vec::from_iter((0..78).map(|row| [0.01, 0.03, 0.1, 0.3][row % 4]));
        let one_wild = [&[0.3][..], &[0.03; 40]].concat();
        for noise in [&[0.03][..], &[0.03; 21], &[0.03; 200], &[0.2; 3], &[0.2; 21], &mixed, &one_wild] {
            for shared in [0.0, 0.5, 0.8, 0.9, 0.97, 1.0] {
                let alarms =
                    per_thousand(|seed| verdicts(seed, noise, shared, |_| 1.0).contains(&Change::Worse));
                println!("{} rows, {shared} shared: {alarms}", noise.len());
                assert!(alarms <= 50, "{noise:?}, {shared} shared: {alarms}");
            }
        }
    }

    #[test]
    fn each_verdict_has_its_case() {
        let slowdowns = [1.2, 0.8, 1.0, 1.02, 1.2];
        let found = verdicts(1, &[0.002, 0.002, 0.002, 0.002, 0.5], 0.0, |row| slowdowns[row]);
        assert_eq!(found, [Change::Worse, Change::Better, Change::Same, Change::Same, Change::TooNoisy]);
    }

    #[test]
    fn among_eight_launches_a_stray_one_hides_nothing() {
        let before = vec![100.0, 101.0, 99.0, 400.0, 102.0, 98.0, 100.0, 101.0];
        let verdict = |factor: f64| {
            let after = before.iter().rev().map(|ns| ns * factor).collect();
            judge(&[&Launches { before: before.clone(), after }], 1, 0.05)[0].change
        };
        assert_eq!([1.1, 1.0].map(verdict), [Change::Worse, Change::Same]);
    }

    #[test]
    fn a_lone_row_gets_students_interval() {
        let side = |shift: f64| Vec::from([-0.1, 0.0, 0.1].map(|log: f64| (log + shift).exp()));
        let judged = &judge(&[&Launches { before: side(0.0), after: side(0.5) }], 1, 0.05)[0];
        // With 4 degrees of freedom, t is 2.776.
        let margin = 2.776 * 0.1 * (2.0f64 / 3.0).sqrt();
        let (low, high) = judged.interval.unwrap();
        assert!((low.ln() - 0.5 + margin).abs() < 0.003 && (high.ln() - 0.5 - margin).abs() < 0.003);
    }
}
