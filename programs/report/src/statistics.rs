//! Summaries of a few numbers.

/// NaN of no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    spmd_record::median(values).unwrap_or(f64::NAN)
}

/// The least and the greatest.
pub fn extent(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    values.into_iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), x| (low.min(x), high.max(x)))
}
