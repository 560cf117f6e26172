//! Packets between NICs, over unix sockets. Nothing blocks on a full socket, so floods can't deadlock.

use bytemuck::{Pod, Zeroable};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::{collections::BTreeMap, env, path::PathBuf, time::Duration};

/// The opcode of an answer to a request that was carried out.
pub const DONE: u32 = u32::MAX;
/// The opcode of an answer from a queue pair that is destroyed or in error.
pub const GONE: u32 = u32::MAX - 1;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Header {
    pub sequence: u64,
    pub address: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub pkey: u64,
    pub opcode: u32,
    pub rkey: u32,
    pub immediate: u32,
    pub length: u32,
    pub from_qp: u32,
    pub to_qp: u32,
    pub first_psn: u32,
    pub from_lid: u16,
    pub mtu: u8,
    pub read_depth: u8,
}

#[derive(Clone)]
pub struct Packet {
    pub header: Header,
    pub payload: Vec<u8>,
}

const PREFIX: usize = size_of::<Header>() + size_of::<u32>();

struct Incoming {
    stream: UnixStream,
    bytes: Vec<u8>,
}

struct Outgoing {
    stream: UnixStream,
    bytes: Vec<u8>,
}

pub struct Wire {
    pub lid: u16,
    pub folder: PathBuf,
    listener: UnixListener,
    incoming: Vec<Incoming>,
    /// By LID; `None` once that process has exited.
    outgoing: BTreeMap<u16, Option<Outgoing>>,
}

impl Wire {
    /// Takes the lowest LID that has no socket yet. Sockets stay, so no LID is used twice.
    pub fn join() -> Wire {
        let folder = env::var_os("STRICT_VERBS_DIR").map(PathBuf::from);
        let folder = folder.unwrap_or_else(|| violation!("set STRICT_VERBS_DIR to an empty folder"));
        let mut lid = 1u16;
        let listener = loop {
            match UnixListener::bind(folder.join(lid.to_string())) {
                Ok(listener) => break listener,
                Err(error) if error.kind() == ErrorKind::AddrInUse => lid += 1,
                Err(error) => violation!("no socket in STRICT_VERBS_DIR={folder:?}: {error}"),
            }
        };
        listener.set_nonblocking(true).expect("an open socket");
        Wire { lid, folder, listener, incoming: Vec::new(), outgoing: BTreeMap::new() }
    }

    /// Queues a packet for the next [`Wire::flush`].
    pub fn send(&mut self, lid: u16, header: &Header, payload: &[u8]) {
        let connect = || match UnixStream::connect(self.folder.join(lid.to_string())) {
            Ok(stream) => {
                stream.set_nonblocking(true).expect("an open socket");
                Some(Outgoing { stream, bytes: Vec::new() })
            }
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => None,
            Err(error) => violation!("no NIC has LID {lid}: {error}"),
        };
        if let Some(link) = self.outgoing.entry(lid).or_insert_with(connect) {
            link.bytes.extend(bytemuck::bytes_of(header));
            link.bytes.extend((payload.len() as u32).to_ne_bytes());
            link.bytes.extend(payload);
        }
    }

    pub fn flush(&mut self) {
        for link in self.outgoing.values_mut().flatten() {
            // A hang-up is left to `receive`, which sees it too.
            if !link.bytes.is_empty()
                && let Ok(written) = link.stream.write(&link.bytes)
            {
                link.bytes.drain(..written);
            }
        }
    }

    pub fn has_exited(&self, lid: u16) -> bool {
        matches!(self.outgoing.get(&lid), Some(None))
    }

    /// What to wait for: the listener, then the incoming links, then the outgoing ones.
    pub fn interests(&self) -> Vec<libc::pollfd> {
        let mut interests = vec![interest(&self.listener, libc::POLLIN)];
        interests.extend(self.incoming.iter().map(|link| interest(&link.stream, libc::POLLIN)));
        interests.extend(
            self.outgoing
                .values()
                .flatten()
                .map(|link| interest(&link.stream, if link.bytes.is_empty() { 0 } else { libc::POLLOUT })),
        );
        interests
    }

    /// Reads the sockets that [`wait`] found ready.
    pub fn receive(&mut self, polled: &[libc::pollfd]) -> Vec<Packet> {
        let events = |fd| polled.iter().find(|p| p.fd == fd).map_or(libc::POLLIN, |p| p.revents);
        for slot in self.outgoing.values_mut() {
            slot.take_if(|link| events(link.stream.as_raw_fd()) & libc::POLLHUP != 0);
        }
        while events(self.listener.as_raw_fd()) != 0
            && let Ok((stream, _)) = self.listener.accept()
        {
            stream.set_nonblocking(true).expect("an open socket");
            self.incoming.push(Incoming { stream, bytes: Vec::new() });
        }
        let mut packets = Vec::new();
        self.incoming.retain_mut(|link| events(link.stream.as_raw_fd()) == 0 || link.read(&mut packets));
        packets
    }
}

impl Incoming {
    /// Returns whether the link is still open.
    fn read(&mut self, packets: &mut Vec<Packet>) -> bool {
        let result = self.stream.read_to_end(&mut self.bytes);
        let mut rest = &self.bytes[..];
        while let Some((prefix, tail)) = rest.split_at_checked(PREFIX) {
            let (header, length) = prefix.split_at(size_of::<Header>());
            let length: u32 = bytemuck::pod_read_unaligned(length);
            let Some((payload, tail)) = tail.split_at_checked(length as usize) else {
                break;
            };
            packets.push(Packet { header: bytemuck::pod_read_unaligned(header), payload: payload.to_vec() });
            rest = tail;
        }
        self.bytes.drain(..self.bytes.len() - rest.len());
        result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

pub fn interest(socket: &impl AsRawFd, events: i16) -> libc::pollfd {
    libc::pollfd { fd: socket.as_raw_fd(), events, revents: 0 }
}

/// Blocks until a socket is ready or the time is up.
pub fn wait(interests: &mut [libc::pollfd], limit: Option<Duration>) {
    let limit = limit.map(|t| libc::timespec { tv_sec: t.as_secs() as _, tv_nsec: t.subsec_nanos() as _ });
    let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the array has the length given, and the limit is null or outlives the call.
    unsafe { libc::ppoll(interests.as_mut_ptr(), interests.len() as _, limit, std::ptr::null()) };
}
