use std::fmt;

use crate::protocol::Context;
use crate::{Error, Result, Status, World, collective, job};

/// Some ranks of the job, numbered from 0, with messages and collectives of their own. See
/// [`World::split`].
///
/// Its messages match no other team's receives. Those for a rank that has dropped it are lost, with
/// a warning at the end of the job.
pub struct Team<'w> {
    world: &'w World,
    team: collective::Team,
}

impl<'w> Team<'w> {
    pub(super) fn new(world: &'w World, team: collective::Team) -> Self {
        Self { world, team }
    }

    /// This rank's number in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.team.rank()
    }

    /// The number of ranks in the team.
    #[inline]
    pub fn size(&self) -> usize {
        self.team.size()
    }

    /// The number in the whole job of the team's `rank`, if there is one.
    pub fn world_rank(&self, rank: usize) -> Option<usize> {
        self.member(rank).ok()
    }

    #[inline(always)]
    pub(super) fn world(&self) -> &'w World {
        self.world
    }

    #[inline(always)]
    pub(super) fn team(&self) -> &collective::Team {
        &self.team
    }

    #[inline(always)]
    pub(super) fn context(&self) -> Context {
        self.team.context()
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn check_rank(&self, rank: usize) -> Result<()> {
        if rank < self.size() { Ok(()) } else { Err(Error::no_such_rank(rank, self.size(), "team")) }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn member(&self, rank: usize) -> Result<usize> {
        self.check_rank(rank).map(|()| self.team.member(rank))
    }

    #[inline(always)]
    pub(super) fn renumbered(&self, status: Status) -> Status {
        Status { source: self.team.rank_of(status.source), ..status }
    }
}

impl fmt::Debug for Team<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        if !job::is_child() {
            self.world.enter(|runtime| collective::close_team(runtime.engine(), self.context()));
        }
    }
}
