//! Gives each rank a CPU of its own, always inside the set that the launcher allowed it, near its NIC
//! and away from those that other jobs have claimed.

use std::collections::{BTreeMap, BTreeSet};

use core_affinity::CoreId;
use serde::{Deserialize, Serialize};
use spmd::World;
use spmd_record::Binding;

use crate::claim::Claim;
use crate::{Result, control, platform};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Placement {
    /// The launcher gave the rank CPUs of its own.
    Keep,
    Pin(usize),
    /// There are too few CPUs, and the scheduler shares them better than pinning would.
    Oversubscribed,
}

/// Where a rank may run.
#[derive(Clone, Serialize, Deserialize)]
struct Allowed {
    /// Pairs of a CPU and its core.
    cpus: Vec<(usize, usize)>,
    whole_host: bool,
    /// The CPUs on the NUMA node of its NIC.
    near_nic: Vec<usize>,
}

/// Where this rank runs.
pub(crate) struct Affinity {
    pub binding: Binding,
    /// The warning, if the rank could not keep clear of other jobs.
    pub cpu_warning: Option<String>,
    _claim: Option<Claim>,
}

/// Collective: pins this rank if the launcher has not, and says where it now runs.
pub(crate) fn pin(world: &World) -> Result<Affinity> {
    let cpus = allowed_cpus();
    let with_core = |&cpu: &usize| (cpu, platform::core_of(cpu).unwrap_or(cpu));
    let allowed = Allowed {
        cpus: cpus.iter().map(with_core).collect(),
        whole_host: platform::online_cpus().is_some_and(|online| online == cpus),
        near_nic: world
            .rdma_port()
            .and_then(|port| platform::cpus_of_node(port.numa_node?))
            .unwrap_or_default(),
    };
    let placements = control::decide(world, (world.host_ranks()[0], allowed.clone()), |all| {
        let mut hosts = BTreeMap::<usize, (Vec<usize>, Vec<Allowed>)>::new();
        for (rank, (host, allowed)) in all.into_iter().enumerate() {
            hosts.entry(host).or_default().extend([(rank, allowed)]);
        }
        let placed = |(ranks, allowed): (Vec<_>, Vec<_>)| ranks.into_iter().zip(place(&allowed));
        BTreeMap::from_iter(hosts.into_values().flat_map(placed))
    })?;

    let placement = placements[&world.rank()];
    let mut claim = match placement {
        Placement::Keep => Claim::one_of(&allowed.cpus),
        Placement::Pin(cpu) => Claim::one_of(&[with_core(&cpu)]),
        Placement::Oversubscribed => Ok(None),
    };
    // No rank looks further until all have had their planned CPUs.
    control::broadcast(world, ())?;
    if let Ok(None) = claim {
        claim = Claim::one_of(&allowed.cpus);
    }

    let name = control::name(world, world.rank());
    let (placement, cpu_warning) = match (placement, &claim) {
        (Placement::Oversubscribed, _) | (Placement::Keep, Ok(Some(_))) => (placement, None),
        (Placement::Pin(_), Ok(Some(claim))) => (Placement::Pin(claim.cpu), None),
        (_, Ok(None)) => (
            Placement::Oversubscribed,
            Some(format!(
                "warning: {name} shares its CPUs with another job, so the results of both include \
                 their turns. Run one job at a time, or give each its own CPUs."
            )),
        ),
        (_, Err(cause)) => (
            placement,
            Some(format!(
                "warning: {name} cannot tell whether another job uses its CPU: {cause}. Run one job at a time."
            )),
        ),
    };
    let (pinned, shared) = match placement {
        Placement::Keep => (false, false),
        Placement::Oversubscribed => (false, true),
        Placement::Pin(cpu) => {
            let pinned = core_affinity::set_for_current(CoreId { id: cpu });
            (pinned, !pinned && world.host_ranks().len() > 1)
        }
    };
    let mut binding = Binding::default();
    (binding.rank, binding.cpus) = (world.rank(), allowed_cpus());
    (binding.pinned, binding.shared) = (pinned, shared);
    Ok(Affinity { binding, cpu_warning, _claim: claim.ok().flatten() })
}

fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().into_iter().flatten().map(|core| core.id).collect()
}

/// Places the ranks of one host.
fn place(ranks: &[Allowed]) -> Vec<Placement> {
    // Ranks with the same set are placed together, those with the least choice first.
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    let mut claims = BTreeMap::<usize, usize>::new();
    for (rank, Allowed { cpus, .. }) in ranks.iter().enumerate() {
        groups.entry((cpus.len(), cpus)).or_default().push(rank);
        for &(cpu, _) in cpus {
            *claims.entry(cpu).or_default() += 1;
        }
    }

    let mut placements = vec![Placement::Keep; ranks.len()];
    let mut taken = BTreeSet::new();
    for ((_, cpus), members) in groups {
        let alone = cpus.iter().all(|(cpu, _)| claims[cpu] == 1);
        let free = cpus.iter().filter(|&cpu| !taken.contains(cpu)).count();
        if alone && !ranks[members[0]].whole_host {
            taken.extend(cpus);
        } else if free < members.len() {
            members.iter().for_each(|&m| placements[m] = Placement::Oversubscribed);
            taken.extend(cpus);
        } else {
            for rank in members {
                let busy_threads = |core| taken.iter().filter(|&&(_, of)| of == core).count();
                let is_far = |cpu| !ranks[rank].near_nic.contains(&cpu);
                let free = cpus.iter().filter(|&cpu| !taken.contains(cpu));
                if let Some(&choice) = free.min_by_key(|&&(cpu, core)| (busy_threads(core), is_far(cpu))) {
                    taken.insert(choice);
                    if cpus.len() > 1 {
                        placements[rank] = Placement::Pin(choice.0);
                    }
                }
            }
        }
    }
    placements
}

#[cfg(test)]
mod tests {
    use super::Placement::{Keep, Oversubscribed, Pin};
    use super::*;

    /// A host with four cores, whose threads are CPUs 0 and 1, 2 and 3, and so on.
    fn allowed(set: &[usize], near_nic: &[usize]) -> Allowed {
        let cpus = set.iter().map(|&cpu| (cpu, cpu / 2)).collect();
        Allowed { cpus, whole_host: set.len() == 8, near_nic: near_nic.into() }
    }

    fn placed(sets: &[&[usize]]) -> Vec<Placement> {
        place(&Vec::from_iter(sets.iter().map(|set| allowed(set, &[]))))
    }

    const ALL: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];

    #[test]
    fn the_launchers_binding_is_kept() {
        assert_eq!(placed(&[&[5], &[2]]), [Keep, Keep]);
        assert_eq!(placed(&[&[0, 1, 2, 3], &[4, 5, 6, 7]]), [Keep, Keep]);
        assert_eq!(placed(&[ALL, &[0]]), [Pin(2), Keep]);
    }

    #[test]
    fn unbound_ranks_get_cores_before_threads() {
        assert_eq!(placed(&[ALL]), [Pin(0)]);
        assert_eq!(placed(&[ALL; 5]), [0, 2, 4, 6, 1].map(Pin));
        assert_eq!(placed(&[&[4, 5, 7], &[4, 5, 7]]), [Pin(4), Pin(7)]);
    }

    #[test]
    fn ranks_go_near_their_nics_while_whole_cores_last() {
        let [first, second] = [&ALL[..4], &ALL[4..]].map(|node| allowed(ALL, node));
        assert_eq!(place(&[second.clone(), first]), [4, 0].map(Pin));
        assert_eq!(place(&[second.clone(), second.clone(), second]), [4, 6, 0].map(Pin));
    }

    #[test]
    fn too_few_cpus_are_noticed() {
        assert_eq!(placed(&[&[3], &[3], &[4]]), [Oversubscribed, Oversubscribed, Keep]);
        assert_eq!(placed(&[ALL; 9]), [Oversubscribed; 9]);
    }
}
