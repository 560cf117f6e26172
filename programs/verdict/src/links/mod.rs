//! Judges the links of a scan. linkscan calls it until it wants no more retests, and the verdict of
//! a job calls it once on the same rows.

mod blame;
mod group;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use spmd_record::{Sidecar, median};

use self::group::Group;
use crate::limits::{Limits, OF_LINKS};
use crate::{Verdict, network};

/// A window of shorter messages mostly waits for its round trips.
const FILLS_A_LINK: u64 = 256 << 10;
/// Below any healthy link, and above one that runs at half of its width.
const LEAST_SHARE_OF_PORT: f64 = 0.5;
/// Without a limit of its own, a tail may be so many times worse than its median may.
const TAIL_OVER_MEDIAN: f64 = 10.0;

/// Two ranks and a direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pair {
    pub from: usize,
    pub to: usize,
}

/// Why a pair was measured. Only in a round do other pairs run beside it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Round,
    /// To have something to compare the suspects with.
    Reference,
    Suspect,
}

/// One row.
pub struct Trial {
    pub pair: Pair,
    pub purpose: Purpose,
    /// The median and the 99th percentile.
    pub ns: [f64; 2],
    /// The host that was disturbed, or nothing if that is unknown.
    pub disturbed: Option<Box<str>>,
}

/// A pair to measure alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retest {
    pub pair: Pair,
    pub operation: String,
    /// Which of a trial's times is in doubt, and the most that it may be. A reference has none.
    pub limit: Option<(usize, f64)>,
}

pub struct Scan<'s> {
    pub sidecar: &'s Sidecar,
    /// By transport, operation and bytes.
    pub trials: &'s BTreeMap<(String, String, u64), Vec<Trial>>,
    /// Ordinary memory may be copied, and then can't fill a fast port.
    pub is_from_buffers: bool,
}

impl Scan<'_> {
    pub fn judge(&self, limits: &Limits, verdict: &mut Verdict) -> Vec<Retest> {
        let bindings = self
            .sidecar
            .hosts
            .iter()
            .flat_map(|host| host.binding.iter().map(move |at| (at.rank, &*host.name)));
        let hosts = Vec::from_iter(BTreeMap::from_iter(bindings).into_values());
        let (ranks, mut retests) = (hosts.len(), Vec::new());
        let findings = |verdict: &Verdict| verdict.failed.len() + verdict.not_judged.len();
        let trials = || self.trials.values().flatten();
        let rounds = trials().filter(|trial| trial.purpose == Purpose::Round).count();
        if rounds != OF_LINKS.len() * ranks * ranks.saturating_sub(1)
            || trials().any(|trial| trial.pair.from.max(trial.pair.to) >= ranks)
        {
            verdict
                .doubt(&[], "the links: the scan does not have one row for each pair. Run it again".into());
            return retests;
        }
        for ((transport, operation, bytes), trials) in self.trials {
            let Some(&[quantity, tail]) =
                OF_LINKS.iter().find(|[quantity, _]| quantity.operation == operation)
            else {
                continue;
            };
            network::judge_route(self.sidecar, transport, verdict);
            let port = self.port_rate().filter(|_| transport == "verbs");
            let usual = port.filter(|_| quantity.is_rate() && self.can_fill_port(*bytes));
            let mut usual = usual.map(|rate| 1.0 / (LEAST_SHARE_OF_PORT * rate));
            for (statistic, quantity) in [quantity, tail].into_iter().enumerate() {
                // A share can't be meant for the pairs within a host, where others cross a port.
                let is_beside_ports = transport == "shm" && self.port_rate().is_some();
                if limits.has_share(quantity) && port.is_none() && !is_beside_ports {
                    verdict.doubt(
                        &[],
                        format!(
                            "{transport} {}: no port's rate is known. Give a rate in place of the share",
                            quantity.name
                        ),
                    );
                }
                let (absolute, faults) = (limits.absolute(quantity, port).or(usual), findings(verdict));
                if quantity != tail || absolute.is_some() || limits.has(quantity) {
                    let group =
                        Group { quantity, statistic, transport, bytes: *bytes, trials, hosts: &hosts };
                    let limit = group.judge(absolute, limits, verdict, &mut retests);
                    // The tail of a slow link would only say the same again.
                    usual =
                        limit.filter(|_| findings(verdict) == faults).map(|limit| limit * TAIL_OVER_MEDIAN);
                }
            }
        }
        // What looks slow in both its median and its tail is measured once for both.
        let mut seen = BTreeSet::new();
        retests.retain(|retest| seen.insert((retest.pair, retest.operation.clone())));
        retests
    }

    /// In bytes a second: the median's, so that a port which trained low is slow beside it.
    fn port_rate(&self) -> Option<f64> {
        let devices = self.sidecar.hosts.iter().flat_map(|host| &host.devices);
        median(devices.filter_map(|device| device.gbit_per_s)).map(|rate| rate * 0.125e9)
    }

    fn can_fill_port(&self, bytes: u64) -> bool {
        let is_emulated =
            self.sidecar.hosts.iter().flat_map(|host| &host.devices).any(|device| device.soft_roce);
        self.is_from_buffers && bytes >= FILLS_A_LINK && !is_emulated
    }
}
