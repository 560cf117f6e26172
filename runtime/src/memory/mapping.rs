//! A range of this process's address space, and why there can't be one.
//!
//! Every change to the address space goes through libc. MPI libraries patch its functions to learn
//! that memory has gone, and after a raw system call their NIC would go on using the old pages.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Resource;

use super::{ByteCount, Span, resource_limit};

/// Left to the rest of the process, whose heap can't grow without them.
const SPARE_MAPPINGS: usize = 2048;

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);
pub static MOST_MAPPINGS: LazyLock<usize> = LazyLock::new(|| {
    let setting = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    setting.and_then(|text| text.trim().parse().ok()).unwrap_or(usize::MAX)
});

/// When a mapping gets its pages.
#[derive(Clone, Copy, PartialEq)]
pub enum Pages {
    Now,
    OnFirstTouch,
}

pub struct Mapping(Span<'static>);

// SAFETY: the address space belongs to all threads.
unsafe impl Send for Mapping {}

impl Mapping {
    /// A forked child does not inherit it.
    pub fn new(file: &File, offset: u64, len: usize, pages: Pages) -> Result<Self, String> {
        let refuse = |cause| format!("cannot map {} of shared memory: {cause}", ByteCount(len as u64));
        if MAPPINGS.load(Ordering::Relaxed) + SPARE_MAPPINGS > *MOST_MAPPINGS {
            return Err(refuse(too_many_mappings()));
        }
        let flags = libc::MAP_SHARED | if pages == Pages::Now { libc::MAP_POPULATE } else { 0 };
        let mapping = Self::map(len, flags, file.as_raw_fd(), offset).map_err(refuse)?;
        // SAFETY: the range is this mapping's own, and the advice changes nothing in this process.
        if unsafe { libc::madvise(mapping.0.start().cast(), len, libc::MADV_DONTFORK) } != 0 {
            return Err(refuse(explain(io::Error::last_os_error())));
        }
        Ok(mapping)
    }

    /// Ordinary memory.
    pub fn private(len: usize) -> Result<Self, String> {
        Self::map(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    }

    fn map(len: usize, flags: c_int, descriptor: c_int, offset: u64) -> Result<Self, String> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), len, access, flags, descriptor, offset as i64) };
        if start == libc::MAP_FAILED {
            return Err(explain(io::Error::last_os_error()));
        }
        MAPPINGS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the bytes are mapped until this is dropped.
        Ok(Self(unsafe { Span::from_raw(start.cast(), len) }))
    }

    /// For a forked child, which is no concern of MPI's. Some of its patches of `mremap` lose the address.
    ///
    /// # Safety
    /// Nothing is mapped there, or nothing that is still needed.
    pub unsafe fn move_to(&mut self, address: usize) -> io::Result<()> {
        let (len, flags) = (self.0.len(), libc::c_long::from(libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED));
        // SAFETY: the old range is this mapping's own, and the caller vouches for the new.
        unsafe {
            if libc::syscall(libc::SYS_mremap, self.0.start(), len, len, flags, address) == -1 {
                return Err(io::Error::last_os_error());
            }
            self.0 = Span::from_raw(address as *mut u8, len);
        }
        Ok(())
    }

    pub fn span(&self) -> Span<'static> {
        self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own, and its users are gone.
        if unsafe { libc::munmap(self.0.start().cast(), self.0.len()) } == 0 {
            MAPPINGS.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

fn too_many_mappings() -> String {
    format!(
        "this process is close to the {} mappings that vm.max_map_count allows. Use fewer and larger \
         regions and buffers, or have that setting raised.",
        *MOST_MAPPINGS
    )
}

/// The kernel gives one error for two limits.
fn explain(cause: io::Error) -> String {
    let in_use = || File::open("/proc/self/maps").map_or(0, |maps| BufReader::new(maps).split(b'\n').count());
    match (cause.raw_os_error(), resource_limit(Resource::As)) {
        (Some(libc::ENOMEM), _) if in_use() >= *MOST_MAPPINGS => too_many_mappings(),
        (Some(libc::ENOMEM), limit) if limit != u64::MAX => {
            format!("the address space is limited to {}. Raise `ulimit -v`.", ByteCount(limit))
        }
        _ => format!("{cause}."),
    }
}
