//! What programs call: argument checks and lifetimes around the protocols.

mod atomics;
mod buffer;
mod collectives;
mod exchange;
mod messages;
mod one_sided;
mod owned;
mod pending;
mod publishing;
mod region;
mod run;
mod scope;
mod state;
mod team;
mod timing;
mod world;

pub use buffer::Buffer;
pub use exchange::Outbox;
pub use pending::Pending;
pub use region::{Region, Remote};
pub use run::{run, run_with};
pub use scope::Scope;
pub use team::Team;
pub use world::World;
