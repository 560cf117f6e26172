//! Keeps the time that a hypervisor steals from deciding a test.

use procfs::{CurrentSI, KernelStats};
use spmd_harness::skip;

use super::own_mounts;

/// A machine counts as quiet up to this share of stolen time.
const MOST_STOLEN: f64 = 0.02;

/// The words that keep a command from seeing stolen time. No verdict rests on a disturbed row, and on a
/// shared machine that may be every row.
pub fn hiding_steal() -> Vec<&'static str> {
    own_mounts(r#"mount --bind /dev/null /proc/stat; exec "$@""#).unwrap_or_default()
}

/// The CPUs' ticks when a measurement began.
pub struct StealWatch {
    stolen: u64,
    worked: u64,
}

impl StealWatch {
    pub fn start() -> Self {
        let ticks = KernelStats::current().unwrap().total;
        Self { stolen: ticks.steal.unwrap_or(0), worked: ticks.user + ticks.nice + ticks.system }
    }

    /// Asserts something about the times measured since the start. If it is false and the machine was
    /// not quiet, that shows nothing, and the test is skipped.
    #[track_caller]
    pub fn assert(&self, holds: bool, figures: &str) {
        let now = Self::start();
        let stolen = (now.stolen - self.stolen) as f64;
        let share = stolen / (stolen + (now.worked - self.worked) as f64);
        if !holds && share > MOST_STOLEN {
            return skip(&format!(
                "the hypervisor stole {:.0}% of the time, which gave {figures}",
                100.0 * share
            ));
        }
        assert!(holds, "{figures}");
    }
}
