use std::fmt;
use std::panic::Location;

/// The result of a runtime call.
pub type Result<T> = std::result::Result<T, Error>;

/// A call that was refused or fell short. The job can go on.
///
/// Its text ends with the place of the call in your source.
#[derive(Clone, Debug)]
pub struct Error(Box<(ErrorKind, String, Site)>);

/// The place of a call in the program's source.
#[derive(Clone, Copy, Debug)]
pub struct Site(&'static Location<'static>);

impl Site {
    #[inline(always)]
    #[track_caller]
    pub fn here() -> Self {
        Self(Location::caller())
    }

    pub fn address(self) -> usize {
        std::ptr::from_ref(self.0) as usize
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.file(), self.0.line())
    }
}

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
    /// The message has another element type than the receive. It was dropped, and nothing was stored.
    WrongType,
    /// Memory could not be allocated or registered.
    Memory,
    /// Any other argument that makes no sense.
    InvalidArgument,
    /// The receive could never finish: only this rank could send its message.
    Deadlock,
}

impl Error {
    #[cold]
    #[track_caller]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new((kind, message.to_string(), Site::here())))
    }

    /// The call in the program that failed.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let error = team.send(team.size(), 0, &[1.5]).unwrap_err();
    /// assert_eq!(error.location().file(), file!());
    /// # Ok(()) }
    /// ```
    pub fn location(&self) -> &'static Location<'static> {
        self.0.2.0
    }

    /// What went wrong, without the place.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let error = team.send(team.size(), 0, &[1.5]).unwrap_err();
    /// assert!(error.message().starts_with("there is no rank"));
    /// # Ok(()) }
    /// ```
    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// What kind of error this is.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let error = team.send(team.size(), 0, &[1.5]).unwrap_err();
    /// assert_eq!(error.kind(), spmd::ErrorKind::NoSuchRank);
    /// # Ok(()) }
    /// ```
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (at {})", self.message(), self.0.2)
    }
}

impl std::error::Error for Error {}

/// For an error that was made in a closure or below the API, where the caller is not known.
pub trait Located {
    fn located(self) -> Self;
}

impl<T> Located for Result<T> {
    #[inline(always)]
    #[track_caller]
    fn located(mut self) -> Self {
        if let Err(error) = &mut self {
            error.0.2 = Site::here();
        }
        self
    }
}
