//! Takes the place of the verbs transport in a build without it: no device ever opens.

use std::rc::Rc;

use super::{Access, NicInfo, Event, RemoteAddress, Header, Packet, Rdma, RdmaPort, RdmaSurvey};
use crate::bootstrap::settings::Settings;
use crate::memory::{Arena, Span};

const ABSENT: &str = "this build has no RDMA support. Build it with the `verbs` feature.";

pub fn survey(_: &Settings) -> RdmaSurvey {
    RdmaSurvey { ports: Vec::new(), chosen: Err(ABSENT.into()) }
}

pub enum Verbs {}
pub enum MemoryRegion {}

impl MemoryRegion {
    pub fn remote_key(&self) -> u32 {
        match *self {}
    }
}

/// Methods that can never be called, since there is no value to call them on.
macro_rules! unreachable_methods {
    ($($($qualifier:ident)+ ($($argument:ty),*) -> $result:ty;)*) => {
        impl Verbs {
            $(pub $($qualifier)+ (&self, $(_: $argument),*) -> $result { match *self {} })*
        }
    };
}

unreachable_methods! {
    fn port() -> &RdmaPort;
    fn nic() -> NicInfo;
    fn plan(usize, usize) -> ();
    fn largest_payload() -> usize;
    fn connect(usize) -> ();
    fn connecting() -> Option<usize>;
    fn next_greeting() -> Option<(usize, Vec<u8>)>;
    fn greet(&Packet) -> ();
    unsafe fn try_send(usize, Header, Span) -> bool;
    unsafe fn try_rdma(usize, Rdma, Span, Option<&MemoryRegion>, RemoteAddress, u32) -> Option<usize>;
    unsafe fn try_inline_put(usize, Span, RemoteAddress, u32) -> bool;
    fn needs_flush() -> bool;
    fn flush(Option<usize>) -> Option<usize>;
    fn poll() -> Option<Event>;
    fn release(&Packet) -> ();
    fn register_owned(Span, Access) -> Result<u32, String>;
    fn deregister_owned(*mut u8) -> ();
    fn register_lent(Span, Access, Option<u32>) -> Option<Rc<MemoryRegion>>;
    fn end_scope(u32) -> ();
}

impl Verbs {
    pub fn open(_: &Settings, _: usize, _: usize, _: &mut Arena) -> Result<Box<Self>, String> {
        Err(ABSENT.into())
    }
}
