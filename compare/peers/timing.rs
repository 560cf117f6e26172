//! The warm-up, samples and probes of timing.h. Change both together.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use spmd::{Reduction, Result, World};

const SAMPLE_TIME: Duration = Duration::from_millis(2);
const SAMPLES: usize = 5;
const PROBE_BLOCKS: usize = 3;
const PROBE_ROUND_TRIPS: u64 = 100;

/// Times one loop at one size.
pub struct Timer<'a> {
    pub world: &'a World,
    /// `None` where ranks share cores.
    pub line: Option<&'static AtomicU64>,
    pub name: &'a str,
    pub bytes: usize,
}

/// The first word of a file, which the other rank maps too.
pub fn map_line(path: &std::path::Path) -> std::io::Result<&'static AtomicU64> {
    let file = File::options().read(true).write(true).open(path)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel picks the address, and the mapping is never removed.
    match unsafe { libc::mmap(std::ptr::null_mut(), 8, access, libc::MAP_SHARED, file.as_raw_fd(), 0) } {
        libc::MAP_FAILED => Err(std::io::Error::last_os_error()),
        // SAFETY: a page is aligned, and both ranks use the word only as an atomic.
        start => Ok(unsafe { AtomicU64::from_ptr(start.cast()) }),
    }
}

impl Timer<'_> {
    /// Collective: the nanoseconds that a bare cache line takes from one rank to the other.
    fn distance(&self) -> Result<f64> {
        self.world.barrier()?;
        let Some(line) = self.line else { return Ok(0.0) };
        let (rank, mut least) = (self.world.rank() as u64, f64::INFINITY);
        for _ in 0..PROBE_BLOCKS {
            let started = Instant::now();
            for _ in 0..PROBE_ROUND_TRIPS {
                while line.load(Ordering::Acquire) != rank {}
                line.store(1 - rank, Ordering::Release);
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
            if self.world.allreduce_one(Reduction::Max, started.elapsed().as_secs_f64())?
                >= SAMPLE_TIME.as_secs_f64()
            {
                break;
            }
            calls *= 2;
        }
        let mut before = self.distance()?;
        for _ in 0..SAMPLES {
            let ns = self.world.allreduce_one(Reduction::Max, run(calls)?)?;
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
