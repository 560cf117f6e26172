//! Operations that all ranks call together, built from messages.

mod agreement;
mod call;
mod gather;
mod reduce;

pub use agreement::Agreement;
pub use call::{Call, CallKind};
pub use reduce::{Number, Reduction};
