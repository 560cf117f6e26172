//! Opens the links, and decides which joins each pair of ranks.

use std::collections::BTreeMap;
use std::process::ExitCode;

use bytemuck::{Pod, Zeroable};

#[cfg(feature = "verbs")]
pub use super::verbs::survey;
use super::{Links, MpiLink, RdmaPort, Shm, shm};
use crate::Transport;
use crate::placement::Placement;
use crate::session::Session;
use crate::settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Shm,
    #[cfg(feature = "verbs")]
    Verbs,
    Mpi,
    #[cfg(test)]
    InMemory,
}

impl Route {
    pub fn transport(self) -> Transport {
        match self {
            Self::Shm => Transport::Shm,
            #[cfg(feature = "verbs")]
            Self::Verbs => Transport::Verbs,
            Self::Mpi => Transport::Mpi,
            #[cfg(test)]
            Self::InMemory => Transport::Mpi,
        }
    }
}

/// How a rank can be reached, as told to all ranks at start-up. All but the first are zero without a NIC.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Reach {
    /// Ranks of one group share memory.
    pub group: u32,
    /// NICs reach each other if this is equal.
    pub fabric: u32,
    pub largest_message: u32,
    pub has_atomics: u32,
}

/// Why a rank got no NIC.
pub enum NoNic {
    /// It has none that works. The job can go on without.
    Unusable(String),
    /// The ranks' ports do not reach each other. Every rank gets this.
    Unreachable(String),
}

/// Shared memory, else verbs, else MPI. Both ends of a pair come to the same answer.
fn route(mine: Reach, theirs: Reach) -> Route {
    match theirs {
        Reach { group, .. } if group == mine.group => Route::Shm,
        #[cfg(feature = "verbs")]
        Reach { fabric: fabric @ 1.., .. } if fabric == mine.fabric => Route::Verbs,
        _ => Route::Mpi,
    }
}

/// A NIC's atomics are not atomic against a CPU's, so a job uses one or the other for every rank:
/// the target's NIC if all ranks have one that can and some need it, else a CPU of the target's host.
fn nics_run_atomics(reaches: &[Reach]) -> bool {
    let first = reaches[0];
    reaches.iter().all(|reach| reach.has_atomics != 0 && reach.fabric == first.fabric)
        && reaches.iter().any(|reach| reach.group != first.group)
}

impl Links {
    pub(super) fn new(shm: Shm, routes: Box<[Route]>) -> Self {
        Self {
            routes_by_mpi: routes.contains(&Route::Mpi),
            routes,
            #[cfg(feature = "verbs")]
            verbs: None,
            mpi: None,
            #[cfg(test)]
            in_memory: None,
            shm,
            regions: BTreeMap::new(),
            held: None,
            in_flight: 0,
            has_atomics: false,
            polls: 0,
        }
    }

    /// Collective. On failure one rank has said why, and all return the exit code.
    pub fn open(session: &Session, settings: &Settings, placement: &Placement) -> Result<Self, ExitCode> {
        let (shm, neighbours) = shm::open(session, settings, placement)?;
        let mut links = Self::new(shm, Box::default());
        let (reach, no_nic) = links.try_nic(session, settings, placement, neighbours.len() < session.size)?;
        let reaches = session.allgather(Reach { group: neighbours[0] as u32, ..reach });
        links.routes = reaches.iter().map(|&theirs| route(reaches[session.rank], theirs)).collect();
        links.routes_by_mpi = links.routes.contains(&Route::Mpi);
        links.has_atomics = nics_run_atomics(&reaches);
        if settings.transport != Some(Transport::Mpi) {
            links.report_fallback(session, settings, no_nic, &reaches)?;
        }
        links.mpi =
            (neighbours.len() < session.size).then(|| MpiLink::new(session.communicator(), session.size));
        #[cfg(feature = "verbs")]
        links.start_connections(&reaches);
        Ok(links)
    }

    /// Also returns why there is no NIC, if one was wanted.
    fn try_nic(
        &mut self,
        session: &Session,
        settings: &Settings,
        placement: &Placement,
        has_strangers: bool,
    ) -> Result<(Reach, Option<String>), ExitCode> {
        let (is_auto, is_verbs) =
            (settings.transport.is_none(), settings.transport == Some(Transport::Verbs));
        let is_required =
            is_verbs || (is_auto && (!settings.device.is_empty() || settings.gid_index.is_some()));
        // The same on every rank, which a named device need not be.
        let job = (is_verbs || (is_auto && has_strangers)).then_some(session);
        let opened = match is_required || job.is_some() {
            true => self.open_nic(settings, is_required, placement, job),
            false => Ok((Reach::default(), None)),
        };
        if job.is_some() {
            session.say_once(opened.as_ref().ok().and_then(|(_, warning)| warning.clone()));
        }
        let outcome = match opened {
            Ok((reach, _)) => Ok((reach, None)),
            Err(NoNic::Unusable(reason)) if !is_required => Ok((Reach::default(), Some(reason))),
            Err(NoNic::Unusable(reason) | NoNic::Unreachable(reason)) => {
                Err(format!("cannot use verbs: {reason}"))
            }
        };
        session.agree(outcome, 1)
    }

    /// Says once why some pair uses MPI, which is an error if verbs was asked for.
    fn report_fallback(
        &self,
        session: &Session,
        settings: &Settings,
        no_nic: Option<String>,
        reaches: &[Reach],
    ) -> Result<(), ExitCode> {
        let by_mpi =
            (0..session.size).find(|&rank| self.routes[rank] == Route::Mpi && reaches[rank].fabric != 0);
        let reason = no_nic.or(by_mpi.map(|rank| {
            format!("one of this rank and rank {rank} is on InfiniBand and the other on Ethernet. Name devices on one network.")
        }));
        if settings.transport == Some(Transport::Verbs) {
            return session
                .agree(reason.map_or(Ok(()), |reason| Err(format!("cannot use verbs: {reason}"))), 1);
        }
        session.say_once(
            reason.map(|reason| format!("warning: falling back to MPI between hosts, because {reason}")),
        );
        Ok(())
    }

    pub fn rdma_port(&self) -> Option<RdmaPort> {
        #[cfg(feature = "verbs")]
        if let Some(verbs) = &self.verbs {
            return Some(verbs.port().clone());
        }
        None
    }

    /// That some pairs had no queue pairs, if this rank was the one to lack them.
    pub fn warning(&self) -> Option<String> {
        #[cfg(feature = "verbs")]
        if let Some(verbs) = &self.verbs {
            return verbs.budget.warning();
        }
        None
    }

    /// Whether an atomic that is started now follows the puts to this peer on one connection.
    pub fn orders_atomics(&self, _peer: usize) -> bool {
        #[cfg(feature = "verbs")]
        if let Some(verbs) = &self.verbs {
            return self.has_atomics && verbs.is_ready(_peer);
        }
        false
    }

    /// A peer whose connection is under way.
    pub fn connecting(&self) -> Option<usize> {
        #[cfg(feature = "verbs")]
        if let Some(verbs) = &self.verbs {
            return verbs.connecting();
        }
        None
    }
}

#[cfg(feature = "verbs")]
impl Links {
    /// Also returns a warning, if the port is not the first choice.
    fn open_nic(
        &mut self,
        settings: &Settings,
        is_required: bool,
        placement: &Placement,
        job: Option<&Session>,
    ) -> Result<(Reach, Option<String>), NoNic> {
        let (verbs, warning) = super::verbs::open(settings, is_required, placement, job)?;
        Ok((self.verbs.insert(verbs).reach(), warning))
    }

    fn start_connections(&mut self, reaches: &[Reach]) {
        let senders = self.routes.iter().filter(|&&route| route == Route::Verbs).count();
        self.verbs.take_if(|_| senders == 0);
        let Some(verbs) = &mut self.verbs else { return };
        let limits = reaches.iter().filter(|reach| reach.fabric != 0).map(|reach| reach.largest_message);
        verbs.plan(senders, limits.min().unwrap_or(0) as usize, self.has_atomics);
        for (rank, &route) in self.routes.iter().enumerate() {
            if !verbs.connects_lazily() && (self.has_atomics || route == Route::Verbs) {
                verbs.connect(rank);
            }
        }
    }
}

#[cfg(not(feature = "verbs"))]
const NO_VERBS: &str = "this build has no RDMA support. Build it with the `verbs` feature.";

#[cfg(not(feature = "verbs"))]
impl Links {
    fn open_nic(
        &mut self,
        _: &Settings,
        _: bool,
        _: &Placement,
        _: Option<&Session>,
    ) -> Result<(Reach, Option<String>), NoNic> {
        Err(NoNic::Unusable(NO_VERBS.into()))
    }
}

#[cfg(not(feature = "verbs"))]
pub fn survey(_: &Settings) -> super::RdmaSurvey {
    super::RdmaSurvey { ports: Vec::new(), chosen: Err(NO_VERBS.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(feature = "verbs")]
    fn each_pair_takes_the_best_that_both_ends_have() {
        use Route::{Mpi, Shm, Verbs};
        let reach = |(group, fabric)| Reach { group, fabric, ..Reach::default() };
        let reaches = [(0, 1), (1, 1), (0, 1), (3, 0), (4, 2), (5, 0)].map(reach);
        assert_eq!(reaches.map(|theirs| route(reaches[2], theirs)), [Shm, Verbs, Shm, Mpi, Mpi, Mpi]);
        assert_eq!(reaches.map(|theirs| route(reaches[3], theirs)), [Mpi, Mpi, Mpi, Shm, Mpi, Mpi]);
    }
}
