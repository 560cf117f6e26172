//! The one place that touches bytes which a peer or a NIC may be writing.
//!
//! A racing `ptr::copy` is undefined behaviour, because the optimiser may assume that the bytes
//! hold still. It can assume nothing about inline assembly, or about a call through a pointer that
//! it must load with a volatile read: either might be a run of relaxed atomic byte accesses, and
//! on the hardware that is what they are. A race therefore yields a mix of old and new bytes, and
//! since only plain data travels, any mix is a valid value.

use std::ffi::c_void;

use super::{Source, Span};

type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

static MEMMOVE: Memmove = libc::memmove;

/// A longer copy has left the caches before it is read, so it may as well bypass them.
pub const UNCACHED_FROM: usize = 8 << 20;

/// Copies one word with one load and one store, at any alignment.
macro_rules! move_word {
    ($from:ident, $to:ident, $type:ty, x86_64: $x86:literal, aarch64: $arm:literal) => {{
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!($x86, from = in(reg) $from, to = in(reg) $to, word = out(reg) _, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!($arm, from = in(reg) $from, to = in(reg) $to, word = out(reg) _, options(nostack, preserves_flags));
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        {
            #[repr(C, packed)]
            struct Unaligned($type);
            $to.cast::<Unaligned>().write_volatile($from.cast::<Unaligned>().read_volatile());
        }
    }};
}

/// Copies `len` bytes, which may overlap. A word of 1, 2, 4 or 8 bytes is read once and written
/// once: memmove may store it twice, and so bring back a flag that its owner has cleared.
///
/// # Safety
/// `from` is readable and `to` writable for `len` bytes, and no Rust reference is using `to`.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    if len == 8 {
        // SAFETY: the caller's promise.
        return unsafe {
            move_word!(from, to, u64,
                x86_64: "mov {word}, [{from}]; mov [{to}], {word}",
                aarch64: "ldr {word}, [{from}]; str {word}, [{to}]")
        };
    }
    if len < 8 {
        // SAFETY: the caller's promise.
        return unsafe { copy_short(from, to, len) };
    }
    #[cfg(target_arch = "x86_64")]
    if len <= 16 {
        // SAFETY: the first and the last eight bytes lie inside both ranges and cover them.
        unsafe {
            std::arch::asm!(
                "mov {first}, [{from}]",
                "mov {last}, [{from} + {len} - 8]",
                "mov [{to}], {first}",
                "mov [{to} + {len} - 8], {last}",
                from = in(reg) from,
                to = in(reg) to,
                len = in(reg) len,
                first = out(reg) _,
                last = out(reg) _,
                options(nostack, preserves_flags),
            );
        }
        return;
    }
    // SAFETY: the caller's promise.
    unsafe { memmove(from, to, len) }
}

/// # Safety
/// As for [`copy`].
#[cold]
#[inline]
unsafe fn copy_short(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            0 => {}
            1 => move_word!(from, to, u8,
                x86_64: "movzx {word:e}, byte ptr [{from}]; mov [{to}], {word:l}",
                aarch64: "ldrb {word:w}, [{from}]; strb {word:w}, [{to}]"),
            2 => move_word!(from, to, u16,
                x86_64: "movzx {word:e}, word ptr [{from}]; mov [{to}], {word:x}",
                aarch64: "ldrh {word:w}, [{from}]; strh {word:w}, [{to}]"),
            4 => move_word!(from, to, u32,
                x86_64: "mov {word:e}, [{from}]; mov [{to}], {word:e}",
                aarch64: "ldr {word:w}, [{from}]; str {word:w}, [{to}]"),
            _ => memmove(from, to, len),
        }
    }
}

/// Copies with stores that bypass the caches. They are ordered before any later store, like others.
pub fn copy_streaming(from: Source, to: Span) {
    assert!(from.len() == to.len() && !from.overlaps(to));
    let head = to.part(0, to.start().align_offset(64));
    head.fill_from(from);
    let (from, to) = (from.after(head.len()), to.after(head.len()));
    let (from, to, len) = (from.start(), to.start(), to.len());
    let end = if cfg!(target_arch = "x86_64") { len / 64 * 64 } else { 0 };
    #[cfg(target_arch = "x86_64")]
    if end > 0 {
        // SAFETY: the whole lines lie inside both ranges, and `to` is aligned as the stores require.
        unsafe {
            std::arch::asm!(
                "2:",
                "movdqu xmm0, [rsi + rax]",
                "movdqu xmm1, [rsi + rax + 16]",
                "movdqu xmm2, [rsi + rax + 32]",
                "movdqu xmm3, [rsi + rax + 48]",
                "movntdq [rdi + rax], xmm0",
                "movntdq [rdi + rax + 16], xmm1",
                "movntdq [rdi + rax + 32], xmm2",
                "movntdq [rdi + rax + 48], xmm3",
                "add rax, 64",
                "cmp rax, rdx",
                "jb 2b",
                "sfence",
                in("rsi") from,
                in("rdi") to,
                in("rax") 0usize,
                in("rdx") end,
                clobber_abi("C"),
                options(nostack),
            );
        }
    }
    // SAFETY: the rest of both ranges.
    unsafe { memmove(from.add(end), to.add(end), len - end) }
}

#[inline(always)]
unsafe fn memmove(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the static holds memmove, whose conditions are the caller's.
    unsafe { (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), len) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn streaming_copies_exactly_its_range() {
        let source: Vec<u8> = (0..300).map(|index| (index % 251) as u8 + 1).collect();
        for len in 0..260 {
            for to in 0..130 {
                let (mut actual, mut expected, from) = (vec![0; 400], vec![0; 400], len % 17);
                expected[to..to + len].copy_from_slice(&source[from..from + len]);
                super::copy_streaming(
                    super::Source::of(&source[from..from + len]),
                    super::Span::of_mut(&mut actual[to..to + len]),
                );
                assert_eq!(actual, expected, "{len} bytes to {to}");
            }
        }
    }

    #[test]
    fn agrees_with_copy_within_at_every_alignment_and_overlap() {
        for len in 0..40 {
            for to in 0..24 {
                let mut actual: Vec<u8> = (0..90).map(|index| (index % 251) as u8).collect();
                let mut expected = actual.clone();
                expected.copy_within(11..11 + len, to);
                let base = actual.as_mut_ptr();
                // SAFETY: both ranges lie inside the vector.
                unsafe { super::copy(base.add(11), base.add(to), len) };
                assert_eq!(actual, expected, "{len} bytes to {to}");
            }
        }
    }
}
