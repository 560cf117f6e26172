//! Whether something else had a rank's CPU while it measured.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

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

/// Follows the time that this thread has lost. What the system does not tell counts as none.
pub struct Watch {
    root: PathBuf,
    cpus: Vec<usize>,
    /// The statistics of this process's cgroups, and of those above them.
    cgroups: Vec<PathBuf>,
    since: Instant,
    lost: [Duration; 3],
}

impl Watch {
    pub fn new(root: &Path, cpus: &[usize]) -> Self {
        let mut cgroups = Vec::new();
        for line in fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
            if let [_, controllers, group] = Vec::from_iter(line.splitn(3, ':'))[..]
                && (controllers.is_empty() || controllers.split(',').any(|name| name == "cpu"))
            {
                let mount = root.join("sys/fs/cgroup").join(controllers);
                let files = Path::new(group.trim_start_matches('/'))
                    .ancestors()
                    .map(|group| mount.join(group).join("cpu.stat"));
                cgroups.extend(files.filter(|file| file.exists()));
            }
        }
        let mut watch = Self {
            root: root.into(),
            cpus: cpus.into(),
            cgroups,
            since: Instant::now(),
            lost: Default::default(),
        };
        watch.lap();
        watch
    }

    /// What took much of the time since the last call.
    pub fn lap(&mut self) -> Option<Cause> {
        let elapsed = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        let now = [self.throttled(), self.stolen(), self.waited()];
        let before = std::mem::replace(&mut self.lost, now);
        // A count of ticks can rise by one in no time.
        let causes = [(Cause::Quota, LEAST_LOSS), (Cause::Steal, 2 * TICK), (Cause::Preempted, LEAST_LOSS)];
        let is_much = |&index: &usize| {
            now[index].saturating_sub(before[index]) > causes[index].1.max(elapsed.mul_f64(LEAST_SHARE))
        };
        (0..causes.len()).find(is_much).map(|index| causes[index].0)
    }

    fn throttled(&self) -> Duration {
        let of_group = |file: &PathBuf| {
            let text = fs::read_to_string(file).ok()?;
            let version_2 = field(&text, "throttled_usec", 1).map(Duration::from_micros);
            version_2.or(field(&text, "throttled_time", 1).map(Duration::from_nanos))
        };
        self.cgroups.iter().filter_map(of_group).sum()
    }

    /// The mean over this rank's CPUs.
    fn stolen(&self) -> Duration {
        let text = fs::read_to_string(self.root.join("proc/stat")).unwrap_or_default();
        let ticks: u64 = self.cpus.iter().filter_map(|cpu| field(&text, &format!("cpu{cpu}"), 8)).sum();
        TICK.mul_f64(ticks as f64 / self.cpus.len().max(1) as f64)
    }

    /// The time in which this thread could have run, but another did.
    fn waited(&self) -> Duration {
        let text = fs::read_to_string(self.root.join("proc/thread-self/schedstat")).unwrap_or_default();
        Duration::from_nanos(text.split(' ').nth(1).and_then(|ns| ns.parse().ok()).unwrap_or(0))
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
            assert_eq!([watch.lap(), watch.lap()], [cause, None], "{file}");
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
