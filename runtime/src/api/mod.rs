//! What programs call: argument checks and lifetimes around the protocols.

mod atomics;
mod collectives;
mod region;
mod scope;
mod world;

pub use region::{Buffer, Region, Remote};
pub use scope::{Pending, Scope};
pub use world::World;
