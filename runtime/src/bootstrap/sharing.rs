//! Sets up shared memory among the ranks of each host that can have it.

use std::hash::{BuildHasher, RandomState};
use std::process::ExitCode;

use super::{Session, handover};
use crate::Transport;
use crate::memory::{Arena, Introduction, Process};
use crate::placement::Placement;
use crate::settings::Settings;
use crate::transport::shm::{Layout, Shm};

/// Also returns the ranks that share memory with this one, itself included.
pub fn open(
    session: &Session,
    settings: &Settings,
    placement: &Placement,
) -> Result<(Arena, Shm, Vec<usize>), ExitCode> {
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
        Some((arena, shm)) => Ok((arena, shm, placement.host_ranks().to_vec())),
        None => alone(session.rank).map(|(arena, shm)| (arena, shm, vec![session.rank])),
    };
    session.agree(opened, 1)
}

/// The outer error ends the job. The inner one concerns only this host.
fn together(session: &Session, ranks: &[usize]) -> Result<Result<(Arena, Shm), String>, ExitCode> {
    let (me, layout) = (ranks.partition_point(|&rank| rank < session.rank), Layout::new(ranks.len()));
    let made = Arena::new().and_then(|mut arena| Ok((arena.allocate_untouched(layout.bytes())?, arena)));
    let (inbox, arena) = session.agree(made, 1)?;
    let places = session.allgather_on_host(arena.offset_of(inbox).expect("the inbox is in the arena"));
    let shm = handover::exchange(session, me, arena.file()).and_then(|files| {
        let files = files.into_iter().zip(places).map(|(file, place)| Some((file?, place)));
        // SAFETY: every rank has given its inbox's place, and the engine drops the links first.
        unsafe { Shm::new(me, inbox, layout, ranks.iter().copied().zip(files)) }
    });
    let processes = readable_processes(session);
    Ok(shm.map(|mut shm| {
        shm.set_processes(processes);
        (arena, shm)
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

fn alone(rank: usize) -> Result<(Arena, Shm), String> {
    let (mut arena, layout) = (Arena::new()?, Layout::new(1));
    let inbox = arena.allocate_untouched(layout.bytes())?;
    // SAFETY: the engine drops the links first.
    let shm = unsafe { Shm::new(0, inbox, layout, [(rank, None)].into_iter()) }?;
    Ok((arena, shm))
}
