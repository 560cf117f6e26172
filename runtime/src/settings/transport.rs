//! The values of `SPMD_TRANSPORT`.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind};

/// A way for two ranks to reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// Shared memory, within one host.
    Shm,
    /// RDMA verbs: InfiniBand or RoCE.
    Verbs,
    /// Messages through the MPI library.
    Mpi,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Mpi => "mpi",
        })
    }
}

impl FromStr for Transport {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = [Self::Shm, Self::Verbs, Self::Mpi].into_iter().find(|t| t.to_string() == name);
        known.ok_or_else(|| {
            let message = format!("there is no transport '{name}': give shm, verbs or mpi");
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }
}
