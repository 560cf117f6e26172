//! The figures of all launches, and how ours compare with the peers'.

use std::collections::BTreeMap;

use serde::Serialize;

/// A bound on our figure over the best peer's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    AtMost(f64),
    /// For rates, where the best peer is the one with the highest figure.
    AtLeast(f64),
}

impl Target {
    pub fn is_met(self, ratio: f64) -> bool {
        match self {
            Self::AtMost(bound) => ratio <= bound,
            Self::AtLeast(bound) => ratio >= bound,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Ours,
    Peer,
    /// Shown beside the others, but not a peer to beat.
    Limit,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Unit {
    #[serde(rename = "ns")]
    Nanoseconds,
    #[serde(rename = "MiB/s")]
    MibPerSecond,
    #[serde(rename = "packets")]
    Packets,
}

/// One number from one launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub contestant: String,
    pub operation: String,
    pub bytes: u64,
    pub alignment: Option<u64>,
    pub value: f64,
    pub unit: Unit,
}

impl Reading {
    pub fn new(contestant: &str, operation: &str, bytes: u64, value: f64, unit: Unit) -> Self {
        let (contestant, operation) = (contestant.into(), operation.into());
        Self { contestant, operation, bytes, alignment: None, value, unit }
    }
}

#[derive(Clone, Debug)]
pub struct Figure {
    pub heat: &'static str,
    pub launch: usize,
    pub role: Role,
    pub reading: Reading,
}

/// One contestant's figures by launch. Never empty.
type Series = BTreeMap<usize, f64>;

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub unit: Unit,
    pub ours: f64,
    pub peer: Option<BestPeer>,
    pub limit: Option<(String, f64)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BestPeer {
    pub name: String,
    pub median: f64,
    /// Our median over the peer's.
    pub ratio: f64,
    /// The least and the greatest ratio within one launch.
    pub spread: (f64, f64),
}

fn median(series: &Series) -> f64 {
    spmd_record::median(series.values().copied()).unwrap_or(f64::NAN)
}

/// Compares the figures of one operation at one size. `None` if the contestant `us` has none.
pub fn compare(figures: &[&Figure], us: &str, target: Target) -> Option<Comparison> {
    let contestants = |role| {
        let mut all = BTreeMap::<&str, Series>::new();
        for figure in figures.iter().filter(|figure| figure.role == role) {
            all.entry(&figure.reading.contestant).or_default().insert(figure.launch, figure.reading.value);
        }
        all
    };
    let ours = contestants(Role::Ours).remove(us)?;
    let cost = |series: &Series| match target {
        Target::AtMost(_) => median(series),
        Target::AtLeast(_) => -median(series),
    };
    let best = |role| contestants(role).into_iter().min_by(|a, b| cost(&a.1).total_cmp(&cost(&b.1)));
    let peer = best(Role::Peer).map(|(name, theirs)| {
        let ratios = theirs.iter().filter_map(|(launch, value)| Some(ours.get(launch)? / value));
        BestPeer {
            name: name.into(),
            median: median(&theirs),
            ratio: median(&ours) / median(&theirs),
            spread: ratios.fold((f64::NAN, f64::NAN), |(low, high), r| (low.min(r), high.max(r))),
        }
    });
    let limit = best(Role::Limit).map(|(name, series)| (name.into(), median(&series)));
    Some(Comparison { unit: figures[0].reading.unit, ours: median(&ours), peer, limit })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn series(role: Role, name: &str, operation: &str, values: &[f64]) -> Vec<Figure> {
        let figure = |(launch, &value)| {
            let reading = Reading::new(name, operation, 8, value, Unit::Nanoseconds);
            Figure { heat: "heat", launch, role, reading }
        };
        values.iter().enumerate().map(figure).collect()
    }

    fn compared(target: Target) -> Comparison {
        let figures = [
            series(Role::Ours, "us", "put", &[10.0, 90.0, 20.0]),
            series(Role::Ours, "also us", "put", &[1.0, 1.0, 1.0]),
            series(Role::Peer, "steady", "put", &[40.0, 45.0, 40.0]),
            series(Role::Peer, "once lucky", "put", &[5.0, 80.0, 100.0]),
            series(Role::Limit, "bare", "put", &[2.0, 4.0]),
        ];
        compare(&Vec::from_iter(figures.iter().flatten()), "us", target).unwrap()
    }

    #[test]
    fn the_best_peer_is_chosen_by_median_and_paired_by_launch() {
        let found = compared(Target::AtMost(1.0));
        let steady = BestPeer { name: "steady".into(), median: 40.0, ratio: 0.5, spread: (0.25, 2.0) };
        assert_eq!((found.ours, found.peer), (20.0, Some(steady)));
        assert_eq!(found.limit, Some(("bare".into(), 3.0)));
    }

    #[test]
    fn the_best_rate_is_the_highest() {
        assert_eq!(compared(Target::AtLeast(1.0)).peer.unwrap().ratio, 0.25);
    }

    #[test]
    fn a_bound_itself_meets_the_target() {
        let met = |target: Target| [0.4, 0.5, 0.6, f64::NAN].map(|ratio| target.is_met(ratio));
        assert_eq!(met(Target::AtMost(0.5)), [true, true, false, false]);
        assert_eq!(met(Target::AtLeast(0.5)), [false, true, true, false]);
    }
}
