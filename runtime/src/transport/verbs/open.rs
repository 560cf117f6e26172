//! Opens the NIC that this rank is to use.

use super::requests::Prefix;
use super::{Verbs, ports, registration};
use crate::memory::Arena;
use crate::transport::{NicSettings, RdmaSurvey};

pub fn survey(settings: &NicSettings) -> RdmaSurvey {
    let (found, chosen) = ports::find(settings);
    RdmaSurvey { ports: found.into_iter().map(|port| port.facts).collect(), chosen }
}

/// `arena` must outlive the result.
pub fn open(
    settings: &NicSettings,
    rank: usize,
    size: usize,
    arena: &mut Arena,
) -> Result<Box<Verbs>, String> {
    if size > Prefix::RANKS {
        return Err(format!("it serves at most {} ranks.", Prefix::RANKS));
    }
    registration::raise_limit();
    let (mut found, chosen) = ports::find(settings);
    let port = found.swap_remove(chosen?);
    if port.device.max_srq_wr <= 0 {
        return Err(format!("{} has no shared receive queues. Use the transport mpi.", port.facts.device));
    }
    Verbs::new(port, settings, rank, size, arena)
}
