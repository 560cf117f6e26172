//! A small runtime for programs that run as several ranks at once: one-sided put and get, tagged
//! messages and collectives, over shared memory, RDMA verbs or MPI.
//!
//! ```no_run
#![doc = include_str!("../examples/hello.rs")]
//! ```
//!
//! Start at [`run`] and [`World`]. Non-blocking operations live in a [`Scope`].
//!
//! # Failure
//!
//! A mistake in one call, such as a rank that does not exist, comes back as an [`Error`]. A fault
//! of the job (a broken link, a deadlock, ranks in different collectives) ends every rank on the
//! spot with a message, because memory lent to a peer could not safely be handed back.

#![deny(missing_debug_implementations)]
// What only verbs needs is checked in the build that has it.
#![cfg_attr(not(feature = "verbs"), allow(dead_code))]

mod api;
mod bootstrap;
mod collective;
pub mod diagnostics;
mod error;
mod job;
mod memory;
mod placement;
mod profile;
mod progress;
mod protocol;
mod publish;
mod schedule;
mod session;
mod settings;
mod testing;
mod transport;

/// Imported by a glob, which lets our derives take the place of the ones that come with these.
mod plain_data {
    pub use bytemuck::{Pod, Zeroable};
}

pub use api::{Buffer, Outbox, Pending, Region, Remote, Scope, Team, World, run, run_with};
pub use bytemuck::{cast_slice, cast_slice_mut};
pub use collective::{Number, Reduction};
pub use error::{Error, ErrorKind, Result};
pub use memory::{Heap, Shared};
pub use plain_data::*;
pub use protocol::{Status, Tag};
pub use publish::Published;
pub use schedule::{Plan, Topology, Tree};
pub use settings::{Config, Transport};
pub use spmd_derive::{Pod, Zeroable};
pub use testing::test;
