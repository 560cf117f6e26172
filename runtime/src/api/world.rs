//! The team of all ranks, and facts about the job.

use std::ops::Deref;
use std::rc::Rc;
use std::time::Duration;

use super::state::State;
use crate::transport::{Fetching, RdmaPort};
use crate::{Result, Team, Transport};

/// This rank's handle on the job. It is the [`Team`] of all ranks, and adds what belongs to the whole
/// job: regions, buffers, publishing and facts about hosts. It stays on the thread that
/// [`run`](crate::run) gave it to.
#[derive(Debug)]
pub struct World {
    team: Team<'static>,
}

impl Deref for World {
    type Target = Team<'static>;

    fn deref(&self) -> &Self::Target {
        &self.team
    }
}

impl World {
    pub(super) fn new(state: Rc<State>) -> Self {
        let members = state.whole_job.clone();
        Self { team: Team::new(state, members) }
    }

    pub(crate) fn report_waits_after(&self, time: Duration) {
        self.state.enter(|runtime| runtime.engine.watchdog.report_after = time);
    }

    /// [`Team::split`], whose team the compiler keeps inside the job.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let row = world.split(world.rank() / 4, world.rank() % 4)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn split(&self, colour: usize, key: usize) -> Result<Team<'_>> {
        self.team.split(colour, key)
    }

    /// [`Team::host_team`], likewise.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let is_leader = world.host_team()?.rank() == 0;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn host_team(&self) -> Result<Team<'_>> {
        self.team.host_team()
    }

    /// How this rank reaches `rank`, if there is one. It reaches itself through memory. A pair that
    /// finds no queue pair at its first contact changes from verbs to MPI.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let is_near = world.transport_to(1) == Some(spmd::Transport::Shm);
    /// # Ok(()) }
    /// ```
    pub fn transport_to(&self, rank: usize) -> Option<Transport> {
        (rank < self.size()).then(|| self.state.enter(|runtime| runtime.engine.links().transport_to(rank)))
    }

    /// Whether a long send in a scope of `rank` arrives here from ordinary memory while that rank
    /// computes. That takes shared memory, and a host that allows `process_vm_readv`.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let needs_progress = !world.receives_alone_from(1);
    /// # Ok(()) }
    /// ```
    pub fn receives_alone_from(&self, rank: usize) -> bool {
        let fetching = || self.state.enter(|runtime| runtime.engine.links().abilities(rank).fetching);
        rank < self.size() && fetching() == Fetching::Process
    }

    /// The name of the host that `rank` runs on, if there is such a rank.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let host = world.host_of(world.rank());
    /// # Ok(()) }
    /// ```
    pub fn host_of(&self, rank: usize) -> Option<&str> {
        self.members.hosts().name_of(rank)
    }

    /// The ranks on this host, in order.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let is_leader = world.host_ranks()[0] == world.rank();
    /// # Ok(()) }
    /// ```
    pub fn host_ranks(&self) -> &[usize] {
        self.state.placement.host_ranks()
    }

    /// The name and version of the MPI library that started the job.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// println!("started by {}", world.mpi_library());
    /// # Ok(()) }
    /// ```
    pub fn mpi_library(&self) -> &str {
        &self.state.mpi_library
    }

    /// The RDMA port that this rank uses, if it uses one.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let name = world.rdma_port().map(|port| port.name());
    /// # Ok(()) }
    /// ```
    pub fn rdma_port(&self) -> Option<&RdmaPort> {
        self.state.rdma_port.as_ref()
    }

    /// Before a timeout ends the job, `note` gets the host of the rank that does not answer, if there is one.
    #[doc(hidden)] // Not API: only for the verdict of the programs' jobs.
    pub fn on_silence(&self, note: fn(&str)) {
        self.state.enter(|runtime| runtime.engine.watchdog.on_silence = note);
    }
}
