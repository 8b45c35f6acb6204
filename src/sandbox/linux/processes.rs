//! Identifies the processes started by a session's commands.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, WaitOptions, getrlimit, kill_process, setrlimit, waitid,
    waitpid,
};

use super::KernelSupport;
use super::notification::SeccompListener;
use crate::os::Mutex;

/// Delay between SIGTERM and SIGKILL for a daemon.
const GRACE_PERIOD: Duration = Duration::from_millis(500);

/// A random `RLIMIT_LOCKS` value that identifies the session's processes. Linux has not enforced this limit since 2.4,
/// but all descendants, including daemons, inherit the value, and any process can read the value.
#[derive(Clone, Copy)]
pub struct ProcessMarker(u64);

/// The processes of one session's commands.
pub struct ProcessRegistry {
    marker: ProcessMarker,
    listeners: Mutex<Vec<Weak<SeccompListener>>>,
    /// The PID of each command's session leader. The code that spawned a leader reaps that leader.
    leaders: Mutex<HashSet<i32>>,
}

impl ProcessMarker {
    /// Sets `RLIMIT_LOCKS` to the marker. Safe in a pre-exec hook.
    pub fn apply_to_current_process(self) -> io::Result<()> {
        Ok(setrlimit(Resource::Locks, Rlimit { current: Some(self.0), maximum: Some(self.0) })?)
    }

    /// Returns whether process `pid` has this marker, or `None` if the process does not exist.
    fn matches_process(self, pid: i32) -> Option<bool> {
        let limits = std::fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
        let line = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
        Some(line.split_whitespace().nth(1).and_then(|limit| limit.parse().ok()) == Some(self.0))
    }
}

impl Default for ProcessRegistry {
    fn default() -> ProcessRegistry {
        if KernelSupport::get_cached_support().must_adopt_orphans {
            // Become a subreaper, because Yama would otherwise prevent supervising an orphaned server's writes.
            let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        }
        #[expect(clippy::expect_used, reason = "14 hex digits fit in a u64")]
        let random = u64::from_str_radix(&crate::os::generate_random_hex(7), 16).expect("valid hex digits");
        // A hard limit can only be lowered. The marker must differ from the current limit, which the user's other
        // processes probably share.
        let current_limit = getrlimit(Resource::Locks).maximum.unwrap_or(u64::MAX);
        ProcessRegistry {
            marker: ProcessMarker(random % current_limit.max(1)),
            listeners: Mutex::default(),
            leaders: Mutex::default(),
        }
    }
}

impl ProcessRegistry {
    pub fn marker(&self) -> ProcessMarker {
        self.marker
    }

    pub fn register_command(&self, listener: &Arc<SeccompListener>, leader: i32) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|registered| registered.strong_count() > 0);
        listeners.push(Arc::downgrade(listener));
        self.leaders.lock().insert(leader);
    }

    /// Returns whether a command may signal `target`, a `pid` argument of `kill(2)`. A nonexistent target is allowed,
    /// so that the kernel reports `ESRCH`.
    pub fn can_signal(&self, target: i32) -> bool {
        match target {
            // The caller's process group. Each command has its own session, so the group contains no unrelated process.
            0 => true,
            -1 | i32::MIN => false,
            1.. => self.marker.matches_process(target) != Some(false),
            _ => {
                // SAFETY: `getpgid` has no side effects. The rustix wrapper cannot represent the group ID 0 of kernel
                // threads.
                let mut members = list_all_pids().filter(|pid| unsafe { libc::getpgid(*pid) } == -target);
                members.all(|member| self.marker.matches_process(member) != Some(false))
            }
        }
    }

    /// Reaps exited orphans that were reparented to this process. Skips children that other code waits for.
    pub fn reap_orphans(&self) {
        let own_pid = std::process::id();
        let children = std::fs::read_to_string(format!("/proc/{own_pid}/task/{own_pid}/children")).unwrap_or_default();
        // SAFETY: `getsid` has no side effects.
        let get_session_id = |pid: i32| unsafe { libc::getsid(pid) };
        for child in children.split_whitespace().filter_map(|child| child.parse::<i32>().ok()) {
            let is_orphan = if get_session_id(child) == child {
                self.marker.matches_process(child) == Some(true) && !self.leaders.lock().contains(&child)
            } else {
                get_session_id(child) != get_session_id(0)
            };
            // `waitpid` would also consume the stop of a traced orphan, which its tracer must see.
            if is_orphan && let Some(child) = Pid::from_raw(child).filter(|child| has_exited(*child)) {
                let _ = waitpid(Some(child), WaitOptions::NOHANG);
            }
        }
    }

    /// Sends SIGTERM, then SIGKILL, to all remaining processes of the session's commands.
    pub fn terminate_all_processes(&self) {
        let listeners: Vec<_> = self.listeners.lock().iter().filter_map(Weak::upgrade).collect();
        for (signal, timeout) in [(Signal::TERM, Duration::ZERO), (Signal::KILL, GRACE_PERIOD)] {
            let deadline = Instant::now() + timeout;
            if listeners.iter().all(|listener| wait_for_hangup(listener, deadline)) {
                return;
            }
            let marked_pids = list_all_pids().filter(|pid| self.marker.matches_process(*pid) == Some(true));
            for process in marked_pids.filter_map(Pid::from_raw) {
                let _ = kill_process(process, signal);
            }
        }
    }
}

/// Returns whether `listener` reports `POLLHUP` by `deadline`. The kernel reports `POLLHUP` when the command's last
/// process exits.
fn wait_for_hangup(listener: &SeccompListener, deadline: Instant) -> bool {
    let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
    let mut poll_fds = [PollFd::new(&listener.0, PollFlags::empty())];
    poll(&mut poll_fds, timeout.as_ref()).is_ok() && poll_fds[0].revents().contains(PollFlags::HUP)
}

fn has_exited(child: Pid) -> bool {
    let status = waitid(WaitId::Pid(child), WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT);
    status.is_ok_and(|status| status.is_some_and(|status| !status.trapped()))
}

fn list_all_pids() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
