//! Measures one pair. Its two ranks need nobody else, so that pairs don't wait for each other.

use std::thread;
use std::time::{Duration, Instant};

use spmd::{Tag, World};

use spmd_bench::memory::{Block, Memory};
use spmd_bench::{Bench, Error, Mismatch, Pattern, Result, Samples, Timing, batch_size};

const TAG: Tag = 0;
const LATENCY_BYTES: usize = 8;
/// Messages in flight in the bandwidth test.
const WINDOW: usize = 8;
const WARM_UP: Duration = Duration::from_millis(1);
const LARGEST_BATCH: u64 = 1024;
/// A slow pair holds up its whole round, so it gets this long, and at least `FEWEST_SAMPLES`.
const TIME_PER_PAIR: Duration = Duration::from_millis(100);
const FEWEST_SAMPLES: u64 = 3;
/// Latency's samples are short, and its tail needs many.
const LATENCY_SAMPLES_OVER_BANDWIDTH: u64 = 10;
/// A sleep overshoots by less than this, so the end of a delay is spun away.
const SLEEP_MARGIN: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// What is measured of a pair.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    /// Half the round trip of a short message.
    Latency,
    /// A window of long messages one way, and a short reply.
    Bandwidth,
}

impl Operation {
    /// In the order of measuring.
    pub const ALL: [Self; 2] = [Self::Latency, Self::Bandwidth];

    fn window(self) -> usize {
        match self {
            Self::Latency => 1,
            Self::Bandwidth => WINDOW,
        }
    }
}

/// A made-up fault: a rank waits before each latency message and each window that it sends.
#[derive(Clone, Copy, Debug)]
pub struct Delay {
    pub rank: usize,
    pub time: Duration,
}

/// One rank's buffers, and how it measures.
pub struct Probe<'w> {
    world: &'w World,
    size: usize,
    samples: u64,
    pub delay: Option<Delay>,
    outbox: Block<'w>,
    inbox: Block<'w>,
}

impl<'w> Probe<'w> {
    /// Collective: allocates for a bandwidth test with messages of `size` bytes.
    pub fn new(
        bench: &Bench<'w>,
        memory: Memory,
        size: usize,
        samples: u64,
        delay: Option<Delay>,
    ) -> Result<Self> {
        let largest = size.max(LATENCY_BYTES);
        bench.require_memory((1 + WINDOW as u128) * largest as u128, "--size")?;
        Ok(Self {
            world: bench.world(),
            size,
            samples,
            delay,
            outbox: bench.allocate(memory, largest)?,
            inbox: bench.allocate(memory, WINDOW * largest)?,
        })
    }

    pub fn bytes(&self, operation: Operation) -> usize {
        match operation {
            Operation::Latency => LATENCY_BYTES,
            Operation::Bandwidth => self.size,
        }
    }

    /// The sender's side. It alone decides when to stop, and says so with empty messages.
    pub fn send(&mut self, to: usize, operation: Operation, pattern: Pattern) -> Result<Timing> {
        let (bytes, delay) = (self.bytes(operation), self.own_delay());
        let time = |calls| -> Result<Duration> {
            let start = Instant::now();
            for _ in 0..calls {
                self.wait(delay)?;
                self.exchange(to, operation, bytes)?;
            }
            Ok(start.elapsed())
        };

        // The first exchange connects, and says nothing about the speed.
        self.exchange(to, operation, bytes)?;
        let start = Instant::now();
        let mut fastest = time(1)?;
        while start.elapsed() < WARM_UP {
            fastest = fastest.min(time(1)?);
        }
        let batch = batch_size(fastest.as_nanos() as f64, LARGEST_BATCH);
        let mut samples = Samples::default();
        let multiple = if operation == Operation::Latency { LATENCY_SAMPLES_OVER_BANDWIDTH } else { 1 };
        for taken in 1..=self.samples.saturating_mul(multiple) {
            samples.add(time(batch)?, batch);
            if taken >= FEWEST_SAMPLES && start.elapsed() > TIME_PER_PAIR {
                break;
            }
        }
        self.exchange(to, operation, 0)?;

        pattern.fill(&mut self.outbox[..bytes]);
        self.exchange(to, operation, bytes)?;
        let timing = samples.timing().ok_or_else(|| Error::Local("a pair needs a sample".into()))?;
        Ok(match operation {
            Operation::Latency => timing.halved(),
            Operation::Bandwidth => timing.per(WINDOW as u64),
        })
    }

    /// The receiver's side. Returns the first wrong byte of the last, untimed exchange.
    pub fn receive(
        &mut self,
        from: usize,
        operation: Operation,
        pattern: Pattern,
    ) -> Result<Option<Mismatch>> {
        // The reply to a window is no part of the direction under test.
        let delay = self.own_delay().filter(|_| operation == Operation::Latency);
        self.take(from, operation)?;
        self.reply(from)?;
        while self.take(from, operation)? > 0 {
            self.wait(delay)?;
            self.reply(from)?;
        }
        self.slots(operation).for_each(|slot| pattern.spoil(slot));
        self.reply(from)?;
        self.take(from, operation)?;
        self.reply(from)?;
        Ok(self.slots(operation).find_map(|slot| pattern.check(slot)))
    }

    fn exchange(&self, to: usize, operation: Operation, bytes: usize) -> spmd::Result<()> {
        let message = &self.outbox[..bytes];
        match operation {
            Operation::Latency => self.world.send(to, TAG, message)?,
            Operation::Bandwidth => self.world.scope(|scope| {
                (0..WINDOW).for_each(|_| drop(scope.send(to, TAG, message)));
                scope.wait_all()
            })?,
        }
        self.world.recv(to, TAG, &mut [0_u8; LATENCY_BYTES]).map(drop)
    }

    /// Receives a window, and returns the length of a message in it.
    fn take(&mut self, from: usize, operation: Operation) -> spmd::Result<usize> {
        let world = self.world;
        let status = match operation {
            Operation::Latency => world.recv(from, TAG, &mut self.inbox[..LATENCY_BYTES])?,
            Operation::Bandwidth => {
                let (first, rest) = self.inbox[..WINDOW * self.size].split_at_mut(self.size);
                let rest = rest.chunks_mut(self.size);
                world.scope(|scope| {
                    let first = scope.recv(from, TAG, first);
                    rest.for_each(|slot| drop(scope.recv(from, TAG, slot)));
                    first.wait().map(|(status, _)| status)
                })?
            }
        };
        Ok(status.bytes)
    }

    fn reply(&self, to: usize) -> spmd::Result<()> {
        self.world.send(to, TAG, &[0_u8; LATENCY_BYTES])
    }

    fn slots(&mut self, operation: Operation) -> impl Iterator<Item = &mut [u8]> {
        let bytes = self.bytes(operation);
        self.inbox.chunks_mut(bytes).take(operation.window())
    }

    fn own_delay(&self) -> Option<Duration> {
        self.delay.filter(|delay| delay.rank == self.world.rank()).map(|delay| delay.time)
    }

    fn wait(&self, delay: Option<Duration>) -> spmd::Result<()> {
        let Some(delay) = delay else { return Ok(()) };
        let start = Instant::now();
        while let Some(left) = delay.checked_sub(start.elapsed()) {
            thread::sleep(left.saturating_sub(SLEEP_MARGIN).min(LONGEST_SLEEP));
            // The rank is slow, not dead: its peers must not time out.
            self.world.progress()?;
        }
        Ok(())
    }
}
