//! A rank's shareable memory: one anonymous file, which its neighbours open through /proc.
//!
//! The file has no name, so nothing is left behind however the job ends, no other user can open
//! it, and the size of /dev/shm does not matter.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

use bytemuck::{Pod, Zeroable};

use super::{ByteCount, Span, resource_limit};

pub fn page_size() -> usize {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

struct Mapping(Span);

impl Mapping {
    fn new(file: &File, offset: u64, len: usize, flags: libc::c_int) -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | flags);
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), len, access, flags, file.as_raw_fd(), offset as _) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self(Span { start: start.cast(), len }))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own, and its users are gone.
        unsafe { libc::munmap(self.0.start.cast(), self.0.len) };
    }
}

struct Block {
    mapping: Mapping,
    offset: u64,
}

/// How a neighbour finds an arena.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ArenaName {
    process: u32,
    descriptor: i32,
    inode: u64,
}

pub struct Arena {
    file: File,
    name: ArenaName,
    end: u64,
    /// Offsets of freed blocks by their room in the file: a power of two, which costs nothing
    /// because the file is sparse.
    vacant: BTreeMap<usize, Vec<u64>>,
    by_address: BTreeMap<usize, Block>,
}

impl Arena {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"spmd".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new and nobody else owns it.
        let file = unsafe { File::from_raw_fd(descriptor) };
        let name = ArenaName { process: std::process::id(), descriptor, inode: file.metadata()?.ino() };
        Ok(Self { file, name, end: 0, vacant: BTreeMap::new(), by_address: BTreeMap::new() })
    }

    pub fn name(&self) -> ArenaName {
        self.name
    }

    /// Zeroed whole pages, taken from the system now.
    pub fn allocate(&mut self, len: usize) -> Result<Span, String> {
        self.map(len, libc::MAP_POPULATE)
    }

    /// Zeroed whole pages that cost nothing until they are touched.
    pub fn allocate_untouched(&mut self, len: usize) -> Result<Span, String> {
        self.map(len, 0)
    }

    fn map(&mut self, len: usize, flags: libc::c_int) -> Result<Span, String> {
        let len = len.max(1).next_multiple_of(page_size());
        let explain = |cause: io::Error| {
            let len = ByteCount(len as u64);
            format!("cannot map {len} of shared memory: {cause}. Check `ulimit -v` and `ulimit -f`.")
        };
        let room = len.next_power_of_two();
        let offset = match self.vacant.get_mut(&room).and_then(Vec::pop) {
            Some(offset) => offset,
            None => self.grow(room as u64).map_err(explain)?,
        };
        let mapping = Mapping::new(&self.file, offset, len, flags).map_err(explain)?;
        let span = mapping.0;
        self.by_address.insert(span.start as usize, Block { mapping, offset });
        Ok(span)
    }

    fn grow(&mut self, room: u64) -> io::Result<u64> {
        // Past this limit the kernel would send a signal, not an error.
        if self.end + room > resource_limit(libc::RLIMIT_FSIZE as _).rlim_cur {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.set_len(self.end + room)?;
        self.end += room;
        Ok(self.end - room)
    }

    pub fn free(&mut self, start: *mut u8) {
        let Some(Block { mapping, offset }) = self.by_address.remove(&(start as usize)) else {
            return;
        };
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: the range is the block's own.
        let zeroed = unsafe { libc::fallocate(self.file.as_raw_fd(), mode, offset as _, mapping.0.len as _) };
        if zeroed == 0 {
            self.vacant.entry(mapping.0.len.next_power_of_two()).or_default().push(offset);
        }
    }

    /// Where in the file these bytes lie, if they do.
    pub fn offset_of(&self, span: Span) -> Option<u64> {
        let (start, block) = self.by_address.range(..=span.start as usize).next_back()?;
        let within = span.start as usize - start;
        (within + span.len <= block.mapping.0.len).then_some(block.offset + within as u64)
    }
}

/// A neighbour's arena, mapped from its start as far as has been needed.
pub struct PeerArena {
    file: File,
    /// Each is at least twice the last. The earlier ones stay, because pointers into them do.
    windows: Vec<Mapping>,
}

impl PeerArena {
    pub fn open(name: ArenaName) -> io::Result<Self> {
        let path = format!("/proc/{}/fd/{}", name.process, name.descriptor);
        if fs::metadata(&path)?.ino() != name.inode {
            return Err(io::Error::other("it is in another PID namespace"));
        }
        let file = File::options().read(true).write(true).open(path)?;
        Ok(Self { file, windows: Vec::new() })
    }

    pub fn span(&mut self, offset: u64, len: usize) -> io::Result<Span> {
        let end = offset as usize + len;
        if self.windows.last().is_none_or(|window| window.0.len < end) {
            self.windows.push(Mapping::new(&self.file, 0, end.next_power_of_two(), 0)?);
        }
        Ok(self.windows[self.windows.len() - 1].0.part(offset as usize, len))
    }
}
