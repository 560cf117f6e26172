//! What the benchmark programs share, so that each can read like its experiment.
//!
//! A program describes itself in a [`Program`] and hands its experiment to [`run`], which gives it
//! a [`Bench`]. The experiment checks its arguments and allocates, calls [`Bench::start`], and then
//! for each measurement times, verifies and records.
//!
//! Methods called *collective* must be called by all ranks in the same order. They exchange
//! messages tagged [`CONTROL_TAG`], so no receive of any tag may be pending across them.

#![deny(unsafe_code)]

mod bench;
mod build_info;
mod console;
pub mod counters;
pub mod doctor;
mod error;
mod flags;
mod launch;
pub mod linkscan;
mod measurement;
pub mod memory;
mod pattern;
mod pinning;
pub mod platform;
mod recorder;
pub mod roofline;
mod samples;
mod signals;
pub mod sizes;
mod team;
mod timing;

pub use bench::Bench;
pub use error::{Error, Result};
pub use launch::{Program, run};
pub use measurement::Measurement;
pub use pattern::{Bytes, Mismatch, Pattern, Verdict};
pub use samples::{Samples, Timing};
pub use team::CONTROL_TAG;
