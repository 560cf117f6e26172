//! Which memory the NIC can reach: the arena's until it is freed, any other while it is lent.

use std::any::Any;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Verbs;
use crate::job;
use crate::memory::{Arena, ByteCount, Purpose, Source, resource_limit};
use crate::transport::{Access, SHORT_TRANSFER, Ticket};

const CACHED_REGIONS: usize = 64;
/// Refusals in a row each leave out more of the next registrations, up to so many.
const LONGEST_PAUSE: u32 = 1024;

/// The cost model, in nanoseconds, and for each byte. Registering takes what UCX assumes, the wire
/// is 200 Gbit/s, and a core copies at 10 GB/s, or half that once the data outgrow its cache.
/// Staging overlaps with the wire, so only the difference is lost.
fn registering_repays(len: usize, is_repeated: bool) -> bool {
    const REGISTRATION: (f64, f64) = (16_000.0, 0.06);
    const WIRE: f64 = 0.04;
    const CACHE: usize = 4 << 20;
    /// What the heap, or a slice that a scope lends twice in a row, is taken to get.
    const USES: f64 = 20.0;
    let (copy, uses) = (if len <= CACHE { 0.1 } else { 0.2 }, if is_repeated { USES } else { 1.0 });
    uses * (copy - WIRE) * len as f64 > REGISTRATION.0 + REGISTRATION.1 * len as f64
}

/// Memory that the NIC can reach until this is dropped.
pub struct MemoryRegion {
    pub addresses: Range<usize>,
    pub access: Access,
    pub lkey: u32,
    pub rkey: u32,
    pub _registration: Box<dyn Any + Send + Sync>,
}

impl MemoryRegion {
    fn covers(&self, span: Source, access: Access) -> bool {
        let start = span.start() as usize;
        access <= self.access && self.addresses.start <= start && start + span.len() <= self.addresses.end
    }
}

#[derive(Default)]
pub struct Registrations {
    /// What each operation in flight uses, by its number.
    pinned: Vec<Option<Arc<MemoryRegion>>>,
    /// With the scope that each was lent to. Until that ends the memory can't be unmapped, so an
    /// entry is never stale.
    lent: VecDeque<(u32, Arc<MemoryRegion>)>,
    last_lent: (usize, usize),
    /// The registrations still to leave out, and how many the latest refusal cost.
    paused_for: u32,
    pause: u32,
    has_warned: bool,
}

impl Registrations {
    /// Makes room under the limit on locked memory. Operations in flight keep what they use.
    pub fn forget_cached(&mut self) {
        self.lent.clear();
        Arena::lock().deregister(|purpose| purpose != Purpose::Transfers);
    }

    pub fn pinned(&self, operation: u32) -> Option<&MemoryRegion> {
        self.pinned.get(operation as usize)?.as_deref()
    }

    #[inline]
    pub fn unpin(&mut self, operation: u32) {
        self.pinned.get_mut(operation as usize).map(Option::take);
    }

    pub fn end_scope(&mut self, scope: u32) {
        self.lent.retain(|(lent_to, _)| *lent_to != scope);
        // A loop of scopes lends one slice again and again, but no registration outlives its scope.
        self.last_lent = (0, 0);
    }
}

/// Batch systems often start jobs with a soft limit far below the hard one.
pub fn raise_limit() {
    let maximum = getrlimit(Resource::Memlock).maximum;
    // A failure shows when registering does.
    let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
}

/// Why `action` failed, with the remedy if the locked-memory limit may be the cause.
pub fn explain(action: &str, cause: &io::Error) -> String {
    let limit = resource_limit(Resource::Memlock);
    if !matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN)) {
        return format!("cannot {action}: {cause}. See `dmesg` for the driver's reason.");
    }
    format!(
        "cannot {action}: {cause}; the locked-memory limit is {}. Raise it with `ulimit -l unlimited`; \
         under Slurm, slurmd needs LimitMEMLOCK=infinity.",
        ByteCount(limit)
    )
}

pub fn explain_registration(bytes: usize, cause: &io::Error) -> String {
    explain(&format!("pin {} for RDMA", ByteCount(bytes as u64)), cause)
}

impl Verbs {
    fn register_now(&mut self, span: Source<'static>, access: Access) -> Result<Arc<MemoryRegion>, String> {
        let domain = &self.queues.domain;
        let mr = domain.register(span, access).or_else(|_| {
            self.registrations.forget_cached();
            domain.register(span, access)
        });
        mr.map(Arc::new).map_err(|cause| explain_registration(span.len(), &cause))
    }

    pub(super) fn register_block(&mut self, block: Source<'static>, access: Access) -> Result<u32, String> {
        let mr = self.register_now(block, access)?;
        Arena::lock().keep_registered(block, mr.clone());
        Ok(mr.rkey)
    }

    /// It displaces nothing, or two arrays in turn could each cost a registration.
    fn register_heap(&mut self, part: Source<'static>) -> Result<Arc<MemoryRegion>, String> {
        let mr = self.queues.domain.register(part, Access::RemoteWrite);
        let mr = Arc::new(mr.map_err(|cause| explain_registration(part.len(), &cause))?);
        Arena::lock().keep_registered(part, mr.clone());
        Ok(mr)
    }

    /// Registers an operation's memory, if that pays. Otherwise it is staged.
    pub(super) fn pin(&mut self, span: Source<'static>, access: Access, Ticket { operation, scope }: Ticket) {
        if span.len() > SHORT_TRANSFER
            && let Some(mr) = self.find_or_register(span, access, scope)
        {
            let (pinned, index) = (&mut self.registrations.pinned, operation as usize);
            pinned.resize(pinned.len().max(index + 1), None);
            pinned[index] = Some(mr);
        }
    }

    fn find_or_register(
        &mut self,
        span: Source<'static>,
        access: Access,
        scope: Option<u32>,
    ) -> Option<Arc<MemoryRegion>> {
        let in_arena = Arena::lock().part_around(span);
        match in_arena {
            Some((_, Some(known))) => return known.downcast().ok(),
            // Shorter transfers would never repay the pages that this pins.
            Some((part, None)) if registering_repays(span.len(), true) => {
                return self.unless_paused(|verbs| verbs.register_heap(part));
            }
            Some(_) => return None,
            None => {}
        }
        let registrations = &mut self.registrations;
        if let Some((_, mr)) = registrations.lent.iter().find(|(_, mr)| mr.covers(span, access)) {
            return Some(mr.clone());
        }
        let this = (span.start() as usize, span.len());
        let repeated = scope.is_some() && std::mem::replace(&mut registrations.last_lent, this) == this;
        if !registering_repays(span.len(), repeated) {
            return None;
        }
        let mr = self.unless_paused(|verbs| verbs.register_now(span, access))?;
        if let Some(scope) = scope {
            self.registrations.lent.truncate(CACHED_REGIONS - 1);
            self.registrations.lent.push_front((scope, mr.clone()));
        }
        Some(mr)
    }

    /// Tries a registration that staging can replace.
    fn unless_paused(
        &mut self,
        register: impl FnOnce(&mut Self) -> Result<Arc<MemoryRegion>, String>,
    ) -> Option<Arc<MemoryRegion>> {
        if let Some(left) = self.registrations.paused_for.checked_sub(1) {
            self.registrations.paused_for = left;
            return None;
        }
        let (outcome, registrations) = (register(self), &mut self.registrations);
        let Err(reason) = outcome else {
            registrations.pause = 0;
            return outcome.ok();
        };
        registrations.paused_for = registrations.pause;
        registrations.pause = (2 * registrations.pause).clamp(1, LONGEST_PAUSE);
        if !std::mem::replace(&mut registrations.has_warned, true) {
            job::say(format_args!("warning: large transfers are copied, which is slower: {reason}"));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_size_or_reuse_repays_a_registration() {
        let cases =
            [(8 << 10, false, false), (16 << 10, false, true), (4 << 20, false, true), (5 << 20, true, true)];
        for (len, once, repeated) in cases {
            assert_eq!(
                [false, true].map(|reuse| super::registering_repays(len, reuse)),
                [once, repeated],
                "{len}"
            );
        }
    }
}
