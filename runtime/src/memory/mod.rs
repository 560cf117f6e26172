//! Memory that other processes and network NICs can reach.

mod arena;
mod copy;
mod fork;
mod growth;
mod heap;
mod limits;
mod mapping;
mod owned;
mod peer_arena;
mod process;
mod rooms;
mod shared;
mod span;
mod window;

pub use arena::{Arena, Block, Purpose};
pub use copy::{UNCACHED_FROM, copy_streaming};
pub use growth::{or_abort, reserve, reserve_one, zeroed};
pub use heap::{Heap, release_kept_blocks, take_heap_warning};
pub use limits::{ByteCount, available_memory, check_room, explain_descriptor, resource_limit};
pub use owned::Owned;
pub use peer_arena::PeerArena;
pub use process::{Introduction, Process};
pub use rustix::param::page_size;
pub use shared::Shared;
pub(crate) use shared::bounds;
pub use span::{Source, Span};
