//! A range of a shared file in this process's address space, and why there can't be one.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use rustix::process::Resource;

use super::{ByteCount, Span, resource_limit};

/// Left to the rest of the process, whose heap can't grow without them.
const SPARE_MAPPINGS: usize = 2048;

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);
static MOST_MAPPINGS: LazyLock<usize> = LazyLock::new(|| {
    let setting = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    setting.and_then(|text| text.trim().parse().ok()).unwrap_or(usize::MAX)
});

/// A forked child does not inherit it.
pub struct Mapping(Span);

impl Mapping {
    pub fn new(file: &File, offset: u64, len: usize, flags: MapFlags) -> Result<Self, String> {
        let refuse = |cause| format!("cannot map {} of shared memory: {cause}", ByteCount(len as u64));
        if MAPPINGS.load(Ordering::Relaxed) + SPARE_MAPPINGS > *MOST_MAPPINGS {
            return Err(refuse(too_many_mappings()));
        }
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | flags);
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let start = unsafe { mmap(std::ptr::null_mut(), len, access, flags, file, offset) };
        let start = start.map_err(|cause| refuse(explain(cause)))?;
        MAPPINGS.fetch_add(1, Ordering::Relaxed);
        let mapping = Self(Span { start: start.cast(), len });
        // SAFETY: the range is this mapping's own, and the advice changes nothing in this process.
        unsafe { madvise(start, len, Advice::LinuxDontFork) }.map_err(|cause| refuse(explain(cause)))?;
        Ok(mapping)
    }

    #[inline]
    pub fn span(&self) -> Span {
        self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own, and its users are gone.
        if unsafe { munmap(self.0.start.cast(), self.0.len) }.is_ok() {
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
fn explain(cause: Errno) -> String {
    let in_use = || File::open("/proc/self/maps").map_or(0, |maps| BufReader::new(maps).split(b'\n').count());
    match (cause, resource_limit(Resource::As)) {
        (Errno::NOMEM, _) if in_use() >= *MOST_MAPPINGS => too_many_mappings(),
        (Errno::NOMEM, limit) if limit != u64::MAX => {
            format!("the address space is limited to {}. Raise `ulimit -v`.", ByteCount(limit))
        }
        _ => format!("{cause}."),
    }
}
