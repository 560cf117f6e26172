//! From a host's reading to its row and its lines on stdout.

use spmd::World;
use spmd_record::ABOVE_ROOF;

use crate::clock::cycle_clock_hz;
use crate::host::leads;
use crate::levels::Level;
use crate::meter::{Caches, Reading};
use crate::work::Work;
use spmd_bench::sizes::readable;
use spmd_bench::{Bench, Error, Measurement, Mismatch, Result, control};

/// The program's own columns.
pub const COLUMNS: &[&str] = &[
    "level",
    "cache",
    "flops",
    "flops_per_s",
    "model_bytes",
    "dram_read_bytes",
    "dram_write_bytes",
    "efficiency",
    "above_roof",
];

pub const HEADER: &str = "operation level  cache   size/rank   GFLOP/s      GB/s flop/byte efficiency  host";
const MIB: f64 = (1 << 20) as f64;

pub struct Report {
    pub work: Work,
    pub reading: Reading,
    /// `None` for the peaks, which use no memory.
    pub level: Option<Level>,
    /// For a kernel, how it ran and the flops per second that its roof allows.
    pub kernel: Option<(Caches, f64)>,
}

impl Report {
    /// Collective: records a row for each host. A wrong result then fails the run.
    pub fn record(&self, bench: &mut Bench) -> Result<()> {
        let world = bench.world();
        let on_host = self.reading.wrong.iter().find(|(rank, _)| world.host_ranks().contains(rank));
        let mismatch =
            on_host.and_then(|&(rank, wrong)| Mismatch::in_number(rank, wrong.expected, wrong.found));
        let verdict = bench.verdict(mismatch)?;
        let recorded = bench.record(leads(world).then(|| self.measurement(world).verified(&verdict)));
        // The shared message would blame the transport.
        let Some(&(rank, wrong)) = self.reading.wrong.first() else { return recorded };
        Err(Error::Failed(format!(
            "{}: wrong result from {}: value {} is {}, not {}. \
             Try --vector portable to tell faulty vector code from faulty memory.",
            control::name(world, rank),
            self.work.operation,
            wrong.index,
            f64::from_bits(wrong.found),
            f64::from_bits(wrong.expected),
        )))
    }

    fn measurement(&self, world: &World) -> Measurement {
        let (work, timing, ranks) = (self.work, self.reading.timing, world.host_ranks());
        let (bytes, flops) = (ranks.len() * work.bytes(), ranks.len() * work.flops());
        let flops_per_s = timing.per_second(flops);
        let efficiency = self.kernel.map(|(_, roof)| flops_per_s / roof);
        let per_call = |way: usize| Some(self.reading.traffic?[way] / timing.iterations as f64);
        let cells = [
            self.level.map(|level| level.to_string()),
            self.kernel.map(|(caches, _)| caches.to_string()),
            Some(flops.to_string()),
            Some(format!("{flops_per_s:.3}")),
            Some(bytes.to_string()),
            per_call(0).map(|bytes| format!("{bytes:.3}")),
            per_call(1).map(|bytes| format!("{bytes:.3}")),
            efficiency.map(|share| format!("{share:.4}")),
            efficiency.map(|share| (share > ABOVE_ROOF).to_string()),
        ];

        let shown = |applies: bool, text: String| if applies { text } else { "-".into() };
        let line = format!(
            "{:<9} {:<6} {:<5} {:>11} {:>9} {:>9} {:>9} {:>10}  {}{}{}",
            work.operation,
            cells[0].as_deref().unwrap_or("-"),
            cells[1].as_deref().unwrap_or("-"),
            shown(bytes > 0, readable(work.bytes() as u128)),
            shown(flops > 0, format!("{:.2}", flops_per_s / 1e9)),
            shown(bytes > 0, format!("{:.2}", timing.per_second(bytes) / 1e9)),
            shown(bytes > 0 && flops > 0, format!("{:.3}", flops as f64 / bytes as f64)),
            efficiency.map_or("-".into(), |share| format!("{:.1}%", 100.0 * share)),
            control::host(world),
            if efficiency > Some(ABOVE_ROOF) { " (above its roof, which was measured too low)" } else { "" },
            self.totals(),
        );

        let cells = COLUMNS.iter().zip(cells);
        let measurement = Measurement::new(work.operation, bytes, timing).line(line);
        cells.fold(measurement, |measurement, (column, cell)| measurement.with_some(column, cell))
    }

    /// The original's lines, which follow a kernel's and cover all its samples.
    fn totals(&self) -> String {
        if self.kernel.is_none() {
            return String::new();
        }
        let cycles = self.reading.cycles;
        let mut text = format!("\nRuntime: {cycles} [cycles] {:.9} [s]", cycles as f64 / cycle_clock_hz());
        for (bytes, name) in self.reading.traffic.into_iter().flatten().zip(["data_reads", "data_writes"]) {
            text += &format!("\nMemoryTraffic: {:.0} MiB {name}", bytes / MIB);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::vector::Vectors;
    use crate::work::{Kernel, Operation};
    use spmd_bench::Samples;

    #[test]
    fn traffic_is_printed_only_when_measured() {
        let totals = |traffic| {
            let mut samples = Samples::default();
            samples.add(Duration::from_millis(1), 1);
            let reading = Reading { timing: samples.timing().unwrap(), cycles: 0, traffic, wrong: vec![] };
            let work = Work::new(Operation::Kernel(Kernel::Sum), 4096, Vectors::available().next().unwrap());
            Report { work, reading, level: Some(Level::Memory), kernel: Some((Caches::Cold, 1.0)) }.totals()
        };
        let runtime = "\nRuntime: 0 [cycles] 0.000000000 [s]";
        assert_eq!(totals(None), runtime);
        assert_eq!(
            totals(Some([12.0 * MIB, 3.0 * MIB])),
            format!("{runtime}\nMemoryTraffic: 12 MiB data_reads\nMemoryTraffic: 3 MiB data_writes")
        );
    }
}
