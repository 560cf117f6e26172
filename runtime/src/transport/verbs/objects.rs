//! Owners of the verbs objects. Each keeps alive what it was made from.

use std::ffi::c_int;
use std::io;
use std::mem::{offset_of, zeroed};
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_sys::*;

use super::ports::Port;
use super::registration::MemoryRegion;
use crate::memory::Source;
use crate::placement::{MAKER, Maker};
use crate::settings::Settings;
use crate::transport::Access;

/// `IBV_ACCESS_RELAXED_ORDERING`, which older headers lack. A device without it ignores it.
const RELAXED_ORDERING: u32 = 1 << 20;

pub struct Owned<T> {
    pub raw: *mut T,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs lets any thread use and destroy its objects.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `raw` is null, with `errno` set, or a new object that `destroy` frees.
    pub unsafe fn new(raw: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        if raw.is_null() {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { raw, destroy })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the promise made to `new`; this is the only owner.
        unsafe { (self.destroy)(self.raw) };
    }
}

impl Owned<ibv_context> {
    /// What the header's `ibv_query_port` does. The exported one stops short of `flags`, and that
    /// of `rdma-sys` mistakes the mark of an extended context.
    pub fn query_port(&self, number: u8) -> io::Result<ibv_port_attr> {
        // SAFETY: the attributes are plain integers. A context with this mark is the end of a
        // `verbs_context`, which grows at its front and is `sz` bytes long.
        unsafe {
            let mut link: ibv_port_attr = zeroed();
            let extended =
                self.raw.wrapping_byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
            let needed = size_of::<verbs_context>() - offset_of!(verbs_context, query_port);
            let has_call = (*self.raw).abi_compat as usize == usize::MAX && (*extended).sz >= needed;
            check(match has_call.then(|| (*extended).query_port).flatten() {
                Some(query) => query(self.raw, number, &mut link, size_of::<ibv_port_attr>()),
                None => ibv_query_port(self.raw, number, (&raw mut link).cast()),
            })?;
            Ok(link)
        }
    }
}

#[inline(always)]
pub fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(error_of(code)) }
}

/// Some providers return -1 and set errno, others return the number itself.
#[cold]
pub fn error_of(code: c_int) -> io::Error {
    if code < 0 { io::Error::last_os_error() } else { io::Error::from_raw_os_error(code) }
}

/// An open device with its protection domain.
pub struct Domain {
    pub pd: Owned<ibv_pd>,
    pub context: Arc<Owned<ibv_context>>,
    /// All that peers may do to a region. Asking for atomics fails on a NIC without them.
    pub full_access: ibv_access_flags,
    relaxed_ordering: bool,
}

impl Domain {
    pub fn new(port: &Port, settings: &Settings) -> io::Result<Arc<Self>> {
        let context = port.context.clone();
        // SAFETY: the context is open.
        let pd = unsafe { Owned::new(ibv_alloc_pd(context.raw), ibv_dealloc_pd)? };
        let mut full_access = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE
            | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE
            | ibv_access_flags::IBV_ACCESS_REMOTE_READ;
        if port.has_atomics() {
            full_access |= ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC;
        }
        // As in UCX: these makers' hosts need it to reach the rate of the link.
        let relaxed_ordering = settings.relaxed_ordering.unwrap_or(*MAKER != Maker::Other);
        Ok(Arc::new(Self { pd, context, full_access, relaxed_ordering }))
    }
}

impl Domain {
    pub fn register(self: &Arc<Self>, span: Source<'static>, access: Access) -> io::Result<MemoryRegion> {
        let flags = match access {
            Access::LocalRead => ibv_access_flags(0),
            Access::LocalWrite => ibv_access_flags::IBV_ACCESS_LOCAL_WRITE,
            Access::RemoteWrite => {
                ibv_access_flags::IBV_ACCESS_LOCAL_WRITE | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE
            }
            Access::Everything => self.full_access,
        };
        // Relaxed writes may pass each other, but a completion never passes them. That suits all
        // memory but what is read without one: a region, with its flags and atomics.
        let is_relaxed = self.relaxed_ordering && access != Access::Everything;
        let flags = flags.0 | if is_relaxed { RELAXED_ORDERING } else { 0 };
        // SAFETY: the kernel checks the range, and registering touches no bytes.
        let mr = unsafe {
            Owned::new(
                ibv_reg_mr(self.pd.raw, span.start().cast(), span.len(), flags as c_int),
                ibv_dereg_mr,
            )?
        };
        // SAFETY: the registration is alive.
        let (lkey, rkey) = unsafe { ((*mr.raw).lkey, (*mr.raw).rkey) };
        // A tuple drops in order, so the domain outlasts the registration.
        Ok(MemoryRegion {
            addresses: span.start() as usize..span.start() as usize + span.len(),
            access,
            lkey,
            rkey,
            _registration: Box::new((mr, self.clone())),
        })
    }
}

/// The one shared receive queue and the one completion queue.
pub struct Queues {
    pub srq: Owned<ibv_srq>,
    pub cq: Owned<ibv_cq>,
    pub domain: Arc<Domain>,
}

impl Queues {
    pub fn new(domain: Arc<Domain>, receives: usize, completions: usize) -> io::Result<Self> {
        // SAFETY: the domain is alive, and all zeroes is a valid attribute block.
        unsafe {
            let cq = ibv_create_cq(domain.context.raw, completions as c_int, null_mut(), null_mut(), 0);
            let cq = Owned::new(cq, ibv_destroy_cq)?;
            let mut attributes: ibv_srq_init_attr = zeroed();
            attributes.attr.max_wr = receives as u32;
            attributes.attr.max_sge = 1;
            let srq = Owned::new(ibv_create_srq(domain.pd.raw, &mut attributes), ibv_destroy_srq)?;
            Ok(Self { srq, cq, domain })
        }
    }

    /// # Safety
    /// The NIC may write `slot`, whose key is `lkey`, until the receive completes.
    #[inline(always)]
    pub unsafe fn post_receive(&self, id: u64, start: *mut u8, len: usize, lkey: u32) -> io::Result<()> {
        let mut piece = ibv_sge { addr: start as u64, length: len as u32, lkey };
        let mut request = ibv_recv_wr { wr_id: id, next: null_mut(), sg_list: &mut piece, num_sge: 1 };
        // SAFETY: the request is valid for the call, and the caller vouches for the slot.
        check(unsafe { ibv_post_srq_recv(self.srq.raw, &mut request, &mut null_mut()) })
    }
}
