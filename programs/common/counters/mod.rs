//! Hardware counters: those of the calling thread, and those of the host's memory controllers.

mod memory;
mod perf;
mod process;
mod sysfs;
#[cfg(test)]
mod tests;

pub use memory::MemoryTraffic;
pub use process::{CpuEvent, ProcessCounter};
