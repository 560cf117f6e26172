//! Judges the pairs of one transport in one quantity.

use std::collections::{BTreeMap, BTreeSet};

use spmd_record::median_low;

use super::blame::{Cause, Layout};
use super::{Pair, Purpose, Retest, Trial};
use crate::limits::{Limits, Quantity};
use crate::{MOST_TRIES, TRIES, Verdict};

/// Of fewer hosts, a slow one is in most of the pairs and sets the median.
const PLACES_FOR_A_MEDIAN: usize = 4;
/// Hops and sockets keep healthy links closer together than this.
const MEDIAN_OVER_BEST: f64 = 5.0;
const TYPICAL_REFERENCES: usize = 4;
/// Retested pairs that confirm a cause. A bad host among a thousand needs no more.
pub const WITNESSES: usize = 4;

pub struct Group<'g> {
    pub quantity: Quantity,
    /// Which of a trial's times it is.
    pub statistic: usize,
    pub transport: &'g str,
    pub bytes: u64,
    pub trials: &'g [Trial],
    /// Each rank's.
    pub hosts: &'g [&'g str],
}

/// The trials of each pair that was measured alone.
type Alone<'g> = BTreeMap<Pair, Vec<&'g Trial>>;

impl Group<'_> {
    /// Returns the limit that a pair alone is held to, if there is one.
    pub fn judge(
        &self,
        absolute: Option<f64>,
        limits: &Limits,
        verdict: &mut Verdict,
        retests: &mut Vec<Retest>,
    ) -> Option<f64> {
        let (quantity, name) = (self.quantity, format!("{} {}", self.transport, self.quantity.name));
        let (rounds, retested): (Vec<_>, Vec<_>) =
            self.trials.iter().partition(|trial| trial.purpose == Purpose::Round);
        let mut alone = Alone::new();
        retested.iter().for_each(|trial| alone.entry(trial.pair).or_default().push(trial));
        let layout = Layout::new(self.hosts, rounds.iter().map(|trial| trial.pair));
        let places = BTreeSet::from_iter(rounds.iter().map(|trial| layout.places(trial.pair).0)).len();

        let is_few = places < PLACES_FOR_A_MEDIAN;
        let usual = (self.statistic == 0 && !(is_few && limits.has(quantity)))
            .then_some(if quantity.is_rate() { 1.5 } else { 2.0 });
        let factor = limits.relative(quantity).or(usual).filter(|_| places > 2);
        if factor.is_none() && (absolute.is_none() || limits.relative(quantity).is_some()) {
            let flag = if quantity.is_rate() { "--min-bandwidth" } else { "--max-latency" };
            let remedy = format!("Give an absolute limit, in the file of limits or as {flag}");
            verdict.doubt(&[], format!("{name}: one link has no other to compare with. {remedy}"));
        }
        let (absolute, factor) = (absolute.unwrap_or(f64::INFINITY), factor.unwrap_or(f64::INFINITY));
        if absolute.min(factor).is_infinite() {
            return None;
        }

        // Pairs that share a NIC or a switch slow each other down, so the scan and the retests each
        // have a reference of their own.
        let in_scan = best_and_median(rounds.iter().map(|trial| self.cost(trial)))?;
        let references = BTreeSet::from_iter(
            retested.iter().filter(|trial| trial.purpose == Purpose::Reference).map(|trial| trial.pair),
        );
        let by_itself =
            best_and_median(references.iter().filter_map(|pair| self.best(&alone[pair]))).unwrap_or(in_scan);
        let is_mostly_slow =
            self.statistic == 0 && !limits.has(quantity) && by_itself[1] > MEDIAN_OVER_BEST * by_itself[0];
        let [in_scan, by_itself] =
            [in_scan, by_itself].map(|[best, median]| if is_few || is_mostly_slow { best } else { median });

        let is_all_slow = in_scan.min(by_itself) > absolute;
        let limit = (factor * by_itself).min(if is_all_slow { f64::INFINITY } else { absolute });
        // Where only the contention broke the absolute limit, that must not make every pair a suspect.
        let scan_limit =
            if in_scan > absolute { limit * in_scan / by_itself } else { absolute.min(factor * in_scan) };
        let is_suspect = |trial: &&&Trial| trial.disturbed.is_some() || self.cost(trial) > scan_limit;
        let mut suspects =
            BTreeMap::from_iter(rounds.iter().filter(is_suspect).map(|&trial| (trial.pair, trial)));
        // The scan then can't show that limit met, so each rank shows it alone.
        let is_contended = in_scan > absolute && !is_all_slow;
        if is_contended {
            suspects.extend(self.slowest_of_each(&rounds));
        }

        let wanted = if !references.is_empty() {
            let is_open = |pair: &&Pair| {
                self.best(&alone[*pair]).is_none() || (is_all_slow && !self.is_confirmed(&alone[*pair]))
            };
            Vec::from_iter(
                references.iter().filter(is_open).filter(|pair| alone[*pair].len() < MOST_TRIES).copied(),
            )
        } else if is_all_slow || !suspects.is_empty() {
            self.choose_references(&rounds)
        } else {
            Vec::new()
        };
        retests.extend(wanted.iter().map(|&pair| self.retest(pair, None)));
        // Even without retests, as when a limit has been added since, the pairs confirm each other.
        let is_confirmed = self
            .trials
            .iter()
            .filter(|trial| trial.disturbed.is_none() && self.cost(trial) > absolute)
            .count()
            > 1;
        if is_all_slow && !is_confirmed {
            verdict.doubt_disturbed(
                "linkscan",
                self.trials.iter().filter_map(|trial| trial.disturbed.as_deref()).collect(),
            );
        } else if is_all_slow {
            let (hosts, text) = (
                Vec::from_iter(rounds.iter().map(|trial| self.hosts[trial.pair.from])),
                self.figures(by_itself, absolute),
            );
            verdict.fail(&hosts, format!("slow: the whole machine, in its typical pair: {text}"));
        }

        let all = suspects.len();
        suspects.retain(|pair, _| {
            !alone.get(pair).and_then(|trials| self.best(trials)).is_some_and(|best| best <= limit)
        });
        if suspects.is_empty() && !is_all_slow {
            let links = if is_contended { "each host's slowest link, alone," } else { "every link" };
            verdict.met.insert(format!("{name} of {links} is {}", quantity.allowed(limit)));
        }
        for (cause, pairs) in layout.blame(&suspects.keys().copied().collect()) {
            let trials = |pair: &Pair| alone.get(pair).map_or(&[][..], Vec::as_slice);
            // The more suspects have been cleared, the more are asked for at once.
            let witnesses = pairs.iter().take(WITNESSES.max((all - suspects.len()) / 2));
            let open =
                witnesses.filter(|pair| !self.is_confirmed(trials(pair)) && trials(pair).len() < MOST_TRIES);
            retests.extend(open.filter(|_| wanted.is_empty()).map(|&pair| self.retest(pair, Some(limit))));

            let (subject, hosts) = self.describe(cause, &pairs, &layout);
            let confirmed = pairs.iter().map(trials).filter(|trials| self.is_confirmed(trials));
            let seen = pairs.iter().flat_map(|pair| trials(pair).iter().chain([&suspects[pair]]));
            let disturbed = BTreeSet::from_iter(seen.filter_map(|trial| trial.disturbed.as_deref()));
            if let Some(cost) = median_low(confirmed.filter_map(|trials| self.best(trials))) {
                verdict.fail(&hosts, format!("slow: {subject}: {}", self.figures(cost, limit)));
            } else if disturbed.is_empty() {
                let text = self.figures(self.cost(suspects[&pairs[0]]), scan_limit);
                verdict.doubt(
                    &hosts,
                    format!(
                        "{subject} looks slow, but was not retested: {text}. Run again with these limits"
                    ),
                );
            } else {
                verdict.doubt_disturbed("linkscan", disturbed);
            }
        }
        Some(limit.min(absolute))
    }

    fn cost(&self, trial: &Trial) -> f64 {
        self.quantity.cost_of(trial.ns[self.statistic], self.bytes as f64)
    }

    /// Of the undisturbed trials.
    fn best(&self, trials: &[&Trial]) -> Option<f64> {
        trials.iter().filter(|trial| trial.disturbed.is_none()).map(|trial| self.cost(trial)).reduce(f64::min)
    }

    fn is_confirmed(&self, trials: &[&Trial]) -> bool {
        trials.iter().filter(|trial| trial.disturbed.is_none()).count() >= TRIES
    }

    /// The pairs at the median and just faster than it, and the best.
    fn choose_references(&self, rounds: &[&Trial]) -> Vec<Pair> {
        let mut faster = rounds.to_vec();
        faster.sort_by(|a, b| self.cost(a).total_cmp(&self.cost(b)));
        faster.truncate(rounds.len().div_ceil(2));
        let typical = faster[1..].iter().rev().take(TYPICAL_REFERENCES);
        typical.chain(&faster[..1]).map(|trial| trial.pair).collect()
    }

    /// Each rank's slowest pair as a sender, and as a receiver.
    fn slowest_of_each<'t>(&self, rounds: &[&'t Trial]) -> impl Iterator<Item = (Pair, &'t Trial)> + use<'t> {
        let mut sorted = rounds.to_vec();
        sorted.sort_by(|a, b| self.cost(a).total_cmp(&self.cost(b)));
        let ends = sorted
            .into_iter()
            .flat_map(|trial| [((trial.pair.from, true), trial), ((trial.pair.to, false), trial)]);
        BTreeMap::from_iter(ends).into_values().map(|trial| (trial.pair, trial))
    }

    fn retest(&self, pair: Pair, limit: Option<f64>) -> Retest {
        let limit = limit.map(|cost| {
            (self.statistic, (cost / self.quantity.cost_of(1.0, self.bytes as f64)).min(f64::MAX))
        });
        Retest { pair, operation: self.quantity.operation.into(), limit }
    }

    fn figures(&self, cost: f64, limit: f64) -> String {
        format!("{} {}", self.transport, self.quantity.breach(cost, limit))
    }

    /// The cause in words, and the hosts that it blames.
    fn describe(&self, cause: Cause, pairs: &[Pair], layout: &Layout) -> (String, Vec<&str>) {
        let name = |rank: usize| format!("rank {rank} on {}", self.hosts[rank]);
        // A round trip is slow whichever way the fault lies.
        let (is_directed, Pair { from, to }) = (self.quantity.is_rate(), pairs[0]);
        let (rank, role) = match cause {
            Cause::Sender(rank) | Cause::Receiver(rank) if !is_directed => (rank, "in round trips"),
            Cause::Sender(rank) => (rank, "as sender"),
            Cause::Receiver(rank) => (rank, "as receiver"),
            Cause::Link(..) => {
                let is_one_way = pairs.iter().all(|&pair| layout.places(pair) == layout.places(pairs[0]));
                let (start, join) =
                    if is_directed && is_one_way { ("from", "to") } else { ("between", "and") };
                let text = format!(
                    "the link {start} {} {join} {}, in {} of the pairs",
                    name(from),
                    name(to),
                    pairs.len()
                );
                return (text, vec![self.hosts[from], self.hosts[to]]);
            }
        };
        (format!("{} {role}, with {} peers", name(rank), pairs.len()), vec![self.hosts[rank]])
    }
}

/// The lower median, so that half of the pairs may be slow.
fn best_and_median(costs: impl Iterator<Item = f64> + Clone) -> Option<[f64; 2]> {
    Some([costs.clone().reduce(f64::min)?, median_low(costs)?])
}
