//! Cancellable reads and writes on the standard streams.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
pub use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector};

use super::{Interest, check_cancellation, wait_for_readiness};
use crate::context::{Error, ErrorKind, Result};

pub const MAX_INPUT_BYTES: usize = 16 << 20;

pub fn is_terminal(stream: BorrowedFd) -> bool {
    termios::isatty(stream)
}

/// Returns whether the user can be prompted: stdin is a terminal and this process is in its foreground group.
pub fn is_interactive() -> bool {
    is_terminal(stdin())
        && !termios::tcgetpgrp(stdin()).is_ok_and(|foreground_group| foreground_group != rustix::process::getpgrp())
}

/// Writes `bytes` to `stream` without buffering. After a cancellation, the write proceeds but fails if `stream` would
/// block.
pub fn write_all(stream: BorrowedFd, mut bytes: &[u8]) -> Result<()> {
    let wait_until_writable = |timeout| Interest::Write(stream).is_ready_within(timeout);
    while !bytes.is_empty() {
        let is_cancelled = check_cancellation().is_err();
        if is_cancelled && !wait_until_writable(Duration::from_millis(20)) {
            return Err(Error::interrupted());
        }
        match rustix::io::write(stream, if is_cancelled { &bytes[..bytes.len().min(512)] } else { bytes }) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            // The parent process left `stream` in non-blocking mode.
            Err(Errno::AGAIN) => {
                wait_until_writable(Duration::from_secs(1));
            }
            Err(Errno::PIPE) => return Err(Error::new(ErrorKind::ClosedPipe, "the output was closed")),
            Err(error) => return Err(Error::failure(format!("cannot write the output: {error}"))),
        }
    }
    Ok(())
}

/// Writes as much of `bytes` as `stream` accepts without blocking, and returns the byte count.
pub fn write_available(stream: BorrowedFd, bytes: &[u8]) -> std::io::Result<usize> {
    // Other processes share the flag, so it is set only during the write.
    let flags = rustix::fs::fcntl_getfl(stream)?;
    rustix::fs::fcntl_setfl(stream, flags | rustix::fs::OFlags::NONBLOCK)?;
    let result = rustix::io::retry_on_intr(|| rustix::io::write(stream, bytes));
    rustix::fs::fcntl_setfl(stream, flags)?;
    if result == Err(Errno::AGAIN) { Ok(0) } else { Ok(result?) }
}

pub fn is_writable(stream: BorrowedFd) -> bool {
    Interest::Write(stream).is_ready_within(Duration::ZERO)
}

/// Reads from stdin into `buffer`. Returns `None` at `deadline` and `Some(0)` at EOF.
pub fn read_stdin(buffer: &mut [u8], deadline: Option<Instant>) -> Result<Option<usize>> {
    while wait_for_readiness(&[Interest::Read(stdin())], deadline)?.is_some() {
        match rustix::io::read(stdin(), &mut *buffer) {
            Ok(byte_count) => return Ok(Some(byte_count)),
            Err(Errno::INTR | Errno::AGAIN) => {}
            // `EIO` means that the terminal was closed. `nohup` makes stdin write-only, which causes `EBADF`.
            Err(Errno::IO | Errno::BADF) => return Ok(Some(0)),
            Err(error) => return Err(Error::failure(format!("cannot read standard input: {error}"))),
        }
    }
    Ok(None)
}

/// Reads stdin to EOF. Calls `on_idle` once if no input arrives for two seconds.
pub fn read_stdin_to_end(on_idle: impl FnOnce()) -> Result<Vec<u8>> {
    let mut input = Vec::new();
    let mut buffer = vec![0; 16 << 10];
    let mut on_idle = Some(on_idle);
    loop {
        let deadline = if on_idle.is_some() { Some(Instant::now() + Duration::from_secs(2)) } else { None };
        match read_stdin(&mut buffer, deadline)? {
            None => {
                if let Some(callback) = on_idle.take() {
                    callback();
                }
            }
            Some(0) => return Ok(input),
            Some(byte_count) if input.len() + byte_count > MAX_INPUT_BYTES => {
                let hint = "save it to a file and name that in the prompt";
                return Err(Error::usage(format!(
                    "standard input is over the limit of {} MiB; {hint}",
                    MAX_INPUT_BYTES >> 20
                )));
            }
            Some(byte_count) => input.extend_from_slice(&buffer[..byte_count]),
        }
    }
}

/// Discards pending terminal input, writes `prompt` to `output` and reads one line. Returns `None` at EOF.
pub fn prompt_line(output: BorrowedFd, prompt: &str, echo: bool) -> Result<Option<String>> {
    let original_modes = termios::tcgetattr(stdin()).ok();
    if !echo && let Some(mut no_echo_modes) = original_modes.clone() {
        no_echo_modes.local_modes.remove(LocalModes::ECHO);
        no_echo_modes.local_modes.insert(LocalModes::ECHONL);
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &no_echo_modes);
    }
    let _ = termios::tcflush(stdin(), QueueSelector::IFlush);
    let mut line = vec![0; 4096];
    let read_result = write_all(output, prompt.as_bytes()).and_then(|()| read_stdin(&mut line, None));
    if let Some(original_modes) = original_modes {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &original_modes);
    }
    let line = String::from_utf8_lossy(&line[..read_result?.unwrap_or(0)]);
    Ok(if line.ends_with(['\n', '\r']) { Some(line.trim().to_owned()) } else { None })
}
