//! One open counter, and the correction for the time that it was not counting.

use std::io;
use std::ops::Add;

use perf_event::events::Raw;
use perf_event::{Builder, Counter};
use rustix::io::Errno;

use super::sysfs::Encoding;

/// What a counter saw between two readings.
#[derive(Clone, Copy, Default)]
pub(super) struct Interval {
    pub count: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

impl Interval {
    /// When there are more events than registers they take turns, and the count is extrapolated.
    /// `None` if this one never had a turn.
    pub fn scaled(self) -> Option<f64> {
        if self.running_ns >= self.enabled_ns {
            return Some(self.count as f64);
        }
        (self.running_ns > 0).then(|| self.count as f64 * self.enabled_ns as f64 / self.running_ns as f64)
    }
}

/// Joins the counters of one thread on different kinds of core. All are enabled for the same time,
/// but each runs only while the thread is on its kind, so scaling them singly would count twice.
impl Add for Interval {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            enabled_ns: self.enabled_ns.max(other.enabled_ns),
            running_ns: self.running_ns + other.running_ns,
        }
    }
}

pub(super) struct PerfCounter {
    counter: Counter,
    so_far: Interval,
}

impl PerfCounter {
    /// Counts the calling thread in user space, which needs no privilege.
    pub fn of_this_thread(event: Encoding) -> io::Result<Self> {
        Self::start(builder(event).exclude_kernel(true).exclude_hv(true))
    }

    /// Counts everything on the unit that `cpu` belongs to. Such units refuse any exclusion.
    pub fn of_cpu(event: Encoding, cpu: usize) -> io::Result<Self> {
        Self::start(builder(event).any_pid().one_cpu(cpu).exclude_kernel(false).exclude_hv(false))
    }

    fn start(builder: &mut Builder) -> io::Result<Self> {
        Ok(Self { counter: builder.enabled(true).build()?, so_far: Interval::default() })
    }

    /// What happened since the last call.
    pub fn advance(&mut self) -> io::Result<Interval> {
        let now = self.counter.read_count_and_time()?;
        let now = Interval { count: now.count, enabled_ns: now.time_enabled, running_ns: now.time_running };
        let before = std::mem::replace(&mut self.so_far, now);
        Ok(Interval {
            count: now.count.saturating_sub(before.count),
            enabled_ns: now.enabled_ns.saturating_sub(before.enabled_ns),
            running_ns: now.running_ns.saturating_sub(before.running_ns),
        })
    }
}

fn builder(Encoding { pmu_type, config }: Encoding) -> Builder<'static> {
    let mut builder = Builder::new(Raw::new(config[0]).config1(config[1]).config2(config[2]));
    builder.attrs_mut().type_ = pmu_type;
    builder
}

/// Why the kernel would not open a counter, and the remedy. `paranoia` is the highest
/// `perf_event_paranoid` that allows it.
pub(super) fn refusal(cause: &io::Error, paranoia: u8) -> String {
    match Errno::from_io_error(cause) {
        Some(Errno::ACCESS | Errno::PERM) => format!(
            "no permission. It takes `sysctl kernel.perf_event_paranoid={paranoia}` or CAP_PERFMON, \
             and in a container a seccomp profile that allows perf_event_open"
        ),
        Some(Errno::NOENT | Errno::NODEV | Errno::OPNOTSUPP | Errno::NOSYS) => {
            "this machine has no such hardware counter. A virtual machine has them only if its \
             hypervisor passes the PMU through"
                .into()
        }
        Some(Errno::MFILE) => "too many open files. Raise `ulimit -n`".into(),
        _ => format!("perf_event_open failed: {cause}"),
    }
}
