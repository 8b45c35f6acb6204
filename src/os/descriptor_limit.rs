//! Raises this process's `RLIMIT_NOFILE` without affecting child processes, because `select` fails on a descriptor
//! above 1023.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static ORIGINAL_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// Raises the soft limit to the hard limit, and returns the resulting soft limit.
pub fn raise_soft_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    ORIGINAL_LIMIT.get_or_init(|| limit);
    let is_raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_ok();
    if is_raised { limit.maximum } else { limit.current }.unwrap_or(u64::MAX)
}

/// Reverts `raise_soft_limit` in a child process. Safe before `exec`.
pub(super) fn restore_soft_limit() -> std::io::Result<()> {
    if let Some(limit) = ORIGINAL_LIMIT.get() {
        setrlimit(Resource::Nofile, *limit)?;
    }
    Ok(())
}
