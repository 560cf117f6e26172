//! The conformance suite: what `spmd` promises, checked through its public API on every route.
//!
//! [`cases`] run on the ranks of one job, many to a launch because launches are slow under
//! emulation. The tests of this crate start those jobs. To run some cases by hand:
//!
//! ```text
//! mpirun -n 3 target/debug/conformance --routes shm --scratch "$(mktemp -d)" matching scopes
//! ```

pub mod cases;
mod context;
mod layout;
mod memory;
pub mod outside;
mod pattern;
mod rejected;
mod sizes;
pub mod soak;
mod teams;

pub use context::Options;

/// Has the doctests compile the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../../../docs/writing.md")]
#[doc = include_str!("../../../../docs/testing.md")]
struct Manual;
