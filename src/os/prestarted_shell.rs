//! A bash process spawned before its command is known, because startup dominates the cost of a short command.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use super::{ChildProcess, Command};

/// Reads a command and evaluates it in the same state as `bash -c`; an incomplete command is not run. The script is a
/// single line so that error messages report the command's line numbers.
const BOOTSTRAP_SCRIPT: &str = "IFS= TMOUT= read -rd '' BASH_EXECUTION_STRING || exit; exec </dev/null; SECONDS=0; \
    eval -- \"$BASH_EXECUTION_STRING\"";
/// The NUL bytes that terminate a command. In a multibyte locale such as GB18030, `read` can consume up to three NUL
/// bytes as part of a character.
const COMMAND_TERMINATOR: &str = "\0\0\0\0";
/// The maximum command length in bytes. `read` consumes one byte per system call, so spawning a new bash is faster for
/// longer commands.
const MAX_COMMAND_BYTES: usize = 2000;

/// An idle bash process, which is killed on drop.
pub struct PrestartedShell {
    child: ChildProcess,
    /// The socket that carries the command. Another process could open a pipe through `/proc` and inject a command.
    channel: UnixStream,
}

impl PrestartedShell {
    /// Returns whether `run_command` is equivalent to `bash -c` for `command_line`.
    pub fn can_run(command_line: &str) -> bool {
        // bash would source `BASH_ENV` at startup, before the command is approved.
        let has_startup_file = std::env::var_os("BASH_ENV").is_some();
        command_line.len() <= MAX_COMMAND_BYTES && !command_line.contains('\0') && !has_startup_file
    }

    /// Spawns `bash`, which must have no arguments yet.
    pub fn spawn(mut bash: Command) -> io::Result<PrestartedShell> {
        let (channel, child_end) = UnixStream::pair()?;
        // When stdin is a socket, bash runs as a remote shell and reads `~/.bashrc` unless `--norc` is set.
        bash.add_arguments(["--norc", "-c", BOOTSTRAP_SCRIPT]).set_stdin(child_end);
        Ok(PrestartedShell { child: ChildProcess::spawn_with_configured_stdin(bash)?, channel })
    }

    /// Sends `command_line` to the shell. An error means that the shell had already exited and ran nothing.
    pub fn run_command(mut self, command_line: &str) -> io::Result<ChildProcess> {
        self.child.advance_pid_baseline();
        self.channel.write_all(format!("{command_line}{COMMAND_TERMINATOR}").as_bytes())?;
        Ok(self.child)
    }
}
