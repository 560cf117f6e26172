//! What an RDMA network offers. Each fabric is a folder that implements [`Network`].

#![cfg_attr(not(feature = "verbs"), allow(dead_code))]

use std::any::Any;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

use super::{Event, Header, Packet, RdmaPort, RemoteAddress};
use crate::memory::Span;

#[cfg(feature = "verbs")]
pub use super::verbs::{Verbs as Nic, open, survey};
#[cfg(not(feature = "verbs"))]
pub use absent::{Nic, open, survey};

/// Up to here a transfer costs less than its doorbell and its completion, or than finding its key.
pub const SHORT_REQUEST: usize = 256;

/// Reliable, ordered connections to other ranks. Nothing here blocks.
pub trait Network {
    fn port(&self) -> &RdmaPort;
    fn info(&self) -> NicInfo;
    /// Shares the receive slots among `senders`, and adopts the job's smallest message limit.
    fn plan(&mut self, senders: usize, largest_message: usize);
    fn largest_payload(&self) -> usize;

    /// Starts to connect to `peer`, unless that is done or under way.
    fn connect(&mut self, peer: usize);
    /// Whether that is so.
    fn is_connected(&self, peer: usize) -> bool;
    /// A peer whose connection is under way.
    fn connecting(&self) -> Option<usize>;
    /// The next greeting to carry to a peer by other means.
    fn next_greeting(&mut self) -> Option<(usize, Vec<u8>)>;
    fn greet(&mut self, greeting: &Packet);

    /// # Safety
    /// `payload` is valid and no longer than [`Self::largest_payload`].
    unsafe fn try_send(&mut self, to: usize, header: Header, payload: Span) -> bool;
    /// A packet must be released before the next poll.
    fn poll(&mut self) -> Option<Event>;
    fn release(&mut self, source: usize);

    /// Posts the first part of a transfer and tells how many bytes that is. If it is all of
    /// `local`, the completion will carry `token`.
    ///
    /// # Safety
    /// `local` is not empty, and it and `mr`, which covers it, last until that completion.
    unsafe fn try_rdma(
        &mut self,
        peer: usize,
        kind: Rdma,
        local: Span,
        mr: Option<&MemoryRegion>,
        remote: RemoteAddress,
        token: u32,
    ) -> Option<usize>;
    /// [`Self::try_rdma`] for a put, if it is so short that it fits inside its request.
    ///
    /// # Safety
    /// `data` is valid and not empty.
    unsafe fn try_inline_put(&mut self, peer: usize, data: Span, remote: RemoteAddress, token: u32) -> bool;
    /// The transfers with this peer that are not known to have finished.
    fn requests_in_flight(&self, peer: usize) -> usize;
    /// Until [`Self::post_chain`], only [`Self::try_rdma`] may be called, for this peer. Its requests
    /// then go to the NIC together, and take one completion.
    fn start_chain(&mut self, peer: usize);
    fn post_chain(&mut self);
    /// Ends the job if the device has reported a fault. It may take a system call.
    fn check_events(&mut self);
    /// Whether a finished write may not yet be in its target's memory.
    fn needs_flush(&self) -> bool;
    /// Pushes such writes there. Call until it no longer names a peer that is being flushed.
    fn flush(&mut self, except: Option<usize>) -> Option<usize>;
    /// The same for the writes so far alone, in a rank that goes on writing.
    fn start_flushes(&mut self) -> Vec<Flush>;
    fn is_flushed(&mut self, flush: Flush) -> bool;

    /// Registers a region or a buffer, and returns its rkey.
    fn register_owned(&mut self, span: Span, access: Access) -> Result<u32, String>;
    fn deregister_owned(&mut self, start: *mut u8);
    /// Registers lent memory if that pays. `None` means that it should be staged.
    fn register_lent(&mut self, span: Span, access: Access, scope: Option<u32>) -> Option<Rc<MemoryRegion>>;
    /// Forgets the memory that was lent to this scope.
    fn end_scope(&mut self, scope: u32);
}

/// Why a rank got no NIC.
pub enum NoNic {
    /// It has none that works. The job can go on without.
    Unusable(String),
    /// The ranks' ports do not reach each other. Every rank gets this.
    Unreachable(String),
}

/// What a rank's NIC can do, as told to all ranks at start-up. All zero without one.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct NicInfo {
    /// NICs reach each other if this is equal and not zero.
    pub fabric: u32,
    pub largest_message: u32,
    pub atomics: u32,
}

/// What a NIC may do with registered memory. Each allows all that those before it do.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Access {
    LocalRead,
    LocalWrite,
    RemoteWrite,
    Everything,
}

/// Memory that the NIC can reach until this is dropped.
pub struct MemoryRegion {
    pub(super) span: Span,
    pub(super) access: Access,
    pub(super) lkey: u32,
    pub rkey: u32,
    pub(super) _registration: Box<dyn Any>,
}

impl MemoryRegion {
    pub(super) fn covers(&self, span: Span, access: Access) -> bool {
        let within = (span.start as usize).checked_sub(self.span.start as usize);
        access <= self.access && within.is_some_and(|within| within + span.len <= self.span.len)
    }
}

/// One of the flushes of a connection, which are counted.
#[derive(Clone, Copy)]
pub struct Flush {
    pub(super) peer: usize,
    pub(super) number: u64,
}

/// What an RDMA request does.
#[derive(Clone, Copy, PartialEq)]
pub enum Rdma {
    /// A write that nothing follows, so it may need a flush.
    Put,
    /// A write that a packet follows on the same connection.
    Deliver,
    Get,
    /// For these two the local side holds two operands, and the old value replaces the first.
    FetchAdd,
    CompareSwap,
}

#[cfg(not(feature = "verbs"))]
mod absent {
    use super::{Network, NoNic};
    use crate::memory::Arena;
    use crate::placement::{CpuMask, Placement};
    use crate::session::Session;
    use crate::settings::Settings;
    use crate::transport::RdmaSurvey;

    const REASON: &str = "this build has no RDMA support. Build it with the `verbs` feature.";

    /// None is ever opened.
    pub type Nic = dyn Network;

    pub fn open(
        _: &Settings,
        _: bool,
        _: &Placement,
        _: &[CpuMask],
        _: Option<&Session>,
        _: &mut Arena,
    ) -> Result<(Box<Nic>, Option<String>), NoNic> {
        Err(NoNic::Unusable(REASON.into()))
    }

    pub fn survey(_: &Settings) -> RdmaSurvey {
        RdmaSurvey { ports: Vec::new(), chosen: Err(REASON.into()) }
    }
}
