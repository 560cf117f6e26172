//! The anonymous file behind an arena, and the rooms in it.
//!
//! The file has no name, so nothing is left behind however the job ends, no other user can open
//! it, and the size of /dev/shm does not matter.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Resource;

use super::window::{FreeLog, LARGEST_FILE, Window};
use super::{ByteCount, explain_descriptor, page_size, resource_limit};

/// A room's size is a power of two, which costs nothing because the file is sparse. It starts at a
/// multiple of that.
pub struct Rooms {
    pub file: Arc<File>,
    file_len: u64,
    /// Where the last room ends.
    end: u64,
    /// Pairs of a size and an offset.
    vacant: BTreeSet<(u64, u64)>,
    blocks_in: BTreeMap<Window, usize>,
    freed: FreeLog,
}

/// The file may take one part in `share` of the limit.
fn lengthen(file: &File, len: u64, share: u64) -> Result<(), String> {
    // Past this limit the kernel would send a signal, not an error.
    let limit = resource_limit(Resource::Fsize);
    let cause = match len {
        _ if len > limit / share => format!("files are limited to {}. Raise `ulimit -f`", ByteCount(limit)),
        _ if len > LARGEST_FILE / share => "no rank can have so much".into(),
        _ => match file.set_len(len) {
            Ok(()) => return Ok(()),
            Err(cause) => cause.to_string(),
        },
    };
    Err(format!("cannot grow the file of shared memory to {}: {cause}.", ByteCount(len)))
}

impl Rooms {
    pub fn new() -> Result<Self, String> {
        let file = memfd_create(c"spmd", MemfdFlags::CLOEXEC)
            .map(File::from)
            .map_err(|cause| format!("cannot make shared memory: {}.", explain_descriptor(cause)))?;
        let end = page_size() as u64;
        lengthen(&file, end, 1)?;
        let freed = FreeLog::map(&file)?;
        Ok(Self {
            file: file.into(),
            file_len: end,
            end,
            vacant: BTreeSet::new(),
            blocks_in: BTreeMap::new(),
            freed,
        })
    }

    /// The offset of a vacant room for `len` bytes, which lie in the file. See [`lengthen`] for `share`.
    pub fn find(&mut self, len: usize, share: u64) -> Result<u64, String> {
        let room = len.next_power_of_two() as u64;
        let reused = self.vacant.range((room, 0)..=(room, u64::MAX)).next();
        let offset = reused.map_or(self.end.next_multiple_of(room), |&(_, offset)| offset);
        let end = offset.saturating_add(len as u64);
        if end > self.file_len {
            lengthen(&self.file, end, share)?;
            self.file_len = end;
        }
        Ok(offset)
    }

    pub fn occupy(&mut self, offset: u64, len: usize) {
        let room = len.next_power_of_two() as u64;
        *self.blocks_in.entry(Window::around_block(offset, len)).or_default() += 1;
        if self.vacant.remove(&(room, offset)) {
            return;
        }
        while self.end < offset {
            let gap = 1 << self.end.trailing_zeros();
            self.vacant.insert((gap, self.end));
            self.end += gap;
        }
        self.end += room;
    }

    /// A room that still has its pages is never used again, since a new block must be zeroed.
    pub fn vacate(&mut self, offset: u64, len: usize, is_empty: bool) {
        if is_empty {
            self.vacant.insert((len.next_power_of_two() as u64, offset));
        }
        let window = Window::around_block(offset, len);
        let blocks = self.blocks_in.entry(window).or_default();
        *blocks -= 1;
        if *blocks == 0 {
            self.blocks_in.remove(&window);
            self.freed.push(window);
        }
    }
}
