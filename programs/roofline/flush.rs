//! Cold caches.

use std::hint::black_box;

use crate::memory::read_all;

/// Pushes everything else out of the caches. `scratch` must be several times their size.
pub fn flush_caches(scratch: &mut [u8]) {
    // A plain fill would become `memset`, whose large stores go past the caches.
    scratch.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
    // Leaves clean lines, so that what runs next does not pay for writing these back.
    read_all(&black_box(&*scratch)[..scratch.len() / 2]);
}
