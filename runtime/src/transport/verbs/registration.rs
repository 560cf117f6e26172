//! Which memory the card can reach: the runtime's own for good, the user's while it is lent.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Pinned, Verbs};
use crate::job;
use crate::memory::{ByteCount, Span, resource_limit};
use crate::transport::Access;

/// Below this, copying through the staging slots is cheaper than pinning once.
const PIN_FROM: usize = 256 << 10;
/// The same for a slice that a scope lends twice in a row, and so probably again.
const PIN_REPEATED_FROM: usize = 16 << 10;
const CACHED_PINS: usize = 64;

#[derive(Default)]
pub struct Pins {
    owned: BTreeMap<usize, Rc<Pinned>>,
    /// With the scope that each was lent to. Until that ends the memory can't be unmapped, so an
    /// entry is never stale.
    lent: VecDeque<(u32, Rc<Pinned>)>,
    last_lent: (usize, usize),
    smallest_refused: Option<usize>,
}

impl Pins {
    pub fn forget_lent(&mut self) {
        self.lent.clear();
    }
}

/// Batch systems often start jobs with a soft limit far below the hard one.
pub fn raise_limit() {
    let maximum = getrlimit(Resource::Memlock).maximum;
    // A failure shows when pinning does.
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

pub fn explain_pin(span: Span, cause: &io::Error) -> String {
    explain(&format!("pin {} for RDMA", ByteCount(span.len as u64)), cause)
}

impl Verbs {
    fn pin(&mut self, span: Span, access: Access) -> Result<Rc<Pinned>, String> {
        let domain = &self.queues.domain;
        let pinned = Pinned::new(domain, span, access).or_else(|_| {
            self.pins.forget_lent();
            Pinned::new(domain, span, access)
        });
        pinned.map(Rc::new).map_err(|cause| explain_pin(span, &cause))
    }

    /// Pins a region or a buffer, and returns its remote key.
    pub fn pin_owned(&mut self, span: Span, access: Access) -> Result<u32, String> {
        let pinned = self.pin(span, access)?;
        let key = pinned.remote_key();
        self.pins.owned.insert(span.start as usize, pinned);
        Ok(key)
    }

    pub fn unpin_owned(&mut self, start: *mut u8) {
        self.pins.owned.remove(&(start as usize));
    }

    /// Makes lent memory reachable if that pays. `None` means that it should be staged.
    #[inline]
    pub fn pin_lent(&mut self, span: Span, access: Access, scope: Option<u32>) -> Option<Rc<Pinned>> {
        // So little is copied faster than it is looked up.
        if span.len <= 256 { None } else { self.find_or_pin(span, access, scope) }
    }

    fn find_or_pin(&mut self, span: Span, access: Access, scope: Option<u32>) -> Option<Rc<Pinned>> {
        let pins = &mut self.pins;
        let owned = pins.owned.range(..=span.start as usize).next_back().map(|(_, pinned)| pinned);
        let mut known = owned.into_iter().chain(pins.lent.iter().map(|(_, pinned)| pinned));
        if let Some(pinned) = known.find(|pinned| pinned.covers(span, access)) {
            return Some(pinned.clone());
        }
        let this = (span.start as usize, span.len);
        let repeated = scope.is_some() && std::mem::replace(&mut pins.last_lent, this) == this;
        let threshold = if repeated { PIN_REPEATED_FROM } else { PIN_FROM };
        if span.len < threshold || pins.smallest_refused.is_some_and(|refused| span.len >= refused) {
            return None;
        }
        match self.pin(span, access) {
            Ok(pinned) => {
                if let Some(scope) = scope {
                    self.pins.lent.truncate(CACHED_PINS - 1);
                    self.pins.lent.push_front((scope, pinned.clone()));
                }
                Some(pinned)
            }
            Err(reason) => {
                if self.pins.smallest_refused.replace(span.len).is_none() {
                    job::say(format_args!("warning: large transfers are copied, which is slower: {reason}"));
                }
                None
            }
        }
    }

    pub fn end_scope(&mut self, scope: u32) {
        self.pins.lent.retain(|(lent_to, _)| *lent_to != scope);
    }
}
