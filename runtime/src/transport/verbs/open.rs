//! Chooses this rank's port, proves it, and opens its NIC.

use std::net::Ipv6Addr;
use std::path::Path;
use std::slice;

use super::networks::{Candidate, Networks};
use super::ports::{self, Port};
use super::requests::Prefix;
use super::spread::{Location, spread};
use super::trial::{self, Trial};
use super::{Verbs, registration};
use crate::placement::{self, CpuMask, Placement};
use crate::session::Session;
use crate::settings::Settings;
use crate::transport::routes::NoNic;
use crate::transport::{RdmaPort, RdmaSurvey};

pub fn survey(settings: &Settings) -> RdmaSurvey {
    let (found, usable) = ports::find(settings);
    let ports = Vec::from_iter(found.into_iter().map(|port| port.facts));
    let alone = [placement::allowed_cpus()];
    let chosen =
        usable.map(|usable| usable[choose(usable.iter().map(|&index| &ports[index]), settings, &alone, 0)]);
    RdmaSurvey { ports, chosen }
}

/// Of some ports, which come best first, the one for rank `me` among a host's `ranks`. Named ones count as equal.
fn choose<'a>(
    ports: impl Iterator<Item = &'a RdmaPort>,
    settings: &Settings,
    ranks: &[CpuMask],
    me: usize,
) -> usize {
    let ports = Vec::from_iter(ports);
    let equals = ports.iter().take_while(|port| {
        !settings.device.is_empty() || ports::preference(port) == ports::preference(ports[0])
    });
    spread(&Vec::from_iter(equals.map(|port| Location::read(Path::new("/sys"), &port.device))), ranks)[me]
}

/// Returns the NIC, and a warning if it is not the first choice. `required` says that the user asked for verbs. With a `job` the port is proved,
/// and the call is collective.
pub fn open(
    settings: &Settings,
    required: bool,
    placement: &Placement,
    job: Option<&Session>,
) -> Result<(Box<Verbs>, Option<String>), NoNic> {
    let (rank, size) = (placement.rank(), placement.size());
    if size > Prefix::RANKS {
        return Err(NoNic::Unusable(format!("it serves at most {} ranks.", Prefix::RANKS)));
    }
    registration::raise_limit();
    let (found, usable) = ports::find(settings);
    let mut found = Vec::from_iter(found.into_iter().map(Some));
    let mut ports = Vec::from_iter(usable.iter().flatten().filter_map(|&index| found[index].take()));
    drop(found);
    let me = placement.host_ranks().partition_point(|&other| other < rank);
    let pick = |among: &[usize]| {
        among[choose(among.iter().map(|&index| &ports[index].facts), settings, &placement.host_cpus, me)]
    };
    let first = usable.map(|_| pick(&Vec::from_iter(0..ports.len())));
    let first = first.and_then(|index| match &ports[index].facts {
        port if port.is_omni_path() && !required => Err(format!(
            "{} is Omni-Path, whose verbs run on the CPU. Name it in SPMD_DEVICE to use them anyway.",
            port.name()
        )),
        _ => Ok(index),
    });
    let (index, warning) = match job {
        Some(job) => prove(&ports, first, pick, settings, placement, job)?,
        None => (first.map_err(NoNic::Unusable)?, None),
    };
    let port = ports.swap_remove(index);
    drop(ports);
    Ok((Verbs::new(port, settings, placement).map_err(NoNic::Unusable)?, warning))
}

/// Collective. Keeps the `first` choice if all ranks' are on one network, or else picks among the
/// ports on a network that all have.
fn prove(
    ports: &[Port],
    first: Result<usize, String>,
    pick: impl Fn(&[usize]) -> usize,
    settings: &Settings,
    placement: &Placement,
    job: &Session,
) -> Result<(usize, Option<String>), NoNic> {
    let own = first.as_ref().map_or(&[][..], |&index| slice::from_ref(&ports[index]));
    let quick = trial::run(own, false, settings, placement, job);
    let first = quick.refusal.clone().map_or(first, Err).map_err(NoNic::Unusable);
    let other_layer = quick.candidates.iter().position(|it| it.ethernet != quick.candidates[0].ethernet);
    let Some(suspects) = quick.failed.first().copied().or(other_layer.map(|other| [0, other])) else {
        return Ok((first?, None));
    };

    // This also gives the first choices a second chance, in case the network was only slow.
    let own = if first.is_ok() { ports } else { &[] };
    let Trial { candidates, working, failed, .. } = trial::run(own, true, settings, placement, job);
    let networks = Networks::new(&candidates, &working, &failed);
    let start = candidates.partition_point(|it| (it.rank as usize) < placement.rank());
    let firsts_work = networks.joins(&job.gather(&Vec::from_iter(first.iter().map(|index| start + index))));
    let [from, to] = suspects.map(|index| describe(&quick.candidates[index], placement));
    match networks.common() {
        Some(common) if !firsts_work || other_layer.is_some() => {
            let first = first?;
            let index = pick(&Vec::from_iter((0..own.len()).filter(|it| common.contains(&(start + it)))));
            let [old, new] = [first, index].map(|index| ports[index].facts.name());
            let warning = format!(
                "warning: using {new} in place of {old}, because {from} does not reach {to}. Name a \
                 port on the common network in SPMD_DEVICE to start without this search."
            );
            Ok((index, (index != first).then_some(warning)))
        }
        // Between link layers the routes fall back to MPI, and say so.
        _ if firsts_work => Ok((first?, None)),
        _ => Err(NoNic::Unreachable(format!(
            "{from} does not reach {to}, and {}. Check that the switches carry the ports' MTU. Compare the ports with spmd-doctor, and name ones on \
             a common network in SPMD_DEVICE (and SPMD_GID_INDEX or SPMD_PKEY), or set SPMD_TRANSPORT=mpi.",
            match settings.device.is_empty() {
                false => "a named device is never replaced",
                true => "no other ports join all ranks",
            }
        ))),
    }
}

fn describe(port: &Candidate, placement: &Placement) -> String {
    let name = String::from_utf8_lossy(&port.name).replace('\0', "");
    let (gid, host) =
        (Ipv6Addr::from(port.gid).to_canonical(), placement.hosts().name_of(port.rank as usize));
    let lid = if port.ethernet == 0 { format!("LID {}, ", port.lid) } else { String::new() };
    format!("{name} ({lid}GID {} is {gid}) of rank {} on {}", port.gid_index, port.rank, host.unwrap_or("?"))
}
