//! The ranks that make a collective together.

use std::cell::RefCell;
use std::rc::Rc;

use super::agreement::Agreement;
use crate::placement::Hosts;

/// A team's ranks are numbered from 0.
pub struct Team {
    rank: usize,
    /// The job's rank of each.
    members: Box<[usize]>,
    hosts: Rc<Hosts>,
    pub(super) agreement: RefCell<Agreement>,
}

impl Team {
    /// `oversubscribed` must be the same on all ranks.
    pub fn whole_job(rank: usize, hosts: Rc<Hosts>, oversubscribed: bool) -> Self {
        let agreement = Agreement::new(oversubscribed).into();
        Self { rank, members: (0..hosts.size()).collect(), hosts, agreement }
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    #[inline]
    pub fn member(&self, rank: usize) -> usize {
        self.members[rank]
    }

    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }
}
