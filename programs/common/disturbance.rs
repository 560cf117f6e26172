//! Whether something else had a rank's CPU while it measured.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use procfs::process::Schedstat;
use procfs::{FromRead, ProcessCGroups};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::Timing;

/// The launcher and the kernel take a little from every run, so a loss counts only above both.
const LEAST_SHARE: f64 = 0.2;
const LEAST_LOSS: Duration = Duration::from_millis(3);
/// Cores that move apart in the middle of a row stay below this.
const MEAN_OVER_MEDIAN: f64 = 3.0;
/// The unit of /proc/stat.
const TICK: Duration = Duration::from_millis(10);

/// Its name is the mark in the CSV.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Cause {
    Quota,
    Steal,
    Preempted,
    Outliers,
}

impl Cause {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Quota => "was stopped by the CPU quota of its cgroup. Ask for a whole CPU for each rank",
            Self::Steal => "lost its CPU to the hypervisor. Use a machine with dedicated cores",
            Self::Preempted => "had to share its CPU with another process. End that, or ask for whole nodes",
            Self::Outliers => "had a mean far above its median. Look for other load, and run it again",
        }
    }

    pub fn of_timing(timing: &Timing) -> Option<Self> {
        let excess_ns = (timing.mean_ns - timing.median_ns) * timing.iterations as f64;
        (timing.mean_ns > MEAN_OVER_MEDIAN * timing.median_ns && excess_ns > LEAST_LOSS.as_nanos() as f64)
            .then_some(Self::Outliers)
    }
}

/// What became of a thread's time between two moments.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Lap {
    elapsed: Duration,
    throttled: Duration,
    stolen: Duration,
    /// It could have run, but another did.
    waited: Duration,
    pub ran: Duration,
}

impl Lap {
    /// What took much of the time. Ranks of the job that share the CPU ran for `beside`, which disturbs nothing.
    pub fn loss(&self, beside: Duration) -> Option<Cause> {
        let losses = [
            (Cause::Quota, self.throttled, LEAST_LOSS),
            // A count of ticks can rise by one in no time.
            (Cause::Steal, self.stolen, 2 * TICK),
            (Cause::Preempted, self.waited.saturating_sub(beside), LEAST_LOSS),
        ];
        let much =
            losses.into_iter().find(|&(_, lost, least)| lost > least.max(self.elapsed.mul_f64(LEAST_SHARE)));
        much.map(|(cause, ..)| cause)
    }
}

/// Follows the time that this thread has lost. What the system does not tell counts as none.
pub struct Watch {
    root: PathBuf,
    cpus: Vec<usize>,
    /// The statistics of this process's cgroups, and of those above them.
    cgroups: Vec<PathBuf>,
    since: Instant,
    totals: [Duration; 4],
}

impl Watch {
    pub fn new(root: &Path, cpus: &[usize]) -> Self {
        let groups =
            ProcessCGroups::from_file(root.join("proc/self/cgroup")).map_or(Vec::new(), |groups| groups.0);
        let mut cgroups = Vec::new();
        for group in groups
            .iter()
            .filter(|group| group.controllers.is_empty() || group.controllers.contains(&"cpu".into()))
        {
            let mount = root.join("sys/fs/cgroup").join(group.controllers.join(","));
            let above = Path::new(group.pathname.trim_start_matches('/')).ancestors();
            cgroups
                .extend(above.map(|group| mount.join(group).join("cpu.stat")).filter(|file| file.exists()));
        }
        let mut watch = Self {
            root: root.into(),
            cpus: cpus.into(),
            cgroups,
            since: Instant::now(),
            totals: Default::default(),
        };
        watch.lap();
        watch
    }

    /// Since the last call.
    pub fn lap(&mut self) -> Lap {
        let elapsed = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        let schedstat = Schedstat::from_file(self.root.join("proc/thread-self/schedstat"));
        let waited = Duration::from_nanos(schedstat.map_or(0, |stat| stat.run_delay));
        // Unlike schedstat's, this count includes the current turn.
        let ran = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let now = [self.throttled(), self.stolen(), waited, ran];
        let before = std::mem::replace(&mut self.totals, now);
        let [throttled, stolen, waited, ran] =
            [0, 1, 2, 3].map(|index| now[index].saturating_sub(before[index]));
        Lap { elapsed, throttled, stolen, waited, ran }
    }

    fn throttled(&self) -> Duration {
        let of_group = |file: &PathBuf| {
            let text = fs::read_to_string(file).ok()?;
            let version_2 = field(&text, "throttled_usec", 1).map(Duration::from_micros);
            version_2.or(field(&text, "throttled_time", 1).map(Duration::from_nanos))
        };
        self.cgroups.iter().filter_map(of_group).sum()
    }

    /// The mean over this rank's CPUs. procfs would lose their numbers, which have gaps if some are offline.
    fn stolen(&self) -> Duration {
        let text = fs::read_to_string(self.root.join("proc/stat")).unwrap_or_default();
        let ticks: u64 = self.cpus.iter().filter_map(|cpu| field(&text, &format!("cpu{cpu}"), 8)).sum();
        TICK.mul_f64(ticks as f64 / self.cpus.len().max(1) as f64)
    }
}

/// A number of the line whose first word is `name`.
fn field(text: &str, name: &str, place: usize) -> Option<u64> {
    let line = text.lines().find(|line| line.split(' ').next() == Some(name))?;
    line.split_whitespace().nth(place)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Samples;

    #[test]
    fn each_kind_of_loss_is_named() {
        for (file, before, after, cause) in [
            ("sys/fs/cgroup/job/cpu.stat", "nr_throttled 1\nthrottled_usec ", "\n", Some(Cause::Quota)),
            ("sys/fs/cgroup/cpu,cpuacct/cpu.stat", "throttled_time ", "000\n", Some(Cause::Quota)),
            ("sys/fs/cgroup/other/cpu.stat", "throttled_usec ", "\n", None),
            ("proc/stat", "cpu3 1 2 3 4 5 6 7 ", " 0 0\n", Some(Cause::Steal)),
            ("proc/stat", "cpu30 1 2 3 4 5 6 7 ", " 0 0\n", None),
            ("proc/thread-self/schedstat", "5 ", "000 7\n", Some(Cause::Preempted)),
        ] {
            let root = spmd_harness::scratch();
            let write = |file: &str, text: &str| {
                fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
                fs::write(root.path().join(file), text).unwrap();
            };
            write("proc/self/cgroup", "2:cpu,cpuacct:/docker/1\n0::/job/step\n");
            write(file, &format!("{before}7{after}"));
            let mut watch = Watch::new(root.path(), &[3]);
            write(file, &format!("{before}60000000{after}"));
            let laps = [watch.lap(), watch.lap()];
            assert_eq!(laps.map(|lap| lap.loss(Duration::ZERO)), [cause, None], "{file}");
            // The turns of the job's own ranks are no loss.
            assert_eq!(
                laps[0].loss(Duration::from_secs(60)),
                cause.filter(|&cause| cause != Cause::Preempted)
            );
        }
    }

    #[test]
    fn a_mean_far_from_the_median_is_named() {
        for (slowest_us, cause) in [(400_000, Some(Cause::Outliers)), (1000, None)] {
            let mut samples = Samples::default();
            [30, 30, 30, slowest_us].into_iter().for_each(|us| samples.add(Duration::from_micros(us), 100));
            assert_eq!(Cause::of_timing(&samples.timing().unwrap()), cause);
        }
    }
}
