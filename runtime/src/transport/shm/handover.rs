//! How the ranks of a host get each other's files of shared memory.
//!
//! They open them through /proc, which works across network namespaces. That is closed to ranks in
//! separate user or PID namespaces, and to a program that its user may not read. Then each rank sends
//! its descriptor to the others' abstract Unix sockets, which leave nothing in the file system. No
//! rank answers requests: it sends only to addresses that it has heard through MPI.

use std::fs::{self, File};
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use bytemuck::{Pod, Zeroable};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::memory::explain_descriptor;
use crate::session::Session;

/// Collective on the host. The files of its ranks in their order, with `None` at `me`.
pub fn exchange(session: &Session, me: usize, own: &File) -> std::result::Result<Vec<Option<File>>, String> {
    let names = session.allgather_on_host(ProcName::of(own));
    let open = |(index, name): (usize, &ProcName)| if index == me { None } else { name.open() };
    let mut files: Vec<_> = names.iter().enumerate().map(open).collect();
    if session.all_on_host(files.iter().flatten().count() == names.len() - 1) {
        return Ok(files);
    }
    let socket = Socket::new();
    let addresses = session.allgather_on_host(socket.as_ref().map_or(Address::zeroed(), |own| own.address));
    let refuse =
        |cause| format!("cannot pass shared memory over a Unix socket: {}.", explain_descriptor(cause));
    // In another namespace the same name could be a stranger's.
    let network = addresses[0].network;
    if network == 0 || addresses.iter().any(|address| address.network != network) {
        socket.map_err(refuse)?;
        return Err("the ranks of this host can reach each other's memory neither through /proc nor over a \
                    Unix socket. Run them in one network namespace, with /proc mounted."
            .into());
    }
    let (socket, mut outcome) = (socket.map_err(refuse)?, Ok(()));
    // One at a time, since a socket's queue is short. A rank that fails still keeps step.
    for distance in 1..names.len() {
        let sent = socket.send(own, &addresses[(me + distance) % names.len()]);
        if !session.all_on_host(sent.is_ok() && outcome.is_ok()) {
            sent.and(outcome).map_err(refuse)?;
            return Err("another rank of this host cannot pass shared memory over a Unix socket. Check its \
                        `ulimit -n`."
                .into());
        }
        let from = (me + names.len() - distance) % names.len();
        files[from] = None;
        outcome = socket.receive(&addresses[from]).map(|file| files[from] = Some(file));
        // Or the next round's file could come first.
        session.all_on_host(true);
    }
    outcome.map(|()| files).map_err(refuse)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ProcName {
    process: u32,
    descriptor: i32,
    /// The device and inode, since in another PID namespace the path leads to some other file.
    identity: [u64; 2],
}

impl ProcName {
    fn of(file: &File) -> Self {
        let identity = file.metadata().map_or([0; 2], |facts| [facts.dev(), facts.ino()]);
        Self { process: std::process::id(), descriptor: file.as_raw_fd(), identity }
    }

    fn open(&self) -> Option<File> {
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        fs::metadata(&path).ok().filter(|facts| [facts.dev(), facts.ino()] == self.identity)?;
        File::options().read(true).write(true).open(path).ok()
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Address {
    /// The network namespace, or zero if that is unknown.
    network: u64,
    name: [u64; 2],
    /// Anyone can see the name and write to it, so a rank signs what it sends with this.
    secret: [u8; 16],
}

impl Address {
    fn socket(&self) -> Result<SocketAddrUnix> {
        SocketAddrUnix::new_abstract_name(format!("spmd-{:x}-{:x}", self.name[0], self.name[1]).as_bytes())
    }
}

struct Socket {
    socket: OwnedFd,
    address: Address,
}

impl Socket {
    fn new() -> Result<Self> {
        let mut address = Address::zeroed();
        getrandom(bytemuck::bytes_of_mut(&mut address), GetRandomFlags::empty())?;
        address.network = fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino());
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
        net::bind(&socket, &address.socket()?)?;
        Ok(Self { socket, address })
    }

    fn send(&self, file: &File, to: &Address) -> Result<()> {
        let (files, mut space) = ([file.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut enclosed = SendAncillaryBuffer::new(&mut space);
        enclosed.push(SendAncillaryMessage::ScmRights(&files));
        let signature = [IoSlice::new(&self.address.secret)];
        net::sendmsg_addr(&self.socket, &to.socket()?, &signature, &mut enclosed, SendFlags::empty())
            .map(drop)
    }

    /// Takes what has already been sent, and drops whatever else has come.
    fn receive(&self, from: &Address) -> Result<File> {
        loop {
            let (mut signature, mut space) =
                ([0; 16], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut enclosed = RecvAncillaryBuffer::new(&mut space);
            let into = &mut [IoSliceMut::new(&mut signature)];
            net::recvmsg(&self.socket, into, &mut enclosed, RecvFlags::CMSG_CLOEXEC)?;
            if signature == from.secret {
                let file = enclosed.drain().find_map(|message| match message {
                    RecvAncillaryMessage::ScmRights(mut files) => files.next(),
                    _ => None,
                });
                // The kernel leaves out a descriptor that there is no room for.
                return file.map(File::from).ok_or(Errno::MFILE);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_expected_senders_file_is_taken() {
        let [receiver, sender, other] = [(); 3].map(|()| Socket::new().unwrap());
        let [right, wrong] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        other.send(&wrong, &receiver.address).unwrap();
        sender.send(&right, &receiver.address).unwrap();
        let taken = receiver.receive(&sender.address).unwrap();
        assert_eq!(ProcName::of(&taken).identity, ProcName::of(&right).identity);
    }
}
