//! The warm-up, samples and probes of timing.h. Change both together.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use spmd::{Reduction, Result, World};

const SAMPLE_TIME: Duration = Duration::from_millis(2);
const SAMPLES: usize = 5;
const PROBE_BLOCKS: usize = 3;
const PROBE_ROUND_TRIPS: u64 = 30;
const WORDS_PER_LINE: usize = 8;
const TIMER_TAG: spmd::Tag = 9;

pub type Page = [AtomicU64; 512];

/// Times one loop at one size.
pub struct Timer<'a> {
    pub world: &'a World,
    /// `None` where ranks share cores.
    pub page: Option<&'static Page>,
    pub name: &'a str,
    pub bytes: usize,
}

/// The first page of a file, which the other rank maps too.
pub fn map_page(path: &std::path::Path) -> std::io::Result<&'static Page> {
    let file = File::options().read(true).write(true).open(path)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel picks the address, and the mapping is never removed.
    match unsafe {
        libc::mmap(std::ptr::null_mut(), size_of::<Page>(), access, libc::MAP_SHARED, file.as_raw_fd(), 0)
    } {
        libc::MAP_FAILED => Err(std::io::Error::last_os_error()),
        // SAFETY: a page is aligned, and both ranks use its words only as atomics.
        start => Ok(unsafe { &*start.cast() }),
    }
}

impl Timer<'_> {
    /// Collective: the greatest of the ranks' values. A pair leaves its bystanders out.
    fn most(&self, own: f64) -> Result<f64> {
        if self.page.is_none() {
            return self.world.allreduce_one(Reduction::Max, own);
        }
        let (peer, mut theirs) = (self.world.rank() ^ 1, [0.0]);
        self.world.sendrecv(peer, &[own], peer, &mut theirs, TIMER_TAG)?;
        Ok(own.max(theirs[0]))
    }

    /// Collective: the nanoseconds in which one rank takes 64 bare cache lines from the other.
    /// One line takes as long between the threads of a core as between cores, though data does not.
    fn distance(&self) -> Result<f64> {
        self.most(0.0)?;
        let Some(page) = self.page else { return Ok(0.0) };
        let (rank, mut least) = (self.world.rank() as u64, f64::INFINITY);
        for _ in 0..PROBE_BLOCKS {
            let started = Instant::now();
            for _ in 0..PROBE_ROUND_TRIPS {
                while page[0].load(Ordering::Acquire) != rank {}
                page.iter()
                    .step_by(WORDS_PER_LINE)
                    .skip(1)
                    .for_each(|line| line.store(rank, Ordering::Relaxed));
                page[0].store(1 - rank, Ordering::Release);
            }
            least = least.min(started.elapsed().as_nanos() as f64 / (2 * PROBE_ROUND_TRIPS) as f64);
        }
        Ok(least)
    }

    /// Collective. `run` makes so many calls, and returns the nanoseconds of each.
    pub fn sample(&self, mut run: impl FnMut(u64) -> Result<f64>) -> Result<()> {
        let mut calls = 1;
        run(calls)?;
        loop {
            let started = Instant::now();
            run(calls)?;
            if self.most(started.elapsed().as_secs_f64())? >= SAMPLE_TIME.as_secs_f64() {
                break;
            }
            calls *= 2;
        }
        let mut before = self.distance()?;
        for _ in 0..SAMPLES {
            let ns = self.most(run(calls)?)?;
            let after = self.distance()?;
            if self.world.rank() == 0 {
                println!("figure {} {} 0 {ns:.4} {before:.1} {after:.1}", self.name, self.bytes);
            }
            before = after;
        }
        Ok(())
    }

    /// Collective: times a call that moves `messages` messages.
    #[inline(always)]
    pub fn time_each<T>(&self, messages: usize, mut call: impl FnMut() -> Result<T>) -> Result<()> {
        self.sample(|calls| {
            let started = Instant::now();
            for _ in 0..calls {
                call()?;
            }
            Ok(started.elapsed().as_nanos() as f64 / calls as f64 / messages as f64)
        })
    }

    #[inline(always)]
    pub fn time<T>(&self, call: impl FnMut() -> Result<T>) -> Result<()> {
        self.time_each(1, call)
    }
}
