//! The job has the shape that the test meant it to have.

use std::collections::BTreeSet;

use spmd::{Result, Transport};

use super::{Case, case};
use crate::context::{Context, Routes};
use crate::memory::is_mapped;

pub const CASES: &[Case] = &[case!(are_those_expected), case!(hosts_are_known)];

fn are_those_expected(cx: &Context) -> Result<()> {
    let world = cx.world;
    assert_eq!(is_mapped(vec![1u8; 1 << 16].as_ptr()), cx.options.heap);
    assert_eq!(world.transport_to(cx.me), Some(Transport::Shm));
    assert_eq!(world.transport_to(cx.size), None);
    for peer in cx.others() {
        let expected = match cx.options.routes {
            Routes::Mixed | Routes::Rationed if world.host_ranks().contains(&peer) => Transport::Shm,
            Routes::Rationed if world.transport_to(peer) == Some(Transport::Mpi) => Transport::Mpi,
            Routes::Mixed | Routes::Rationed | Routes::Verbs => Transport::Verbs,
            Routes::Shm => Transport::Shm,
            Routes::Mpi => Transport::Mpi,
        };
        assert_eq!(world.transport_to(peer), Some(expected), "to rank {peer}");
        if expected == Transport::Verbs {
            assert!(world.rdma_port().is_some_and(|port| port.active));
        }
    }
    Ok(())
}

fn hosts_are_known(cx: &Context) -> Result<()> {
    let world = cx.world;
    let mut lowest = vec![0; cx.size];
    world.allgather(&world.host_ranks()[..1], &mut lowest)?;
    assert_eq!(BTreeSet::from_iter(&lowest).len(), cx.options.hosts);
    let here = Vec::from_iter((0..cx.size).filter(|&rank| lowest[rank] == lowest[cx.me]));
    assert_eq!(world.host_ranks(), here);
    for rank in 0..cx.size {
        let same_name = world.host_of(rank).unwrap() == world.host_of(cx.me).unwrap();
        assert_eq!(same_name, cx.options.one_name || here.contains(&rank), "the host of rank {rank}");
    }
    assert_eq!(world.host_of(cx.size), None);
    Ok(())
}
