//! Reading the ordinary memory of another process of this host, where the kernel allows it.

use bytemuck::{Pod, Zeroable};

use super::Span;

/// A process that has been seen to be the right one, and to be readable.
#[derive(Clone, Copy)]
pub struct Process(libc::pid_t);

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
        let (process, mut found) = (Process(self.id as libc::pid_t), [0u64]);
        // SAFETY: `found` is borrowed for the call.
        let has_read = unsafe { process.read(self.address, Span::of_mut(&mut found)) };
        (has_read && found == [self.secret]).then_some(process)
    }
}

impl Process {
    /// Tells whether all of it could be read.
    ///
    /// # Safety
    /// `into` may be written.
    pub unsafe fn read(self, mut address: u64, mut into: Span) -> bool {
        // One call moves less than 2 GiB.
        while into.len > 0 {
            let [local, remote] =
                [into.start.cast(), address as _].map(|iov_base| libc::iovec { iov_base, iov_len: into.len });
            // SAFETY: the caller's promise. The kernel checks the other side.
            let read @ 1.. = (unsafe { libc::process_vm_readv(self.0, &local, 1, &remote, 1, 0) }) else {
                return false;
            };
            (address, into) = (address + read as u64, into.after(read as usize));
        }
        true
    }
}
