//! Splits the program into a client, which the user's shell waits for, and a session process that can outlive it.
//!
//! The split must precede the session: threads, sandbox supervisors and SQLite locks cannot move to another process.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, WaitOptions};

use super::stdio;

/// The `argv[0]` of a session process that was started with `exec`.
const SESSION_PROGRAM_NAME: &str = "hame-session";

/// The part that this process has after the split, with its end of the socket pair that connects the two.
pub enum ProcessRole {
    Client(UnixStream, SessionProcess),
    Session(UnixStream),
}

/// The client's handle to the session process that it started.
pub struct SessionProcess(Pid);

impl SessionProcess {
    /// Blocks until the process exits, so that its resource usage is accounted to the client's parent.
    pub fn wait_for_exit(self) {
        let _ = rustix::process::waitpid(Some(self.0), WaitOptions::empty());
    }
}

/// Starts the session process, which has no controlling terminal. Must be called before the process has a second thread
/// or signal handlers.
pub fn split_process() -> io::Result<ProcessRole> {
    if std::env::args_os().next().is_some_and(|name| name == SESSION_PROGRAM_NAME) {
        return enter_session_role(stdio::stdin().try_clone_to_owned()?.into());
    }
    let (client_end, session_end) = UnixStream::pair()?;
    // The system frameworks of macOS are unusable after `fork` without `exec`. On Linux, `exec` would add a quarter to
    // the startup time.
    if !cfg!(target_os = "linux") {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.arg0(SESSION_PROGRAM_NAME).args(std::env::args_os().skip(1)).stdin(OwnedFd::from(session_end));
        return Ok(ProcessRole::Client(client_end, SessionProcess(Pid::from_child(&command.spawn()?))));
    }
    // SAFETY: the process has one thread, so the child inherits no lock that another thread holds.
    let pid = unsafe { libc::fork() };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    match Pid::from_raw(pid) {
        Some(pid) => Ok(ProcessRole::Client(client_end, SessionProcess(pid))),
        None => enter_session_role(session_end),
    }
}

fn enter_session_role(stream: UnixStream) -> io::Result<ProcessRole> {
    rustix::process::setsid()?;
    Ok(ProcessRole::Session(stream))
}
