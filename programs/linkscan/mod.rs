//! The parts of `linkscan`. The schedule and the diagnosis are pure, and know nothing of the job.

mod blame;
mod diagnosis;
mod nodes;
mod ports;
mod probe;
mod report;
mod scan;
pub mod schedule;
#[cfg(test)]
mod tests;

pub use diagnosis::Limits;
pub use ports::PortWatch;
pub use probe::{Delay, Operation, Probe};
pub use report::Report;
pub use scan::Scan;

/// The program's own CSV columns.
pub const COLUMNS: &[&str] = &["round", "retest", "verdict", "injected_ns"];
