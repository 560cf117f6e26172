//! Operations that all ranks call together, built from messages.

mod agreement;
mod gather;

pub use agreement::{Agreement, Call, CallKind};
