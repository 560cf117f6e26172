//! Reaching the ordinary memory of another process of this host, where the kernel allows it.

use std::ffi::c_ulong;

use bytemuck::{Pod, Zeroable};

use super::{Source, Span};

/// A process that has been seen to be the right one, and to be readable.
#[derive(Clone, Copy)]
pub struct Process {
    id: libc::pid_t,
    pub is_writable: bool,
}

/// What a process tells of itself. In another PID namespace its id is some other's, so it also names
/// a word that only it holds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Introduction {
    id: u64,
    address: u64,
    secret: u64,
}

impl Introduction {
    /// It holds while `secret` does.
    pub fn new(secret: &u64) -> Self {
        Self { id: std::process::id().into(), address: (&raw const *secret) as u64, secret: *secret }
    }

    pub fn verify(self) -> Option<Process> {
        let (process, mut found) = (Process { id: self.id as libc::pid_t, is_writable: false }, [0u64]);
        let has_read = process.read(self.address, Span::of_mut(&mut found));
        // SAFETY: the word is there for this, and gets the value that it has.
        let write_back = || unsafe { process.write(self.address, Source::of(&found)) };
        (has_read && found == [self.secret]).then(|| Process { is_writable: write_back(), ..process })
    }
}

type Copier = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    c_ulong,
    *const libc::iovec,
    c_ulong,
    c_ulong,
) -> isize;

/// Both tell whether all could be copied.
impl Process {
    pub fn read(self, address: u64, into: Span) -> bool {
        // SAFETY: the span is writable.
        unsafe { self.copy(libc::process_vm_readv, address, into.source()) }
    }

    /// # Safety
    /// The process has lent the bytes at `address`.
    pub unsafe fn write(self, address: u64, data: Source) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.copy(libc::process_vm_writev, address, data) }
    }

    /// # Safety
    /// The side that `copier` writes may be written.
    unsafe fn copy(self, copier: Copier, mut address: u64, mut own: Source) -> bool {
        // One call moves less than 2 GiB.
        while !own.is_empty() {
            let [local, remote] = [own.start().cast(), address as _]
                .map(|iov_base| libc::iovec { iov_base, iov_len: own.len() });
            // SAFETY: the caller's promise. The kernel checks that the other side is mapped.
            let copied @ 1.. = (unsafe { copier(self.id, &local, 1, &remote, 1, 0) }) else { return false };
            (address, own) = (address + copied as u64, own.after(copied as usize));
        }
        true
    }
}
