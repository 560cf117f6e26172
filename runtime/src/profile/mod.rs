//! Where a job's time goes, by call site.

mod table;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};
use std::time::Instant;

use rustc_hash::FxHashMap;

use self::table::{OUTSIDE, Total};
use crate::error::Site;
use crate::job;
use crate::progress::Runtime;

/// The processor's counter where there is one, since a clock takes most of a short call's time to read.
#[inline(always)]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    {
        static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as u64
    }
}

/// Finds the peer that has most of the time spent waiting, if one has, in constant memory. This is
/// Boyer and Moore's majority vote.
#[derive(Clone, Copy, Debug, Default)]
struct Vote {
    peer: usize,
    lead: u64,
}

impl Vote {
    fn add(&mut self, other: Self) {
        *self = match self.peer == other.peer {
            true => Self { lead: self.lead + other.lead, ..other },
            false => {
                let peer = if self.lead < other.lead { other.peer } else { self.peer };
                Self { peer, lead: self.lead.abs_diff(other.lead) }
            }
        }
    }
}

/// Calls of one rank. Times are in ticks until the job ends, and then in nanoseconds.
#[derive(Clone, Copy, Default)]
struct Tally {
    calls: u64,
    bytes: u64,
    time: u64,
    awaited: Vote,
}

impl Tally {
    #[inline]
    fn add(&mut self, other: Self) {
        (self.calls, self.bytes, self.time) =
            (self.calls + other.calls, self.bytes + other.bytes, self.time + other.time);
        self.awaited.add(other.awaited);
    }
}

/// A call of the program's, or a part of one.
#[derive(Clone, Copy)]
pub struct Sample {
    pub site: Site,
    pub name: &'static str,
    pub bytes: usize,
    /// A later part adds only its time.
    pub is_first_part: bool,
}

pub struct Profiler {
    /// Only rank 0 writes it.
    file: PathBuf,
    started: (Instant, u64),
    /// A call that another makes is a part of that.
    depth: Cell<usize>,
    entered: Cell<u64>,
    /// By addresses, which are quick to hash.
    tallies: RefCell<FxHashMap<[usize; 2], (Sample, Tally)>>,
}

fn unwritable(file: &Path, error: impl std::fmt::Display) -> String {
    format!(
        "cannot write the profile {}: {error}. Give SPMD_PROFILE a file in a folder that exists and is yours.",
        file.display()
    )
}

/// An older profile stays until the new one is ready, and a job that fails leaves no empty one.
fn check_writable(file: &Path) -> std::io::Result<()> {
    let is_new = file.symlink_metadata().is_err();
    OpenOptions::new().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(file)?;
    if is_new { fs::remove_file(file) } else { Ok(()) }
}

impl Profiler {
    pub fn new(file: &Path, rank: usize) -> Result<Self, String> {
        // The program may change its folder.
        let file = path::absolute(file).map_err(|error| unwritable(file, error))?;
        if rank == 0 {
            check_writable(&file).map_err(|error| unwritable(&file, error))?;
        }
        let started = (Instant::now(), ticks());
        Ok(Self { file, started, depth: Cell::new(0), entered: Cell::new(0), tallies: RefCell::default() })
    }

    /// Leaves the start-up out.
    pub fn restarted(self) -> Self {
        Self { started: (Instant::now(), ticks()), ..self }
    }

    #[inline]
    pub fn enter(&self) {
        if self.depth.replace(self.depth.get() + 1) == 0 {
            self.entered.set(ticks());
        }
    }

    #[inline]
    pub fn leave(&self, sample: Sample, awaited_peer: impl FnOnce() -> Option<usize>) {
        if self.depth.replace(self.depth.get() - 1) > 1 {
            return;
        }
        let time = ticks().saturating_sub(self.entered.get());
        let awaited = awaited_peer().map_or(Vote::default(), |peer| Vote { peer, lead: time });
        let tally = Tally { calls: sample.is_first_part.into(), bytes: sample.bytes as u64, time, awaited };
        let key = [sample.site.address(), sample.name.as_ptr() as usize];
        self.tallies.borrow_mut().entry(key).or_insert((sample, Tally::default())).1.add(tally);
    }

    /// Collective. Tells whether this rank has done its part.
    pub fn finish(&self, runtime: &mut Runtime) -> bool {
        let (rank, mut outside) = (runtime.engine.transfers.rank, self.started.0.elapsed().as_nanos() as u64);
        let ns_per_tick = outside as f64 / ticks().saturating_sub(self.started.1).max(1) as f64;
        let mut by_line = BTreeMap::<_, Tally>::new();
        for (sample, mut tally) in self.tallies.take().into_values() {
            for time in [&mut tally.time, &mut tally.awaited.lead] {
                *time = (*time as f64 * ns_per_tick) as u64;
            }
            outside = outside.saturating_sub(tally.time);
            by_line.entry((sample.site.to_string(), sample.name)).or_default().add(tally);
        }
        by_line.insert((String::new(), OUTSIDE), Tally { time: outside, ..Tally::default() });
        let totals = by_line.into_iter().map(|((site, call), tally)| Total::of(rank, site, call, tally));
        let Some(totals) = runtime.merge_rows("the profile", totals.collect(), table::condense) else {
            return true;
        };
        let rows = table::rows(totals);
        let written = table::write(&self.file, &rows);
        job::say(match &written {
            Ok(()) => {
                format!("the profile is in {}. Its top rows:{}", self.file.display(), table::top(&rows))
            }
            Err(error) => format!("{} Its top rows:{}", unwritable(&self.file, error), table::top(&rows)),
        });
        written.is_ok()
    }
}
