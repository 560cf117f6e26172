//! What the benchmark programs share, so that each can read like its experiment.
//!
//! A program describes itself in a [`Program`] and hands its experiment to [`run`], which gives it
//! a [`Bench`]. The experiment checks its arguments and allocates, calls [`Bench::start`], and then
//! for each measurement times, verifies and records.
//!
//! Methods called *collective* must be called by all ranks in the same order. They exchange
//! messages tagged [`CONTROL_TAG`], so no receive of any tag may be pending across them.
//!
//! What these pages do not show serves this package's own programs and may change in any release.
//! So may the serialised form of a type, which only travels between the ranks of one job.

#![deny(unsafe_code)]

mod bench;
mod build_info;
mod claim;
mod console;
mod disturbance;
mod error;
mod launch;
mod measurement;
pub mod memory;
mod pattern;
mod pinning;
mod recorder;
mod samples;
mod signals;
pub mod sizes;
mod timing;

// Not API: shared by this package's own programs, which are separate crates and so need `pub`.
#[doc(hidden)]
pub mod control;
#[doc(hidden)]
pub mod counters;
#[doc(hidden)]
pub mod flags;
#[doc(hidden)]
pub mod job;
#[doc(hidden)]
pub mod nodes;
#[doc(hidden)]
pub mod platform;
#[doc(hidden)]
pub mod processor;

pub use bench::Bench;
pub use control::CONTROL_TAG;
pub use error::{Error, Result};
pub use launch::{Program, run};
pub use measurement::Measurement;
pub use pattern::{Bytes, Mismatch, Pattern, Verdict};
pub use samples::{Samples, Timing};
#[doc(hidden)]
pub use timing::batch_size;
