//! A rank's shareable memory: one anonymous file, which its neighbours map too.
//!
//! The file has no name, so nothing is left behind however the job ends, no other user can open
//! it, and the size of /dev/shm does not matter.

use std::collections::BTreeMap;
use std::fs::File;

use rustc_hash::FxHashMap;
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::process::Resource;

use super::mapping::{Mapping, Pages};
use super::window::{FreeLog, LARGEST_FILE, Window};
use super::{ByteCount, Source, Span, explain_descriptor, page_size, resource_limit};

struct Block {
    mapping: Mapping,
    offset: u64,
    window: Window,
}

pub struct Arena {
    file: File,
    file_len: u64,
    /// Where the last room ends.
    end: u64,
    /// Offsets of free rooms by their size: a power of two, which costs nothing because the file is
    /// sparse. Each starts at a multiple of its size.
    vacant: BTreeMap<u64, Vec<u64>>,
    by_address: BTreeMap<usize, Block>,
    blocks_in: FxHashMap<Window, usize>,
    freed: FreeLog,
}

fn lengthen(file: &File, len: u64) -> Result<(), String> {
    // Past this limit the kernel would send a signal, not an error.
    let limit = resource_limit(Resource::Fsize);
    let cause = match len {
        _ if len > limit => format!("files are limited to {}. Raise `ulimit -f`", ByteCount(limit)),
        _ if len > LARGEST_FILE => "no rank can have so much".into(),
        _ => match file.set_len(len) {
            Ok(()) => return Ok(()),
            Err(cause) => cause.to_string(),
        },
    };
    Err(format!("cannot grow the file of shared memory to {}: {cause}.", ByteCount(len)))
}

impl Arena {
    pub fn new() -> Result<Self, String> {
        let file = memfd_create(c"spmd", MemfdFlags::CLOEXEC)
            .map(File::from)
            .map_err(|cause| format!("cannot make shared memory: {}.", explain_descriptor(cause)))?;
        let end = page_size() as u64;
        lengthen(&file, end)?;
        let (freed, (vacant, by_address, blocks_in)) = (FreeLog::map(&file)?, Default::default());
        Ok(Self { file, file_len: end, end, vacant, by_address, blocks_in, freed })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Zeroed whole pages, taken from the system now.
    pub fn allocate(&mut self, len: usize) -> Result<Span<'static>, String> {
        self.map(len, Pages::Now)
    }

    /// Zeroed whole pages that cost nothing until they are touched.
    pub fn allocate_untouched(&mut self, len: usize) -> Result<Span<'static>, String> {
        self.map(len, Pages::OnFirstTouch)
    }

    fn map(&mut self, len: usize, pages: Pages) -> Result<Span<'static>, String> {
        let len = len.max(1).next_multiple_of(page_size());
        let room = len.next_power_of_two() as u64;
        let reused = self.vacant.get(&room).and_then(|offsets| offsets.last().copied());
        let offset = reused.unwrap_or(self.end.next_multiple_of(room));
        if offset + len as u64 > self.file_len {
            lengthen(&self.file, offset + len as u64)?;
            self.file_len = offset + len as u64;
        }
        let mapping = Mapping::new(&self.file, offset, len, pages)?;
        self.occupy(offset, room);
        let (span, window) = (mapping.span(), Window::around_block(offset, len));
        *self.blocks_in.entry(window).or_default() += 1;
        self.by_address.insert(span.start() as usize, Block { mapping, offset, window });
        Ok(span)
    }

    fn occupy(&mut self, offset: u64, room: u64) {
        if offset < self.end {
            self.vacant.entry(room).or_default().pop();
            return;
        }
        while self.end < offset {
            let gap = 1 << self.end.trailing_zeros();
            self.vacant.entry(gap).or_default().push(self.end);
            self.end += gap;
        }
        self.end += room;
    }

    pub fn free(&mut self, start: *mut u8) {
        let Some(Block { mapping, offset, window }) = self.by_address.remove(&(start as usize)) else {
            return;
        };
        let len = mapping.span().len() as u64;
        // First, because MPI sees the mapping go but would not see its pages being replaced.
        drop(mapping);
        if fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, len).is_ok()
        {
            self.vacant.entry(len.next_power_of_two()).or_default().push(offset);
        }
        let blocks = self.blocks_in.entry(window).or_default();
        *blocks -= 1;
        if *blocks == 0 {
            self.blocks_in.remove(&window);
            self.freed.push(window);
        }
    }

    /// The block that holds all of these bytes, and how far into it they are.
    fn block_of(&self, address: usize, len: usize) -> Option<(&Block, usize)> {
        let (start, block) = self.by_address.range(..=address).next_back()?;
        ((address - start).checked_add(len)? <= block.mapping.span().len())
            .then_some((block, address - start))
    }

    pub fn span_at(&self, address: usize, len: usize) -> Option<Span<'static>> {
        self.block_of(address, len).map(|(block, within)| block.mapping.span().part(within, len))
    }

    /// Where a neighbour finds these bytes, if they lie in the file. [`Window`] describes a place.
    pub fn place_of(&self, data: Source) -> Option<u64> {
        let (block, within) = self.block_of(data.start() as usize, data.len())?;
        Some(block.window.place(block.offset + within as u64))
    }
}
