//! Gives a forked child a private copy of the heap, and an arena of its own.
//!
//! Shared pages can't be copied on write, so the parent copies them as the fork begins, and the child
//! moves each copy to its block's address.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{LazyLock, MutexGuard};

use rustix::fs::{SeekFrom, seek};

use super::arena::Arena;
use super::heap::Store;
use super::mapping::{MOST_MAPPINGS, Mapping};
use super::{ByteCount, Span, available_memory};
use crate::job;

/// What is copied at a time, from the next page that has been touched.
const PIECE: usize = 256 << 10;

/// The locks are held across the fork, so that the child gets neither in the middle of a change.
struct Fork {
    /// By the address of their blocks.
    copies: Result<BTreeMap<usize, Mapping>, String>,
    store: MutexGuard<'static, Store>,
    arena: MutexGuard<'static, Arena>,
}

// Without a destructor, so that it is still there while its thread ends.
thread_local!(static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) });

/// Runs when the program is loaded. Any later, another thread could be forking already.
#[used]
#[unsafe(link_section = ".init_array")]
static INSTALL: extern "C" fn() = {
    extern "C" fn install() {
        // SAFETY: the handlers are plain functions that live as long as this code.
        unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    }
    install
};

extern "C" fn prepare() {
    // The child would wait for ever for a thread that was in the middle of this.
    LazyLock::force(&MOST_MAPPINGS);
    // Asking allocates, so it comes before the locks.
    let has_blocks = !Store::lock().in_use.is_empty();
    let room = if has_blocks { available_memory() } else { u64::MAX };
    let (store, mut arena) = (Store::lock(), Arena::lock());
    FORK.set(Some(ManuallyDrop::new(Fork { copies: copy_heap(&store, &mut arena, room), store, arena })));
}

extern "C" fn in_parent() {
    drop(FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(Fork { copies, mut store, mut arena }) = FORK.take().map(ManuallyDrop::into_inner) else {
        return;
    };
    arena.start_afresh();
    store.start_afresh();
    let moved = copies.and_then(|mut copies| {
        // Nothing is allocated meanwhile, which could take an address that awaits its copy.
        for (&address, copy) in &mut copies {
            // SAFETY: the block was as long, and a child does not inherit its mapping.
            unsafe { copy.move_to(address) }.map_err(|cause| format!("{cause}."))?;
        }
        Ok(copies)
    });
    store.inherited.extend(moved.unwrap_or_else(|cause| {
        let line = format!("a forked child on {} gets no copy of spmd::Heap: {cause}\n", job::host_name());
        // Another thread may have held the lock of Rust's stderr.
        _ = rustix::io::write(io::stderr(), line.as_bytes());
        job::exit_at_once()
    }));
}

fn copy_heap(store: &Store, arena: &mut Arena, room: u64) -> Result<BTreeMap<usize, Mapping>, String> {
    let mut copies = BTreeMap::new();
    if store.in_use.is_empty() {
        return Ok(copies);
    }
    let (file, bytes) = (arena.file()?, store.in_use.values().map(|block| block.span().len()).sum::<usize>());
    let touched = file.metadata().map_or(u64::MAX, |facts| facts.blocks() * 512).min(bytes as u64);
    if touched > room {
        let [touched, room] = [touched, room].map(ByteCount);
        return Err(format!(
            "it takes {touched}, and {room} of memory are available. Start the child sooner."
        ));
    }
    for (&address, block) in &store.in_use {
        let (offset, copy) = (arena.offset_of(block.span().source()), Mapping::private(block.span().len())?);
        copy_touched(&file, offset.unwrap_or_default(), copy.span()).map_err(|cause| format!("{cause}."))?;
        copies.insert(address, copy);
    }
    Ok(copies)
}

/// Reading a hole through a mapping would fill it.
fn copy_touched(file: &File, offset: u64, into: Span) -> io::Result<()> {
    let mut done = 0;
    while done < into.len() {
        done = match seek(file, SeekFrom::Data(offset + done as u64)) {
            Err(rustix::io::Errno::NXIO) => return Ok(()),
            found => (found? - offset) as usize,
        };
        let piece = into.part(done, PIECE);
        if !piece.is_empty() {
            // SAFETY: the copy is new, and nobody else knows of it.
            let bytes = unsafe { std::slice::from_raw_parts_mut(piece.start(), piece.len()) };
            file.read_exact_at(bytes, offset + done as u64)?;
        }
        done += PIECE;
    }
    Ok(())
}
