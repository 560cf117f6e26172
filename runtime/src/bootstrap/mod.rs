//! Turns the processes that a launcher started into a job with a route between every two ranks.

mod checks;
mod discovery;
mod handover;
mod limit;
mod routes;
mod sharing;

use std::process::ExitCode;

pub use checks::LAUNCHER_VARIABLES;
pub use limit::TimeLimit;

use self::routes::Reach;
use crate::collective::Membership;
use crate::memory::Arena;
use crate::placement::{CpuMask, Placement};
use crate::progress::Runtime;
use crate::protocol::Engine;
use crate::session::Session;
use crate::settings::{Config, Settings, Transport};
use crate::transport::{self, Links, Network, Nic, NicInfo, NoNic, RdmaPort, Route};

/// A rank that has joined its job.
pub struct Started {
    pub runtime: Runtime,
    pub whole_job: Membership,
    pub placement: Placement,
    pub rdma_port: Option<RdmaPort>,
    pub settings: Settings,
}

/// Collective. On failure one rank has said why, and all return the exit code.
pub fn start(session: &Session, config: Config, own_limit: TimeLimit) -> Result<Started, ExitCode> {
    checks::launcher(session)?;
    checks::same_build(session)?;
    let mut values = config.with_environment();
    let overruled = values.follow(&session.text_of_rank_zero(values.encode()));
    session.say_once(
        (!overruled.is_empty())
            .then(|| format!("warning: {}. Rank 0's settings hold.", overruled.join("; "))),
    );
    let settings = session.agree(values.parse(), 2)?;
    drop(own_limit);
    let limit = TimeLimit::new(Some(session.rank), settings.timeout, "start");

    let (placement, host_cpus) = discovery::discover(session);
    let (mut arena, shm, neighbours) = sharing::open(session, &settings, &placement)?;
    let (mut nic, no_nic) =
        open_nic(session, &settings, &placement, host_cpus, neighbours.len(), &mut arena)?;
    let info = nic.as_ref().map_or(NicInfo::default(), |nic| nic.info());
    let reaches = session.allgather(Reach { group: neighbours[0] as u32, nic: info });
    let routes = routes::from(session.rank, &reaches);
    if settings.transport != Some(Transport::Mpi) {
        report_fallback(session, &settings, &routes, no_nic, &reaches)?;
    }

    let by_rdma = || (0..session.size).filter(|&rank| routes[rank] == Route::Rdma);
    let nic_atomics = routes::nic_atomics(&reaches);
    let lazy = settings.connects_lazily(session.size);
    nic.take_if(|_| by_rdma().next().is_none());
    if let Some(nic) = &mut nic {
        nic.plan(by_rdma().count(), routes::largest_message(&reaches));
        let connects = |&rank: &usize| !lazy && (nic_atomics || routes[rank] == Route::Rdma);
        (0..session.size).filter(connects).for_each(|rank| nic.connect(rank));
    }
    drop(limit);

    let listens = lazy && nic.is_some();
    let rdma_port = nic.as_ref().map(|nic| nic.port().clone());
    let links = Links::new(routes, shm, nic, session.communicator(), listens, nic_atomics);
    let mut runtime = Runtime::new(Engine::new(&placement, links, arena, settings.timeout), &placement);
    let whole_job = Membership::whole_job(runtime.engine(), placement.hosts().clone());
    runtime.await_connections();
    runtime.send_replies();
    Ok(Started { runtime, whole_job, placement, rdma_port, settings })
}

/// Returns the NIC, or why there is none if one was wanted.
fn open_nic(
    session: &Session,
    settings: &Settings,
    placement: &Placement,
    host_cpus: Vec<CpuMask>,
    neighbours: usize,
    arena: &mut Arena,
) -> Result<(Option<Box<Nic>>, Option<String>), ExitCode> {
    let auto = settings.transport.is_none();
    let named = settings.device.is_some() || settings.gid_index.is_some();
    let required = settings.transport == Some(Transport::Verbs) || (auto && named);
    // The same on every rank, which `named` need not be.
    let carries_traffic = settings.transport == Some(Transport::Verbs) || (auto && neighbours < session.size);
    let job = carries_traffic.then_some(session);
    let open = || transport::open(settings, required, placement, &host_cpus, job, arena);
    let (result, warning) = match (required || carries_traffic).then(open) {
        None => (Ok((None, None)), None),
        Some(Ok((nic, warning))) => (Ok((Some(nic), None)), warning),
        Some(Err(NoNic::Unusable(reason))) if !required => (Ok((None, Some(reason))), None),
        Some(Err(NoNic::Unusable(reason) | NoNic::Unreachable(reason))) => {
            (Err(format!("cannot use verbs: {reason}")), None)
        }
    };
    if carries_traffic {
        session.say_once(warning);
    }
    session.agree(result, 1)
}

/// Says once why some pair uses MPI, which is an error if verbs was asked for.
fn report_fallback(
    session: &Session,
    settings: &Settings,
    routes: &[Route],
    no_nic: Option<String>,
    reaches: &[Reach],
) -> Result<(), ExitCode> {
    let by_mpi = (0..session.size).find(|&rank| routes[rank] == Route::Mpi && reaches[rank].nic.fabric != 0);
    let reason = no_nic.or(by_mpi.map(|rank| {
        format!("one of this rank and rank {rank} is on InfiniBand and the other on Ethernet. Name devices on one network.")
    }));
    if settings.transport == Some(Transport::Verbs) {
        return session.agree(reason.map_or(Ok(()), |reason| Err(format!("cannot use verbs: {reason}"))), 1);
    }
    session.say_once(
        reason.map(|reason| format!("warning: falling back to MPI between hosts, because {reason}")),
    );
    Ok(())
}
