//! Latency and bandwidth of send and receive between two ranks, after Carsten Clauss's
//! RCCE_pingpong.

#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::process::ExitCode;

use spmd::{Tag, World};
use spmd_bench::memory::{Memory, read_all};
use spmd_bench::{Bench, Measurement, Program, Result, Timing, Verdict, sizes};

const PROGRAM: Program = Program::new("pingpong", &["memory", "touch"]).usage_code(255);
const TAG: Tag = 0;

fn main() -> ExitCode {
    spmd_bench::run(PROGRAM, pingpong)
}

fn pingpong(bench: &mut Bench, args: Args) -> Result<()> {
    let world = bench.world();
    bench.require_two_ranks()?;
    let sizes = args.sizes.clone().unwrap_or_else(|| sizes::powers_of_two(args.maxlen));
    let largest = sizes.iter().copied().max().unwrap_or(0);
    let buffers = 1 + u128::from(args.separate_buffers);
    bench.require_memory(buffers * largest as u128, "MAXLEN or --sizes")?;
    let allocate = || bench.allocate(args.memory, largest);
    let mut outbox = allocate()?;
    let mut inbox = args.separate_buffers.then(allocate).transpose()?;

    bench.start(sizes.len())?;
    let (peer, blocking) = (1 - world.rank(), args.anything.is_empty());
    if !blocking {
        bench.print("Use iRCCE mode")?;
    }
    bench.print("#bytes\t\tusec\t\tMB/sec")?;

    for bytes in sizes {
        let inbox = inbox.as_mut().map(|inbox| &mut inbox[..bytes]);
        let mut endpoint = Endpoint { world, peer, blocking, outbox: &mut outbox[..bytes], inbox };
        if !args.no_warm_cache {
            read_all(endpoint.outbox);
            read_all(endpoint.inbox());
        }
        let round_trip = match args.touch {
            false => bench.time(args.rounds, || endpoint.round_trip::<false>())?,
            true => bench.time(args.rounds, || endpoint.round_trip::<true>())?,
        };
        let row = args.row(bytes, round_trip.halved()).peer(peer).verified(&endpoint.verify(bench)?);
        bench.record((world.rank() == 0).then_some(row))?;
    }
    Ok(())
}

/// One rank's end, at one size.
struct Endpoint<'a> {
    world: &'a World,
    peer: usize,
    blocking: bool,
    outbox: &'a mut [u8],
    /// `None` receives into the outbox.
    inbox: Option<&'a mut [u8]>,
}

impl Endpoint<'_> {
    #[inline]
    fn round_trip<const TOUCH: bool>(&mut self) -> spmd::Result<()> {
        if self.peer == 1 {
            self.send::<TOUCH>()?;
            self.receive::<TOUCH>()
        } else {
            self.receive::<TOUCH>()?;
            self.send::<TOUCH>()
        }
    }

    #[inline]
    fn send<const TOUCH: bool>(&mut self) -> spmd::Result<()> {
        if TOUCH && let Some(&previous) = self.outbox.first() {
            self.outbox.fill(previous.wrapping_add(1));
        }
        let (world, peer, message) = (self.world, self.peer, &*self.outbox);
        match self.blocking {
            true => world.send(peer, TAG, message),
            false => world.scope(|scope| scope.send(peer, TAG, message).wait()),
        }
    }

    #[inline]
    fn receive<const TOUCH: bool>(&mut self) -> spmd::Result<()> {
        let (world, peer, blocking, inbox) = (self.world, self.peer, self.blocking, self.inbox());
        match blocking {
            true => world.recv(peer, TAG, inbox).map(drop)?,
            false => world.scope(|scope| scope.recv(peer, TAG, inbox).wait().map(drop))?,
        }
        if TOUCH {
            read_all(self.inbox());
        }
        Ok(())
    }

    fn inbox(&mut self) -> &mut [u8] {
        self.inbox.as_deref_mut().unwrap_or(self.outbox)
    }

    /// One more round trip, with a pattern of its own each way: an echo would hide a lost pong.
    fn verify(&mut self, bench: &mut Bench) -> Result<Verdict> {
        let mut mismatch = None;
        for sender in 0..2 {
            let pattern = bench.fresh_pattern(sender);
            if sender == self.peer {
                pattern.spoil(self.inbox());
                self.receive::<false>()?;
                mismatch = pattern.check(self.inbox());
            } else {
                pattern.fill(&mut *self.outbox);
                self.send::<false>()?;
            }
        }
        bench.verdict(mismatch)
    }
}

/// Bounces a message between two ranks, and reports half the round trip for each size.
#[derive(clap::Parser)]
struct Args {
    /// Timed round trips for each size
    #[arg(default_value = "10000", value_parser = sizes::positive_count)]
    rounds: u64,
    /// The sizes are 1, 2, 4 ... MAXLEN, at most 64 MiB
    #[arg(default_value = "1048576")]
    #[arg(value_parser = sizes::size_in(1..=64 << 20, "must be from 1 byte to 64 MiB"))]
    maxlen: usize,
    /// Any third argument selects non-blocking send and receive
    anything: Vec<OsString>,
    /// These sizes in place of the sweep, such as 8,4k,1M
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = sizes::size)]
    sizes: Option<Vec<usize>>,
    /// Where the messages live
    #[arg(long, default_value = "heap")]
    memory: Memory,
    /// The sender rewrites and the receiver reads every message
    #[arg(long)]
    touch: bool,
    /// Send from one buffer and receive into another
    #[arg(long)]
    separate_buffers: bool,
    /// Do not read the buffers before each size
    #[arg(long)]
    no_warm_cache: bool,
}

impl Args {
    fn row(&self, bytes: usize, timing: Timing) -> Measurement {
        Measurement::new(if self.anything.is_empty() { "send_recv" } else { "isend_irecv" }, bytes, timing)
            .with("memory", self.memory)
            .with("touch", self.touch)
            .line(format!("{bytes}\t\t{:.2}\t\t{:.2}", timing.usec(), timing.mb_per_s(bytes)))
    }
}
