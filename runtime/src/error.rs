use std::fmt;

/// The result of a runtime call.
pub type Result<T> = std::result::Result<T, Error>;

/// A call that was refused or fell short. The job can go on.
#[derive(Clone, Debug)]
pub struct Error(Box<(ErrorKind, String)>);

/// What kind of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The rank is not in the job, or not in the team.
    NoSuchRank,
    /// The access does not fit the region.
    OutOfBounds,
    /// The message was longer than the receive. Its first part was stored and the rest dropped.
    Truncated,
    /// Memory could not be allocated or registered.
    Memory,
    /// Any other argument that makes no sense.
    InvalidArgument,
    /// The receive could never finish: only this rank could send its message.
    Deadlock,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    #[cold]
    pub(crate) fn no_such_rank(rank: usize, size: usize, group: &str) -> Self {
        let last = size - 1;
        Self::new(
            ErrorKind::NoSuchRank,
            format_args!("there is no rank {rank}: this {group} has ranks 0 to {last}"),
        )
    }

    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}
