//! A child process in its own session, so that it can acquire a controlling terminal.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process, kill_process_group, waitid};

use super::wait_until;

/// The maximum delay between SIGTERM and SIGKILL on drop.
const GRACE_PERIOD: Duration = Duration::from_millis(500);

/// A session leader whose process group is killed on drop. The process is not reaped before drop, so its PID cannot be
/// reused.
pub struct SessionLeader(Child);

impl SessionLeader {
    #[allow(unsafe_code, reason = "`setsid` must run between `fork` and `exec`")]
    pub fn spawn(command: &mut Command) -> SessionLeader {
        // SAFETY: the hook makes one async-signal-safe system call and does not allocate.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        SessionLeader(command.spawn().unwrap())
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn has_exited(&self) -> bool {
        self.poll_status().is_some()
    }

    /// Waits for the process to exit and returns its exit code. Panics if the process was terminated by a signal.
    #[track_caller]
    pub fn wait_for_exit_code(&self) -> i32 {
        wait_until("the process exits", || self.has_exited());
        let status = self.poll_status().unwrap();
        status.exit_status().unwrap_or_else(|| panic!("killed by signal {:?}", status.terminating_signal()))
    }

    fn poll_status(&self) -> Option<WaitIdStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        waitid(WaitId::Pid(Pid::from_child(&self.0)), options).unwrap()
    }
}

impl Drop for SessionLeader {
    fn drop(&mut self) {
        let (group, deadline) = (Pid::from_child(&self.0), Instant::now() + GRACE_PERIOD);
        let _ = kill_process_group(group, Signal::TERM);
        while !self.has_exited() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let _ = kill_process_group(group, Signal::KILL);
        let _ = self.0.wait();
    }
}
