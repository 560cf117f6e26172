//! Operations that all ranks of a team call together, built from messages.
//!
//! An algorithm is a function that tells its [steps](crate::schedule::Steps) in order. They are taken at once,
//! or recorded to run in the background or to be counted.

mod agreement;
mod alltoall;
mod background;
mod broadcast;
mod call;
mod counts;
mod exact_sum;
mod exchange;
mod execute;
mod gather;
mod group;
mod host;
mod membership;
mod number;
mod reduce;
mod region;
mod scan;
mod select;
mod short_reduce;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

pub use call::{Call, CallKind};
pub use counts::Counts;
pub use execute::Refused;
pub use membership::{Membership, close_team};
pub use number::{Number, Reduction};
pub use region::Part;

use crate::memory::Block;
use crate::progress::Runtime;
use crate::protocol::{Element, OpId};

/// Memory that a rank keeps between collectives: fresh pages would cost more than they save.
#[derive(Default)]
pub struct Scratch {
    /// Where a broadcast's data is written once for several neighbours.
    stage: Option<Block>,
    /// For the algorithms.
    blocks: Vec<Vec<u8>>,
    /// For a piece that is to be combined, and for one that would be overwritten before it is sent.
    incoming: Vec<u8>,
    aside: Vec<u8>,
    posted: Vec<OpId>,
    expected: VecDeque<OpId>,
    /// What the current collective moves. It is no part of the digest, since bytes match any type.
    element: Element,
    /// No team of this rank has had a higher context.
    latest_team: u32,
    dropped_regions: region::DroppedRegions,
}

/// One rank's part in a team's collectives.
pub struct Collective<'a> {
    runtime: &'a mut Runtime,
    team: &'a Membership,
    scratch: &'a mut Scratch,
}

impl<'a> Collective<'a> {
    pub fn new(runtime: &'a mut Runtime, team: &'a Membership, scratch: &'a mut Scratch) -> Self {
        Self { runtime, team, scratch }
    }

    /// Has the messages from here on carry this element type, and be checked for it.
    #[inline(always)]
    pub fn of<T: 'static>(&mut self) -> &mut Self {
        self.scratch.element = self.runtime.element::<T>();
        self
    }
}
