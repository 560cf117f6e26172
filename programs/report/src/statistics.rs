//! Summaries of a few numbers.

/// NaN of no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    spmd_record::median(values).unwrap_or(f64::NAN)
}

/// The least and the greatest.
pub fn extent(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    values.into_iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), x| (low.min(x), high.max(x)))
}

/// Hockney's model of a transfer: time = start-up + bytes / peak.
pub struct Fit {
    pub startup_ns: f64,
    pub peak_bytes_per_s: f64,
    /// The greatest distance of a measured time from the model's, as a share of the measured.
    pub worst_error: f64,
}

impl Fit {
    /// Fits (bytes, nanoseconds) by least relative error, so that the long times don't decide alone.
    /// `None` unless the sizes reach from where start-up rules to where bandwidth does.
    pub fn of(times: &[(f64, f64)]) -> Option<Self> {
        let sum = |term: fn(f64, f64) -> f64| times.iter().map(|&(x, y)| term(x, y) / (y * y)).sum::<f64>();
        let (n, x, xx) = (sum(|_, _| 1.0), sum(|x, _| x), sum(|x, _| x * x));
        let (y, xy) = (sum(|_, y| y), sum(|x, y| x * y));
        let ns_per_byte = (n * xy - x * y) / (n * xx - x * x);
        let startup_ns = (y - ns_per_byte * x) / n;
        let errors = times.iter().map(|&(x, y)| ((startup_ns + ns_per_byte * x) / y - 1.0).abs());
        let fit = Self { startup_ns, peak_bytes_per_s: 1e9 / ns_per_byte, worst_error: extent(errors).1 };
        let (smallest, largest) = extent(times.iter().map(|&(bytes, _)| bytes));
        let is_spanned = ns_per_byte > 0.0 && (smallest..largest).contains(&fit.half_size());
        (times.len() >= 3 && is_spanned).then_some(fit)
    }

    /// The size at which the model reaches half its peak.
    pub fn half_size(&self) -> f64 {
        self.startup_ns * self.peak_bytes_per_s / 1e9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fit_recovers_a_model_and_declines_to_extrapolate() {
        let times = |sizes: &[f64]| Vec::from_iter(sizes.iter().map(|&bytes| (bytes, 800.0 + bytes / 12.5)));
        let fit = Fit::of(&times(&[1.0, 64.0, 4096.0, 1e6, 6.4e7])).unwrap();
        let found = [fit.startup_ns, fit.peak_bytes_per_s / 1e8, fit.half_size(), fit.worst_error * 1e3];
        assert_eq!(found.map(f64::round), [800.0, 125.0, 10_000.0, 0.0]);
        for sizes in [&[1.0, 8.0, 64.0][..], &[1e5, 1e6, 1e7], &[1.0, 1e6], &[8.0; 3], &[]] {
            assert!(Fit::of(&times(sizes)).is_none(), "{sizes:?}");
        }
    }
}
