//! Makes single programs of a command line read-only, although the line's sandbox permits writes.
//!
//! A shell function lowers the program's hard `RLIMIT_MSGQUEUE`. Descendants inherit the limit and cannot raise it, and
//! the supervisor denies the writes of every process that has it.

/// The marker's limit in bytes, far below the default of 819,200.
const MARKER_LIMIT: u64 = 4099;

/// Returns the bash line that runs `line` with each of `programs` marked. `programs` must be plain command names.
pub fn mark_programs_read_only(line: &str, programs: impl IntoIterator<Item = String>) -> String {
    let define_function =
        |program| format!(r#"function {program} ( ulimit -q {MARKER_LIMIT} 2>/dev/null; command {program} "$@" ); "#);
    programs.into_iter().map(define_function).collect::<String>() + line
}

/// Returns whether the thread `thread_id` has the marker.
#[cfg(target_os = "linux")]
pub(super) fn is_marked_read_only(thread_id: rustix::process::Pid) -> bool {
    let has_low_limit = |pid| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the kernel writes only into `limit`.
        let result = unsafe { libc::prlimit(pid, libc::RLIMIT_MSGQUEUE, std::ptr::null(), &mut limit) };
        result == 0 && limit.rlim_max <= MARKER_LIMIT
    };
    // If this process has a low limit, every command inherits that limit.
    has_low_limit(thread_id.as_raw_pid()) && !has_low_limit(0)
}
