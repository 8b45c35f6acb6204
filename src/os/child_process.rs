//! Writes a command's input and streams its output through a pipe or a pseudo-terminal.

use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use super::process::GRACE_PERIOD;
use super::pty::Pty;
use super::{Command, Countdown, ExitStatus, Interest, Process, wait_for_readiness};
use crate::context::Result;

const READ_SIZE: usize = 64 << 10;
/// The maximum number of reads when draining a pipe, sufficient for a full pipe buffer. Further data comes from a
/// process that is still writing.
const MAX_DRAIN_READS: usize = 16;

/// A running command whose stdout and stderr are merged into one stream in write order, unless the
/// caller has redirected stderr.
pub struct ChildProcess {
    process: Process,
    /// The read end of the command's output, or `None` after EOF.
    output: Option<File>,
    /// The pseudo-terminal controller, if the command has a terminal.
    terminal_input: Option<File>,
    /// The write end of the command's stdin, or `None` once all of `input` has been written.
    stdin: Option<PipeWriter>,
    input: Vec<u8>,
    input_offset: usize,
    buffer: Vec<u8>,
}

impl ChildProcess {
    /// Spawns `command` with `input`, followed by EOF, on its stdin.
    pub fn spawn(mut command: Command, input: &[u8]) -> io::Result<ChildProcess> {
        if input.is_empty() {
            command.set_null_stdin()?;
            return ChildProcess::spawn_with_configured_stdin(command);
        }
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        command.set_stdin(reader);
        Ok(ChildProcess {
            stdin: Some(writer),
            input: input.to_vec(),
            ..ChildProcess::spawn_with_configured_stdin(command)?
        })
    }

    /// Spawns `command` without changing its stdin.
    pub(super) fn spawn_with_configured_stdin(mut command: Command) -> io::Result<ChildProcess> {
        let (reader, writer) = io::pipe()?;
        if command.streams[2].is_none() {
            command.set_stderr(writer.try_clone()?);
        }
        command.set_stdout(writer);
        ChildProcess::from_process(Process::spawn(command)?, OwnedFd::from(reader).into())
    }

    /// Excludes all existing PIDs from the search for descendants. The process must not have spawned a descendant yet.
    pub(super) fn advance_pid_baseline(&mut self) {
        self.process.members.advance_baseline();
    }

    /// Spawns `command` on a new pseudo-terminal.
    pub fn spawn_in_terminal(mut command: Command) -> io::Result<ChildProcess> {
        let Pty { controller, device } = Pty::open()?;
        command.set_stdin(device.try_clone()?).set_stdout(device.try_clone()?).set_stderr(device);
        let process = Process::spawn_session_leader(command, true)?;
        Ok(ChildProcess {
            terminal_input: Some(controller.try_clone()?),
            ..ChildProcess::from_process(process, controller)?
        })
    }

    fn from_process(process: Process, output: File) -> io::Result<ChildProcess> {
        rustix::io::ioctl_fionbio(&output, true)?;
        Ok(ChildProcess {
            process,
            output: Some(output),
            terminal_input: None,
            stdin: None,
            input: Vec::new(),
            input_offset: 0,
            buffer: Vec::with_capacity(READ_SIZE),
        })
    }

    /// Takes the non-blocking file that writes to the command's terminal input.
    pub fn take_terminal_input(&mut self) -> Option<File> {
        self.terminal_input.take()
    }

    /// Streams output to `sink` until the command exits, even if a descendant keeps the pipe open. Time spent suspended
    /// does not count towards `deadline`.
    pub fn wait_for_exit(&mut self, deadline: Instant, sink: &mut dyn FnMut(&[u8])) -> Result<ExitStatus> {
        let mut countdown = Countdown::new(deadline.saturating_duration_since(Instant::now()));
        Ok(self.stream_output(&mut countdown, &[], sink)?.unwrap_or(ExitStatus::TimedOut))
    }

    /// Streams output to `sink` until the command exits or `countdown` expires. Returns `None` and leaves the command
    /// running if a descriptor in `stop_fds` becomes readable.
    pub fn stream_output(
        &mut self,
        countdown: &mut Countdown,
        stop_fds: &[BorrowedFd],
        sink: &mut dyn FnMut(&[u8]),
    ) -> Result<Option<ExitStatus>> {
        while let Some(deadline) = countdown.compute_next_deadline() {
            let mut interests = vec![Interest::Read(self.process.exit_fd())];
            interests.extend(stop_fds.iter().copied().map(Interest::Read));
            interests.extend(self.output.as_ref().map(|output| Interest::Read(output.as_fd())));
            interests.extend(self.stdin.as_ref().map(|stdin| Interest::Write(stdin.as_fd())));
            match wait_for_readiness(&interests, Some(deadline)) {
                Ok(Some(0)) => return self.finalize_exit(sink).map(Some),
                Ok(Some(index)) if index <= stop_fds.len() => return Ok(None),
                Ok(_) => {
                    self.read_chunk(sink);
                    self.send_input();
                }
                Err(error) => {
                    self.drain_output(sink);
                    return Err(error);
                }
            }
        }
        Ok(Some(ExitStatus::TimedOut))
    }

    fn finalize_exit(&mut self, sink: &mut dyn FnMut(&[u8])) -> Result<ExitStatus> {
        self.drain_output(sink);
        // Allow a newly forked daemon `GRACE_PERIOD` to close the pipe.
        self.read_to_end(Instant::now() + GRACE_PERIOD, sink)?;
        self.process.is_detached = self.output.is_none();
        Ok(self.process.poll_exit_status().unwrap_or(ExitStatus::Exited(-1)))
    }

    /// Returns whether a descendant still has the output pipe open. Call after the command exits.
    pub fn is_output_open(&self) -> bool {
        self.output.is_some()
    }

    /// Returns whether any descendant is still running. Dropping `self` kills running descendants. Call after the
    /// command exits.
    pub fn has_running_descendants(&mut self) -> bool {
        let is_finished =
            self.output.is_none() && self.process.wait_for_descendants(Instant::now() + GRACE_PERIOD) == Ok(true);
        self.process.is_detached = is_finished;
        !is_finished
    }

    /// Streams output to `sink` until all descendants exit or `deadline` expires. Call after the command exits.
    pub fn wait_for_descendants(&mut self, deadline: Instant, sink: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.process.is_detached = false;
        self.read_to_end(deadline, sink)?;
        self.process.is_detached = self.process.wait_for_descendants(deadline)?;
        Ok(())
    }

    fn read_to_end(&mut self, deadline: Instant, sink: &mut dyn FnMut(&[u8])) -> Result<()> {
        while let Some(output) = &self.output
            && Instant::now() < deadline
            && wait_for_readiness(&[Interest::Read(output.as_fd())], Some(deadline))?.is_some()
        {
            self.read_chunk(sink);
        }
        Ok(())
    }

    fn drain_output(&mut self, sink: &mut dyn FnMut(&[u8])) {
        for _ in 0..MAX_DRAIN_READS {
            if !self.read_chunk(sink) {
                break;
            }
        }
    }

    /// Reads one chunk of output into `sink`. Returns whether any bytes were read.
    fn read_chunk(&mut self, sink: &mut dyn FnMut(&[u8])) -> bool {
        let Some(output) = &mut self.output else { return false };
        self.buffer.clear();
        match rustix::io::read(output, spare_capacity(&mut self.buffer)) {
            Ok(1..) => {
                sink(&self.buffer);
                return true;
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            // A pseudo-terminal reports EOF as `EIO`.
            _ => self.output = None,
        }
        false
    }

    fn send_input(&mut self) {
        let Some(stdin) = &mut self.stdin else { return };
        match stdin.write(&self.input[self.input_offset..]) {
            Ok(written) if self.input_offset + written < self.input.len() => self.input_offset += written,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.stdin = None,
        }
    }
}
