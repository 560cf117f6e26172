//! Turns the processes that a launcher started into a job with a route between every two ranks.

mod checks;
mod discovery;
mod limit;

use std::process::ExitCode;

pub use checks::LAUNCHER_VARIABLES;
pub use limit::TimeLimit;

use crate::collective::Membership;
use crate::placement::Placement;
use crate::profile::Profiler;
use crate::progress::Runtime;
use crate::protocol::Engine;
use crate::session::Session;
use crate::settings::{Config, Settings};
use crate::transport::{Links, RdmaPort};

/// A rank that has joined its job.
pub struct Started {
    pub runtime: Runtime,
    pub whole_job: Membership,
    pub placement: Placement,
    pub rdma_port: Option<RdmaPort>,
    pub settings: Settings,
    pub profiler: Option<Profiler>,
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
    let profiler = match &settings.profile {
        Some(file) => Some(session.agree(Profiler::new(file, session.rank), 2)?),
        None => None,
    };
    drop(own_limit);
    let limit = TimeLimit::new(Some(session.rank), settings.timeout, "start");

    let mut placement = discovery::discover(session);
    placement.yields = settings.yield_when_idle.unwrap_or(placement.yields);
    let links = Links::open(session, &settings, &placement)?;
    drop(limit);

    let rdma_port = links.rdma_port();
    let mut runtime = Runtime::new(Engine::new(&placement, links, settings.timeout), &placement);
    let whole_job = Membership::whole_job(&mut runtime.engine, placement.hosts().clone());
    runtime.wait_for_each("connecting", |engine| engine.links().connecting());
    runtime.send_replies();
    runtime.engine.watchdog.is_profiled = profiler.is_some();
    Ok(Started {
        runtime,
        whole_job,
        placement,
        rdma_port,
        settings,
        profiler: profiler.map(Profiler::restarted),
    })
}
