//! Runs the heats, and keeps the figures and what went wrong with the peers.

use std::collections::BTreeSet;
use std::iter::repeat;
use std::path::Path;
use std::time::{Duration, Instant};

use spmd_record::Sidecar;

use crate::checkout::Checkout;
use crate::figures::{Figure, Reading, Role};
use crate::launcher::{Failure, LONG_LIMIT};
use crate::ours::{self, Ours};
use crate::peers::Peer;
use crate::plan::{Case, Heat, Layout, Memory, Program};
use crate::{Result, perftest};

/// With more ranks than cores, a peer gets this many times our own launch's time. One that spins
/// needs thousands.
const PEER_LIMIT_FACTOR: u32 = 5;
const LEAST_PEER_LIMIT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
enum Entrant<'a> {
    Loops(Memory, Role, &'a Path),
    /// Our loops on a pair of ranks without bystanders.
    Alone(&'a Path),
    Program(Memory, u64),
    Peer(&'a Peer),
    Perftest(u64),
}

/// All who may enter a heat.
pub struct Field {
    pub ours: Ours,
    /// This checkout first.
    pub checkouts: Vec<(Role, Checkout)>,
    pub peers: Vec<Peer>,
    pub has_perftest: bool,
}

impl Field {
    fn entrants(&self, heat: &Heat) -> Vec<Entrant<'_>> {
        let (memories, mut entrants) = (heat.distinct(|row| row.memory), Vec::new());
        match heat.program {
            Program::Loops => {
                for (memory, (role, checkout)) in
                    memories.iter().flat_map(|&it| repeat(it).zip(&self.checkouts))
                {
                    entrants.extend(checkout.loops(memory).map(|loops| Entrant::Loops(memory, *role, loops)));
                }
                if heat.rows[0].case == Case::Allocator {
                    let system = self.checkouts[0].1.loops(Memory::Vec);
                    entrants.extend(system.map(|loops| Entrant::Loops(Memory::Heap, Role::Peer, loops)));
                }
                if heat.rows[0].case == Case::Bystanders {
                    entrants.truncate(1);
                    entrants.extend(self.checkouts[0].1.loops(Memory::Vec).map(Entrant::Alone));
                }
            }
            Program::Testalign(rounds) | Program::Putget(rounds) | Program::Packets(rounds) => {
                entrants.extend(memories.into_iter().map(|memory| Entrant::Program(memory, rounds)));
                entrants.extend(
                    (self.has_perftest && heat.layout == Layout::Hosts).then_some(Entrant::Perftest(rounds)),
                );
            }
        }
        entrants.extend(self.peers.iter().filter(|peer| peer.enters(heat)).map(Entrant::Peer));
        entrants
    }
}

#[derive(Default)]
pub struct Contest {
    pub figures: Vec<Figure>,
    pub notes: Vec<String>,
    pub versions: BTreeSet<String>,
    /// How our latest run on two hosts was made.
    pub on_two_hosts: Option<Sidecar>,
    /// Pairs of a heat and a peer that failed in it.
    retired: BTreeSet<(&'static str, String)>,
    oversubscribed_time: Duration,
}

impl Contest {
    /// One launch of everyone. The order rotates, and ours is the very first: the peers depend on it.
    pub fn run(&mut self, heat: &Heat, launch: usize, field: &Field) -> Result<()> {
        let mut entrants = field.entrants(heat);
        let turn = launch % entrants.len();
        entrants.rotate_left(turn);
        for entrant in entrants {
            let (name, role) = match entrant {
                Entrant::Loops(_, Role::Peer, _) => ("the system's allocator".into(), Role::Peer),
                Entrant::Loops(memory, role, _) => (ours::name(memory), role),
                Entrant::Alone(_) => ("two ranks alone".into(), Role::Peer),
                Entrant::Program(memory, _) => (ours::name(memory), Role::Ours),
                Entrant::Peer(peer) => (peer.name.into(), peer.role()),
                Entrant::Perftest(_) => ("perftest".into(), Role::Peer),
            };
            if self.retired.contains(&(heat.name, name.clone())) {
                continue;
            }
            let (what, details) = match self.launch(heat, entrant, &name, &field.ours) {
                Ok(readings) => {
                    let figure = |reading| Figure { heat: heat.name, launch, role, reading };
                    self.figures.extend(readings.into_iter().map(figure));
                    continue;
                }
                Err(Failure::CutOff(limit)) => {
                    (format!("was cut off after {} s", limit.as_secs()), String::new())
                }
                Err(Failure::Failed(why)) => ("failed".into(), format!(": {why}")),
            };
            let note = format!("{name} {what} in launch {} of \"{}\"", launch + 1, heat.name);
            if matches!(role, Role::Ours | Role::Checkout) {
                return Err(note + &details);
            }
            // The details hold paths, so they stay out of the results.
            eprintln!("{note}{details}");
            self.notes.push(format!("{note}, and was not started there again."));
            self.retired.insert((heat.name, name));
        }
        Ok(())
    }

    fn launch(
        &mut self,
        heat: &Heat,
        entrant: Entrant,
        name: &str,
        ours: &Ours,
    ) -> Result<Vec<Reading>, Failure> {
        match entrant {
            Entrant::Loops(memory, _, loops) => {
                let started = Instant::now();
                let readings = ours.run_loops(heat, memory, loops, name)?;
                if heat.layout == Layout::Oversubscribed {
                    self.oversubscribed_time = self.oversubscribed_time.max(started.elapsed());
                }
                Ok(readings)
            }
            Entrant::Alone(loops) => {
                ours.run_loops(&Heat { layout: Layout::Pair, ..heat.clone() }, Memory::Vec, loops, name)
            }
            Entrant::Program(memory, rounds) => {
                let (readings, sidecar) = ours.run_program(heat, memory, rounds)?;
                if heat.layout == Layout::Hosts {
                    self.on_two_hosts = Some(sidecar);
                }
                Ok(readings)
            }
            Entrant::Peer(peer) => {
                let limit = match heat.layout {
                    Layout::Oversubscribed => {
                        LEAST_PEER_LIMIT.max(PEER_LIMIT_FACTOR * self.oversubscribed_time)
                    }
                    _ => LONG_LIMIT,
                };
                let (readings, version) = peer.run(heat, limit)?;
                self.versions.extend(version);
                Ok(readings)
            }
            Entrant::Perftest(rounds) => {
                let run =
                    self.on_two_hosts.as_ref().ok_or("no run of ours has chosen the ports".to_string())?;
                perftest::run(&ours.launcher, heat, rounds, run)
            }
        }
    }
}
