//! Tells the programs of other jobs on this host which CPUs are in use.
//!
//! A claim is the name of an abstract Unix socket. One process can hold it at a time, whoever its
//! user is, and it goes when that process does. Nothing is ever sent.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// One CPU, until this is dropped.
pub(crate) struct Claim {
    pub cpu: usize,
    _cpu: UnixDatagram,
    /// The first to use a core also holds that, so that others can prefer an idle one.
    core: Option<UnixDatagram>,
}

impl Claim {
    /// Takes a free one of these pairs of a CPU and its core, on an idle core if there is one.
    pub fn one_of(cpus: &[(usize, usize)]) -> io::Result<Option<Self>> {
        let mut on_busy_core = None;
        for &(cpu, core) in cpus {
            let core = hold("core", core)?;
            if core.is_none() && on_busy_core.is_some() {
                continue;
            }
            match hold("cpu", cpu)?.map(|held| Self { cpu, _cpu: held, core }) {
                Some(claim) if claim.core.is_some() => return Ok(Some(claim)),
                claim => on_busy_core = on_busy_core.or(claim),
            }
        }
        Ok(on_busy_core)
    }
}

fn hold(kind: &str, number: usize) -> io::Result<Option<UnixDatagram>> {
    match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("spmd-{kind}-{number}"))?) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Ok(None),
        bound => bound.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_take_cores_then_threads_and_end_when_dropped() {
        // Two cores of two threads, with numbers that no other process uses.
        let first = (std::process::id() as usize) << 16;
        let cpus = [0, 1, 2, 3].map(|cpu| (first + cpu, first + cpu / 2));
        let take = || Claim::one_of(&cpus).unwrap();
        let mut claims = Vec::from_iter(std::iter::from_fn(take).take(5));
        assert_eq!(Vec::from_iter(claims.iter().map(|claim| claim.cpu - first)), [0, 2, 1, 3]);
        claims.remove(1);
        assert_eq!(take().unwrap().cpu, first + 2);
    }
}
