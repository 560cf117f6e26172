//! An allocator that takes large blocks from the arena.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::arena::{Arena, Block, Purpose};
use super::mapping::{MOST_MAPPINGS, Mapping};
use super::page_size;

/// A smaller block would cost more in mappings and whole pages than its messages gain.
const SMALLEST_BLOCK: usize = 32 << 10;
/// The freed blocks that are kept, since fresh shared pages are slow.
const KEPT_BYTES: usize = 128 << 20;
/// Lengths between two powers of two. Rounding to them lets blocks be reused, and grow in place.
const LENGTHS_PER_DOUBLING: usize = 4;
/// The heap takes one part in so many of the mappings that a process may have.
const SHARE_OF_MAPPINGS: usize = 4;

static STORE: Mutex<Store> = Mutex::new(Store::new());

/// An allocator under which every large `Vec` travels as a [`Buffer`](crate::Buffer) does: in one copy on a
/// host, and in none on verbs.
///
/// ```
/// #[global_allocator]
/// static HEAP: spmd::Heap = spmd::Heap::new();
/// ```
///
/// Blocks of 32 KiB or more are memory that the ranks of the host can map and a NIC keeps registered. All
/// others come from the system, as do those for which a limit leaves no room; a job then ends with a warning.
/// Up to 128 MiB of freed blocks are kept for reuse. It works on any thread, inside [`run`](crate::run) or not.
///
/// A forked child gets a private copy, which is made as the fork begins: it needs the memory for that, and may
/// miss what other threads write meanwhile. [`std::process::Command`] forks only with `pre_exec`, a change of
/// user, or a new `PATH`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Heap;

/// Whatever is allocated under its lock must be small.
pub(super) struct Store {
    pub in_use: BTreeMap<usize, Block>,
    /// The private copies of a forked child.
    pub inherited: BTreeMap<usize, Mapping>,
    /// In the order of their freeing.
    kept: BTreeMap<u64, Block>,
    kept_bytes: usize,
    /// Why the arena first had no room.
    refusal: Option<String>,
}

impl Store {
    const fn new() -> Self {
        Self {
            in_use: BTreeMap::new(),
            inherited: BTreeMap::new(),
            kept: BTreeMap::new(),
            kept_bytes: 0,
            refusal: None,
        }
    }

    pub fn lock() -> MutexGuard<'static, Self> {
        STORE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether an allocation is a block, and whether it is an inherited copy.
    fn holds(&self, start: *mut u8) -> (bool, bool) {
        (self.in_use.contains_key(&(start as usize)), self.inherited.contains_key(&(start as usize)))
    }

    fn hand_out(&mut self, block: Block) -> *mut u8 {
        let start = block.span().start();
        self.in_use.insert(start as usize, block);
        start
    }

    /// The latest is the likeliest to be in the cache.
    fn reuse(&mut self, len: usize) -> Option<*mut u8> {
        let (&number, _) = self.kept.iter().rev().find(|(_, block)| block.span().len() == len)?;
        let block = self.kept.remove(&number)?;
        self.kept_bytes -= len;
        Some(self.hand_out(block))
    }

    fn keep(&mut self, block: Block) {
        self.kept_bytes += block.span().len();
        self.kept.insert(self.kept.last_key_value().map_or(0, |(latest, _)| latest + 1), block);
    }

    /// Frees the oldest blocks, and holds no lock meanwhile.
    fn trim(mut store: MutexGuard<'static, Self>, bytes: usize) {
        while store.kept_bytes > bytes
            && let Some((_, block)) = store.kept.pop_first()
        {
            store.kept_bytes -= block.span().len();
            drop(store);
            drop(block);
            store = Self::lock();
        }
    }

    /// For a forked child, which has none of its parent's blocks.
    pub fn start_afresh(&mut self) {
        let inherited = std::mem::take(&mut self.inherited);
        std::mem::forget(std::mem::replace(self, Self { inherited, ..Self::new() }));
    }
}

/// Gives the freed blocks back to the system, and tells whether there were any.
pub fn release_kept_blocks() -> bool {
    let store = Store::lock();
    let has_any = store.kept_bytes > 0;
    Store::trim(store, 0);
    has_any
}

/// Asks the system, and once more if the freed blocks may have been in the way.
#[inline]
fn from_system(attempt: impl Fn() -> *mut u8) -> *mut u8 {
    #[cold]
    fn make_room() -> bool {
        // The heap and the arena allocate under their own locks.
        let is_unlocked = STORE.try_lock().is_ok() && Arena::is_unlocked();
        is_unlocked && release_kept_blocks()
    }
    let start = attempt();
    if start.is_null() && make_room() { attempt() } else { start }
}

/// Says once that the heap has had to turn to the system.
pub fn take_heap_warning() -> Option<String> {
    let reason = Store::lock().refusal.take()?;
    Some(format!("warning: spmd::Heap gave out ordinary memory, which travels more slowly: {reason}"))
}

/// The length of the block for an allocation, if the arena is to have it.
#[inline]
fn block_len(size: usize, align: usize) -> Option<usize> {
    let step = || size.next_power_of_two() / 2 / LENGTHS_PER_DOUBLING;
    (size >= SMALLEST_BLOCK && align <= page_size()).then(|| size.next_multiple_of(step().max(page_size())))
}

fn fresh_block(len: usize) -> Result<Block, String> {
    let blocks = Store::lock().in_use.len();
    if blocks >= *MOST_MAPPINGS / SHARE_OF_MAPPINGS {
        return Err(format!(
            "{blocks} blocks are in use. Use fewer and larger ones, or have vm.max_map_count raised."
        ));
    }
    Block::new(len, Purpose::Heap)
}

#[inline(never)]
fn allocate_large(layout: Layout, len: usize, is_zeroed: bool) -> *mut u8 {
    let reused = Store::lock().reuse(len);
    if let Some(start) = reused {
        if is_zeroed {
            // SAFETY: the block is at least so long, and nobody else has it.
            unsafe { start.write_bytes(0, layout.size()) };
        }
        return start;
    }
    // The kernel never refuses shared pages until they are touched, so the system has the say on what is too much.
    let is_granted = || Mapping::private(layout.size()).is_ok();
    let mut refusal = None;
    if is_granted() || (release_kept_blocks() && is_granted()) {
        match fresh_block(len) {
            Ok(block) => return Store::lock().hand_out(block),
            Err(reason) => refusal = Some(reason),
        }
    }
    // SAFETY: the size is not zero.
    let start = unsafe { if is_zeroed { System.alloc_zeroed(layout) } else { System.alloc(layout) } };
    if !start.is_null() {
        let first = &mut Store::lock().refusal;
        *first = first.take().or(refusal);
    }
    start
}

/// Tells whether the allocation was the heap's own.
#[inline(never)]
fn free_large(start: *mut u8) -> bool {
    let mut store = Store::lock();
    let Some(block) = store.in_use.remove(&(start as usize)) else {
        let copy = store.inherited.remove(&(start as usize));
        drop(store);
        return copy.is_some();
    };
    if block.span().len() > KEPT_BYTES {
        drop(store);
        drop(block);
    } else {
        store.keep(block);
        Store::trim(store, KEPT_BYTES);
    }
    true
}

impl Heap {
    /// All values share one store of blocks.
    ///
    /// ```
    /// #[global_allocator]
    /// static HEAP: spmd::Heap = spmd::Heap::new();
    /// ```
    pub const fn new() -> Self {
        Self
    }
}

// SAFETY: a block is page-aligned, at least as long as was asked, and handed out once until it is freed.
// Everything else is the system's, and goes back to it with its own layout. Nothing here unwinds.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match block_len(layout.size(), layout.align()) {
            Some(len) => allocate_large(layout, len, false),
            // SAFETY: the caller's promise.
            None => from_system(|| unsafe { System.alloc(layout) }),
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match block_len(layout.size(), layout.align()) {
            Some(len) => allocate_large(layout, len, true),
            // SAFETY: the caller's promise.
            None => from_system(|| unsafe { System.alloc_zeroed(layout) }),
        }
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        if !(layout.size() >= SMALLEST_BLOCK && free_large(start)) {
            // SAFETY: the caller's promise, and the heap did not keep the allocation.
            unsafe { System.dealloc(start, layout) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let [old, new] = [layout.size(), size].map(|size| block_len(size, layout.align()));
        let (is_block, is_copy) = if old.is_some() { Store::lock().holds(start) } else { (false, false) };
        if !(is_block || is_copy) && (old.is_some() || new.is_none()) {
            // SAFETY: the caller's promise, and the allocation is the system's.
            return from_system(|| unsafe { System.realloc(start, layout, size) });
        }
        if is_block && old == new {
            return start;
        }
        // SAFETY: the caller promises a valid new layout.
        let moved = unsafe { self.alloc(Layout::from_size_align_unchecked(size, layout.align())) };
        if moved.is_null() {
            // A block that is too long serves as well.
            return if new.is_some() && size < layout.size() { start } else { moved };
        }
        // SAFETY: the two allocations are apart, and both hold so many bytes.
        unsafe {
            moved.copy_from_nonoverlapping(start, size.min(layout.size()));
            self.dealloc(start, layout);
        }
        moved
    }
}
