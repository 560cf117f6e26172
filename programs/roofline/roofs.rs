//! The measured roofs, and the rate that they allow a kernel.

use crate::levels::Level;

/// A host's best rates. Each comes from the fastest sample, since noise only slows.
#[derive(Default)]
pub struct Roofs {
    pub f64_flops_per_s: f64,
    /// The level, the size of one rank's arrays, and the bytes per second of a loop.
    pub bandwidths: Vec<(Level, usize, f64)>,
}

impl Roofs {
    /// The flops per second allowed at `intensity` flops a byte from `level`, by the roofs that
    /// were measured at one of `sizes`.
    ///
    /// The best loop counts, because no single one bounds all kernels: two streams of loads can
    /// outrun one, and a non-temporal store spares the read that an ordinary one causes.
    pub fn allow(&self, intensity: f64, level: Level, sizes: &[usize]) -> f64 {
        let fitting = self.bandwidths.iter().filter(|(of, size, _)| *of == level && sizes.contains(size));
        let bandwidth = fitting.map(|&(.., rate)| rate).fold(0.0, f64::max);
        self.f64_flops_per_s.min(intensity * bandwidth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_roof_is_the_best_loop_of_the_level_up_to_the_peak() {
        let (l1, memory) = (Level::Cache(1), Level::Memory);
        let bandwidths = vec![(l1, 1, 200.0), (memory, 5, 60.0), (memory, 9, 20.0), (memory, 9, 30.0)];
        let roofs = Roofs { f64_flops_per_s: 50.0, bandwidths };
        assert_eq!(roofs.allow(0.125, l1, &[1]), 25.0);
        assert_eq!(roofs.allow(0.5, memory, &[9, 1]), 15.0);
        assert_eq!(roofs.allow(0.5, memory, &[9, 5]), 30.0);
        assert_eq!(roofs.allow(8.0, memory, &[9]), 50.0);
    }
}
