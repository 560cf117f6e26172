//! The one place that touches bytes which a peer or a card may be writing.
//!
//! A racing `ptr::copy` is undefined behaviour, because the optimiser may assume that the bytes
//! hold still. It can assume nothing about inline assembly, or about a call through a pointer that
//! it must load with a volatile read: either might be a run of relaxed atomic byte accesses, and
//! on the hardware that is what they are. A race therefore yields a mix of old and new bytes, and
//! since only plain data travels, any mix is a valid value.

use std::ffi::c_void;

type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

static MEMMOVE: Memmove = libc::memmove;

/// Copies `len` bytes, which may overlap.
///
/// # Safety
/// `from` is readable and `to` writable for `len` bytes, and no Rust reference is using `to`.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if (8..=16).contains(&len) {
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
    // SAFETY: the static holds memmove, whose conditions are the caller's.
    unsafe { (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), len) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn agrees_with_copy_within_at_every_small_length_and_overlap() {
        for len in 0..40 {
            for to in 0..24 {
                let mut actual: Vec<u8> = (0..64).collect();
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
