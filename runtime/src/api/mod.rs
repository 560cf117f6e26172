//! What programs call: argument checks and lifetimes around the protocols.

mod atomics;
mod collectives;
mod region;
mod run;
mod scope;
mod world;

pub use region::{Buffer, Region, Remote};
pub use run::{run, run_with};
pub use scope::{Pending, Scope};
pub use world::World;
