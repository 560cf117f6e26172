//! The ways a program stops early.

/// The result of an experiment or one of its steps.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a program stops early.
///
/// `Usage`, `Failed` and `NotJudged` must be returned by all ranks together: rank 0 prints the message and the
/// job ends in good order. The others may strike one rank alone, and abort the job.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The arguments or the rank count are wrong. Exits with the program's usage code.
    #[error("{0}")]
    Usage(String),
    /// The run was refused, or it or its verdict failed. Exits with 1.
    #[error("{0}")]
    Failed(String),
    /// The run lacks the evidence for its verdict. Exits with 3.
    #[error("{0}")]
    NotJudged(String),
    /// This rank can't go on.
    #[error("{0}")]
    Local(String),
    /// The runtime refused an operation.
    #[error(transparent)]
    Runtime(#[from] spmd::Error),
}
