//! Sets up shared memory among the ranks of each host that can have it.

use std::hash::{BuildHasher, RandomState};
use std::process::ExitCode;

use super::{Layout, Shm, handover};
use crate::Transport;
use crate::memory::{Arena, Block, Introduction, Process, Purpose};
use crate::placement::Placement;
use crate::session::Session;
use crate::settings::Settings;

/// Also returns the ranks that share memory with this one, itself included.
pub fn open(
    session: &Session,
    settings: &Settings,
    placement: &Placement,
) -> Result<(Shm, Vec<usize>), ExitCode> {
    let demanded = settings.transport == Some(Transport::Shm);
    let elsewhere = (0..session.size).find(|rank| demanded && !placement.host_ranks().contains(rank));
    let refusal = |rank: usize| {
        let host = placement.hosts().name_of(rank).unwrap_or_default();
        format!(
            "the transport shm cannot reach rank {rank} on {host}. Run on one host, or use the transport auto."
        )
    };
    session.agree(elsewhere.map(refusal).map_or(Ok(()), Err), 1)?;

    let mut shared = None;
    if demanded || settings.transport.is_none() {
        let opened = together(session, placement.host_ranks())?;
        let reason = opened.as_ref().err();
        if demanded {
            session.agree(reason.cloned().map_or(Ok(()), Err), 1)?;
        } else {
            session.say_once(
                reason.map(|reason| format!("warning: not using shared memory on this host: {reason}")),
            );
        }
        let host_shares = session.all_on_host(opened.is_ok());
        shared = opened.ok().filter(|_| host_shares);
    }
    let opened = match shared {
        Some(shm) => Ok((shm, placement.host_ranks().to_vec())),
        None => Shm::alone(session.rank, session.size).map(|shm| (shm, vec![session.rank])),
    };
    session.agree(opened, 1)
}

/// The outer error ends the job. The inner one concerns only this host.
fn together(session: &Session, ranks: &[usize]) -> Result<Result<Shm, String>, ExitCode> {
    let (me, layout) = (ranks.partition_point(|&rank| rank < session.rank), Layout::new(ranks.len()));
    let made =
        Block::new(layout.bytes(), Purpose::Rings).and_then(|inbox| Ok((inbox, Arena::lock().file()?)));
    let (inbox, file) = session.agree(made, 1)?;
    let place = Arena::lock().place_of(inbox.span().source()).expect("the inbox is in the arena");
    let places = session.allgather_on_host(place);
    let shm = handover::exchange(session, me, &file).and_then(|files| {
        let files = files.into_iter().zip(places).map(|(file, place)| Some((file?, place)));
        Shm::new((session.rank, session.size), inbox, ranks.iter().copied().zip(files).collect())
    });
    let processes = readable_processes(session);
    Ok(shm.map(|mut shm| {
        ranks.iter().zip(processes).for_each(|(&rank, process)| shm.neighbour(rank).process = process);
        shm
    }))
}

/// Collective on the host.
fn readable_processes(session: &Session) -> Vec<Option<Process>> {
    let secret = RandomState::new().hash_one(session.rank);
    let introductions = session.allgather_on_host(Introduction::new(&secret));
    let processes = introductions.into_iter().map(Introduction::verify).collect();
    session.all_on_host(true);
    std::hint::black_box(&secret);
    processes
}
