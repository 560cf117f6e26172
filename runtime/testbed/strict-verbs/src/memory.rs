//! Registered memory, and the NIC's access to it.

use crate::settings::SETTINGS;
use rdma_sys::{ibv_access_flags as Access, ibv_sge};
use std::collections::BTreeMap;

pub const LOCAL_READ: u32 = 0;
pub const LOCAL_WRITE: u32 = Access::IBV_ACCESS_LOCAL_WRITE.0;
pub const REMOTE_READ: u32 = Access::IBV_ACCESS_REMOTE_READ.0;
pub const REMOTE_WRITE: u32 = Access::IBV_ACCESS_REMOTE_WRITE.0;
pub const REMOTE_ATOMIC: u32 = Access::IBV_ACCESS_REMOTE_ATOMIC.0;
pub const RELAXED_ORDERING: u32 = 1 << 20;
/// Tells a remote key from the local one, so that mixing them up shows.
pub const RKEY_BIT: u32 = 1 << 31;

pub struct Region {
    pub pd: u32,
    pub start: u64,
    pub end: u64,
    pub access: u32,
}

impl Region {
    fn pinned_bytes(&self) -> u64 {
        self.end.next_multiple_of(4096) - self.start / 4096 * 4096
    }

    /// Checks what the kernel would when pinning.
    fn require_mapped(&self) {
        let maps = std::fs::read_to_string("/proc/self/maps").expect("reading /proc/self/maps");
        let mut next = self.start;
        for line in maps.lines() {
            let mut fields = line.splitn(3, ['-', ' ']);
            let mut address = || u64::from_str_radix(fields.next()?, 16).ok();
            let (start, end) = address().zip(address()).expect("an address range");
            let mode = fields.next().expect("permissions");
            if next < self.end && (start..end).contains(&next) && mode.starts_with('r') {
                require!(
                    self.access & LOCAL_WRITE == 0 || mode.starts_with("rw"),
                    "registering read-only memory at {next:#x} for writing"
                );
                next = end;
            }
        }
        require!(next >= self.end, "registering unmapped memory at {next:#x}");
    }
}

#[derive(Default)]
pub struct Memory {
    /// By local key.
    pub regions: BTreeMap<u32, Region>,
    long_registrations: u32,
}

impl Memory {
    pub fn pinned(&self) -> u64 {
        self.regions.values().map(Region::pinned_bytes).sum()
    }

    /// Returns false past the pinning limit.
    pub fn register(&mut self, lkey: u32, region: Region) -> bool {
        require!(region.start < region.end, "registering no bytes");
        require!(
            region.access & (REMOTE_WRITE | REMOTE_ATOMIC) == 0 || region.access & LOCAL_WRITE != 0,
            "remote write or atomic access needs local write access"
        );
        region.require_mapped();
        let is_long = region.end - region.start >= SETTINGS.refuse_from;
        self.long_registrations += u32::from(is_long);
        let is_refused = is_long && self.long_registrations <= 2;
        let fits = !is_refused && self.pinned() + region.pinned_bytes() <= SETTINGS.pin_limit;
        if fits {
            self.regions.insert(lkey, region);
        }
        fits
    }

    pub fn is_relaxed(&self, rkey: u32) -> bool {
        self.regions.get(&(rkey ^ RKEY_BIT)).is_some_and(|region| region.access & RELAXED_ORDERING != 0)
    }

    pub fn check_local(&self, pd: u32, buffers: &[ibv_sge], access: u32) {
        for buffer in buffers {
            self.check("lkey", pd, buffer.lkey, buffer.addr, buffer.length, access);
        }
    }

    pub fn check_remote(&self, pd: u32, rkey: u32, address: u64, length: u32, access: u32) {
        if length > 0 {
            self.check("rkey", pd, rkey ^ RKEY_BIT, address, length, access);
        }
    }

    fn check(&self, kind: &str, pd: u32, lkey: u32, address: u64, length: u32, access: u32) {
        let Some(region) = self.regions.get(&lkey).filter(|region| region.pd == pd) else {
            violation!("bad {kind} for {length} bytes at {address:#x}")
        };
        let Region { start, end, .. } = *region;
        require!(
            start <= address && address.saturating_add(length.into()) <= end,
            "{length} bytes at {address:#x} are out of bounds of the {kind}'s {start:#x}..{end:#x}"
        );
        require!(region.access & access == access, "the {kind} for {address:#x} lacks access {access:#x}");
    }
}

pub fn total_length(buffers: &[ibv_sge]) -> u64 {
    buffers.iter().map(|buffer| u64::from(buffer.length)).sum()
}

/// # Safety
/// The buffers must be readable.
pub unsafe fn gather(buffers: &[ibv_sge]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for buffer in buffers.iter().filter(|buffer| buffer.length > 0) {
        // SAFETY: the caller's promise.
        bytes.extend(unsafe { std::slice::from_raw_parts(buffer.addr as *const u8, buffer.length as usize) });
    }
    bytes
}

/// # Safety
/// The buffers must be writable.
pub unsafe fn scatter(buffers: &[ibv_sge], bytes: &[u8]) {
    let Some((first, others)) = buffers.split_first() else {
        return;
    };
    let (head, tail) = bytes.split_at(bytes.len().min(first.length as usize));
    // SAFETY: the caller's promise.
    unsafe {
        scatter(others, tail);
        place(first.addr, head);
    }
}

/// Stores the bytes last to first, with aligned words whole.
///
/// # Safety
/// The destination must be writable.
pub unsafe fn place(address: u64, mut bytes: &[u8]) {
    while let Some((&byte, before_byte)) = bytes.split_last() {
        let end = address + bytes.len() as u64;
        // SAFETY: both stores are aligned and lie within the destination.
        unsafe {
            if let Some((before_word, word)) = bytes.split_last_chunk()
                && end.is_multiple_of(8)
            {
                ((end - 8) as *mut u64).write_volatile(u64::from_ne_bytes(*word));
                bytes = before_word;
            } else {
                ((end - 1) as *mut u8).write_volatile(byte);
                bytes = before_byte;
            }
        }
    }
}
