//! The experiment's handle on everything that is not the experiment.

use std::fmt::Display;
use std::path::Path;

use spmd::{Shared, World};
use spmd_record::{Binding, Row, Sidecar};

use crate::disturbance::Watch;
use crate::flags::Flags;
use crate::measurement::Parties;
use crate::pinning::{self, Affinity};
use crate::recorder::{RankInfo, Recorder, with_remedy};
use crate::{Error, Measurement, Mismatch, Pattern, Program, Result, Verdict, console, control};

/// One rank's view of a run.
pub struct Bench<'w> {
    world: &'w World,
    program: Program,
    flags: Flags,
    affinity: Affinity,
    patterns_used: u64,
    reserved_word: Option<&'static str>,
    /// Only on rank 0, from `start` to `finish`.
    recorder: Option<Recorder>,
    watch: Watch,
}

impl<'w> Bench<'w> {
    /// Pins before the experiment allocates, so that its memory is near its CPU.
    pub(crate) fn new(world: &'w World, program: Program, flags: Flags) -> Result<Self> {
        let affinity = pinning::pin(world)?;
        let watch = Watch::new(Path::new("/"), &affinity.binding.cpus);
        Ok(Self {
            world,
            program,
            flags,
            affinity,
            patterns_used: 0,
            reserved_word: None,
            recorder: None,
            watch,
        })
    }

    /// The job.
    pub fn world(&self) -> &'w World {
        self.world
    }

    /// The common flags, and where this rank runs.
    #[doc(hidden)] // Not API: for a program that reports on them.
    pub fn setup(&self) -> (&Flags, &Binding) {
        (&self.flags, &self.affinity.binding)
    }

    /// Refuses any other number of ranks as a usage error.
    pub fn require_two_ranks(&self) -> Result<()> {
        match self.world.size() {
            2 => Ok(()),
            ranks => Err(Error::Usage(format!(
                "needs exactly 2 ranks, but has {ranks}. Start it with `mpirun -n 2`."
            ))),
        }
    }

    /// Collective: creates the files. Call it after the last check that could refuse the run, and
    /// before measuring. `planned` is how often [`record`](Self::record) will be called.
    pub fn start(&mut self, planned: usize) -> Result<()> {
        let world = self.world;
        control::settle(world, RankInfo::new(world, &self.affinity), |ranks| {
            let recorder = Recorder::new(world, &self.program, &self.flags, &ranks, planned);
            let recorder = recorder.map_err(|problem| on_rank_0(world, problem))?;
            recorder.warnings(&ranks).iter().for_each(|text| self.note(text));
            self.recorder = Some(recorder);
            Ok(())
        })?;
        self.watch.lap();
        Ok(())
    }

    /// Collective: prints rank 0's `text` on stdout, which is for results only.
    pub fn print(&self, text: &str) -> Result<()> {
        control::settle(self.world, (), |_| {
            console::print(text).map_err(|problem| on_rank_0(self.world, problem))
        })
    }

    /// Prints `text` on stderr, if this is rank 0.
    pub fn note(&self, text: impl Display) {
        if self.world.rank() == 0 {
            console::note(self.program.name, console::disguise(text.to_string(), self.reserved_word));
        }
    }

    /// Reserves `word` for result lines. Where a note has it, as in a path or a host's name, its
    /// first letter gets brackets.
    #[doc(hidden)] // Not API: only for imitating an original.
    pub fn keep_out_of_notes(&mut self, word: &'static str) {
        self.reserved_word = Some(word);
    }

    /// Now and then tells the user that `fraction` of this measurement is done. For experiments
    /// that take their own [`Samples`](crate::Samples), between two of them.
    pub fn show_progress(&mut self, fraction: f64) {
        if let Some(line) = self.recorder.as_mut().and_then(|recorder| recorder.progress(fraction)) {
            self.note(line);
        }
    }

    /// A pattern not used before, for data that comes from the rank `origin`. It sends nothing,
    /// but all ranks must call it equally often for their patterns to agree.
    pub fn fresh_pattern(&mut self, origin: usize) -> Pattern {
        self.patterns_used += 1;
        Pattern { serial: self.patterns_used, origin }
    }

    /// Collective: pools what each rank's [`Pattern::check`] found.
    pub fn verdict(&self, mine: Option<Mismatch>) -> Result<Verdict> {
        control::decide(self.world, mine, |all| {
            let found = |(rank, mismatch): (usize, Option<_>)| Some((rank, mismatch?));
            Verdict { mismatches: all.into_iter().enumerate().filter_map(found).collect() }
        })
    }

    /// Collective: checks one more put or get. `transfer` must copy `local` on the rank `source` to
    /// `local` on its peer, which names the same `source`.
    pub fn verify_one_sided(
        &mut self,
        source: usize,
        local: Shared<u8>,
        transfer: impl FnOnce() -> spmd::Result<()>,
    ) -> Result<Verdict> {
        let (world, pattern) = (self.world, self.fresh_pattern(source));
        world.barrier()?;
        match world.rank() == source {
            true => pattern.fill(local),
            false => pattern.spoil(local),
        }
        world.barrier()?;
        transfer()?;
        world.barrier()?;
        self.verdict(pattern.check(local))
    }

    /// Collective: each rank brings any number of measurements, and rank 0 writes and prints them
    /// in rank order. If one has a mismatch, the run then fails. A row is marked as disturbed if its
    /// ranks lost much of their CPUs since the last call.
    pub fn record(&mut self, mine: impl IntoIterator<Item = Measurement>) -> Result<()> {
        let world = self.world;
        let mut mine = Vec::from_iter(mine);
        for measurement in &mut mine {
            measurement.rank = world.rank();
            if let Parties::Peer(peer) = measurement.parties {
                measurement.transport = world.transport_to(peer).map(|transport| transport.to_string());
            }
        }
        control::settle(world, (mine, self.watch.lap()), |all| {
            let (all, laps): (Vec<_>, Vec<_>) = all.into_iter().unzip();
            let (recorder, all) = (self.recorder.as_mut().ok_or("the run was not started")?, all.concat());
            let warning = recorder.write(world, &all, &laps).map_err(|problem| on_rank_0(world, problem))?;
            warning.iter().for_each(|text| self.note(text));
            all.iter().find_map(|measurement| corruption(world, measurement)).map_or(Ok(()), Err)
        })?;
        self.watch.lap();
        Ok(())
    }

    /// On rank 0, the rows of the last [`record`](Self::record), and the sidecar that
    /// [`finish`](Self::finish) will write.
    #[doc(hidden)] // Not API: for a program that judges its own results.
    pub fn recorded(&mut self) -> Option<(&[Row], &mut Sidecar)> {
        self.recorder.as_mut().map(|recorder| (&recorder.rows[..], &mut recorder.sidecar))
    }

    /// Collective: marks the run as finished. It happens by itself when the experiment returns
    /// `Ok`; one that has measured everything and fails its verdict calls it first.
    pub fn finish(&mut self) -> Result<()> {
        let world = self.world;
        control::settle(world, (), |_| {
            if let Some(rows @ 2..) = self.recorder.as_ref().map(|recorder| recorder.disturbed_rows) {
                self.note(format_args!("warning: {rows} rows were disturbed"));
            }
            if let Some(Recorder { writer: Some(mut writer), sidecar, .. }) = self.recorder.take() {
                *writer.sidecar() = sidecar;
                let path = writer.path().to_owned();
                writer.finish().map_err(|error| on_rank_0(world, with_remedy(&error)))?;
                self.note(format_args!("results are in {}", path.display()));
            }
            Ok(())
        })
    }
}

fn on_rank_0(world: &World, problem: String) -> String {
    format!("{}: {problem}", control::name(world, 0))
}

fn corruption(world: &World, measurement: &Measurement) -> Option<String> {
    let (found_by, mismatch) = measurement.mismatch()?;
    Some(format!(
        "{}: wrong data after {} of {} bytes from {}: byte {} is {:#04x}, not {:#04x}. \
         Try another --transport to tell a faulty link from faulty memory.",
        control::name(world, found_by),
        measurement.operation,
        measurement.bytes,
        control::name(world, mismatch.origin),
        mismatch.offset,
        mismatch.found,
        mismatch.expected,
    ))
}
