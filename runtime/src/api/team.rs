//! The communicator.

use std::cell::OnceCell;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;

use super::state::State;
use crate::collective::{self, CallKind, Collective, Membership};
use crate::protocol::Context;
use crate::{Error, Result, Status, World, job};

/// Some ranks of the job, numbered from 0, with messages, scopes and collectives of their own. The
/// [`World`] is the team of all ranks, and can be given wherever a `&Team` is taken.
///
/// ```no_run
/// fn mean(team: &spmd::Team, value: f64) -> spmd::Result<f64> {
///     Ok(team.allreduce_one(spmd::Reduction::Sum, value)? / team.size() as f64)
/// }
///
/// # fn example(world: &spmd::World) -> spmd::Result<()> {
/// let of_all = mean(world, 1.5)?;
/// let of_this_host = mean(&world.host_team()?, 1.5)?;
/// # Ok(()) }
/// ```
///
/// Its messages match no other team's receives. Those for a rank that has dropped it are lost, with
/// a warning at the end of the job. A call on a team whose [`run`](crate::run) has ended ends the
/// process with a message.
pub struct Team<'w> {
    pub(super) state: Rc<State>,
    pub(super) members: Rc<Membership>,
    /// Made on first use, since a world holds a team.
    world: OnceCell<Box<World>>,
    job: PhantomData<&'w World>,
}

impl<'w> Team<'w> {
    pub(super) fn new(state: Rc<State>, members: Rc<Membership>) -> Self {
        Self { state, members, world: OnceCell::new(), job: PhantomData }
    }

    /// This rank's number in the team, from 0.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let is_first = team.rank() == 0;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn rank(&self) -> usize {
        self.members.rank()
    }

    /// The number of ranks in the team.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let next = (team.rank() + 1) % team.size();
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn size(&self) -> usize {
        self.members.size()
    }

    /// The whole job, which has the regions and buffers.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World, team: &spmd::Team) -> spmd::Result<()> {
    /// let halo = team.world().buffer::<f64>(4096)?;
    /// # Ok(()) }
    /// ```
    pub fn world(&self) -> &World {
        self.world.get_or_init(|| Box::new(World::new(self.state.clone())))
    }

    /// The number in the whole job of the team's `rank`, if there is one.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World, team: &spmd::Team) -> spmd::Result<()> {
    /// let leader = team.world_rank(0).and_then(|rank| team.world().host_of(rank));
    /// # Ok(()) }
    /// ```
    pub fn world_rank(&self, rank: usize) -> Option<usize> {
        self.member(rank).ok()
    }

    /// Makes a team of the ranks that give the same `colour`, ordered by `key` and then by rank.
    /// Collective. The new team may outlive this one.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let row = team.split(team.rank() / 4, team.rank() % 4)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn split(&self, colour: usize, key: usize) -> Result<Team<'w>> {
        let _call = self.state.call("split", 0);
        Ok(Team::new(self.state.clone(), self.collectively(|job| job.split(colour, key)).into()))
    }

    /// Makes a team of the ranks on this host, in order. Collective.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let is_leader = team.host_team()?.rank() == 0;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn host_team(&self) -> Result<Team<'w>> {
        let _call = self.state.call("host_team", 0);
        self.split(self.members.hosts().index_of(self.rank()), 0)
    }

    /// Serves peers and moves operations along, without waiting. Called now and then in a long
    /// computation, it also keeps waiting peers from timing out.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// for block in 0..100 { team.progress()?; }
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn progress(&self) -> Result<()> {
        let _call = self.state.call("progress", 0);
        self.state.poll();
        Ok(())
    }

    #[inline]
    #[track_caller]
    pub(super) fn check_rank(&self, rank: usize) -> Result<()> {
        self.member(rank).map(drop)
    }

    /// The job's number for a rank of the team.
    #[inline]
    #[track_caller]
    pub(super) fn member(&self, rank: usize) -> Result<usize> {
        match self.members.member(rank) {
            Some(member) => Ok(member),
            None => Err(self.no_such_rank(rank)),
        }
    }

    #[cold]
    #[track_caller]
    pub(super) fn no_such_rank(&self, rank: usize) -> Error {
        let (group, last) =
            (if self.members.context() == Context::WORLD { "job" } else { "team" }, self.size() - 1);
        Error::new(
            crate::ErrorKind::NoSuchRank,
            format_args!("there is no rank {rank}: this {group} has ranks 0 to {last}"),
        )
    }

    #[inline]
    pub(super) fn renumbered(&self, status: Status) -> Status {
        Status { source: self.members.rank_of(status.source), ..status }
    }

    /// Makes a collective call.
    #[inline(always)]
    #[track_caller]
    pub(super) fn collectively<R>(&self, work: impl FnOnce(&mut Collective) -> R) -> R {
        self.refuse_inside_exchange();
        self.within_collective(|job| work(job.of::<u8>()))
    }

    /// Goes on with a collective call, or tends to what collectives keep.
    #[inline(always)]
    #[track_caller]
    pub(super) fn within_collective<R>(&self, work: impl FnOnce(&mut Collective) -> R) -> R {
        let state = &*self.state;
        state.enter_to_wait(|runtime| {
            work(&mut Collective::new(runtime, &self.members, &mut state.scratch.borrow_mut()))
        })
    }

    #[inline]
    pub(super) fn refuse_inside_exchange(&self) {
        if self.state.is_exchanging.get() {
            job::abort(
                "a handler of exchange, or its iterator of items, made a collective call. Make it before or \
                 after the exchange.",
            );
        }
    }

    /// Passes on the outcome of a call's checks. A call that fails them still takes its place in the
    /// order, or this rank's next call would meet the others' current one.
    #[inline]
    #[track_caller]
    pub(super) fn accepted<T>(&self, kind: CallKind, checked: Result<T>) -> Result<T> {
        if checked.is_err() {
            self.collectively(|job| job.refuse(kind));
        }
        checked
    }
}

impl fmt::Debug for Team<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        let context = self.members.context();
        if context != Context::WORLD && self.state.is_open() {
            self.state.enter(|runtime| collective::close_team(&mut runtime.engine, context));
        }
    }
}
