//! The experiment's handle on everything that is not the experiment.

use std::fmt::Display;
use std::time::Instant;

use spmd::World;
use spmd_record::Writer;

use crate::console::{self, Progress};
use crate::flags::Flags;
use crate::pinning::Seat;
use crate::recorder::{Introduction, Report, Setting, with_remedy};
use crate::{Error, Measurement, Mismatch, Pattern, Program, Result, Verdict, pinning, team};

/// One rank's view of a run.
pub struct Bench<'w> {
    world: &'w World,
    program: Program,
    pub(crate) flags: Flags,
    pub(crate) seat: Seat,
    patterns_used: u64,
    reserved_word: Option<&'static str>,
    /// Only on rank 0, from `start` to `finish`.
    output: Option<Output>,
}

struct Output {
    setting: Setting,
    writer: Option<Writer>,
    progress: Progress,
}

impl<'w> Bench<'w> {
    /// Pins before the experiment allocates, so that its memory is near its CPU.
    pub(crate) fn new(world: &'w World, program: Program, flags: Flags) -> Result<Self> {
        Ok(Self {
            world,
            program,
            flags,
            seat: pinning::pin(world)?,
            patterns_used: 0,
            reserved_word: None,
            output: None,
        })
    }

    /// The job.
    pub fn world(&self) -> &'w World {
        self.world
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
        team::settle(world, Introduction::new(world, &self.seat), |ranks| {
            let setting = Setting::new(world, &self.program, &self.flags, ranks);
            let writer = setting.create_files(&self.program, &self.flags);
            let writer = writer.map_err(|problem| on_rank_0(world, problem))?;
            setting.warnings().iter().for_each(|text| self.note(text));
            self.output = Some(Output { setting, writer, progress: Progress::new(planned, Instant::now()) });
            Ok(())
        })
    }

    /// Collective: prints rank 0's `text` on stdout, which is for results only.
    pub fn print(&self, text: &str) -> Result<()> {
        team::settle(self.world, (), |_| {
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
        if let Some(output) = &mut self.output
            && let Some(line) = output.progress.line(Instant::now(), fraction)
        {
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
        team::decide(self.world, mine, |all| {
            let found = |(rank, mismatch): (usize, Option<_>)| Some((rank, mismatch?));
            Verdict { mismatches: all.into_iter().enumerate().filter_map(found).collect() }
        })
    }

    /// Collective: each rank brings any number of measurements, and rank 0 writes and prints them
    /// in rank order. If one has a mismatch, the run then fails.
    pub fn record(&mut self, mine: impl IntoIterator<Item = Measurement>) -> Result<()> {
        let world = self.world;
        let mine: Vec<_> = mine.into_iter().map(|m| Report::new(world, m)).collect();
        team::settle(world, mine, |all| {
            let reports: Vec<_> = all.into_iter().flatten().collect();
            let output = self.output.as_mut().ok_or("the run was not started")?;
            let written = output.write(&reports);
            written.map_err(|problem| on_rank_0(world, problem))?;
            let corruption = reports.iter().find_map(|report| corruption(world, report));
            corruption.map_or(Ok(()), Err)
        })
    }

    /// On rank 0 of a run with files, the sidecar that [`finish`](Self::finish) will write.
    pub(crate) fn sidecar(&mut self) -> Option<&mut spmd_record::Sidecar> {
        Some(self.output.as_mut()?.writer.as_mut()?.sidecar())
    }

    /// Collective: marks the run as finished. It happens by itself when the experiment returns
    /// `Ok`; one that has measured everything and fails its verdict calls it first.
    pub fn finish(&mut self) -> Result<()> {
        let world = self.world;
        team::settle(world, (), |_| {
            if let Some(writer) = self.output.take().and_then(|output| output.writer) {
                let path = writer.path().to_owned();
                let finished = writer.finish();
                finished.map_err(|error| on_rank_0(world, with_remedy(&error)))?;
                self.note(format_args!("results are in {}", path.display()));
            }
            Ok(())
        })
    }
}

impl Output {
    fn write(&mut self, reports: &[Report]) -> std::result::Result<(), String> {
        for report in reports {
            if let Some(writer) = &mut self.writer {
                let row = self.setting.row(report);
                writer.write(&row).map_err(|error| with_remedy(&error))?;
            }
            // stdout has no place to mark the speed of a broken transfer as worthless.
            if let Some(line) = &report.measurement.line
                && report.measurement.mismatch(report.rank).is_none()
            {
                console::print(line)?;
            }
        }
        self.progress.advance();
        Ok(())
    }
}

fn on_rank_0(world: &World, problem: String) -> String {
    format!("{}: {problem}", team::name(world, 0))
}

fn corruption(world: &World, report: &Report) -> Option<String> {
    let measurement = &report.measurement;
    let (found_by, mismatch) = measurement.mismatch(report.rank)?;
    Some(format!(
        "{}: wrong data after {} of {} bytes from {}: byte {} is {:#04x}, not {:#04x}. \
         Try another --transport to tell a faulty link from faulty memory.",
        team::name(world, found_by),
        measurement.operation,
        measurement.bytes,
        team::name(world, mismatch.origin),
        mismatch.offset,
        mismatch.found,
        mismatch.expected,
    ))
}
