//! A long-lived subprocess with a line-based protocol on stdin and stdout: an MCP server or a handler.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Command, Interest, Mutex, Process, wait_for_readiness};
use crate::context::{Error, LineSplitter, Result};

const MAX_LINE_BYTES: usize = 32 << 20;
const STDERR_TAIL_BYTES: usize = 2000;

/// A subprocess with its input and output buffers.
pub struct LineSubprocess {
    process: Process,
    /// The write end of the child's stdin, or `None` after `close`.
    stdin: Option<PipeWriter>,
    stdout: PipeReader,
    lines: LineSplitter,
    /// Pending input, which `receive_line` writes whenever the pipe is writable.
    write_buffer: Vec<u8>,
    write_offset: usize,
    is_eof: bool,
    stderr: Arc<Mutex<StderrBuffer>>,
    stderr_reader: JoinHandle<()>,
}

/// The last `STDERR_TAIL_BYTES` bytes of the child's stderr, and the total stderr size in bytes.
#[derive(Default)]
struct StderrBuffer {
    tail: Vec<u8>,
    total_bytes: u64,
}

impl StderrBuffer {
    fn push(&mut self, bytes: &[u8]) {
        self.total_bytes += bytes.len() as u64;
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(STDERR_TAIL_BYTES)..]);
        let excess_bytes = self.tail.len().saturating_sub(STDERR_TAIL_BYTES);
        self.tail.drain(..excess_bytes);
    }
}

impl LineSubprocess {
    pub fn spawn(mut command: Command) -> io::Result<LineSubprocess> {
        let (child_stdin, stdin) = io::pipe()?;
        let (stdout, child_stdout) = io::pipe()?;
        let (mut pipe, child_stderr) = io::pipe()?;
        rustix::io::ioctl_fionbio(&stdin, true)?;
        command.set_stdin(child_stdin).set_stdout(child_stdout).set_stderr(child_stderr);
        let process = Process::spawn(command)?;
        let stderr = Arc::new(Mutex::new(StderrBuffer::default()));
        let shared_stderr = stderr.clone();
        // Drain stderr continuously so that the child never blocks on a full pipe.
        let stderr_reader = std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(byte_count @ 1..) = pipe.read(&mut buffer) {
                shared_stderr.lock().push(&buffer[..byte_count]);
            }
        })?;
        let lines = LineSplitter::new(MAX_LINE_BYTES);
        Ok(LineSubprocess {
            process,
            stdin: Some(stdin),
            stdout,
            lines,
            write_buffer: Vec::new(),
            write_offset: 0,
            is_eof: false,
            stderr,
            stderr_reader,
        })
    }

    /// Queues `line` without blocking. Bytes that do not fit in the pipe are written during `receive_line`.
    pub fn send_line(&mut self, line: &[u8]) {
        self.write_buffer.extend_from_slice(line);
        self.write_buffer.push(b'\n');
        self.flush_write_buffer();
    }

    /// Returns the next non-blank line, or `None` at `deadline`. If the child exits, returns an error that includes its
    /// stderr.
    pub fn receive_line(&mut self, deadline: Instant) -> Result<Option<Vec<u8>>> {
        let mut is_past_deadline = false;
        loop {
            while let Some(line) = self.lines.read_next_line()? {
                if !line.trim_ascii().is_empty() {
                    return Ok(Some(line.to_vec()));
                }
            }
            if self.is_eof {
                return Err(self.build_exit_error());
            }
            // `wait` never times out while the child writes continuously, so check `deadline` explicitly.
            if is_past_deadline {
                return Ok(None);
            }
            is_past_deadline = Instant::now() >= deadline;
            let mut interests = vec![Interest::Read(self.stdout.as_fd()), Interest::Read(self.process.exit_fd())];
            if !self.write_buffer.is_empty() {
                interests.extend(self.stdin.as_ref().map(|stdin| Interest::Write(stdin.as_fd())));
            }
            let mut buffer = [0; 32 << 10];
            match wait_for_readiness(&interests, Some(deadline))? {
                Some(0) if let Ok(byte_count @ 1..) = self.stdout.read(&mut buffer) => {
                    self.lines.push(&buffer[..byte_count])
                }
                Some(0 | 1) => {
                    self.is_eof = true;
                    self.lines.mark_end_of_input();
                }
                Some(_) => self.flush_write_buffer(),
                None => return Ok(None),
            }
        }
    }

    pub fn is_alive(&self) -> bool {
        !self.is_eof && self.process.poll_exit_status().is_none()
    }

    /// Returns the tail of the child's stderr and the total number of bytes written to it.
    pub fn get_stderr_tail(&self) -> (String, u64) {
        let StderrBuffer { tail, total_bytes } = &*self.stderr.lock();
        (String::from_utf8_lossy(tail).trim().into(), *total_bytes)
    }

    /// Closes the child's stdin, and kills the child if it does not exit within `timeout`.
    pub fn close(mut self, timeout: Duration) {
        self.stdin = None;
        self.process.wait_for_exit(timeout);
    }

    fn flush_write_buffer(&mut self) {
        match self.stdin.as_mut().map(|stdin| stdin.write(&self.write_buffer[self.write_offset..])) {
            Some(Ok(written)) if self.write_offset + written < self.write_buffer.len() => self.write_offset += written,
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            // The buffer is fully written, or the child closed its stdin, which `receive_line` detects.
            _ => {
                self.write_buffer = Vec::new();
                self.write_offset = 0;
            }
        }
    }

    fn build_exit_error(&self) -> Error {
        self.process.wait_for_exit(Duration::from_millis(200));
        if !self.stderr_reader.is_finished() {
            // The pipe may still contain unread stderr output.
            let _ = super::sleep(Duration::from_millis(20));
        }
        let reason = self
            .process
            .poll_exit_status()
            .map_or("the process closed its stdout".into(), |status| format!("the process terminated ({status})"));
        match self.get_stderr_tail().0.as_str() {
            "" => Error::failure(reason),
            stderr => Error::failure(format!("{reason}, after printing:\n{stderr}")),
        }
    }
}
