//! Enumerates the processes of a POSIX session: all descendants of its leader except those that called `setsid`.

use std::time::{Duration, Instant};

use rustix::process::Pid;

/// The minimum time in which sequentially allocated PIDs can wrap around.
const MIN_PID_WRAP_INTERVAL: Duration = Duration::from_millis(500);
const MAX_PROBED_PIDS: i32 = 500;

/// The running processes in the session of `leader`, excluding `leader`.
pub struct SessionMembers {
    leader: Pid,
    /// The last PID allocated at `baseline_time`. Every member's PID was allocated later.
    baseline_pid: i32,
    baseline_time: Instant,
}

impl SessionMembers {
    pub fn new(leader: Pid, spawn_time: Instant) -> SessionMembers {
        SessionMembers { leader, baseline_pid: leader.as_raw_pid(), baseline_time: spawn_time }
    }

    /// Excludes all PIDs allocated so far from later searches. The session must have no members.
    pub fn advance_baseline(&mut self) {
        let now = Instant::now();
        if let Some(last_pid) = read_last_pid() {
            self.baseline_pid = last_pid;
            self.baseline_time = now;
        }
    }

    pub fn list_pids(&self) -> Vec<Pid> {
        let pids = self.list_recent_pids().unwrap_or_else(list_all_pids);
        pids.into_iter().filter_map(Pid::from_raw).filter(|pid| self.contains(*pid)).collect()
    }

    pub fn contains(&self, pid: Pid) -> bool {
        // SAFETY: `getsid` has no side effects. The rustix wrapper cannot represent the session ID 0 of kernel threads.
        let session = unsafe { libc::getsid(pid.as_raw_pid()) };
        session == self.leader.as_raw_pid() && pid != self.leader && !is_zombie(pid)
    }

    /// Returns the PIDs allocated since `baseline_pid`, or `None` if their count reaches `MAX_PROBED_PIDS` or PIDs may
    /// have wrapped around. After a short command, probing each PID is faster than listing all processes.
    fn list_recent_pids(&self) -> Option<Vec<i32>> {
        if self.baseline_time.elapsed() > MIN_PID_WRAP_INTERVAL {
            return None;
        }
        let (baseline_pid, last_pid) = (self.baseline_pid, read_last_pid()?);
        if (baseline_pid..baseline_pid + MAX_PROBED_PIDS).contains(&last_pid) {
            Some((baseline_pid + 1..=last_pid).collect())
        } else {
            None
        }
    }
}

/// Returns whether `pid` is a zombie. Unreaped orphans, common in containers, remain in their session indefinitely.
fn is_zombie(pid: Pid) -> bool {
    let stat = std::fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).unwrap_or_default();
    memchr::memrchr(b')', &stat).is_some_and(|end_of_name| stat[end_of_name..].starts_with(b") Z"))
}

fn read_last_pid() -> Option<i32> {
    std::fs::read_to_string("/proc/sys/kernel/ns_last_pid").ok()?.trim().parse().ok()
}

#[cfg(not(target_os = "macos"))]
fn list_all_pids() -> Vec<i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

#[cfg(target_os = "macos")]
fn list_all_pids() -> Vec<i32> {
    let mut pids = vec![0i32; 32_768];
    // SAFETY: the size argument is the length of `pids` in bytes.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as i32) };
    pids.truncate(count.max(0) as usize);
    pids
}
