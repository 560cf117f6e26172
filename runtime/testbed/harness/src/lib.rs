//! Starts MPI jobs from tests, on this host or on the two Soft-RoCE guests.
//!
//! The crate links no MPI, so a test process can start any number of jobs. Its functions panic
//! where a library would return an error, because their callers are tests.

mod change;
mod job;
mod running;
mod testbed;
mod turns;

pub use change::{Change, PacketLoss};
pub use job::Job;
pub use running::{Outcome, Running};
pub use tempfile::TempDir;
pub use testbed::{Testbed, on_guest, scratch, skip, softroce};
pub use turns::alone;
