//! Operations that all ranks call together, built from messages.

mod agreement;
mod broadcast;
mod call;
mod gather;
mod reduce;
mod region;
mod team;

pub use call::{Call, CallKind};
pub use reduce::{Number, Reduction};
pub use region::Part;
pub use team::Team;

use crate::memory::Span;
use crate::progress::Runtime;

/// Memory that a rank keeps between collectives: fresh pages would cost more than they save.
#[derive(Default)]
pub struct Scratch {
    stage: Option<Span>,
}

/// One rank's part in a team's collectives.
pub struct Collective<'a> {
    runtime: &'a mut Runtime,
    team: &'a Team,
    scratch: &'a mut Scratch,
}

impl<'a> Collective<'a> {
    #[inline(always)]
    pub fn new(runtime: &'a mut Runtime, team: &'a Team, scratch: &'a mut Scratch) -> Self {
        Self { runtime, team, scratch }
    }
}
