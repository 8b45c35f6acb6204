//! Child processes. Each child is a session leader, which has no access to the parent's terminal and can be killed
//! together with its descendants.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpgid, kill_process, kill_process_group, waitid, waitpid,
};

use super::session_members::SessionMembers;
use super::watchdog::Registration;
use super::{Command, Interest, wait_for_readiness};
use crate::context::Result;

/// Delay between SIGTERM and SIGKILL, during which git can remove its lock file, for example.
pub(super) const GRACE_PERIOD: Duration = Duration::from_millis(30);
/// The polling interval for session membership. No event is raised when a process leaves the session with `setsid`.
const MEMBER_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A child process and its descendants, which are killed on drop or when the parent process terminates. The child is
/// not reaped before the drop, so its PID cannot be reused.
pub struct Process {
    pid: Pid,
    exit_fd: OwnedFd,
    pub(super) members: SessionMembers,
    registration: Option<Registration>,
    /// Whether descendants are left running on drop.
    pub(super) is_detached: bool,
}

/// The termination status of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    Exited(i32),
    Signalled(i32),
    TimedOut,
}

impl std::fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            ExitStatus::Exited(code) => write!(f, "exit code {code}"),
            ExitStatus::Signalled(signal) => write!(f, "killed by signal {signal}"),
            ExitStatus::TimedOut => f.write_str("timed out"),
        }
    }
}

impl Process {
    pub fn spawn(command: Command) -> io::Result<Process> {
        Process::spawn_session_leader(command, false)
    }

    /// Spawns `command` in a new session. If `set_controlling_terminal` is true, the child's stdin becomes its
    /// controlling terminal, so Ctrl-C on that terminal sends SIGINT.
    pub(super) fn spawn_session_leader(mut command: Command, set_controlling_terminal: bool) -> io::Result<Process> {
        let create_session = move || {
            rustix::process::setsid()?;
            if set_controlling_terminal {
                rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
            }
            Ok(())
        };
        // SAFETY: `create_session` only makes system calls.
        unsafe { command.add_pre_exec_hook(create_session) };
        let registration = Registration::register_command(&mut command);
        let spawn_time = Instant::now();
        let pid = command.spawn()?;
        let members = SessionMembers::new(pid, spawn_time);
        match open_exit_fd(pid) {
            Ok(exit_fd) => Ok(Process { pid, exit_fd, members, registration, is_detached: false }),
            Err(error) => {
                let _ = kill_process_group(pid, Signal::KILL);
                reap_child(pid);
                Err(error)
            }
        }
    }

    /// Returns a descriptor that becomes readable when the child exits.
    pub fn exit_fd(&self) -> BorrowedFd<'_> {
        self.exit_fd.as_fd()
    }

    /// Returns whether the child exits within `timeout`. Ignores cancellation.
    pub fn wait_for_exit(&self, timeout: Duration) -> bool {
        Interest::Read(self.exit_fd.as_fd()).is_ready_within(timeout)
    }

    /// Returns the exit status without reaping the child, or `None` if it is still running.
    pub fn poll_exit_status(&self) -> Option<ExitStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        let status = waitid(WaitId::Pid(self.pid), options).ok()??;
        status.exit_status().map(ExitStatus::Exited).or(status.terminating_signal().map(ExitStatus::Signalled))
    }

    /// Waits until all descendants have exited. Returns `false` if `deadline` expires first.
    pub(super) fn wait_for_descendants(&self, deadline: Instant) -> Result<bool> {
        while let Some(&member) = self.members.list_pids().first() {
            let exit_fd = open_pidfd(member);
            let interests: Vec<_> = exit_fd.iter().map(|exit_fd| Interest::Read(exit_fd.as_fd())).collect();
            while self.members.contains(member) {
                let now = Instant::now();
                if now >= deadline {
                    return Ok(false);
                }
                wait_for_readiness(&interests, Some(deadline.min(now + MEMBER_POLL_INTERVAL)))?;
            }
        }
        Ok(true)
    }

    fn terminate_session(&self) {
        self.signal_session(Signal::TERM);
        let deadline = Instant::now() + GRACE_PERIOD;
        self.wait_for_exit(GRACE_PERIOD);
        // A shell exits immediately on SIGTERM, but its children also need the grace period.
        for exit_fd in self.members.list_pids().into_iter().filter_map(open_pidfd) {
            Interest::Read(exit_fd.as_fd()).is_ready_within(deadline.saturating_duration_since(Instant::now()));
        }
        self.signal_session(Signal::KILL);
    }

    fn signal_session(&self, signal: Signal) {
        let _ = kill_process_group(self.pid, signal);
        // `timeout` and shells with job control create new process groups within the session.
        for member in self.members.list_pids() {
            if getpgid(Some(member)) != Ok(self.pid) {
                let _ = kill_process(member, signal);
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.is_detached {
            self.terminate_session();
        }
        // Unregister from the watchdog before reaping makes the PID reusable.
        self.registration = None;
        // Do not block on a child that is in uninterruptible sleep or that changed its UID through sudo.
        if self.wait_for_exit(GRACE_PERIOD) {
            reap_child(self.pid);
        }
    }
}

pub(super) fn reap_child(child: Pid) {
    let _ = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
}

/// Opens a pidfd that becomes readable when `pid` exits. Returns `None` if pidfds are unsupported.
#[cfg(target_os = "linux")]
fn open_pidfd(pid: Pid) -> Option<OwnedFd> {
    rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok()
}

#[cfg(not(target_os = "linux"))]
fn open_pidfd(_pid: Pid) -> Option<OwnedFd> {
    None
}

/// Opens a descriptor that becomes readable when `child` exits. Falls back to a pipe and a thread without pidfd
/// support.
fn open_exit_fd(child: Pid) -> io::Result<OwnedFd> {
    if let Some(descriptor) = open_pidfd(child) {
        return Ok(descriptor);
    }
    let (reader, writer) = io::pipe()?;
    std::thread::Builder::new().spawn(move || {
        let _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
        drop(writer);
    })?;
    Ok(reader.into())
}
