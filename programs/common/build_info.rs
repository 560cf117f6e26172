//! What build.rs found out.

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
pub(crate) const COMMIT: Option<&str> = known(env!("SPMD_BUILD_COMMIT"));
pub(crate) const COMPILER: Option<&str> = known(env!("SPMD_BUILD_COMPILER"));
pub(crate) const PROFILE: Option<&str> = known(env!("SPMD_BUILD_PROFILE"));

const fn known(value: &str) -> Option<&str> {
    if value.is_empty() { None } else { Some(value) }
}

/// Whether the sources differed from the commit.
pub(crate) fn modified() -> Option<bool> {
    env!("SPMD_BUILD_MODIFIED").parse().ok()
}

/// The version and commit, as `--version` shows them.
pub(crate) fn description() -> String {
    match (COMMIT, modified()) {
        (Some(commit), Some(true)) => format!("{VERSION} (commit {commit:.12}, modified)"),
        (Some(commit), _) => format!("{VERSION} (commit {commit:.12})"),
        (None, _) => format!("{VERSION} (commit unknown)"),
    }
}
