//! Operations that all ranks call together, built from messages.

mod agreement;
mod call;
mod gather;
mod publish;
mod reduce;
mod relay;
mod tree;

pub use agreement::Agreement;
pub use call::{Call, CallKind};
pub use publish::{Published, Publisher};
pub use reduce::{Number, Reduction};
pub use tree::{Plan, Topology, Tree};
