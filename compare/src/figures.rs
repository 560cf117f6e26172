//! The samples of all launches, and how ours compare with the peers'.

use std::collections::BTreeMap;

use serde::Serialize;

/// Two times of the probe that differ by less than this factor are one distance.
const SAME_DISTANCE: f64 = 1.4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Ours,
    Peer,
    /// Our loops on the runtime of another checkout.
    Checkout,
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

/// One sample of one launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub contestant: String,
    pub operation: String,
    pub bytes: u64,
    pub alignment: Option<u64>,
    pub value: f64,
    pub unit: Unit,
    /// The nanoseconds of 64 bare cache lines between the ranks, just before and just after.
    pub distances: Option<[f64; 2]>,
}

impl Reading {
    pub fn new(contestant: &str, operation: &str, bytes: u64, value: f64, unit: Unit) -> Self {
        let (contestant, operation) = (contestant.into(), operation.into());
        Self { contestant, operation, bytes, alignment: None, value, unit, distances: None }
    }

    /// From `figure OPERATION BYTES ALIGNMENT NANOSECONDS BEFORE AFTER [VARIANT]`. Zero stands for none.
    pub fn parse(contestant: &str, line: &str) -> Option<Self> {
        let mut cells = line.strip_prefix("figure ")?.split_whitespace();
        let (operation, bytes) = (cells.next()?, cells.next()?.parse().ok()?);
        let alignment = Some(cells.next()?.parse().ok()?).filter(|&alignment| alignment > 0);
        let mut number = || cells.next()?.parse::<f64>().ok();
        let (ns, distances) = (number()?, Some([number()?, number()?]).filter(|both| both[0] > 0.0));
        let name = cells.next().map_or(contestant.into(), |variant| format!("{contestant}, {variant}"));
        Some(Self { alignment, distances, ..Self::new(&name, operation, bytes, ns, Unit::Nanoseconds) })
    }

    /// A sample without distances has nothing that could differ.
    pub fn is_at(&self, distance: Option<f64>) -> bool {
        let is_near = |one: f64, other: f64| one.max(other) < SAME_DISTANCE * one.min(other);
        self.distances
            .zip(distance)
            .is_none_or(|(both, distance)| both.iter().all(|&own| is_near(own, distance)))
    }
}

#[derive(Clone, Debug)]
pub struct Figure {
    pub heat: &'static str,
    pub launch: usize,
    pub role: Role,
    pub reading: Reading,
}

/// The distances that each have a fifth of the samples or more, and in any case the most common. Nearest first.
pub fn common_distances(figures: &[Figure]) -> Vec<f64> {
    let mut rest = Vec::from_iter(figures.iter().filter(|figure| figure.reading.distances.is_some()));
    let (total, mut found) = (rest.len(), Vec::new());
    while let Some(distance) = usual_distance(&rest) {
        let count = rest.extract_if(.., |figure| figure.reading.is_at(Some(distance))).count();
        if !found.is_empty() && 5 * count < total {
            break;
        }
        found.push(distance);
    }
    found.sort_by(f64::total_cmp);
    found
}

/// The distance at which the most samples were taken, if any has one.
fn usual_distance(figures: &[&Figure]) -> Option<f64> {
    let mut all = Vec::from_iter(figures.iter().filter_map(|figure| Some(figure.reading.distances?[0])));
    all.sort_by(f64::total_cmp);
    let samples_at = |distance| figures.iter().filter(|figure| figure.reading.is_at(Some(distance))).count();
    let rough =
        all.iter().copied().step_by(all.len() / 20 + 1).max_by_key(|&distance| samples_at(distance))?;
    let near = figures.iter().filter(|figure| figure.reading.is_at(Some(rough)));
    spmd_record::median(near.filter_map(|figure| Some(figure.reading.distances?[0])))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub unit: Unit,
    pub ours: f64,
    /// The name and the median of the best.
    pub peer: Option<(String, f64)>,
    pub checkout: Option<f64>,
    pub limit: Option<f64>,
    /// The peers that have samples, but none at the distance.
    pub left_out: Vec<String>,
}

impl Comparison {
    pub fn ratio(&self) -> Option<f64> {
        Some(self.ours / self.peer.as_ref()?.1)
    }
}

/// Compares the samples of one operation at one size and distance. `None` if the contestant `us` has none.
pub fn compare(figures: &[&Figure], us: &str, distance: Option<f64>) -> Option<Comparison> {
    let medians = |role| {
        let mut samples = BTreeMap::<&str, Vec<f64>>::new();
        for Figure { reading, .. } in figures.iter().filter(|figure| figure.role == role) {
            samples
                .entry(&reading.contestant)
                .or_default()
                .extend(reading.is_at(distance).then_some(reading.value));
        }
        BTreeMap::from_iter(samples.into_iter().map(|(name, values)| (name, spmd_record::median(values))))
    };
    let (ours, unit, peers) =
        (medians(Role::Ours).remove(us)??, figures[0].reading.unit, medians(Role::Peer));
    let cost = |value: f64| if unit == Unit::MibPerSecond { -value } else { value };
    let present = peers.iter().filter_map(|(&name, &median)| Some((name.to_owned(), median?)));
    Some(Comparison {
        unit,
        ours,
        peer: present.min_by(|a, b| cost(a.1).total_cmp(&cost(b.1))),
        checkout: medians(Role::Checkout).remove(us).flatten(),
        limit: medians(Role::Limit).into_values().flatten().next(),
        left_out: peers.iter().filter(|(_, median)| median.is_none()).map(|(&name, _)| name.into()).collect(),
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const NEAR: [f64; 2] = [85.0, 90.0];
    pub const FAR: [f64; 2] = [330.0, 320.0];

    pub fn series(role: Role, name: &str, operation: &str, samples: &[(f64, [f64; 2])]) -> Vec<Figure> {
        let figure = |(launch, &(value, distances))| {
            let reading = Reading::new(name, operation, 8, value, Unit::Nanoseconds);
            Figure { heat: "heat", launch, role, reading: Reading { distances: Some(distances), ..reading } }
        };
        samples.iter().enumerate().map(figure).collect()
    }

    #[test]
    fn only_samples_at_one_distance_are_compared() {
        let moving = [NEAR[0], FAR[1]];
        let figures = [
            series(
                Role::Ours,
                "us",
                "put",
                &[(10.0, NEAR), (90.0, FAR), (90.0, FAR), (20.0, NEAR), (70.0, moving)],
            ),
            series(Role::Ours, "also us", "put", &[(1.0, NEAR)]),
            series(Role::Checkout, "us", "put", &[(12.0, NEAR), (80.0, FAR)]),
            series(Role::Peer, "steady", "put", &[(30.0, NEAR), (30.0, NEAR), (180.0, FAR)]),
            series(Role::Peer, "once lucky", "put", &[(5.0, NEAR), (80.0, NEAR), (100.0, NEAR)]),
            series(Role::Peer, "always far", "put", &[(120.0, FAR)]),
            series(Role::Limit, "bare", "put", &[(2.0, NEAR), (4.0, NEAR)]),
        ]
        .concat();
        assert_eq!(common_distances(&figures), [85.0, 330.0]);
        assert_eq!(common_distances(&figures[figures.len() - 6..]), [85.0]);
        let at = |distance| compare(&Vec::from_iter(&figures), "us", Some(distance)).unwrap();
        let (near, far) = (at(85.0), at(330.0));
        assert_eq!((near.ratio(), near.checkout, near.limit), (Some(0.5), Some(12.0), Some(3.0)));
        assert_eq!((far.ratio(), far.checkout, far.limit), (Some(0.75), Some(80.0), None));
        assert_eq!([near.left_out, far.left_out], [["always far"], ["once lucky"]]);
    }

    #[test]
    fn the_best_rate_is_the_highest() {
        let mut figures = [("us", Role::Ours, 20.0), ("slow", Role::Peer, 40.0), ("fast", Role::Peer, 80.0)]
            .map(|(name, role, rate)| series(role, name, "put", &[(rate, NEAR)]))
            .concat();
        figures.iter_mut().for_each(|figure| figure.reading.unit = Unit::MibPerSecond);
        assert_eq!(compare(&Vec::from_iter(&figures), "us", None).unwrap().ratio(), Some(0.25));
    }

    #[test]
    fn only_whole_figure_lines_are_read() {
        let put = Reading::new("MPI, shared", "put", 8, 20.5, Unit::Nanoseconds);
        assert_eq!(
            Reading::parse("MPI", "figure put 8 0 20.5 85 90 shared"),
            Some(Reading { distances: Some(NEAR), ..put })
        );
        let copy = Reading::parse("MPI", "figure put_bulk 8 64 1 0 0 ").unwrap();
        assert_eq!((copy.alignment, copy.distances), (Some(64), None));
        assert_eq!(Reading::parse("MPI", "figure put 8 0 1"), None);
        assert_eq!(Reading::parse("MPI", "UCX WARN put 8 0 1 0 0"), None);
    }
}
