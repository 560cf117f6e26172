//! What programs call: argument checks and lifetimes around the protocols.

mod atomics;
mod collectives;
mod messages;
mod publishing;
mod region;
mod run;
mod scope;
mod team;
mod world;

pub use region::{Buffer, Region, Remote};
pub use run::{run, run_with};
pub use scope::{Pending, Scope};
pub use team::Team;
pub use world::World;
